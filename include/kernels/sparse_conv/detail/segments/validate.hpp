// The rules of reduce_segments' and spread_segments' arguments, for both executors.
#pragma once

#include <kernels/neighbor_map/detail/segments/validate.hpp>
#include <kernels/sparse_conv/segment_args.hpp>

namespace kernels::detail::sparse_conv {

template <class Args>
checker validate_segmented(const char* call, const Args& args, integer in_rows, integer out_rows) {
  checker check = neighbor_map::validate_segments(call, args.segments, args.channels);
  check.enumerator("kind", args.kind, reduction::max);
  check.require(args.kind == reduction::max || args.chosen_rows == nullptr, "chosen_rows", "is only for max");
  check.stride("input_stride", args.input_stride, args.channels);
  check.stride("output_stride", args.output_stride, args.channels);
  check.reads("input", args.input, {in_rows, args.channels, args.input_stride});
  check.writes("output", args.output, {out_rows, args.channels, args.output_stride});
  return check;
}

template <class T>
checker validate(const reduce_segments_args<T>& args) {
  checker check = validate_segmented("reduce_segments", args, args.segments.rows, args.segments.segments);
  check.writes_optional("chosen_rows", args.chosen_rows, {args.segments.segments, args.channels});
  return check;
}

template <class T>
checker validate(const spread_segments_args<T>& args) {
  checker check = validate_segmented("spread_segments", args, args.segments.segments, args.segments.rows);
  if (args.kind == reduction::max)
    check.reads("chosen_rows", args.chosen_rows, {args.segments.segments, args.channels});
  return check;
}

}  // namespace kernels::detail::sparse_conv
