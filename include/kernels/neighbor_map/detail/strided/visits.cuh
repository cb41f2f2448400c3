// The strided map: every input visits the outputs that its taps reach, and each visit is one entry of the map.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/distinct_cells.cuh>
#include <kernels/neighbor_map/detail/strided/transpose.cuh>
#include <kernels/neighbor_map/detail/window_rule.cuh>

namespace kernels::detail::neighbor_map {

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

}  // namespace kernels::detail::neighbor_map
