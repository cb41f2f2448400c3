// The calls of extent_args.hpp on the GPU. A warp finds its rows' largest sizes, and touches the result once.
#pragma once

#include <cstdint>

#include <kernels/detail/device/fill.cuh>
#include <kernels/detail/device/reduce.cuh>
#include <kernels/neighbor_map/detail/table/search.cuh>
#include <kernels/sparse_network/detail/runtime/glue/extent_args.hpp>

namespace kernels::detail::sparse_network {

template <int Lazy>
static __global__ void find_extent(extent_args args) {
  await_previous_kernel();
  int sizes[4] = {}, unsorted = 0;
  for (std::int64_t row = grid_thread_index(); row < args.rows.used(); row += grid_thread_count()) {
    const neighbor_map::voxel at = neighbor_map::load_voxel(args.coords, row);
    const std::int32_t columns[4] = {at.batch, at.x, at.y, at.z};
#pragma unroll
    for (int i = 0; i < 4; ++i) sizes[i] = max(sizes[i], args.size_for(columns[i], i));
    unsorted += row > 0 && at.batch < args.coords[4 * (row - 1)] ? 1 : 0;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    for (int distance = warp_size / 2; distance > 0; distance /= 2)
      sizes[i] = max(sizes[i], __shfl_xor_sync(all_lanes, sizes[i], distance));
    if (lane_index() == 0) atomicMax(i == 0 ? &args.extent->batches : &args.extent->grid[i - 1], sizes[i]);
  }
  unsorted = warp_sum(unsorted);
  if (lane_index() == 0 && unsorted != 0) atomicAdd(&args.extent->unsorted, unsorted);
}

template <int Lazy>
static __global__ void pass_extent_on(window_extent_args args) {
  await_previous_kernel();
  args.apply();
}

template <int Lazy = 0>
static status perform(const gpu& executor, const extent_args& args) {
  constexpr int rows_per_thread = 8;  // which spares atomics
  auto launch = make_launcher<Lazy>(executor);
  fill_rows<Lazy>(launch, &args.extent->batches, {1}, sizeof(level_extent) / sizeof(std::int32_t), 0);
  launch(find_extent<Lazy>, launch.looping_over(ceil_div(args.rows.capacity, rows_per_thread)), args);
  return launch.result("extent");
}

template <int Lazy = 0>
static status perform(const gpu& executor, const window_extent_args& args) {
  auto launch = make_launcher<Lazy>(executor);
  launch(pass_extent_on<Lazy>, {.threads = 1}, args);
  return launch.result("extent");
}

}  // namespace kernels::detail::sparse_network
