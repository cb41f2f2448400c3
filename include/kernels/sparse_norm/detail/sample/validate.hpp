// The rules of the sample norm's arguments, for both executors.
#pragma once

#include <kernels/neighbor_map/detail/segments/validate.hpp>
#include <kernels/sparse_norm/sample_args.hpp>

namespace kernels::detail::sparse_norm {

template <class Args>
checker validate_samples(const char* call, const Args& args) {
  checker check = neighbor_map::validate_segments(call, args.segments, args.channels);
  check.size("group_channels", args.group_channels, 1);
  if (check.ok()) check.require(args.channels % args.group_channels == 0, "group_channels", "must divide channels");
  check.stride("input_stride", args.input_stride, args.channels);
  check.reads("input", args.input, {args.segments.rows, args.channels, args.input_stride});
  check.reads_optional("gamma", args.gamma, {.cols = args.channels});
  return check;
}

template <class T>
checker validate(const sample_norm_forward_args<T>& args) {
  checker check = validate_samples("sample_norm_forward", args);
  check.not_negative("eps", args.eps);
  check.stride("output_stride", args.output_stride, args.channels);
  if (!check.ok()) return check;
  check.reads_optional("beta", args.beta, {.cols = args.channels});
  check.writes("output", args.output, {args.segments.rows, args.channels, args.output_stride}, {"input"});
  check.writes("saved", args.saved, {args.segments.segments, 2 * args.channels});
  return check;
}

template <class T>
checker validate(const sample_norm_backward_args<T>& args) {
  checker check = validate_samples("sample_norm_backward", args);
  check.stride("d_output_stride", args.d_output_stride, args.channels);
  check.stride("d_input_stride", args.d_input_stride, args.channels);
  if (!check.ok()) return check;
  check.reads("d_output", args.d_output, {args.segments.rows, args.channels, args.d_output_stride});
  check.reads("saved", args.saved, {args.segments.segments, 2 * args.channels});
  check.writes_optional("d_input", args.d_input, {args.segments.rows, args.channels, args.d_input_stride},
                        {"d_output"});
  check.writes_optional("d_gamma", args.d_gamma, {.cols = args.channels});
  check.writes_optional("d_beta", args.d_beta, {.cols = args.channels});
  return check;
}

}  // namespace kernels::detail::sparse_norm
