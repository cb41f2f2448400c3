// From inputs that each visit some cells of a grid, to the distinct cells in order: list the visits, sort them by
// cell, and number the runs. The work follows the visits, whatever the size of the grid.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

#include <kernels/detail/device/fill.cuh>
#include <kernels/detail/scan/enumerate.cuh>
#include <kernels/detail/scan/radix_pass.cuh>
#include <kernels/neighbor_map/detail/cell_grid.cuh>
#include <kernels/neighbor_map/strided_args.hpp>

namespace kernels::detail::neighbor_map {

struct alignas(16) visit {
  std::uint64_t key;  ///< the cell's number
  std::int32_t input, tap;
};

/// Writes the total of an enumeration.
struct row_report {
  produced_rows* target;
  std::int64_t capacity;
  const produced_rows* earlier = nullptr;  ///< optional: the step that dropped the inputs

  KERNELS_DEVICE void operator()(item_tally total) const {
    const bool overflow = total.outputs() > capacity;
    *target = {overflow ? static_cast<std::int32_t>(capacity) : total.outputs(), total.outputs(), overflow ? 1 : 0,
               earlier != nullptr ? earlier->dropped : total.dropped()};
  }
};

struct visit_scratch {
  cell_grid grid;
  radix_shape shape;
  int passes;
  enumeration of_inputs, of_visits;
  produced_rows* listed;
  visit *visits, *spare;
  int *chunk_counts, *run_counts;

  visit_scratch(carver& memory, const cell_grid& cells, std::int64_t inputs, std::int64_t most_visits)
      : grid(cells),
        shape(one_span(most_visits)),
        passes(ceil_div(static_cast<int>(std::bit_width(std::max<std::uint64_t>(cells.cells(), 1) - 1)), radix_bits)),
        of_inputs(memory, inputs),
        of_visits(memory, most_visits),
        listed(memory.take<produced_rows>(1)),
        visits(memory.take<visit>(most_visits)),
        spare(memory.take<visit>(most_visits)),
        chunk_counts(memory.take<int>(shape.chunk_counters())),
        run_counts(memory.take<int>(passes * shape.run_counters())) {}

  /// Where sorted_visits leaves them.
  [[nodiscard]] const visit* sorted() const { return passes % 2 == 0 ? visits : spare; }
};

/// The sorted visits as a source to enumerate: the first of each cell has one output. A `Writer` is called as
/// (visit, its position, the cell's row, whether it is the cell's first), also for rows beyond the capacity.
template <class Writer>
struct visit_runs {
  const visit* visits;
  counted_rows count;
  cell_grid grid;
  std::int64_t capacity;
  std::int32_t* coords;
  Writer writer;

  KERNELS_DEVICE std::int64_t items() const { return count.used(); }
  KERNELS_DEVICE int outputs_of(std::int64_t i) const { return i == 0 || visits[i].key != visits[i - 1].key ? 1 : 0; }
  KERNELS_DEVICE void emit(std::int64_t i, std::int32_t rows_before, int starts_run) const {
    const visit own = visits[i];
    const std::int32_t row = rows_before + starts_run - 1;
    if (starts_run != 0 && row < capacity) store_voxel(coords, row, grid.cell_at(own.key));
    writer(own, i, row, starts_run != 0);
  }
};

/// Enumerates `inputs`, a source that emits into scratch.visits, and sorts the visits stably. Returns where they are.
template <int Lazy, class Inputs>
static const visit* sorted_visits(launcher& launch, visit_scratch scratch, const Inputs& inputs) {
  const counted_rows visits = {scratch.shape.count, &scratch.listed->count};
  if (scratch.shape.chunks() > 1) {
    fill_rows<Lazy>(launch, scratch.run_counts, {scratch.passes}, scratch.shape.run_counters(), 0);
  }
  count_outputs(launch, scratch.of_inputs, inputs, row_report{scratch.listed, visits.capacity});
  emit_outputs(launch, scratch.of_inputs, inputs);
  for (int pass = 0; pass < scratch.passes; ++pass) {
    sort_by_digit<visit>(launch,
                         {visits, 0, scratch.shape.span_chunks, pass * radix_bits, scratch.visits, scratch.spare,
                          scratch.chunk_counts, scratch.run_counts + pass * scratch.shape.run_counters()});
    std::swap(scratch.visits, scratch.spare);
  }
  return scratch.visits;
}

/// Writes `produced`. The result is for emit_outputs on scratch.of_visits, which writes the rest.
template <class Writer>
static visit_runs<Writer> count_distinct_cells(launcher& launch, const visit_scratch& scratch, const visit* sorted,
                                               std::int64_t capacity, std::int32_t* coords, produced_rows* produced,
                                               const Writer& writer) {
  const visit_runs<Writer> runs = {
      sorted, {scratch.shape.count, &scratch.listed->count}, scratch.grid, capacity, coords, writer};
  count_outputs(launch, scratch.of_visits, runs, row_report{produced, capacity, scratch.listed});
  return runs;
}

}  // namespace kernels::detail::neighbor_map
