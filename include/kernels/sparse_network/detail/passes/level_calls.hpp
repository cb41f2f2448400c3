// The arguments of the calls that make levels. A pass and the counting before it both make them.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/sparse_network/detail/graph/sizes.hpp>
#include <kernels/sparse_network/detail/passes/memory.hpp>
#include <kernels/sparse_network/detail/runtime/steps.hpp>

namespace kernels::detail::sparse_network {

/// Without its array.
inline level_map links_of(const graph& net, int index, const sparse_level& in, const sparse_level& out) {
  const voxel_map& map = net.maps[index];
  return {
      .kind = map.kind, .in = in, .out = out, .taps = neighbor_map::tap_count(map.window.kernel), .window = map.window};
}

/// Those that take points.
inline size3 cells_for_points(const graph& net, size3 grid) {
  const size3 cells = net.points.value_or(point_grid{}).cells;
  for (const auto axis : size_axes) {
    if (is_set(cells.*axis) && (cells.*axis < grid.*axis || net.reads_grid())) grid.*axis = cells.*axis;
  }
  return grid;
}

/// Makes the first level, of which `out` has the sizes. It lacks the points, and its outputs.
template <class T>
voxelize_args<T> voxelize_call(const graph& net, const sparse_level& out) {
  const point_grid grid = net.points.value_or(point_grid{});
  return {.channels = net.nodes[0].channels,
          .position = grid.position,
          .batches = out.batches,
          .origin = grid.origin,
          .cell_size = grid.cell_size,
          .grid = cells_for_points(net, out.grid),
          .out_capacity = out.rows};
}

/// A window counts the voxels outside the grid itself, and makes none. So only roots and joined levels need this.
inline check_coordinates_args grid_check(const sparse_level& voxels, produced_rows* produced) {
  return {.rows = voxels.rows,
          .coords = voxels.coords,
          .batches = voxels.batches,
          .grid = voxels.grid,
          .faults = &produced->dropped,
          .row_count = voxels.count};
}

inline extent_args extent_call(const graph& net, const sparse_level& root, level_extent* extent) {
  const size3 margin = net.reads_grid() ? net.grid_margin : size3{1, 1, 1};
  return {{root.rows, root.count}, root.coords, {1, margin.x, margin.y, margin.z}, extent};
}

inline window_extent_args extent_call(const level& made, const level_extent* in, level_extent* out) {
  window_extent_args call = {.in = in, .out = out};
  for (std::size_t i = 0; i < size_axes.size(); ++i) {
    call.axes[i] = axis_window::of(made.window, size_axes[i]);
    call.output_padding[i] = made.output_padding.*size_axes[i];
  }
  return call;
}

/// Of a joined level's part, whose voxels are `in`. `starts` has an entry for each part, and one more.
inline append_voxels_args append_call(const level& joined, int part, const sparse_level& in, std::int32_t* starts,
                                      std::int32_t* out_coords, produced_rows* produced) {
  const size3 scale = joined.parts[part].scale;
  return {{in.rows, in.count}, in.coords, {1, scale.x, scale.y, scale.z}, part == 0, moved(starts, part),
          out_coords,          produced};
}

inline segment_rows_args segment_call(const level& made, const sparse_level& in, const sparse_level& out,
                                      std::int32_t* out_coords, produced_rows* produced) {
  const auto column = [](integer axis) { return static_cast<int>(axis + 1); };
  return {.rows = {in.rows, in.count},
          .coords = in.coords,
          .columns = {column(made.kept.x), column(made.kept.y), column(made.kept.z)},
          .batches = out.batches,
          .grid = out.grid,
          .every_batch = made.kind == level_kind::batches,
          .out_capacity = out.rows,
          .out_coords = out_coords,
          .produced = produced};
}

}  // namespace kernels::detail::sparse_network
