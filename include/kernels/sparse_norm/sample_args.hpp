// The arguments of the norm over each sample's rows. The calls are in sparse_norm.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <kernels/neighbor_map/grouping_args.hpp>

namespace kernels {

/// For sample_norm_forward.
template <class T>
struct sample_norm_forward_args {
  detail::named_fields named_ = detail::named_fields();
  row_segments segments = {};  ///< the samples
  integer channels = {};
  integer group_channels = 1;                           ///< adjacent channels that share their statistics
  const T* input = nullptr;                             ///< [segments.rows, channels]
  const compute_t<T>*gamma = nullptr, *beta = nullptr;  ///< each optional [channels]
  double eps = 1e-5;
  T* output = nullptr;            ///< [segments.rows, channels]
  compute_t<T>* saved = nullptr;  ///< [segments.segments, 2, channels]: the mean, and 1 / sqrt(variance + eps)
  integer input_stride = 0, output_stride = 0;  ///< elements from one row to the next; 0 is packed
};

/// For sample_norm_backward. Each gradient is optional, and is overwritten.
template <class T>
struct sample_norm_backward_args {
  detail::named_fields named_ = detail::named_fields();
  row_segments segments = {};
  integer channels = {}, group_channels = 1;
  const T *d_output = nullptr, *input = nullptr;
  const compute_t<T>* gamma = nullptr;
  const compute_t<T>* saved = nullptr;  ///< from the forward pass
  T* d_input = nullptr;
  compute_t<T>*d_gamma = nullptr, *d_beta = nullptr;
  integer d_output_stride = 0, input_stride = 0, d_input_stride = 0;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
