// The calls of strided_args.hpp on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map/detail/general_map.cuh>
#include <kernels/neighbor_map/detail/strided/validate.hpp>
#include <kernels/neighbor_map/detail/strided/visits.cuh>
#include <kernels/neighbor_map/detail/table/build.cuh>

namespace kernels {
namespace detail {

struct strided_workspace : visit_scratch {
  strided_workspace(carver& memory, const strided_map_args& args)
      : visit_scratch(memory, {args.batches, out_grid_of(args)}, args.in_rows,
                      args.in_rows * most_pairs_per_input(args.window)) {}
};

struct onto_workspace {
  passing_table inputs, outputs;

  onto_workspace(carver& memory, const map_onto_args& args)
      : inputs(memory, {args.in_rows, args.in_count}), outputs(memory, {args.out_rows, args.out_count}) {}
};

}  // namespace detail

inline std::size_t workspace_bytes(const gpu&, const strided_map_args& args) {
  return detail::validate_shape(args).ok() ? detail::carved_bytes<detail::strided_workspace>(args) : 0;
}

inline std::size_t workspace_bytes(const gpu&, const map_onto_args& args) {
  const bool valid = detail::valid_row_count(args.in_rows) && detail::valid_row_count(args.out_rows);
  return valid ? detail::carved_bytes<detail::onto_workspace>(args) : 0;
}

inline std::size_t workspace_bytes(const gpu&, const transpose_map_args&) { return 0; }

template <int Lazy = 0>
static status build_strided_map(const gpu& executor, const strided_map_args& args) {
  auto check = detail::validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  detail::carver memory(executor.workspace.data);
  const detail::strided_workspace scratch(memory, args);
  const detail::window_visits inputs = {{args.in_rows, args.in_count},    args.in_coords,
                                        {args.batches, args.grid},        scratch.grid,
                                        detail::window_rule(args.window), scratch.visits};
  const detail::map_writer writer = {args.neighbors, args.out_capacity, inputs.window.taps()};
  auto launch = detail::make_launcher<Lazy>(executor);
  const auto runs = detail::count_distinct_cells<Lazy>(launch, scratch, inputs, args.out_capacity, args.out_coords,
                                                       args.produced, writer);
  detail::fill_rows<Lazy>(launch, args.neighbors, {args.out_capacity, &args.produced->count}, writer.taps, no_neighbor);
  detail::emit_outputs(launch, scratch.of_visits, runs);
  return launch.result(check.call());
}

template <int Lazy = 0>
static status build_map_onto(const gpu& executor, const map_onto_args& args) {
  auto check = detail::validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  detail::carver memory(executor.workspace.data);
  const detail::onto_workspace tables(memory, args);
  auto launch = detail::make_launcher<Lazy>(executor);
  const auto inputs = detail::build_passing_table<Lazy>(launch, tables.inputs, args.in_coords);
  const auto outputs = detail::build_passing_table<Lazy>(launch, tables.outputs, args.out_coords, args.duplicate_rows);
  detail::launch_general_map<Lazy>(launch,
                                   {tables.outputs.rows, args.out_coords, outputs, args.neighbors, args.duplicate_rows},
                                   inputs, args.window, false);
  return launch.result(check.call());
}

template <int Lazy = 0>
static status transpose_neighbor_map(const gpu& executor, const transpose_map_args& args) {
  const auto check = detail::validate(args);
  if (!check.ok()) return check.result();
  auto launch = detail::make_launcher<Lazy>(executor);
  detail::transpose_map<Lazy>(launch, {{args.in_rows, args.in_count},
                                       {args.out_rows, args.out_count},
                                       static_cast<int>(args.taps),
                                       args.neighbors,
                                       args.transposed,
                                       args.lost_pairs});
  return launch.result(check.call());
}

}  // namespace kernels
