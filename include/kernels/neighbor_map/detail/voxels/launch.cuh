// The calls of voxel_args.hpp on the GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map/detail/submanifold/launch.cuh>
#include <kernels/neighbor_map/detail/voxels/kernels.cuh>
#include <kernels/neighbor_map/detail/voxels/validate.hpp>

namespace kernels {
namespace detail {

struct voxelize_workspace : visit_scratch {
  std::int32_t* starts;

  voxelize_workspace(carver& memory, const cell_grid& cells, std::int64_t points)
      : visit_scratch(memory, cells, points, points), starts(memory.take<std::int32_t>(points)) {}
};

}  // namespace detail

template <element T>
std::size_t workspace_bytes(const gpu&, const voxelize_args<T>& args) {
  if (!detail::validate_shape(args).ok()) return 0;
  return detail::carved_bytes<detail::voxelize_workspace>(detail::cell_grid(args.batches, args.grid), args.rows);
}

inline std::size_t workspace_bytes(const gpu&, const subdivide_args& args) {
  return detail::valid_row_count(args.in_rows) ? detail::carved_bytes<detail::enumeration>(args.in_rows) : 0;
}

template <element T, int Lazy = 0>
static status voxelize(const gpu& executor, const voxelize_args<T>& args) {
  auto check = detail::validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  detail::carver memory(executor.workspace.data);
  const detail::voxelize_workspace scratch(memory, {args.batches, args.grid}, args.rows);
  const detail::point_cloud cloud = {args.points, detail::row_stride(args.points_stride, args.channels),
                                     static_cast<int>(args.channels)};
  const detail::point_visits inputs = {.rows = {args.rows, args.row_count},
                                       .cloud = cloud,
                                       .batches = args.point_batches,
                                       .position = detail::to_int3(args.position),
                                       .origin = args.origin,
                                       .cell_size = args.cell_size,
                                       .grid = scratch.grid,
                                       .visits = scratch.visits,
                                       .point_voxels = args.point_voxels};
  auto launch = detail::make_launcher<Lazy>(executor);
  const auto runs =
      detail::count_distinct_cells<Lazy>(launch, scratch, inputs, args.out_capacity, args.out_coords, args.produced,
                                         detail::voxel_writer{args.out_capacity, args.point_voxels, scratch.starts});
  detail::emit_outputs(launch, scratch.of_visits, runs);
  if (args.features != nullptr || args.voxel_points != nullptr) {
    const detail::voxel_means<format_t<T>> means = {
        .cloud = cloud,
        .visits = runs.visits,
        .starts = scratch.starts,
        .listed = scratch.listed,
        .produced = args.produced,
        .features = detail::as_format(args.features),
        .features_stride = detail::row_stride(args.features_stride, args.channels),
        .voxel_points = args.voxel_points};
    launch(detail::average_points<format_t<T>>,
           launch.looping_over(std::min<std::int64_t>(args.rows, args.out_capacity) * detail::warp_size), means);
  }
  return launch.result(check.call());
}

template <int Lazy = 0>
static status subdivide_voxels(const gpu& executor, const subdivide_args& args) {
  auto check = detail::validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  detail::carver memory(executor.workspace.data);
  const detail::enumeration state(memory, args.in_rows);
  const detail::child_voxels children = {args};
  auto launch = detail::make_launcher<Lazy>(executor);
  detail::count_outputs(launch, state, children, detail::row_report{args.produced, args.out_capacity});
  detail::emit_outputs(launch, state, children);
  return launch.result(check.call());
}

}  // namespace kernels
