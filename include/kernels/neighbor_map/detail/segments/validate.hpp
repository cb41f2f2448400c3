// The rules of list_segments' arguments, and of the segments that other calls read, for both executors.
#pragma once

#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/neighbor_map/grouping_args.hpp>

namespace kernels::detail::neighbor_map {

/// Of list_segments_args or row_segments.
template <class Sizes>
bool valid_segment_sizes(const Sizes& sizes) {
  return valid_row_count(sizes.rows) && valid_row_count(sizes.segments);
}

inline checker validate(const list_segments_args& args) {
  checker check("list_segments");
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.size("segments", args.segments, 0, max_sparse_rows);
  if (!check.ok()) return check;
  check.reads("segment_of", args.segment_of, {args.rows});
  check.reads_optional("row_count", args.row_count, {});
  check.writes("members", args.members, {args.rows});
  check.writes("starts", args.starts, {args.segments + 1});
  return check;
}

/// Begins the rules of a call on features in segments.
inline checker validate_segments(const char* call, const row_segments& given, integer channels) {
  checker check(call);
  check.size("segments.rows", given.rows, 0, max_sparse_rows);
  check.size("segments.segments", given.segments, 0, max_sparse_rows);
  check.size("channels", channels, 0, max_channels);
  if (!check.ok()) return check;
  check.reads("segments.segment_of", given.segment_of, {given.rows});
  check.reads("segments.members", given.members, {given.rows});
  check.reads("segments.starts", given.starts, {given.segments + 1});
  check.reads_optional("segments.row_count", given.row_count, {});
  check.reads_optional("segments.segment_count", given.segment_count, {});
  return check;
}

KERNELS_HOST_DEVICE inline std::int64_t used_rows(const row_segments& given) {
  return counted_rows{given.rows, given.row_count}.used();
}

KERNELS_HOST_DEVICE inline std::int64_t used_segments(const row_segments& given) {
  return counted_rows{given.segments, given.segment_count}.used();
}

/// A row's segment, or no_neighbor.
KERNELS_HOST_DEVICE inline std::int32_t segment_with(const row_segments& given, std::int64_t row) {
  const std::int32_t segment = given.segment_of[row];
  return segment >= 0 && segment < used_segments(given) ? segment : no_neighbor;
}

KERNELS_HOST_DEVICE inline std::int32_t size_of_segment(const row_segments& given, std::int64_t segment) {
  return given.starts[segment + 1] - given.starts[segment];
}

}  // namespace kernels::detail::neighbor_map
