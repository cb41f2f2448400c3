// Segments in a harness's memory.
#pragma once

#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::support {

/// Each row's segment. A tenth of the rows are in none, and the last segment has no rows.
inline std::vector<std::int32_t> random_segments(random_source& random, int rows, int segments) {
  std::vector<std::int32_t> segment_of(rows);
  for (std::int32_t& own : segment_of)
    own =
        segments < 2 || random.chance(0.1) ? random.one_of({-1, segments, INT32_MIN}) : random.between(0, segments - 2);
  return segment_of;
}

template <class Executor>
row_segments listed(harness<Executor>& on, const std::vector<std::int32_t>& segment_of, int segments,
                    std::optional<std::int32_t> count = {}) {
  const list_segments_args args = {.rows = std::ssize(segment_of),
                                   .segments = segments,
                                   .segment_of = on.input(segment_of),
                                   .members = on.template output<std::int32_t>(std::ssize(segment_of)),
                                   .starts = on.template output<std::int32_t>(segments + 1),
                                   .row_count = on.count(count)};
  on.run(args);
  return {.rows = args.rows,
          .segments = segments,
          .segment_of = args.segment_of,
          .members = args.members,
          .starts = args.starts,
          .row_count = args.row_count};
}

}  // namespace kernels::support
