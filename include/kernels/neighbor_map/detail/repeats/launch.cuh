// The list of repeats on the GPU: each repeat visits its first row, and the visits are sorted.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map/detail/distinct_cells.cuh>
#include <kernels/neighbor_map/detail/repeats/validate.hpp>

namespace kernels {
namespace detail::neighbor_map {

struct repeat_visits {
  counted_rows rows;
  const std::int32_t* first_rows;
  visit* visits;

  KERNELS_DEVICE std::int64_t items() const { return rows.used(); }
  KERNELS_DEVICE int outputs_of(std::int64_t row) const { return is_repeat(first_rows, row) ? 1 : 0; }
  KERNELS_DEVICE void emit(std::int64_t row, std::int32_t place, int outputs) const {
    if (outputs != 0) visits[place] = {static_cast<std::uint64_t>(first_rows[row]), static_cast<std::int32_t>(row), 0};
  }
};

struct repeat_workspace : visit_scratch {
  repeat_workspace(carver& memory, std::int64_t rows)
      : visit_scratch(memory, numbered_cells{{1, {1, 1, rows}}}.sort_passes(), rows, rows) {}
};

template <int Lazy>
static __global__ void write_repeats(const visit* sorted, const produced_rows* listed, std::int32_t* repeats,
                                     std::int32_t* repeat_count) {
  await_previous_kernel();
  if (grid_thread_index() == 0) *repeat_count = listed->count;
  for (std::int64_t i = grid_thread_index(); i < listed->count; i += grid_thread_count()) repeats[i] = sorted[i].input;
}

}  // namespace detail::neighbor_map

inline std::size_t workspace_bytes(const gpu&, const list_repeats_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  return valid_row_count(args.rows) ? carved_bytes<repeat_workspace>(args.rows) : 0;
}

template <int Lazy>
static status list_repeats(const gpu& executor, const list_repeats_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  carver memory(executor.workspace.data);
  const repeat_workspace scratch(memory, args.rows);
  auto launch = make_launcher<Lazy>(executor);
  sort_visits<Lazy>(launch, scratch, repeat_visits{{args.rows, args.row_count}, args.first_rows, scratch.visits});
  launch(write_repeats<Lazy>, launch.looping_over(args.rows + 1), scratch.sorted(), scratch.listed, args.repeats,
         args.repeat_count);
  return launch.result(check.call());
}

}  // namespace kernels
