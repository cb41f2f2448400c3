// The calls by which a network reads its batches and its grids from its coordinates.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/neighbor_map/strided_args.hpp>

namespace kernels::detail::sparse_network {

/// All are 0 if there are no rows.
struct level_extent {
  std::int32_t batches, grid[3];
  std::int32_t unsorted;  ///< the rows whose batch is below that of the row before them
};

/// Of the batches, and then of each axis.
struct extent_bounds {
  std::int64_t least[4] = {}, most[4] = {INT32_MAX, INT32_MAX, INT32_MAX, INT32_MAX};
  bool sorted = false;

  [[nodiscard]] KERNELS_HOST_DEVICE bool hold(const level_extent& read) const {
    bool all = !sorted || read.unsorted == 0;
    for (int i = 0; i < 4 && read.batches > 0; ++i) {
      const std::int32_t size = i == 0 ? read.batches : read.grid[i - 1];
      all = all && size >= least[i] && size <= most[i];
    }
    return all;
  }
};

/// Each size is the largest of a column of the coordinates, plus its margin. It is from 1 to INT32_MAX.
struct extent_args {
  using is_glue = void;
  counted_rows rows = {};
  const std::int32_t* coords = nullptr;
  std::int64_t margins[4] = {};
  level_extent* extent = nullptr;

  [[nodiscard]] KERNELS_HOST_DEVICE std::int32_t size_for(std::int32_t coordinate, int column) const {
    const std::int64_t size = coordinate + margins[column];
    return size < 1 ? 1 : size > INT32_MAX ? INT32_MAX : static_cast<std::int32_t>(size);
  }
};

/// The grid that a window makes of another.
struct window_extent_args {
  using is_glue = void;
  axis_window axes[3] = {};
  std::int64_t output_padding[3] = {};
  const level_extent* in = nullptr;
  level_extent* out = nullptr;

  KERNELS_HOST_DEVICE void apply() const {
    for (int i = 0; i < 3; ++i) {
      const std::int64_t size = axes[i].output_size(in->grid[i]) + output_padding[i];
      out->grid[i] = size > INT32_MAX ? INT32_MAX : static_cast<std::int32_t>(size);
    }
  }
};

}  // namespace kernels::detail::sparse_network
