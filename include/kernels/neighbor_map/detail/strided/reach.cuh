// The cells of the output grid that a window joins to each input row.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/neighbor_map/detail/cell_grid.cuh>
#include <kernels/neighbor_map/detail/window_rule.cuh>

namespace kernels::detail::neighbor_map {

struct window_reach {
  counted_rows rows;
  const std::int32_t* coords;
  cell_grid in_grid, out_grid;
  window_rule window;
  const std::int32_t* out_limit;

  KERNELS_DEVICE uint3 out_sizes() const {
    if (out_limit == nullptr) return {out_grid.x, out_grid.y, out_grid.z};
    const auto limited = [](std::uint32_t size, int limit) { return min(size, static_cast<unsigned>(max(limit, 0))); };
    return {limited(out_grid.x, out_limit[0]), limited(out_grid.y, out_limit[1]), limited(out_grid.z, out_limit[2])};
  }

  /// Calls use(k, cell) for each tap of an axis that reaches the output grid.
  template <class Use>
  KERNELS_DEVICE void along(const axis_rule& axis, std::int32_t in, std::uint32_t size, Use use) const {
#pragma unroll 1
    for (int k = 0; k < axis.kernel; ++k) {
      if (std::int32_t out = 0; window.output_of(axis, in, k, out) && cell_grid::within(out, size)) use(k, out);
    }
  }

  KERNELS_DEVICE int outputs_from(const voxel& at) const {
    const auto count = [&](const axis_rule& axis, std::int32_t in, std::uint32_t size) {
      int taps = 0;
      along(axis, in, size, [&](int, std::int32_t) { ++taps; });
      return taps;
    };
    const uint3 sizes = out_sizes();
    return count(window.x, at.x, sizes.x) * count(window.y, at.y, sizes.y) * count(window.z, at.z, sizes.z);
  }

  /// Calls use(output, tap) for each of them.
  template <class Use>
  KERNELS_DEVICE void for_each_output(const voxel& at, Use use) const {
    const uint3 sizes = out_sizes();
    along(window.x, at.x, sizes.x, [&](int kx, std::int32_t x) {
      along(window.y, at.y, sizes.y, [&](int ky, std::int32_t y) {
        along(window.z, at.z, sizes.z, [&](int kz, std::int32_t z) {
          use(voxel{at.batch, x, y, z}, (kx * window.y.kernel + ky) * window.z.kernel + kz);
        });
      });
    });
  }
};

}  // namespace kernels::detail::neighbor_map
