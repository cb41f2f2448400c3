// build_point_map on the GPU. A thread looks for one corner, and a point's threads are adjacent, so that they can sum
// their weights by shuffles.
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>
#include <kernels/neighbor_map/detail/points/validate.hpp>
#include <kernels/neighbor_map/detail/table/search.cuh>

namespace kernels {
namespace detail::neighbor_map {

template <class Real>
static __global__ void find_corners(brick_table table, point_map_args<Real> args) {
  await_previous_kernel();
  const auto axes = static_cast<int>(args.axes);
  const std::int64_t entry = grid_thread_index(), point = entry >> axes;
  const bool is_used = point < counted_rows{args.points, args.point_count}.used();
  std::int32_t row = no_neighbor;
  Real weight = 1;
  if (is_used) {
    bool fits = true;
    const auto along = [&](int axis, float origin, float size) -> std::int32_t {
      if (axis >= axes) return 0;
      const Real cell = (args.positions[point * args.positions_stride + axis] - origin) / size, below = floor(cell);
      const auto step = static_cast<int>(entry >> (axes - 1 - axis) & 1);
      weight *= step != 0 ? cell - below : 1 - (cell - below);
      fits = fits && fabs(cell) < Real(0x1p31) && static_cast<std::int64_t>(below) + step <= INT32_MAX;
      return fits ? static_cast<std::int32_t>(below) + step : 0;
    };
    const voxel at = {args.point_batches != nullptr ? args.point_batches[point] : 0,
                      along(0, args.origin.x, args.cell_size.x), along(1, args.origin.y, args.cell_size.y),
                      along(2, args.origin.z, args.cell_size.z)};
    if (fits) row = find_row(opened(table), at);
  }
  weight = row == no_neighbor ? 0 : weight;
  Real total = weight;
  for (int axis = 0; axis < axes; ++axis) total += __shfl_xor_sync(all_lanes, total, 1 << axis);
  if (!is_used) return;
  args.neighbors[entry] = row;
  args.weights[entry] = args.normalise && total > 0 ? weight / total : weight;
}

}  // namespace detail::neighbor_map

template <element T>
static status build_point_map(const gpu& executor, const point_map_args<T>& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  const auto check = validate(args, built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto call = bit_cast<point_map_args<compute_t<T>>>(args);
  call.positions_stride = row_stride(args.positions_stride, args.axes);
  auto launch = make_launcher(executor);
  launch(find_corners<compute_t<T>>, thread_per_item(args.points << args.axes), table_access::bricks(*args.table),
         call);
  return launch.result(check.call());
}

}  // namespace kernels
