// list_segments on the GPU: a stable radix sort of the rows by their segments, with those that are in none last. Each
// segment then finds its start by bisection.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/scan/radix_pass.cuh>
#include <kernels/neighbor_map/detail/segments/validate.hpp>

namespace kernels {
namespace detail::neighbor_map {

/// The entries of a matrix, each of which names a segment. They are numbered row by row.
struct segment_entries {
  counted_rows rows;
  int columns;
  const std::int32_t* segment_of;
  counted_rows segments;
};

struct segment_sort {
  radix_shape shape;
  int passes;
  keyed_index *items, *spare;
  int *chunk_counts, *run_counts;
  std::int32_t* count;  ///< of the entries in use

  segment_sort(carver& memory, std::int64_t entries, std::int64_t segments)
      : shape(one_span(entries)),
        passes(ceil_div(static_cast<int>(std::bit_width(static_cast<std::uint64_t>(segments))), radix_bits)),
        items(memory.take<keyed_index>(entries)),
        spare(memory.take<keyed_index>(entries)),
        chunk_counts(memory.take<int>(shape.chunk_counters())),
        run_counts(memory.take<int>(passes * shape.run_counters())),
        count(memory.take<std::int32_t>(1)) {}
};

template <int Lazy>
static __global__ void key_entries(segment_entries entries, segment_sort sort) {
  await_previous_kernel();
  const std::int64_t count = entries.rows.used() * entries.columns;
  const auto segments = static_cast<std::uint32_t>(entries.segments.used());
  if (grid_thread_index() == 0) *sort.count = static_cast<std::int32_t>(count);
  for (std::int64_t i = grid_thread_index(); i < sort.passes * sort.shape.run_counters(); i += grid_thread_count())
    sort.run_counts[i] = 0;
  for (std::int64_t i = grid_thread_index(); i < count; i += grid_thread_count())
    sort.items[i] = {min(static_cast<std::uint32_t>(entries.segment_of[i]), segments), static_cast<std::int32_t>(i)};
}

template <int Lazy>
static __global__ void list_members(const keyed_index* sorted, const std::int32_t* count, counted_rows segments,
                                    std::int32_t* members, std::int32_t* starts) {
  await_previous_kernel();
  for (std::int64_t i = grid_thread_index(); i < *count; i += grid_thread_count()) {
    const keyed_index own = sorted[i];
    members[i] = own.key < segments.used() ? own.index : no_neighbor;
  }
  for (std::int64_t segment = grid_thread_index(); segment <= segments.used(); segment += grid_thread_count())
    starts[segment] = first_with_key(sorted, *count, segment);
}

template <int Lazy>
static void sort_into_segments(launcher& launch, segment_sort sort, const segment_entries& entries,
                               std::int32_t* members, std::int32_t* starts) {
  const std::int64_t most = sort.shape.count;
  launch(key_entries<Lazy>, launch.looping_over(most + 1), entries, sort);
  for (int pass = 0; pass < sort.passes; ++pass) {
    sort_by_digit<keyed_index>(launch, {{most, sort.count},
                                        0,
                                        sort.shape.span_chunks,
                                        pass * radix_bits,
                                        sort.items,
                                        sort.spare,
                                        sort.chunk_counts,
                                        sort.run_counts + pass * sort.shape.run_counters()});
    std::swap(sort.items, sort.spare);
  }
  launch(list_members<Lazy>, launch.looping_over(std::max(most, entries.segments.capacity + 1)), sort.items, sort.count,
         entries.segments, members, starts);
}

}  // namespace detail::neighbor_map

inline std::size_t workspace_bytes(const gpu&, const list_segments_args& args) {
  using namespace detail::neighbor_map;
  return valid_segment_sizes(args) ? detail::carved_bytes<segment_sort>(args.rows, args.segments) : 0;
}

template <int Lazy>
static status list_segments(const gpu& executor, const list_segments_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  carver memory(executor.workspace.data);
  auto launch = make_launcher<Lazy>(executor);
  sort_into_segments<Lazy>(launch, {memory, args.rows, args.segments},
                           {{args.rows, args.row_count}, 1, args.segment_of, {args.segments}}, args.members,
                           args.starts);
  return launch.result(check.call());
}

}  // namespace kernels
