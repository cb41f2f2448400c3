// The map of any window onto given coordinates, with a search of the table for each entry.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/neighbor_map/detail/table/search.cuh>
#include <kernels/neighbor_map/detail/window_rule.cuh>

namespace kernels::detail::neighbor_map {

struct map_query {
  counted_rows rows;
  const std::int32_t* coords;
  brick_table table;
  std::int32_t* neighbors;
  std::int32_t* duplicate_rows;
};

inline constexpr int general_map_rows = warp_size;  // per block

/// `query.table` is of the output rows, and tells which of them repeat. If `submanifold`, `inputs` is the same table.
template <int Lazy>
static __global__ void general_map(map_query query, brick_table inputs, window_rule window, bool submanifold) {
  __shared__ voxel centres[general_map_rows];
  __shared__ bool duplicates[general_map_rows];
  await_previous_kernel();
  const std::int64_t first_row = std::int64_t{block_index()} * general_map_rows;
  const auto rows = static_cast<int>(min(query.rows.used() - first_row, std::int64_t{general_map_rows}));
  if (rows <= 0) return;
  const brick_table table = opened(inputs);

  if (const int i = thread_index(); i < rows) {
    centres[i] = load_voxel(query.coords, first_row + i);
    duplicates[i] = find_row(opened(query.table), centres[i]) != first_row + i;
    if (duplicates[i] && query.duplicate_rows != nullptr) atomicAdd(query.duplicate_rows, 1);
  }
  __syncthreads();

  const int taps = window.taps();
  for (int entry = thread_index(); entry < rows * taps; entry += static_cast<int>(blockDim.x)) {
    const int i = entry / taps;
    const int tap = entry % taps;
    std::int32_t found = no_neighbor;
    if (submanifold && tap == taps / 2) {
      found = static_cast<std::int32_t>(first_row + i);
    } else if (voxel at = {}; !duplicates[i] && window.input_of(centres[i], tap, at)) {
      found = find_row(table, at);
    }
    query.neighbors[first_row * taps + entry] = found;
  }
}

template <int Lazy>
static void launch_general_map(launcher& launch, const map_query& query, const brick_table& inputs,
                               const conv_window& window, bool submanifold) {
  launch(general_map<Lazy>, {.blocks = ceil_div(query.rows.capacity, general_map_rows)}, query, inputs,
         window_rule(window), submanifold);
}

}  // namespace kernels::detail::neighbor_map
