// Making voxels on the CPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <kernels/neighbor_map/detail/sorted_rows.hpp>
#include <kernels/neighbor_map/detail/voxels/validate.hpp>

namespace kernels {
namespace detail::neighbor_map {

/// Any cell that is not in int32 becomes -1.
template <class T>
std::int64_t reference_cell(T position, float origin, float size) {
  const T cell = std::floor((position - origin) / size);
  return cell >= 0 && cell < 0x1p31F ? static_cast<std::int64_t>(cell) : -1;
}

}  // namespace detail::neighbor_map

template <element T>
status voxelize(cpu_reference, const voxelize_args<T>& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t rows = counted_rows{args.rows, args.row_count}.used();
  const auto point = [&](std::int64_t i) { return args.points + i * row_stride(args.points_stride, args.channels); };
  std::vector<located_row> points;
  std::int32_t dropped = 0;
  for (std::int32_t i = 0; i < rows; ++i) {
    const wide_coordinate at = {args.point_batches != nullptr ? args.point_batches[i] : 0,
                                reference_cell(point(i)[args.position.x], args.origin.x, args.cell_size.x),
                                reference_cell(point(i)[args.position.y], args.origin.y, args.cell_size.y),
                                reference_cell(point(i)[args.position.z], args.origin.z, args.cell_size.z)};
    const bool has_nan = std::any_of(point(i), point(i) + args.channels, [](float x) { return std::isnan(x); });
    if (has_nan || !is_inside(at, args.batches, args.grid)) {
      ++dropped;
    } else {
      points.push_back({at, i});
    }
  }

  if (args.point_voxels != nullptr) std::fill_n(args.point_voxels, rows, no_neighbor);
  sorted_rows{points}.sort();
  std::int32_t row = 0;
  for (std::size_t first = 0, end = 0; first < points.size(); first = end, ++row) {
    while (end < points.size() && points[end].at == points[first].at) ++end;
    if (row >= args.out_capacity) continue;
    const std::span<const located_row> members(points.data() + first, end - first);
    store_coordinate(args.out_coords, row, members[0].at);
    if (args.voxel_points != nullptr) args.voxel_points[row] = static_cast<std::int32_t>(members.size());
    if (args.point_voxels != nullptr) {
      for (const located_row& member : members) args.point_voxels[member.row] = row;
    }
    for (std::int64_t c = 0; c < args.channels && args.features != nullptr; ++c) {
      double sum = 0;
      for (const located_row& member : members) sum += point(member.row)[c];
      args.features[row * row_stride(args.features_stride, args.channels) + c] =
          round_to<T>(sum / static_cast<double>(members.size()));
    }
  }
  *args.produced = report_rows(row, args.out_capacity, dropped);
  return {};
}

inline status subdivide_voxels(cpu_reference, const subdivide_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t in_rows = counted_rows{args.in_rows, args.in_count}.used();
  std::int64_t children = 0;
  std::int32_t dropped = 0;
  for (std::int32_t row = 0; row < in_rows; ++row) {
    const auto [batch, x, y, z] = sorted_rows::coordinate(args.in_coords, row);
    if (2 * std::min({x, y, z}) < INT32_MIN || 2 * std::max({x, y, z}) > INT32_MAX) {
      ++dropped;
      continue;
    }
    for (int k = 0; k < 8; ++k) {
      if ((args.masks[row] >> k & 1) == 0) continue;
      const std::int64_t child = children++;
      if (child >= args.out_capacity) continue;
      store_coordinate(args.out_coords, child, {batch, 2 * x + k % 2, 2 * y + k / 2 % 2, 2 * z + k / 4});
      if (args.parents != nullptr) args.parents[child] = row;
      if (args.octants != nullptr) args.octants[child] = 8 * row + k;
    }
  }
  *args.produced = report_rows(children, args.out_capacity, dropped);
  return {};
}

}  // namespace kernels
