// The rules of sparse_conv_epilogue_backward's arguments, for both executors.
#pragma once

#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/sparse_conv/backward_args.hpp>

namespace kernels::detail::sparse_conv {

template <class T>
checker validate(const sparse_conv_epilogue_backward_args<T>& args) {
  checker check("sparse_conv_epilogue_backward");
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.size("channels", args.channels, 0, neighbor_map::max_channels);
  check.enumerator("activation", args.activation, activation::gelu);
  check.finite("leaky_slope", args.leaky_slope);
  check.stride("d_output_stride", args.d_output_stride, args.channels);
  check.stride("output_stride", args.output_stride, args.channels);
  check.stride("pre_activation_stride", args.pre_activation_stride, args.channels);
  check.stride("d_sum_stride", args.d_sum_stride, args.channels);
  check.stride("d_residual_stride", args.d_residual_stride, args.channels);
  check.reads_optional("row_count", args.row_count, {});
  check.reads("d_output", args.d_output, {args.rows, args.channels, args.d_output_stride});
  if (args.pre_activation != nullptr || needs_pre_activation(args.activation, args.leaky_slope)) {
    check.reads("pre_activation", args.pre_activation, {args.rows, args.channels, args.pre_activation_stride});
  } else if (args.activation != activation::none) {
    check.reads("output", args.output, {args.rows, args.channels, args.output_stride});
  }
  check.reads_optional("scale", args.scale, {.cols = args.channels});
  check.writes("d_sum", args.d_sum, {args.rows, args.channels, args.d_sum_stride}, {"d_output"});
  check.writes_optional("d_residual", args.d_residual, {args.rows, args.channels, args.d_residual_stride},
                        {"d_output"});
  return check;
}

}  // namespace kernels::detail::sparse_conv
