// The rules of bin_points' arguments, for both executors.
#pragma once

#include <kernels/neighbor_map/detail/voxels/validate.hpp>

namespace kernels::detail::neighbor_map {

template <class T>
checker validate(const bin_points_args<T>& args) {
  checker check("bin_points");
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.size("channels", args.channels, 1, max_channels);
  check_axes(check, "grid", args.grid, 0);
  check.size("out_capacity", args.out_capacity, 0, max_sparse_rows);
  check.size("points_per_voxel", args.points_per_voxel, 1, INT32_MAX);
  if (!check.ok()) return check;
  check_axes(check, "position", args.position, 0, args.channels - 1);
  check_cells(check, args.origin, args.cell_size);
  check.reads("points", args.points, {args.rows, args.channels});
  check.writes("out_cells", args.out_cells, {args.out_capacity, 3});
  check.writes("out_points", args.out_points, {args.out_capacity, args.points_per_voxel * args.channels});
  check.writes("voxel_points", args.voxel_points, {args.out_capacity});
  check.writes_optional("point_voxels", args.point_voxels, {args.rows});
  check.writes("out_count", args.out_count, {});
  check.writes("scratch", args.scratch, {args.out_capacity, 2});
  return check;
}

}  // namespace kernels::detail::neighbor_map
