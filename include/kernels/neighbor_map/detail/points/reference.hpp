// build_point_map on the CPU: look for each corner of each point.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#include <kernels/neighbor_map/detail/points/validate.hpp>
#include <kernels/neighbor_map/detail/sorted_rows.hpp>

namespace kernels {

template <element T>
status build_point_map(cpu_reference, const point_map_args<T>& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args, built_storage::owner::host); !check.ok()) return check.result();
  carver memory(table_access::storage(*args.table).memory.data);
  const sorted_rows voxels(memory, args.table->rows());
  constexpr std::array parts = {&point3::x, &point3::y, &point3::z};
  const int corners = 1 << args.axes;
  for (std::int64_t point = 0; point < counted_rows{args.points, args.point_count}.used(); ++point) {
    const compute_t<T>* position = args.positions + point * row_stride(args.positions_stride, args.axes);
    std::array<double, 8> weights = {};
    double total = 0;
    for (int corner = 0; corner < corners; ++corner) {
      wide_coordinate at = {args.point_batches != nullptr ? args.point_batches[point] : 0};
      double weight = 1;
      for (int axis = 0; axis < args.axes; ++axis) {
        const double cell = (position[axis] - args.origin.*parts[axis]) / args.cell_size.*parts[axis];
        const double own = std::floor(cell) + (corner >> (args.axes - 1 - axis) & 1);
        at[axis + 1] = is_finite(cell) && std::abs(cell) < 0x1p31 ? static_cast<std::int64_t>(own) : INT64_MAX;
        weight *= 1 - std::abs(cell - own);
      }
      const std::int32_t row = args.neighbors[point * corners + corner] = voxels.lowest_row_at(at);
      total += weights[corner] = row == no_neighbor ? 0 : weight;
    }
    for (int corner = 0; corner < corners; ++corner)
      args.weights[point * corners + corner] =
          static_cast<compute_t<T>>(args.normalise && total > 0 ? weights[corner] / total : weights[corner]);
  }
  return {};
}

}  // namespace kernels
