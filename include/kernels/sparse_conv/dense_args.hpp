// The contract of copies between sparse rows and a dense tensor. Both keep the bits. Each is the other's gradient if
// no coordinate repeats.
//
//   status sparse_to_dense<T>(executor, sparse_to_dense_args<T>)
//   status dense_to_sparse<T>(executor, dense_to_sparse_args<T>)
//   size_t workspace_bytes(executor, either of the two)
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/args.hpp>

namespace kernels {

enum class dense_layout {
  channels_first,  ///< [batches, channels, grid.x, grid.y, grid.z]
  channels_last,   ///< [batches, grid.x, grid.y, grid.z, channels]
};

/// Writes the whole tensor: each cell gets the lowest row at it, or zeros. Rows outside it are ignored.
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
};

/// Each row gets its cell, or zeros if it is outside the tensor.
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
};

}  // namespace kernels
