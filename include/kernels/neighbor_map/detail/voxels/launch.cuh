// The calls of voxel_args.hpp on the GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/neighbor_map/detail/voxels/kernels.cuh>
#include <kernels/neighbor_map/detail/voxels/validate.hpp>

namespace kernels {
namespace detail::neighbor_map {

struct voxelize_workspace : visit_scratch {
  std::int32_t* starts;

  voxelize_workspace(carver& memory, const cell_grid& cells, std::int64_t points)
      : visit_scratch(memory, cells, points, points), starts(memory.take<std::int32_t>(points)) {}
};

}  // namespace detail::neighbor_map

template <element T>
std::size_t workspace_bytes(const gpu&, const voxelize_args<T>& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (!validate_shape(args).ok()) return 0;
  return carved_bytes<voxelize_workspace>(cell_grid(args.batches, args.grid), args.rows);
}

inline std::size_t workspace_bytes(const gpu&, const subdivide_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  return valid_row_count(args.in_rows) ? carved_bytes<enumeration>(args.in_rows) : 0;
}

template <element T, int Lazy>
static status voxelize(const gpu& executor, const voxelize_args<T>& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  carver memory(executor.workspace.data);
  const voxelize_workspace scratch(memory, {args.batches, args.grid}, args.rows);
  const point_cloud cloud = {args.points, row_stride(args.points_stride, args.channels),
                             static_cast<int>(args.channels)};
  const point_visits inputs = {.rows = {args.rows, args.row_count},
                               .cloud = cloud,
                               .batches = args.point_batches,
                               .position = to_int3(args.position),
                               .origin = args.origin,
                               .cell_size = args.cell_size,
                               .grid = scratch.grid,
                               .visits = scratch.visits,
                               .point_voxels = args.point_voxels};
  auto launch = make_launcher<Lazy>(executor);
  const auto runs =
      count_distinct_cells<Lazy>(launch, scratch, inputs, args.out_capacity, args.out_coords, args.produced,
                                 voxel_writer{args.out_capacity, args.point_voxels, scratch.starts});
  emit_outputs(launch, scratch.of_visits, runs);
  if (args.features != nullptr || args.voxel_points != nullptr) {
    const voxel_means<format_t<T>> means = {.cloud = cloud,
                                            .visits = runs.visits,
                                            .starts = scratch.starts,
                                            .listed = scratch.listed,
                                            .produced = args.produced,
                                            .features = as_format(args.features),
                                            .features_stride = row_stride(args.features_stride, args.channels),
                                            .voxel_points = args.voxel_points};
    launch(average_points<format_t<T>>,
           launch.looping_over(std::min<std::int64_t>(args.rows, args.out_capacity) * warp_size), means);
  }
  return launch.result(check.call());
}

template <int Lazy>
static status subdivide_voxels(const gpu& executor, const subdivide_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  carver memory(executor.workspace.data);
  const enumeration state(memory, args.in_rows);
  const child_voxels children = {args};
  auto launch = make_launcher<Lazy>(executor);
  count_outputs(launch, state, children, row_report{args.produced, args.out_capacity});
  emit_outputs(launch, state, children);
  return launch.result(check.call());
}

}  // namespace kernels
