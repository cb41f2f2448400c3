// The rules of pooling's arguments, for both executors.
#pragma once

#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/sparse_conv/pool_args.hpp>

namespace kernels::detail::sparse_conv {

template <class Args>
checker validate_pooling(const char* call, const Args& args) {
  checker check(call);
  neighbor_map::check_rows(check, args);
  check.size("channels", args.channels, 0, neighbor_map::max_channels);
  check.size("taps", args.taps, 1, max_taps);
  check.enumerator("kind", args.kind, pooling::average);
  check.require(args.kind == pooling::max || args.chosen_taps == nullptr, "chosen_taps", "is only for max pooling");
  neighbor_map::check_counts(check, args);
  check.reads("neighbors", args.neighbors, {args.out_rows, args.taps});
  return check;
}

template <class T>
checker validate(const sparse_pool_forward_args<T>& args) {
  checker check = validate_pooling("sparse_pool_forward", args);
  check.stride("input_stride", args.input_stride, args.channels);
  check.stride("output_stride", args.output_stride, args.channels);
  check.reads("input", args.input, {args.in_rows, args.channels, args.input_stride});
  check.writes("output", args.output, {args.out_rows, args.channels, args.output_stride});
  check.writes_optional("chosen_taps", args.chosen_taps, {args.out_rows, args.channels});
  return check;
}

template <class T>
bool shares_ties(const sparse_pool_backward_args<T>& args) {
  return args.input != nullptr || args.output != nullptr;
}

template <class T>
checker validate(const sparse_pool_backward_args<T>& args) {
  checker check = validate_pooling("sparse_pool_backward", args);
  check.stride("d_output_stride", args.d_output_stride, args.channels);
  check.stride("d_input_stride", args.d_input_stride, args.channels);
  check.reads("d_output", args.d_output, {args.out_rows, args.channels, args.d_output_stride});
  check.reads("transposed", args.transposed, {args.in_rows, args.taps});
  if (args.first_rows != nullptr) {
    check.require(args.in_rows == args.out_rows && args.taps % 2 == 1, "first_rows", "is only for a submanifold map");
    check.reads("first_rows", args.first_rows, {args.out_rows});
    check.reads("repeats", args.repeats, {args.out_rows});
    check.reads("repeat_count", args.repeat_count, {});
  }
  if (shares_ties(args)) {
    check.require(args.kind == pooling::max && args.chosen_taps == nullptr, "input",
                  "is only for max pooling, in place of chosen_taps");
    check.reads("input", args.input, {args.in_rows, args.channels});
    check.reads("output", args.output, {args.out_rows, args.channels});
  } else if (args.kind == pooling::max) {
    check.reads("chosen_taps", args.chosen_taps, {args.out_rows, args.channels});
  }
  check.writes("d_input", args.d_input, {args.in_rows, args.channels, args.d_input_stride});
  return check;
}

}  // namespace kernels::detail::sparse_conv
