// list_segments on the CPU: a stable sort of the rows that are in a segment.
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include <kernels/neighbor_map/detail/segments/validate.hpp>

namespace kernels {
namespace detail::neighbor_map {

inline std::span<const std::int32_t> members_of(const row_segments& given, std::int64_t segment) {
  return {given.members + given.starts[segment], given.members + given.starts[segment + 1]};
}

}  // namespace detail::neighbor_map

inline status list_segments(cpu_reference, const list_segments_args& args) {
  if (const auto check = detail::neighbor_map::validate(args); !check.ok()) return check.result();
  const auto segment_of = [&](std::int32_t row) { return args.segment_of[row]; };
  std::vector<std::int32_t> members;
  const std::int64_t rows = detail::counted_rows{args.rows, args.row_count}.used();
  for (std::int32_t row = 0; row < rows; ++row) {
    if (segment_of(row) >= 0 && segment_of(row) < args.segments) members.push_back(row);
  }
  std::ranges::stable_sort(members, {}, segment_of);
  std::fill(std::ranges::copy(members, args.members).out, args.members + rows, no_neighbor);
  for (std::int64_t segment = 0; segment <= args.segments; ++segment)
    args.starts[segment] =
        static_cast<std::int32_t>(std::ranges::lower_bound(members, segment, {}, segment_of) - members.begin());
  return {};
}

}  // namespace kernels
