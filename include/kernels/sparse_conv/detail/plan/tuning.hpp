// How a plan orders its work. Plain host code.
#pragma once

#include <algorithm>
#include <array>

#include <kernels/detail/host/device_traits.hpp>
#include <kernels/sparse_conv/detail/plan/layout.hpp>

namespace kernels::detail::sparse_conv {

/// Rows are sorted within spans of this many. In a longer span, tiles would get hardly any fuller.
inline constexpr int span_rows = 1 << 20;
static_assert(span_rows % (tile_rows * radix_chunk) == 0, "a span's tiles must be whole chunks of the radix sort");

/// Shuffled rows are gathered into cubes with sides of 2^7 voxels. Smaller ones have more neighbours in other cubes.
inline constexpr int cube_shift = 7;

/// One digit of the radix sort orders the tiles: it holds a tile's region of the span, and its class of weight.
inline constexpr int weight_classes = 32;
inline constexpr int most_regions = radix_digits / weight_classes;

/// Tiles are worked through region by region, so that the rows they gather stay in the L2 cache.
struct plan_regions {
  int rows;   ///< of a region, about
  int least;  ///< a span that would have fewer regions has one: they would gain less than they cost in balance
};

KERNELS_HOST_DEVICE inline bool has_regions(std::int64_t rows, plan_regions sizes) {
  return rows >= std::int64_t{sizes.least} * sizes.rows;
}

struct plan_tuning {
  int from_capability;
  int l2_bytes_per_row = 800;  ///< a plan serves any width, so this is a typical layer's input and output
  int least_regions = 4;
};

/// Measured on an H100.
inline constexpr std::array plan_table = {plan_tuning{.from_capability = 75}};

inline plan_regions regions_for(const device_traits& device) {
  const plan_tuning& tuning = row_for(plan_table, device);
  return {std::max(device.l2_bytes / tuning.l2_bytes_per_row, span_rows / most_regions), tuning.least_regions};
}

}  // namespace kernels::detail::sparse_conv
