// The rules of the arguments of gather_rows and its gradient, for both executors.
#pragma once

#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/sparse_conv/segment_args.hpp>

namespace kernels::detail::sparse_conv {

template <class Args>
checker validate_gathering_sizes(const char* call, const Args& args) {
  checker check(call);
  neighbor_map::check_rows(check, args);
  check.size("channels", args.channels, 0, neighbor_map::max_channels);
  check.size("taps", args.taps, 1, max_taps);
  return check;
}

template <class Args>
void check_weighted_map(checker& check, const Args& args) {
  neighbor_map::check_counts(check, args);
  check.reads("neighbors", args.neighbors, {args.out_rows, args.taps});
  check.reads_optional("weights", args.weights, {args.out_rows, args.taps});
}

template <class T>
checker validate(const gather_rows_args<T>& args) {
  checker check = validate_gathering_sizes("gather_rows", args);
  check_weighted_map(check, args);
  check.stride("input_stride", args.input_stride, args.channels);
  check.stride("output_stride", args.output_stride, args.channels);
  check.reads("input", args.input, {args.in_rows, args.channels, args.input_stride});
  check.writes("output", args.output, {args.out_rows, args.channels, args.output_stride});
  return check;
}

template <class T>
checker validate_shape(const gather_rows_backward_args<T>& args) {
  checker check = validate_gathering_sizes("gather_rows_backward", args);
  if (check.ok()) check.require(args.out_rows * args.taps <= INT32_MAX, "out_rows", "x taps must be under 2^31");
  return check;
}

template <class T>
checker validate(const gather_rows_backward_args<T>& args) {
  checker check = validate_shape(args);
  check_weighted_map(check, args);
  check.stride("d_output_stride", args.d_output_stride, args.channels);
  check.stride("d_input_stride", args.d_input_stride, args.channels);
  check.reads("d_output", args.d_output, {args.out_rows, args.channels, args.d_output_stride});
  check.writes("d_input", args.d_input, {args.in_rows, args.channels, args.d_input_stride});
  return check;
}

}  // namespace kernels::detail::sparse_conv
