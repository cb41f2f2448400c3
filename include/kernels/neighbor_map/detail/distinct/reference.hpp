// distinct_voxels and prune_voxels on the CPU, row by row.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>

#include <kernels/neighbor_map/detail/distinct/validate.hpp>
#include <kernels/neighbor_map/detail/sorted_rows.hpp>

namespace kernels {
namespace detail::neighbor_map {

/// Says that `row` is in the voxel of that number, or in none. With `at`, it is the voxel's first.
template <class Args>
void place_row(const Args& args, std::int32_t row, std::int32_t voxel, const wide_coordinate* at) {
  const bool fits = voxel != no_neighbor && voxel < args.out_capacity;
  if (args.row_voxels != nullptr) args.row_voxels[row] = fits ? voxel : no_neighbor;
  if (!fits || at == nullptr) return;
  store_coordinate(args.out_coords, voxel, *at);
  if (args.kept_rows != nullptr) args.kept_rows[voxel] = row;
}

}  // namespace detail::neighbor_map

inline status distinct_voxels(cpu_reference, const distinct_voxels_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  std::map<wide_coordinate, std::int32_t> voxels;
  for (std::int32_t row = 0; row < counted_rows{args.rows, args.row_count}.used(); ++row) {
    wide_coordinate at = sorted_rows::coordinate(args.coords, row);
    for (int column = 1; const std::int64_t stride : {args.stride.x, args.stride.y, args.stride.z}) {
      at[column] = static_cast<std::int64_t>(std::floor(static_cast<double>(at[column]) / static_cast<double>(stride)));
      ++column;
    }
    const auto [known, is_new] = voxels.try_emplace(at, static_cast<std::int32_t>(voxels.size()));
    place_row(args, row, known->second, is_new ? &at : nullptr);
  }
  *args.produced = report_rows(std::ssize(voxels), args.out_capacity, 0);
  return {};
}

inline status prune_voxels(cpu_reference, const prune_voxels_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  std::int32_t kept = 0;
  for (std::int32_t row = 0; row < counted_rows{args.rows, args.row_count}.used(); ++row) {
    const wide_coordinate at = sorted_rows::coordinate(args.coords, row);
    place_row(args, row, args.keep[row] != 0 ? kept++ : no_neighbor, &at);
  }
  *args.produced = report_rows(kept, args.out_capacity, 0);
  return {};
}

}  // namespace kernels
