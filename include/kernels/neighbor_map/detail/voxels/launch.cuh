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

template <class T>
struct voxelize_workspace : visit_scratch {
  std::int32_t* starts;  ///< until the points are sorted, it holds their NaN flags
  compute_t<T>* chunk_sums;

  voxelize_workspace(carver& memory, const voxelize_args<T>& args)
      : visit_scratch(memory, numbered_cells{{args.batches, args.grid}}.sort_passes(), args.rows, args.rows),
        starts(memory.take<std::int32_t>(args.rows)),
        chunk_sums(
            memory.take<compute_t<T>>(args.rows / mean_chunk * round_up<std::int64_t>(args.channels, mean_run))) {}
};

}  // namespace detail::neighbor_map

template <element T>
std::size_t workspace_bytes(const gpu&, const voxelize_args<T>& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (!validate_shape(args).ok()) return 0;
  return carved_bytes<voxelize_workspace<T>>(args);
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
  const voxelize_workspace<T> scratch(memory, args);
  const point_cloud cloud = {args.points, row_stride(args.points_stride, args.channels),
                             static_cast<int>(args.channels)};
  const point_visits inputs = {.rows = {args.rows, args.row_count},
                               .cloud = cloud,
                               .batches = args.point_batches,
                               .position = to_int3(args.position),
                               .origin = args.origin,
                               .cell_size = args.cell_size,
                               .grid = {args.batches, args.grid},
                               .visits = scratch.visits,
                               .point_voxels = args.point_voxels,
                               .nan_flags = cloud.channels > lanes_per_wide_point ? scratch.starts : nullptr};
  auto launch = make_launcher<Lazy>(executor);
  if (inputs.nan_flags != nullptr) {
    launch(flag_nan_points<Lazy>, launch.looping_over(args.rows * lanes_per_wide_point), cloud, inputs.rows,
           scratch.starts);
  }
  sort_visits<Lazy>(launch, scratch, inputs);
  const auto runs =
      count_distinct_cells(launch, scratch, numbered_cells{inputs.grid}, args.out_capacity, args.out_coords,
                           args.produced, voxel_writer{args.out_capacity, args.point_voxels, scratch.starts});
  emit_outputs(launch, scratch.of_visits, runs);
  if (args.features != nullptr || args.voxel_points != nullptr) {
    const voxel_means<format_t<T>> means = {.cloud = cloud,
                                            .visits = runs.visits,
                                            .starts = scratch.starts,
                                            .listed = scratch.listed,
                                            .produced = args.produced,
                                            .chunk_sums = scratch.chunk_sums,
                                            .runs = args.features != nullptr ? ceil_div(cloud.channels, mean_run) : 1,
                                            .features = as_format(args.features),
                                            .features_stride = row_stride(args.features_stride, args.channels),
                                            .voxel_points = args.voxel_points};
    if (args.features != nullptr) {
      launch(sum_voxel_chunks<format_t<T>>, launch.looping_over(args.rows / mean_chunk * means.runs * warp_size),
             means);
    }
    launch(average_points<format_t<T>>,
           launch.looping_over(std::min<std::int64_t>(args.rows, args.out_capacity) * means.runs), means);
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
