// The rules of sparse_conv_forward's arguments, for every executor.
#pragma once

#include <kernels/sparse_conv/detail/plan/validate.hpp>
#include <kernels/sparse_conv/detail/validate.hpp>

namespace kernels::detail::sparse_conv {

template <class T>
checker validate_shape(const sparse_conv_forward_args<T>& args) {
  checker check("sparse_conv_forward");
  check_layer_shape(check, args);
  check.size("expected_rows", args.expected_rows, 0);
  check.stride("output_stride", args.output_stride, args.out_channels);
  check.stride("residual_stride", args.residual_stride, args.out_channels);
  return check;
}

template <class T>
checker validate(const sparse_conv_forward_args<T>& args, built_storage::owner reader) {
  checker check = validate_shape(args);
  if (!check.ok()) return check;
  check.enumerator("activation", args.activation, activation::gelu);
  check.finite("leaky_slope", args.leaky_slope);
  check_plan(check, "plan", args.plan, {args.out_rows, args.out_count}, args.taps, reader);
  check.reads_optional("out_count", args.out_count, {});
  check.reads("input", args.input, {args.in_rows, args.in_channels, args.input_stride});
  check.reads("weight", args.weight, {args.out_channels, args.taps * args.in_channels});
  check.reads_optional("bias", args.bias, {.cols = args.out_channels});
  check.reads_optional("scale", args.scale, {.cols = args.out_channels});
  check.reads_optional("shift", args.shift, {.cols = args.out_channels});
  check.reads_optional("residual", args.residual, {args.out_rows, args.out_channels, args.residual_stride});
  if (plan_access::is_identity(args.plan)) {
    check.require(args.neighbors == nullptr, "neighbors", "must be null with an identity plan");
  } else {
    check_map(check, args, args.plan != nullptr, reader);
  }
  check.writes("output", args.output, {args.out_rows, args.out_channels, args.output_stride}, {"residual"});
  return check;
}

}  // namespace kernels::detail::sparse_conv
