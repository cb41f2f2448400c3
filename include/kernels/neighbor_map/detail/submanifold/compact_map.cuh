// The map of a kernel that spans at most 5 cells per axis, and so touches at most 2x2x2 bricks: a thread finds its
// row's bricks once, and then answers every tap from registers.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/neighbor_map/detail/general_map.cuh>
#include <kernels/neighbor_map/detail/table/search.cuh>

namespace kernels::detail::neighbor_map {

struct compact_window {
  static constexpr int threads = 64;
  int3 size, step;

  static bool covers(size3 kernel, size3 dilation) {
    return (kernel.x - 1) * dilation.x <= 4 && (kernel.y - 1) * dilation.y <= 4 && (kernel.z - 1) * dilation.z <= 4;
  }
  KERNELS_HOST_DEVICE constexpr int taps() const { return size.x * size.y * size.z; }
};

/// The usual kernel, known at compile time so that its loops unroll.
struct window_3x3x3 {
  static constexpr int threads = 128;
  struct threes {
    static constexpr int x = 3, y = 3, z = 3;
  } size;
  struct ones {
    static constexpr int x = 1, y = 1, z = 1;
  } step;

  KERNELS_HOST_DEVICE static constexpr int taps() { return 27; }
};

/// One axis of a row's window: the lower of its two bricks, and where in that brick the first tap falls.
struct window_axis {
  int brick, first_cell;
  bool crosses;

  KERNELS_DEVICE window_axis(int coordinate, int reach)
      : brick((coordinate >> 2) + (((coordinate & 3) - reach) >> 2)),
        first_cell(((coordinate & 3) - reach) & 3),
        crosses(first_cell + 2 * reach >= 4) {}
};

/// Writes, for each tap, the place of its row in cell_rows.
template <class Window>
KERNELS_DEVICE void find_places(const brick_table& table, const voxel& at, const Window& window, std::int32_t* places) {
  const window_axis x(at.x, window.size.x / 2 * window.step.x);
  const window_axis y(at.y, window.size.y / 2 * window.step.y);
  const window_axis z(at.z, window.size.z / 2 * window.step.z);
  const auto key = [&](int corner) {
    return voxel{at.batch, x.brick + corner / 4, y.brick + corner / 2 % 2, z.brick + corner % 2};
  };
  const int crossings = (x.crosses ? 4 : 0) | (y.crosses ? 2 : 0) | (z.crosses ? 1 : 0);
  brick_search searches[8];
  brick_cells cube[8];
#pragma unroll
  for (int corner = 0; corner < 8; ++corner) {
    if ((corner & ~crossings) == 0) searches[corner].start(table, key(corner));
  }
#pragma unroll
  for (int corner = 0; corner < 8; ++corner) cube[corner] = searches[corner].finish(table, key(corner));

  const auto pick = [](int cell, const brick_cells& low, const brick_cells& high) {
    return brick_cells{cell < 4 ? low.mask : high.mask, cell < 4 ? low.first : high.first};
  };
  for (int i = 0; i < window.size.x; ++i) {
    const int cx = x.first_cell + i * window.step.x;
    const brick_cells face[4] = {pick(cx, cube[0], cube[4]), pick(cx, cube[1], cube[5]), pick(cx, cube[2], cube[6]),
                                 pick(cx, cube[3], cube[7])};
    for (int j = 0; j < window.size.y; ++j) {
      const int cy = y.first_cell + j * window.step.y;
      const brick_cells edge[2] = {pick(cy, face[0], face[2]), pick(cy, face[1], face[3])};
      for (int k = 0; k < window.size.z; ++k) {
        const int cz = z.first_cell + k * window.step.z;
        *places++ = pick(cz, edge[0], edge[1]).place_of(voxel{0, cx, cy, cz}.cell());
      }
    }
  }
}

/// Needs threads * taps * 4 bytes of shared memory. The tap count is odd, so rows do not collide in its banks.
template <class Window>
static __global__ void __launch_bounds__(Window::threads) compact_map(map_query query, Window window) {
  extern __shared__ std::int32_t block_places[];
  await_previous_kernel();
  const int taps = window.taps();
  const int lane = lane_index();
  const std::int64_t row = grid_thread_index();
  const std::int64_t rows = query.rows_to_map();
  if (row - lane >= rows) return;
  std::int32_t* places = block_places + thread_index() * taps;

  bool duplicate = false;
  if (row < rows) {
    find_places(opened(query.table), query.voxel_of(row), window, places);
    duplicate = query.repeats(row, row_at(query.table, places[taps / 2]));
    if (duplicate && query.on_repeat == repeat_rule::isolated) {
      for (int tap = 0; tap < taps; ++tap) places[tap] = no_neighbor;
    }
  }
  const int duplicates = __popc(__ballot_sync(all_lanes, duplicate));
  if (lane == 0 && duplicates > 0 && query.duplicate_rows != nullptr) atomicAdd(query.duplicate_rows, duplicates);
  __syncwarp();

  // The warp turns its 32 rows of places into rows, in the order of the output, so that the stores coalesce.
  constexpr int in_flight = 9;
  const std::int64_t rows_left = rows - (row - lane);
  const int entries = static_cast<int>(rows_left < warp_size ? rows_left : warp_size) * taps;
  const std::int32_t* warp_places = places - lane * taps;
  std::int32_t* warp_neighbors = query.neighbors + (row - lane) * taps;
  for (int first = lane; first < entries; first += in_flight * warp_size) {
    std::int32_t found[in_flight];
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      const int entry = first + i * warp_size;
      found[i] = row_at(query.table, entry < entries ? warp_places[entry] : no_neighbor);
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (first + i * warp_size < entries) warp_neighbors[first + i * warp_size] = found[i];
    }
  }
  __syncwarp();
  if (duplicate) query.neighbors[row * taps + taps / 2] = query.number_of(row);
}

}  // namespace kernels::detail::neighbor_map
