// The calls of strided_args.hpp on the GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map/detail/general_map.cuh>
#include <kernels/neighbor_map/detail/strided/bitmap.cuh>
#include <kernels/neighbor_map/detail/strided/no_grid.cuh>
#include <kernels/neighbor_map/detail/strided/validate.hpp>
#include <kernels/neighbor_map/detail/strided/visits.cuh>
#include <kernels/neighbor_map/detail/table/build.cuh>

namespace kernels {
namespace detail::neighbor_map {

struct strided_workspace : visit_scratch {
  strided_workspace(carver& memory, const strided_map_args& args)
      : visit_scratch(memory, numbered_cells{{args.batches, out_grid_of(args)}}.sort_passes(), args.in_rows,
                      most_pairs(args)) {}
};

struct onto_workspace {
  passing_table inputs, outputs;

  onto_workspace(carver& memory, const map_onto_args& args)
      : inputs(memory, {args.in_rows, args.in_count}), outputs(memory, {args.out_rows, args.out_count}) {}
};

}  // namespace detail::neighbor_map

inline std::size_t workspace_bytes(const gpu&, const strided_map_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (!validate_shape(args).ok()) return 0;
  if (args.no_grid) return carved_bytes<gridless_workspace>(args.in_rows, most_pairs(args));
  return std::min(carved_bytes<strided_workspace>(args),
                  carved_bytes<cell_bitmap>(cell_grid(args.batches, out_grid_of(args))));
}

inline std::size_t workspace_bytes(const gpu&, const map_onto_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  const bool valid = valid_row_count(args.in_rows) && valid_row_count(args.out_rows);
  return valid ? carved_bytes<onto_workspace>(args) : 0;
}

template <int Lazy>
static status build_strided_map(const gpu& executor, const strided_map_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  auto check = validate(args);
  const std::size_t bytes = workspace_bytes(executor, args);
  check.scratch("workspace", executor.workspace, bytes);
  if (!check.ok()) return check.result();

  carver memory(executor.workspace.data);
  auto launch = make_launcher<Lazy>(executor);
  if (args.no_grid) {
    const gridless_workspace scratch(memory, args.in_rows, most_pairs(args));
    const gridless_visits source = {
        {args.in_rows, args.in_count}, args.in_coords, window_rule(args.window), scratch.visits};
    if (!args.resume) sort_without_grid<Lazy>(launch, scratch, source);
    map_from_visits<Lazy>(launch, scratch, source, args);
    return launch.result(check.call());
  }
  const window_reach reach = {{args.in_rows, args.in_count},     args.in_coords,           {args.batches, args.grid},
                              {args.batches, out_grid_of(args)}, window_rule(args.window), args.out_limit};
  // A bitmap that is no larger than the sort's workspace moves fewer bytes than the sort would, in fewer launches.
  if (carved_bytes<cell_bitmap>(reach.out_grid) <= bytes) {
    map_by_bitmap<Lazy>(launch, {memory, reach.out_grid}, reach, args);
  } else {
    const strided_workspace scratch(memory, args);
    if (!args.resume) sort_visits<Lazy>(launch, scratch, window_visits{reach, scratch.visits});
    map_from_visits<Lazy>(launch, scratch, numbered_cells{reach.out_grid}, args);
  }
  return launch.result(check.call());
}

template <int Lazy>
static status build_map_onto(const gpu& executor, const map_onto_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  carver memory(executor.workspace.data);
  const onto_workspace tables(memory, args);
  auto launch = make_launcher<Lazy>(executor);
  const auto inputs = build_passing_table<Lazy>(launch, tables.inputs, args.in_coords);
  const auto outputs = build_passing_table<Lazy>(launch, tables.outputs, args.out_coords, args.duplicate_rows);
  launch_general_map<Lazy>(launch,
                           {tables.outputs.rows, 0, args.out_rows, args.out_coords, outputs, args.on_repeat,
                            args.neighbors, args.first_rows, args.duplicate_rows},
                           inputs, args.window, false);
  return launch.result(check.call());
}

template <int Lazy>
static status transpose_neighbor_map(const gpu& executor, const transpose_map_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher<Lazy>(executor);
  transpose_map<Lazy>(launch, {{args.in_rows, args.in_count},
                               {args.out_rows, args.out_count},
                               static_cast<int>(args.taps),
                               args.neighbors,
                               args.transposed,
                               args.lost_pairs});
  if (args.first_rows != nullptr) {
    launch(copy_first_rows<Lazy>, launch.looping_over(args.in_rows * args.taps),
           counted_rows{args.in_rows, args.in_count}, static_cast<int>(args.taps), args.first_rows, args.transposed);
  }
  return launch.result(check.call());
}

}  // namespace kernels
