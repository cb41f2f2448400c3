// The arguments of pooling over a neighbour map. The calls are in sparse_conv.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/core.hpp>

namespace kernels {

enum class pooling {
  max,      ///< of equal values the lowest tap is chosen, and a NaN beats any number
  average,  ///< over the neighbours that exist
};

/// For sparse_pool_forward.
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

/// For sparse_pool_backward.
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
  /// For max, in place of `chosen_taps`: the forward pass's matrices, packed. Every input that equals an output then
  /// gets the whole of its gradient, as in spconv.
  const T *input = nullptr, *output = nullptr;
  /// For a submanifold map under repeat_rule::shared, whose transpose loses the repeats' pairs: the map's `first_rows`,
  /// and what list_repeats makes of them.
  const std::int32_t *first_rows = nullptr, *repeats = nullptr, *repeat_count = nullptr;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
