// From inputs that each visit some cells of a grid, to the distinct cells in order: list the visits, sort them by
// cell, and number the runs. The work follows the visits, whatever the size of the grid.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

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

/// The cells of visits whose keys are their numbers in a grid.
struct numbered_cells {
  cell_grid grid;

  [[nodiscard]] int sort_passes() const {
    return ceil_div(static_cast<int>(std::bit_width(std::max<std::uint64_t>(grid.cells(), 1) - 1)), radix_bits);
  }
  KERNELS_DEVICE voxel cell_of(const visit& own) const { return grid.cell_at(own.key); }
  KERNELS_DEVICE static bool differ(const visit& one, const visit& other) { return one.key != other.key; }
};

struct visit_scratch {
  radix_shape shape;
  int passes;
  enumeration of_inputs, of_visits;
  produced_rows* listed;
  visit *visits, *spare;
  int *chunk_counts, *run_counts;

  visit_scratch(carver& memory, int sort_passes, std::int64_t inputs, std::int64_t most_visits)
      : shape(one_span(most_visits)),
        passes(sort_passes),
        of_inputs(memory, inputs),
        of_visits(memory, most_visits),
        listed(memory.take<produced_rows>(1)),
        visits(memory.take<visit>(most_visits)),
        spare(memory.take<visit>(most_visits)),
        chunk_counts(memory.take<int>(shape.chunk_counters())),
        run_counts(memory.take<int>(passes * shape.run_counters())) {}

  /// Where the sort leaves the visits.
  [[nodiscard]] const visit* sorted() const { return passes % 2 == 0 ? visits : spare; }
  [[nodiscard]] KERNELS_HOST_DEVICE counted_rows listed_visits() const { return {shape.count, &listed->count}; }

  /// The sort's pass of that number, by the digit at `shift`. Even ones move the visits to `spare`, and odd ones back.
  [[nodiscard]] KERNELS_HOST_DEVICE radix_pass<visit> pass(int number, int shift) const {
    const bool back = number % 2 != 0;
    return {listed_visits(),       0,
            shape.span_chunks,     shift,
            back ? spare : visits, back ? visits : spare,
            chunk_counts,          run_counts + number * shape.run_counters()};
  }
};

/// The sorted visits as a source to enumerate: the first of each cell has one output. A `Writer` is called as
/// (visit, its position, the cell's row, whether it is the cell's first), also for rows beyond the capacity.
template <class Cells, class Writer>
struct visit_runs {
  const visit* visits;
  counted_rows count;
  Cells cells;
  std::int64_t capacity;
  std::int32_t* coords;
  Writer writer;

  KERNELS_DEVICE std::int64_t items() const { return count.used(); }
  KERNELS_DEVICE int outputs_of(std::int64_t i) const {
    return i == 0 || cells.differ(visits[i], visits[i - 1]) ? 1 : 0;
  }
  KERNELS_DEVICE void emit(std::int64_t i, std::int32_t rows_before, int starts_run) const {
    const visit own = visits[i];
    const std::int32_t row = rows_before + starts_run - 1;
    if (starts_run != 0 && row < capacity) store_voxel(coords, row, cells.cell_of(own));
    writer(own, i, row, starts_run != 0);
  }
};

/// Enumerates `inputs`, a source that emits into scratch.visits, and prepares the sort.
template <int Lazy, class Inputs>
static void list_visits(launcher& launch, const visit_scratch& scratch, const Inputs& inputs) {
  if (scratch.shape.chunks() > 1) {
    fill_rows<Lazy>(launch, scratch.run_counts, {scratch.passes}, scratch.shape.run_counters(), 0);
  }
  count_outputs(launch, scratch.of_inputs, inputs, row_report{scratch.listed, scratch.shape.count});
  emit_outputs(launch, scratch.of_inputs, inputs);
}

/// Lists the visits, and sorts them stably by their keys into scratch.sorted().
template <int Lazy, class Inputs>
static void sort_visits(launcher& launch, const visit_scratch& scratch, const Inputs& inputs) {
  list_visits<Lazy>(launch, scratch, inputs);
  for (int pass = 0; pass < scratch.passes; ++pass) sort_by_digit(launch, scratch.pass(pass, pass * radix_bits));
}

/// Writes `produced`. The result is for emit_outputs on scratch.of_visits, which writes the rest.
template <class Cells, class Writer>
static visit_runs<Cells, Writer> count_distinct_cells(launcher& launch, const visit_scratch& scratch,
                                                      const Cells& cells, std::int64_t capacity, std::int32_t* coords,
                                                      produced_rows* produced, const Writer& writer) {
  const visit_runs<Cells, Writer> runs = {scratch.sorted(), scratch.listed_visits(), cells, capacity, coords, writer};
  count_outputs(launch, scratch.of_visits, runs, row_report{produced, capacity, scratch.listed});
  return runs;
}

}  // namespace kernels::detail::neighbor_map
