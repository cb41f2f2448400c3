// One search per answer: the map of any kernel and dilation, and the bulk lookup.
#pragma once

#include <cstdint>

#include <kernels/detail/launch.cuh>
#include <kernels/neighbor_map/brick_table.cuh>
#include <kernels/neighbor_map/compact_map.cuh>

namespace kernels::detail {

inline constexpr int general_map_rows = warp_size;  // per block

template <int Lazy>
static __global__ void general_map(map_query query, size3 kernel, size3 dilation, int taps) {
  __shared__ voxel centres[general_map_rows];
  __shared__ bool duplicates[general_map_rows];
  await_previous_kernel();
  const std::int64_t first_row = std::int64_t{block_index()} * general_map_rows;
  const int rows = min(general_map_rows, static_cast<int>(query.rows - first_row));

  if (const int i = thread_index(); i < rows) {
    centres[i] = load_voxel(query.coords, first_row + i);
    duplicates[i] = find_row(query.table, centres[i]) != first_row + i;
    if (duplicates[i] && query.duplicate_rows != nullptr) atomicAdd(query.duplicate_rows, 1);
  }
  __syncthreads();

  for (int entry = thread_index(); entry < rows * taps; entry += static_cast<int>(blockDim.x)) {
    const int i = entry / taps;
    const int tap = entry % taps;
    const offset3 offset = tap_offset(tap, kernel, dilation);
    const offset3 wide = {centres[i].x + offset.x, centres[i].y + offset.y, centres[i].z + offset.z};
    const voxel at = {centres[i].batch, static_cast<std::int32_t>(wide.x), static_cast<std::int32_t>(wide.y),
                      static_cast<std::int32_t>(wide.z)};
    std::int32_t found = no_neighbor;
    if (tap == taps / 2) {
      found = static_cast<std::int32_t>(first_row + i);
    } else if (!duplicates[i] && at.x == wide.x && at.y == wide.y && at.z == wide.z) {
      found = find_row(query.table, at);
    }
    query.neighbors[first_row * taps + entry] = found;
  }
}

template <int Lazy>
static __global__ void lookup_rows(brick_table table, std::int64_t queries, const std::int32_t* coords,
                                   std::int32_t* rows) {
  await_previous_kernel();
  if (const std::int64_t i = grid_thread_index(); i < queries) rows[i] = find_row(table, load_voxel(coords, i));
}

}  // namespace kernels::detail
