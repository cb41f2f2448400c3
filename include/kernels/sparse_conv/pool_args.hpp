// The contract of pooling over a neighbour map.
//
//   status sparse_pool_forward<T>(executor, sparse_pool_forward_args<T>)
//   status sparse_pool_backward<T>(executor, sparse_pool_backward_args<T>)
//   size_t workspace_bytes(executor, either of the two)
//
// An entry of a map that is not an input row in use is a missing neighbour. No output may overlap another array,
// except that column slices of one matrix may share it.
#pragma once

#include <cstdint>

#include <kernels/core.hpp>

namespace kernels {

enum class pooling {
  max,      ///< of equal values the lowest tap is chosen, and a NaN beats any number
  average,  ///< over the neighbours that exist
};

/// A row with no neighbours gives 0.
template <class T>
struct sparse_pool_forward_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {}, out_rows = {}, channels = {}, taps = {};
  pooling kind = pooling::max;
  const T* input = nullptr;                 ///< [in_rows, channels]
  const std::int32_t* neighbors = nullptr;  ///< [out_rows, taps]
  T* output = nullptr;                      ///< [out_rows, channels]
  std::int32_t* chosen_taps = nullptr;      ///< optional, for max: [out_rows, channels]; -1 if there is no neighbour
  integer input_stride = 0, output_stride = 0;  ///< elements from one row to the next; 0 is packed
  const std::int32_t *in_count = nullptr, *out_count = nullptr;
};

template <class T>
struct sparse_pool_backward_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {}, out_rows = {}, channels = {}, taps = {};
  pooling kind = pooling::max;
  const T* d_output = nullptr;                ///< [out_rows, channels]
  const std::int32_t* neighbors = nullptr;    ///< [out_rows, taps]
  const std::int32_t* transposed = nullptr;   ///< [in_rows, taps], from transpose_neighbor_map, with no pair lost
  const std::int32_t* chosen_taps = nullptr;  ///< for max: from the forward pass
  T* d_input = nullptr;                       ///< [in_rows, channels]; overwritten
  integer d_output_stride = 0, d_input_stride = 0;
  const std::int32_t *in_count = nullptr, *out_count = nullptr;
};

}  // namespace kernels
