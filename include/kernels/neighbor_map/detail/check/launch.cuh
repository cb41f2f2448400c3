// check_coordinates on the GPU. A warp touches the count only if it has found a fault.
#pragma once

#include <cstdint>

#include <kernels/detail/device/reduce.cuh>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/neighbor_map/detail/cell_grid.cuh>
#include <kernels/neighbor_map/detail/check/validate.hpp>

namespace kernels {
namespace detail::neighbor_map {

template <int Lazy>
static __global__ void count_faulty_rows(counted_rows rows, const std::int32_t* coords, bool bounded, cell_grid grid,
                                         const std::int32_t* expected, std::int32_t* faults) {
  await_previous_kernel();
  int found = 0;
  for (std::int64_t row = grid_thread_index(); row < rows.used(); row += grid_thread_count()) {
    const voxel at = load_voxel(coords, row), other = expected != nullptr ? load_voxel(expected, row) : at;
    const bool differs = at.batch != other.batch || at.x != other.x || at.y != other.y || at.z != other.z;
    found += differs || (bounded && !grid.contains(at)) ? 1 : 0;
  }
  found = warp_sum(found);
  if (lane_index() == 0 && found != 0) atomicAdd(faults, found);
}

}  // namespace detail::neighbor_map

template <int Lazy>
static status check_coordinates(const gpu& executor, const check_coordinates_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher<Lazy>(executor);
  launch(count_faulty_rows<Lazy>, launch.looping_over(args.rows), counted_rows{args.rows, args.row_count}, args.coords,
         has_grid(args), cell_grid(args.batches, args.grid), args.expected, args.faults);
  return launch.result(check.call());
}

}  // namespace kernels
