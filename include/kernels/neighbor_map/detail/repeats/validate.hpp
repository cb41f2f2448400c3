// The rules of list_repeats' arguments, and what counts as a repeat, for both executors.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/validate.hpp>

namespace kernels::detail::neighbor_map {

/// An entry of `first_rows` that is no lower row, whatever it is, makes the row a first row itself.
KERNELS_HOST_DEVICE inline bool is_repeat(const std::int32_t* first_rows, std::int64_t row) {
  return first_rows[row] >= 0 && first_rows[row] < row;
}

inline checker validate(const list_repeats_args& args) {
  checker check("list_repeats");
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.reads("first_rows", args.first_rows, {args.rows});
  check.reads_optional("row_count", args.row_count, {});
  check.writes("repeats", args.repeats, {args.rows});
  check.writes("repeat_count", args.repeat_count, {});
  return check;
}

}  // namespace kernels::detail::neighbor_map
