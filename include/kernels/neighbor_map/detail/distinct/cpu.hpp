// distinct_voxels in one pass over the rows, with a hash table from cells to their first rows.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <kernels/neighbor_map/detail/cell_hash.hpp>
#include <kernels/neighbor_map/detail/distinct/validate.hpp>
#include <kernels/neighbor_map/detail/sorted_rows.hpp>

namespace kernels {

inline status distinct_voxels(const cpu&, const distinct_voxels_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  auto check = validate(args);
  check.writes("scratch", args.scratch, {args.rows, 2});
  if (!check.ok()) return check.result();
  const std::int64_t rows = counted_rows{args.rows, args.row_count}.used();
  const auto cell_of = [&](std::int64_t row) {
    const std::int32_t* at = args.coords + 4 * row;
    return std::array{at[0], coarser_cell(at[1], args.stride.x), coarser_cell(at[2], args.stride.y),
                      coarser_cell(at[3], args.stride.z)};
  };
  std::fill_n(args.scratch, 2 * rows, no_neighbor);
  std::int32_t count = 0;
  for (std::int32_t row = 0; row < rows; ++row) {
    const auto cell = cell_of(row);
    std::int32_t& first = bucket_of(cell, args.scratch, 2 * rows, cell_of);
    if (first != no_neighbor) {
      if (args.row_voxels != nullptr) args.row_voxels[row] = args.row_voxels[first];
      continue;
    }
    first = row;
    const std::int32_t voxel = count++;
    if (args.row_voxels != nullptr) args.row_voxels[row] = voxel < args.out_capacity ? voxel : no_neighbor;
    if (voxel >= args.out_capacity) continue;
    std::ranges::copy(cell, args.out_coords + std::int64_t{4} * voxel);
    if (args.kept_rows != nullptr) args.kept_rows[voxel] = row;
  }
  *args.produced = report_rows(count, args.out_capacity, 0);
  return {};
}

}  // namespace kernels
