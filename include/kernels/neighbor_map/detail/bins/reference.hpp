// bin_points' reference: gather each cell's points, then write the cells out.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include <kernels/neighbor_map/detail/bins/validate.hpp>
#include <kernels/neighbor_map/detail/voxels/reference.hpp>

namespace kernels {

template <std::floating_point T>
status bin_points(cpu_reference, const bin_points_args<T>& args) {
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  std::vector<wide_coordinate> cells;
  std::map<wide_coordinate, std::vector<std::int64_t>> members;
  for (std::int64_t i = 0; i < args.rows; ++i) {
    const T* point = args.points + i * args.channels;
    const wide_coordinate at = {0, reference_cell(point[args.position.x], args.origin.x, args.cell_size.x),
                                reference_cell(point[args.position.y], args.origin.y, args.cell_size.y),
                                reference_cell(point[args.position.z], args.origin.z, args.cell_size.z)};
    if (!is_inside(at, 1, args.grid)) continue;
    if (members[at].empty()) cells.push_back(at);
    members[at].push_back(i);
  }

  const auto count = static_cast<std::int32_t>(std::min<std::int64_t>(std::ssize(cells), args.out_capacity));
  if (args.point_voxels != nullptr) std::fill_n(args.point_voxels, std::int64_t{args.rows}, no_neighbor);
  float* kept = args.out_points;
  for (std::int32_t row = 0; row < count; ++row) {
    const auto& own = members[cells[row]];
    for (std::int64_t axis = 0; axis < 3; ++axis)
      args.out_cells[3L * row + axis] = static_cast<std::int32_t>(cells[row][axis + 1]);
    args.voxel_points[row] = static_cast<std::int32_t>(std::min<std::int64_t>(std::ssize(own), args.points_per_voxel));
    for (const std::int64_t i : own) {
      if (args.point_voxels != nullptr) args.point_voxels[i] = row;
    }
    for (std::int64_t k = 0; k < args.points_per_voxel; ++k) {
      for (std::int64_t c = 0; c < args.channels; ++c) {
        *kept++ = k < std::ssize(own) ? static_cast<float>(args.points[own[k] * args.channels + c]) : 0;
      }
    }
  }
  *args.out_count = count;
  return {};
}

}  // namespace kernels
