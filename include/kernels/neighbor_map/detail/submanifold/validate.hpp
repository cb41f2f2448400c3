// The rules of build_neighbor_map's arguments, for every executor.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/validate.hpp>

namespace kernels::detail::neighbor_map {

inline checker validate(const neighbor_map_args& args) {
  checker check("build_neighbor_map");
  check.size("rows", args.rows, 0, max_sparse_rows);
  for (const std::int64_t size : {args.kernel.x, args.kernel.y, args.kernel.z}) {
    check.require(size > 0 && size % 2 == 1, "kernel", "must be odd and positive on every axis");
  }
  const std::int64_t taps = check_kernel(check, "kernel", args.kernel);
  check_axes(check, "dilation", args.dilation, 1);
  check.reads_optional("row_count", args.row_count, {});
  check.reads("coords", args.coords, {args.rows, 4});
  check.writes("neighbors", args.neighbors, {args.rows, taps});
  check.writes_optional("duplicate_rows", args.duplicate_rows, {});
  return check;
}

}  // namespace kernels::detail::neighbor_map
