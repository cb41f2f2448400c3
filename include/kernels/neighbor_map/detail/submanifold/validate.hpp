// The rules of build_neighbor_map's arguments, for every executor.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/validate.hpp>

namespace kernels::detail::neighbor_map {

inline std::int64_t part_rows_of(const neighbor_map_args& args) {
  return args.part_rows == integer::unset ? args.rows - args.part_start : std::int64_t{args.part_rows};
}

inline checker validate(const neighbor_map_args& args) {
  checker check("build_neighbor_map");
  check.size("rows", args.rows, 0, max_sparse_rows);
  for (const std::int64_t size : {args.kernel.x, args.kernel.y, args.kernel.z}) {
    check.require(size > 0 && size % 2 == 1, "kernel", "must be odd and positive on every axis");
  }
  const std::int64_t taps = check_kernel(check, "kernel", args.kernel);
  check_axes(check, "dilation", args.dilation, 1);
  check.enumerator("on_repeat", args.on_repeat, repeat_rule::shared);
  check.size("part_start", args.part_start, 0, args.rows);
  if (!check.ok()) return check;
  const std::int64_t part_rows = part_rows_of(args);
  check.size("part_rows", part_rows, 0, args.rows - args.part_start);
  check.reads_optional("row_count", args.row_count, {});
  check.reads("coords", args.coords, {args.rows, 4});
  check.writes("neighbors", args.neighbors, {part_rows, taps});
  check.writes_optional("first_rows", args.first_rows, {part_rows});
  check.writes_optional("duplicate_rows", args.duplicate_rows, {});
  return check;
}

}  // namespace kernels::detail::neighbor_map
