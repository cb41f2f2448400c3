// The rules of check_coordinates' arguments, for both executors.
#pragma once

#include <kernels/neighbor_map/detail/validate.hpp>

namespace kernels::detail::neighbor_map {

inline bool has_grid(const check_coordinates_args& args) {
  return args.batches != integer::unset || args.grid.x != integer::unset;
}

inline checker validate(const check_coordinates_args& args) {
  checker check("check_coordinates");
  check.size("rows", args.rows, 0, max_sparse_rows);
  if (has_grid(args) || (args.expected == nullptr && args.rows > 0)) check_grid(check, "grid", args.batches, args.grid);
  check.reads("coords", args.coords, {args.rows, 4});
  check.reads_optional("expected", args.expected, {args.rows, 4});
  check.reads_optional("row_count", args.row_count, {});
  check.writes("faults", args.faults, {});
  return check;
}

}  // namespace kernels::detail::neighbor_map
