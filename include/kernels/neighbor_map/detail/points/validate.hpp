// The rules of build_point_map's arguments, for both executors.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/table/access.hpp>
#include <kernels/neighbor_map/detail/voxels/validate.hpp>
#include <kernels/neighbor_map/grouping_args.hpp>

namespace kernels::detail::neighbor_map {

template <class T>
checker validate(const point_map_args<T>& args, built_storage::owner reader) {
  checker check("build_point_map");
  check.require(args.table != nullptr, "table", "must not be null");
  if (args.table != nullptr) check_built(check, "table", table_access::storage(*args.table), reader);
  check.size("points", args.points, 0, max_sparse_rows);
  check.size("axes", args.axes, 1, 3);
  check_cells(check, args.origin, args.cell_size);
  check.stride("positions_stride", args.positions_stride, args.axes);
  if (!check.ok()) return check;
  check.reads("positions", args.positions, {args.points, args.axes, args.positions_stride});
  check.reads_optional("point_batches", args.point_batches, {args.points});
  check.reads_optional("point_count", args.point_count, {});
  check.writes("neighbors", args.neighbors, {args.points, 1 << args.axes});
  check.writes("weights", args.weights, {args.points, 1 << args.axes});
  return check;
}

}  // namespace kernels::detail::neighbor_map
