// The rules of the calls that keep some of their rows, and the voxel of a row, for every executor.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/neighbor_map/grouping_args.hpp>

namespace kernels::detail::neighbor_map {

template <class Args>
checker validate_keeping(const char* call, const Args& args) {
  checker check(call);
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.size("out_capacity", args.out_capacity, 0, max_sparse_rows);
  check.reads("coords", args.coords, {args.rows, 4});
  check.reads_optional("row_count", args.row_count, {});
  check.writes("out_coords", args.out_coords, {args.out_capacity, 4});
  check.writes_optional("kept_rows", args.kept_rows, {args.out_capacity});
  check.writes_optional("row_voxels", args.row_voxels, {args.rows});
  check.writes("produced", args.produced, {});
  return check;
}

inline checker validate(const distinct_voxels_args& args) {
  checker check = validate_keeping("distinct_voxels", args);
  check_axes(check, "stride", args.stride, 1);
  return check;
}

inline checker validate(const prune_voxels_args& args) {
  checker check = validate_keeping("prune_voxels", args);
  check.reads("keep", args.keep, {args.rows});
  return check;
}

/// Rounds down, whatever the sign.
KERNELS_HOST_DEVICE inline std::int32_t coarser_cell(std::int32_t cell, std::int64_t stride) {
  const auto divisor = static_cast<std::int32_t>(stride);
  return divisor == 1 ? cell : cell < 0 ? ~(~cell / divisor) : cell / divisor;
}

}  // namespace kernels::detail::neighbor_map
