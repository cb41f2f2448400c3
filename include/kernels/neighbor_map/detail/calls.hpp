// The table of neighbor_map's calls. detail/call_table.hpp explains its columns.
#pragma once

#include <kernels/detail/call_table.hpp>
#include <kernels/neighbor_map/args.hpp>
#include <kernels/neighbor_map/grouping_args.hpp>
#include <kernels/neighbor_map/strided_args.hpp>
#include <kernels/neighbor_map/voxel_args.hpp>

#define KERNELS_NEIGHBOR_MAP_CALLS(CALL, TYPED_CALL)                  \
  CALL(build_neighbor_map, neighbor_map_args, uses_workspace)         \
  CALL(list_repeats, list_repeats_args, uses_workspace)               \
  CALL(check_coordinates, check_coordinates_args, no_workspace)       \
  CALL(build_strided_map, strided_map_args, uses_workspace)           \
  CALL(build_map_onto, map_onto_args, uses_workspace)                 \
  CALL(transpose_neighbor_map, transpose_map_args, no_workspace)      \
  CALL(build_coordinate_table, coordinate_table_args, uses_workspace) \
  CALL(lookup_coordinates, coordinate_lookup_args, no_workspace)      \
  CALL(subdivide_voxels, subdivide_args, uses_workspace)              \
  CALL(distinct_voxels, distinct_voxels_args, uses_workspace)         \
  CALL(prune_voxels, prune_voxels_args, uses_workspace)               \
  CALL(list_segments, list_segments_args, uses_workspace)             \
  TYPED_CALL(build_point_map, point_map_args, no_workspace, one_type) \
  TYPED_CALL(voxelize, voxelize_args, uses_workspace, one_type)

namespace kernels::detail {

KERNELS_NEIGHBOR_MAP_CALLS(KERNELS_REGISTER, KERNELS_REGISTER_TYPED)

// It runs on the host alone, so kernels::compiled does not hold it.
KERNELS_REGISTER_TYPED(bin_points, bin_points_args, no_workspace, one_type)

}  // namespace kernels::detail
