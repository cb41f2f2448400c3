// The arguments of a convolution that also takes the sums for the BatchNorm after it. The call is in sparse_conv.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <kernels/sparse_conv/args.hpp>

namespace kernels {

/// For summing_conv_forward and summing_parts.
template <class T>
struct summing_conv_args {
  detail::named_fields named_ = detail::named_fields();
  sparse_conv_forward_args<T> layer = {};  ///< with a `plan`, and with no residual or activation
  /// [summing_parts(executor, args), batch_norm_sums_length(out_channels)]. Give it to batch_norm_forward as
  /// `all_sums`, with the parts as its `devices`.
  double* sums = nullptr;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
