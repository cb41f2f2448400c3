// The strided map: every input visits the outputs that its taps reach, and each visit is one entry of the map.
// Also a map's transpose.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/distinct_cells.cuh>
#include <kernels/neighbor_map/detail/window_rule.cuh>

namespace kernels::detail {

/// On an entry that starts as no_neighbor. Returns whether it was taken already.
KERNELS_DEVICE bool keep_lowest_row(std::int32_t* entry, std::int32_t row) {
  return atomicMin(reinterpret_cast<std::uint32_t*>(entry), static_cast<std::uint32_t>(row)) != vacant;
}

struct window_visits {
  counted_rows rows;
  const std::int32_t* coords;
  cell_grid in_grid, out_grid;
  window_rule window;
  visit* visits;

  /// Calls use(k, cell) for each tap of an axis that reaches the output grid.
  template <class Use>
  KERNELS_DEVICE void reach(const axis_rule& axis, std::int32_t in, std::uint32_t size, Use use) const {
#pragma unroll 1
    for (int k = 0; k < axis.kernel; ++k) {
      if (std::int32_t out = 0; window.output_of(axis, in, k, out) && cell_grid::within(out, size)) use(k, out);
    }
  }

  KERNELS_DEVICE std::int64_t items() const { return rows.used(); }

  KERNELS_DEVICE int outputs_of(std::int64_t row) const {
    const voxel at = load_voxel(coords, row);
    if (!in_grid.contains(at)) return dropped_item;
    const auto count = [&](const axis_rule& axis, std::int32_t in, std::uint32_t size) {
      int taps = 0;
      reach(axis, in, size, [&](int, std::int32_t) { ++taps; });
      return taps;
    };
    return count(window.x, at.x, out_grid.x) * count(window.y, at.y, out_grid.y) * count(window.z, at.z, out_grid.z);
  }

  KERNELS_DEVICE void emit(std::int64_t row, std::int32_t place, int outputs) const {
    if (outputs <= 0) return;
    const voxel at = load_voxel(coords, row);
    reach(window.x, at.x, out_grid.x, [&](int kx, std::int32_t x) {
      reach(window.y, at.y, out_grid.y, [&](int ky, std::int32_t y) {
        reach(window.z, at.z, out_grid.z, [&](int kz, std::int32_t z) {
          visits[place++] = {out_grid.number_of({at.batch, x, y, z}), static_cast<std::int32_t>(row),
                             (kx * window.y.kernel + ky) * window.z.kernel + kz};
        });
      });
    });
  }
};

struct map_writer {
  std::int32_t* neighbors;
  std::int64_t capacity, taps;

  KERNELS_DEVICE void operator()(const visit& pair, std::int64_t /*position*/, std::int32_t row, bool /*first*/) const {
    if (row < capacity) keep_lowest_row(neighbors + row * taps + pair.tap, pair.input);
  }
};

struct map_transposition {
  counted_rows in_rows, out_rows;
  int taps;
  const std::int32_t* neighbors;
  std::int32_t* transposed;
  std::int32_t* lost_pairs = nullptr;
};

template <int Lazy>
static __global__ void transpose_entries(map_transposition map) {
  await_previous_kernel();
  const std::int64_t in_rows = map.in_rows.used();
  const std::int64_t entries = map.out_rows.used() * map.taps;
  for (std::int64_t entry = grid_thread_index(); entry < entries; entry += grid_thread_count()) {
    const std::int64_t input = map.neighbors[entry];
    if (input < 0 || input >= in_rows) continue;
    const std::int64_t row = entry / map.taps;
    std::int32_t* target = map.transposed + entry + (input - row) * map.taps;
    // Apart, so that without a counter nothing waits for the atomic's result.
    if (map.lost_pairs == nullptr) {
      keep_lowest_row(target, static_cast<std::int32_t>(row));
    } else if (keep_lowest_row(target, static_cast<std::int32_t>(row))) {
      atomicAdd(map.lost_pairs, 1);
    }
  }
}

template <int Lazy>
static void transpose_map(launcher& launch, const map_transposition& map) {
  if (map.lost_pairs != nullptr) fill_rows<Lazy>(launch, map.lost_pairs, {1}, 1, 0);
  fill_rows<Lazy>(launch, map.transposed, map.in_rows, map.taps, no_neighbor);
  launch(transpose_entries<Lazy>, launch.looping_over(map.out_rows.capacity * map.taps), map);
}

}  // namespace kernels::detail
