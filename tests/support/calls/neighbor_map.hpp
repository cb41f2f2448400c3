#pragma once

#include <kernels/neighbor_map.hpp>
#include <support/calls.hpp>

namespace kernels::support {

template <>
struct entry<neighbor_map_args> {
  static status call(const auto& executor, const neighbor_map_args& args) { return build_neighbor_map(executor, args); }
};

template <>
struct entry<coordinate_table_args> {
  static status call(const auto& executor, const coordinate_table_args& args) {
    return build_coordinate_table(executor, args);
  }
  static std::size_t storage(const auto& executor, const coordinate_table_args& args) {
    return table_bytes(executor, args);
  }
};

template <>
struct entry<coordinate_lookup_args> {
  static status call(const auto& executor, const coordinate_lookup_args& args) {
    return lookup_coordinates(executor, args);
  }
};

template <>
struct entry<strided_map_args> {
  static status call(const auto& executor, const strided_map_args& args) { return build_strided_map(executor, args); }
};

template <>
struct entry<map_onto_args> {
  static status call(const auto& executor, const map_onto_args& args) { return build_map_onto(executor, args); }
};

template <>
struct entry<transpose_map_args> {
  static status call(const auto& executor, const transpose_map_args& args) {
    return transpose_neighbor_map(executor, args);
  }
};

template <>
struct entry<subdivide_args> {
  static status call(const auto& executor, const subdivide_args& args) { return subdivide_voxels(executor, args); }
};

template <class T>
struct entry<voxelize_args<T>> {
  static status call(const auto& executor, const voxelize_args<T>& args) { return voxelize(executor, args); }
};

}  // namespace kernels::support
