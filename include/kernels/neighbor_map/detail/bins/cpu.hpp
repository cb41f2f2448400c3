// bin_points in one pass over the points, with a hash table from cells to voxels.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <kernels/neighbor_map/detail/bins/validate.hpp>
#include <kernels/neighbor_map/detail/cell_hash.hpp>

namespace kernels {
namespace detail::neighbor_map {

using cell3 = std::array<std::int32_t, 3>;

/// Returns false if the point is outside the grid.
template <class T>
bool cell_of(const bin_points_args<T>& args, const T* point, cell3& cell) {
  const auto along = [&](integer size3::* axis, float point3::* part, std::int32_t& result) {
    const T scaled = (point[args.position.*axis] - args.origin.*part) / args.cell_size.*part;
    if (!(scaled >= 0 && scaled < 0x1p31F)) return false;  // NOLINT(readability-simplify-boolean-expr): NaN fails too
    result = static_cast<std::int32_t>(scaled);
    return result < args.grid.*axis;
  };
  return along(&size3::x, &point3::x, cell[0]) && along(&size3::y, &point3::y, cell[1]) &&
         along(&size3::z, &point3::z, cell[2]);
}

}  // namespace detail::neighbor_map

template <std::floating_point T>
status bin_points(const cpu&, const bin_points_args<T>& args) {
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t buckets = 2 * std::min<std::int64_t>(args.out_capacity, args.rows);
  const std::int64_t voxel_size = args.points_per_voxel * args.channels;
  std::fill_n(args.scratch, buckets, no_neighbor);
  std::int32_t count = 0;
  for (std::int64_t i = 0; i < args.rows; ++i) {
    const T* point = args.points + i * args.channels;
    std::int32_t row = no_neighbor;
    if (cell3 cell = {}; buckets > 0 && cell_of(args, point, cell)) {
      std::int32_t& bucket = bucket_of(cell, args.scratch, buckets, [&](std::int64_t voxel) {
        return cell3{args.out_cells[3 * voxel], args.out_cells[3 * voxel + 1], args.out_cells[3 * voxel + 2]};
      });
      if (bucket == no_neighbor && count < args.out_capacity) {
        std::copy(cell.begin(), cell.end(), args.out_cells + std::int64_t{3} * count);
        std::fill_n(args.out_points + count * voxel_size, voxel_size, 0.0F);
        args.voxel_points[count] = 0;
        bucket = count++;
      }
      row = bucket;
    }
    if (args.point_voxels != nullptr) args.point_voxels[i] = row;
    if (row == no_neighbor || args.voxel_points[row] == args.points_per_voxel) continue;
    std::transform(point, point + args.channels,
                   args.out_points + row * voxel_size + args.voxel_points[row]++ * args.channels,
                   [](T value) { return static_cast<float>(value); });
  }
  *args.out_count = count;
  return {};
}

}  // namespace kernels
