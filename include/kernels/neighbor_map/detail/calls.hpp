// Which of neighbor_map's calls kernels::run makes, for each type of arguments.
#pragma once

#include <kernels/neighbor_map/args.hpp>
#include <kernels/neighbor_map/strided_args.hpp>
#include <kernels/neighbor_map/voxel_args.hpp>
#include <kernels/run.hpp>

namespace kernels::detail {

static status call_for(by_arguments, const executor auto& on, const neighbor_map_args& args) {
  return build_neighbor_map(on, args);
}

static status call_for(by_arguments, const executor auto& on, const list_repeats_args& args) {
  return list_repeats(on, args);
}

static status call_for(by_arguments, const executor auto& on, const check_coordinates_args& args) {
  return check_coordinates(on, args);
}

static status call_for(by_arguments, const executor auto& on, const strided_map_args& args) {
  return build_strided_map(on, args);
}

static status call_for(by_arguments, const executor auto& on, const map_onto_args& args) {
  return build_map_onto(on, args);
}

static status call_for(by_arguments, const executor auto& on, const transpose_map_args& args) {
  return transpose_neighbor_map(on, args);
}

static status call_for(by_arguments, const executor auto& on, const coordinate_table_args& args) {
  return build_coordinate_table(on, args);
}

static status call_for(by_arguments, const executor auto& on, const coordinate_lookup_args& args) {
  return lookup_coordinates(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const voxelize_args<T...>& args) {
  return voxelize(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const bin_points_args<T...>& args) {
  return bin_points(on, args);
}

static status call_for(by_arguments, const executor auto& on, const subdivide_args& args) {
  return subdivide_voxels(on, args);
}

}  // namespace kernels::detail
