// The arguments of copies between sparse rows and a dense tensor. The calls are in sparse_conv.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/neighbor_map/args.hpp>

namespace kernels {

enum class dense_layout {
  channels_first,  ///< [batches, channels, grid.x, grid.y, grid.z]
  channels_last,   ///< [batches, grid.x, grid.y, grid.z, channels]
};

/// The sizes of a tensor's axes, if those are the grid's axes that `order` lists.
inline size3 in_order(size3 grid, size3 order) {
  const auto size_of = [&](std::int64_t axis) { return axis == 0 ? grid.x : axis == 1 ? grid.y : grid.z; };
  return {size_of(order.x), size_of(order.y), size_of(order.z)};
}

/// For sparse_to_dense.
template <class T>
struct sparse_to_dense_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, channels = {}, batches = {};
  size3 grid = {};
  const std::int32_t* coords = nullptr;  ///< [rows, 4]
  const T* features = nullptr;           ///< [rows, channels]
  T* dense = nullptr;
  dense_layout layout = dense_layout::channels_first;
  integer features_stride = 0;  ///< elements from one row to the next; 0 is packed
  const std::int32_t* row_count = nullptr;
  size3 axis_order = {0, 1, 2};  ///< the grid's axis for each of the tensor's: {2, 0, 1} gives z, x, y
};

/// For dense_to_sparse.
template <class T>
struct dense_to_sparse_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, channels = {}, batches = {};
  size3 grid = {};
  const std::int32_t* coords = nullptr;  ///< [rows, 4]
  const T* dense = nullptr;
  T* features = nullptr;  ///< [rows, channels]
  dense_layout layout = dense_layout::channels_first;
  integer features_stride = 0;
  const std::int32_t* row_count = nullptr;
  const std::int32_t* first_rows = nullptr;  ///< optional [rows], from a map: a row that repeats another gets zeros
  size3 axis_order = {0, 1, 2};
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
