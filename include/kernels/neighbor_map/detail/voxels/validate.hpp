// The rules of the arguments in voxel_args.hpp, for both executors.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/neighbor_map/voxel_args.hpp>

namespace kernels::detail::neighbor_map {

inline void check_cells(checker& check, point3 origin, point3 cell_size) {
  for (const float corner : {origin.x, origin.y, origin.z}) check.finite("origin", corner);
  for (const float size : {cell_size.x, cell_size.y, cell_size.z}) {
    check.finite("cell_size", size);
    check.require(size > 0, "cell_size", "must be positive on every axis");
  }
}

template <class T>
checker validate_shape(const voxelize_args<T>& args) {
  checker check("voxelize");
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.size("channels", args.channels, 1, max_channels);
  check_grid(check, "grid", args.batches, args.grid);
  check.size("out_capacity", args.out_capacity, 0, max_sparse_rows);
  return check;
}

template <class T>
checker validate(const voxelize_args<T>& args) {
  checker check = validate_shape(args);
  if (!check.ok()) return check;
  check_axes(check, "position", args.position, 0, args.channels - 1);
  check_cells(check, args.origin, args.cell_size);
  check.stride("points_stride", args.points_stride, args.channels);
  check.stride("features_stride", args.features_stride, args.channels);
  check.reads("points", args.points, {args.rows, args.channels, args.points_stride});
  check.reads_optional("point_batches", args.point_batches, {args.rows});
  check.reads_optional("row_count", args.row_count, {});
  check.writes("out_coords", args.out_coords, {args.out_capacity, 4});
  check.writes_optional("features", args.features, {args.out_capacity, args.channels, args.features_stride});
  check.writes_optional("point_voxels", args.point_voxels, {args.rows});
  check.writes_optional("voxel_points", args.voxel_points, {args.out_capacity});
  check.writes("produced", args.produced, {});
  return check;
}

inline checker validate(const subdivide_args& args) {
  checker check("subdivide_voxels");
  check.size("in_rows", args.in_rows, 0, max_sparse_rows / 8);
  check.size("out_capacity", args.out_capacity, 0, max_sparse_rows);
  check.reads("in_coords", args.in_coords, {args.in_rows, 4});
  check.reads("masks", args.masks, {args.in_rows});
  check.reads_optional("in_count", args.in_count, {});
  check.writes("out_coords", args.out_coords, {args.out_capacity, 4});
  check.writes_optional("parents", args.parents, {args.out_capacity});
  check.writes_optional("octants", args.octants, {args.out_capacity});
  check.writes("produced", args.produced, {});
  return check;
}

}  // namespace kernels::detail::neighbor_map
