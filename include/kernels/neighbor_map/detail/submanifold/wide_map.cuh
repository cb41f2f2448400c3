// The map of a kernel that spans up to 17 cells per axis: a warp finds its row's bricks once, a lane for each, and then
// answers the taps from shared memory.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/submanifold/compact_map.cuh>

namespace kernels::detail::neighbor_map {

struct wide_window {
  static constexpr int warps = 8, most_reach = 8;
  int3 size, step;

  /// Whether it has enough taps for each brick to be worth the search.
  static bool pays(size3 kernel, size3 dilation) {
    const auto near = [](std::int64_t cells, std::int64_t apart) { return cells / 2 * apart <= most_reach; };
    if (!near(kernel.x, dilation.x) || !near(kernel.y, dilation.y) || !near(kernel.z, dilation.z)) return false;
    const wide_window window = {to_int3(kernel), to_int3(dilation)};
    return window.taps() >= 2 * window.brick_count();
  }

  KERNELS_HOST_DEVICE int taps() const { return size.x * size.y * size.z; }
  KERNELS_HOST_DEVICE int3 reach() const { return {size.x / 2 * step.x, size.y / 2 * step.y, size.z / 2 * step.z}; }

  /// The most that it can touch.
  KERNELS_HOST_DEVICE int3 bricks() const {
    const auto along = [](int cells) { return (2 * cells + 3) / 4 + 1; };
    return {along(reach().x), along(reach().y), along(reach().z)};
  }
  KERNELS_HOST_DEVICE int brick_count() const { return bricks().x * bricks().y * bricks().z; }

  [[nodiscard]] int shared_bytes() const {
    return warps * brick_count() * static_cast<int>(sizeof(brick_cells)) + taps() * static_cast<int>(sizeof(unsigned));
  }
};

/// Three small numbers, a byte each, so that one instruction works on all.
KERNELS_DEVICE unsigned in_bytes(int x, int y, int z) { return static_cast<unsigned>(x << 16 | y << 8 | z); }

template <int Lazy>
static __global__ void __launch_bounds__(wide_window::warps* warp_size) wide_map(map_query query, wide_window window) {
  extern __shared__ brick_cells block_bricks[];
  const int3 reach = window.reach();
  const int3 extent = window.bricks();
  const int taps = window.taps();
  const int lane = lane_index();
  brick_cells* bricks = block_bricks + warp_index() * window.brick_count();
  auto* offsets = reinterpret_cast<unsigned*>(block_bricks + wide_window::warps * window.brick_count());
  for (int tap = thread_index(); tap < taps; tap += static_cast<int>(blockDim.x)) {
    offsets[tap] = in_bytes(tap / window.size.z / window.size.y * window.step.x,
                            tap / window.size.z % window.size.y * window.step.y, tap % window.size.z * window.step.z);
  }
  __syncthreads();
  await_previous_kernel();
  const brick_table table = opened(query.table);
  const std::int64_t rows = query.rows_to_map();

  for (std::int64_t row = grid_thread_index() / warp_size; row < rows; row += grid_thread_count() / warp_size) {
    const voxel at = query.voxel_of(row);
    const window_axis x(at.x, reach.x), y(at.y, reach.y), z(at.z, reach.z);
    __syncwarp();
    for (int i = lane; i < window.brick_count(); i += warp_size) {
      const int3 place = {i / extent.z / extent.y, i / extent.z % extent.y, i % extent.z};
      if (4 * place.x > x.first_cell + 2 * reach.x || 4 * place.y > y.first_cell + 2 * reach.y ||
          4 * place.z > z.first_cell + 2 * reach.z) {
        continue;
      }
      const voxel key = {at.batch, x.brick + place.x, y.brick + place.y, z.brick + place.z};
      brick_search search;
      search.start(table, key);
      bricks[i] = search.finish(table, key);
    }
    __syncwarp();

    const auto row_under = [&](int tap) {
      const unsigned cells = in_bytes(x.first_cell, y.first_cell, z.first_cell) + offsets[tap];
      const unsigned brick = __dp4a(cells >> 2 & 0x3f3f3fU, in_bytes(extent.y * extent.z, extent.z, 1), 0U);
      return row_at(table, bricks[brick].place_of(static_cast<int>(__dp4a(cells & 0x030303U, in_bytes(16, 4, 1), 0U))));
    };
    const std::int32_t first_row = row_under(taps / 2);
    const bool duplicate = first_row != query.number_of(row);
    const bool isolated = duplicate && query.on_repeat == repeat_rule::isolated;
    if (lane == 0 && query.repeats(row, first_row) && query.duplicate_rows != nullptr)
      atomicAdd(query.duplicate_rows, 1);

    constexpr int in_flight = 6;
    for (int first = lane; first < taps; first += in_flight * warp_size) {
      std::int32_t found[in_flight];
#pragma unroll
      for (int i = 0; i < in_flight; ++i) found[i] = row_under(min(first + i * warp_size, taps - 1));
#pragma unroll
      for (int i = 0; i < in_flight; ++i) {
        const int tap = first + i * warp_size;
        const std::int32_t entry = tap == taps / 2 ? query.number_of(row) : isolated ? no_neighbor : found[i];
        if (tap < taps) query.neighbors[row * taps + tap] = entry;
      }
    }
  }
}

template <int Lazy>
static void launch_wide_map(launcher& launch, const map_query& query, const wide_window& window) {
  launch_shape shape = launch.looping_over(query.part_rows * warp_size);
  shape.shared_bytes = window.shared_bytes();
  launch(wide_map<Lazy>, shape, query, window);
}

}  // namespace kernels::detail::neighbor_map
