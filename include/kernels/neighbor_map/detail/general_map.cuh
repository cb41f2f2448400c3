// The map of any window onto given coordinates, with a search of the table for each entry.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/neighbor_map/detail/table/search.cuh>
#include <kernels/neighbor_map/detail/window_rule.cuh>

namespace kernels::detail::neighbor_map {

/// The rows to map are a part of those in `coords` and `table`. The outputs, and the kernels' rows, start at that part.
struct map_query {
  counted_rows rows;
  std::int64_t part_start, part_rows;
  const std::int32_t* coords;
  brick_table table;
  repeat_rule on_repeat;
  std::int32_t *neighbors, *first_rows, *duplicate_rows;

  KERNELS_DEVICE std::int64_t rows_to_map() const { return min(rows.used() - part_start, part_rows); }
  KERNELS_DEVICE voxel voxel_of(std::int64_t row) const { return load_voxel(coords, part_start + row); }
  KERNELS_DEVICE std::int32_t number_of(std::int64_t row) const { return static_cast<std::int32_t>(part_start + row); }

  /// Records a row's first row, and returns whether that is another.
  KERNELS_DEVICE bool repeats(std::int64_t row, std::int32_t first_row) const {
    if (first_rows != nullptr) first_rows[row] = first_row;
    return first_row != number_of(row);
  }
};

inline constexpr int general_map_rows = warp_size;  // per block

/// `query.table` is of the output rows, and tells which of them repeat. If `submanifold`, `inputs` is the same table.
template <int Lazy>
static __global__ void general_map(map_query query, brick_table inputs, window_rule window, bool submanifold) {
  __shared__ voxel centres[general_map_rows];
  __shared__ bool isolated[general_map_rows];
  await_previous_kernel();
  const std::int64_t start = std::int64_t{block_index()} * general_map_rows;
  const auto rows = static_cast<int>(min(query.rows_to_map() - start, std::int64_t{general_map_rows}));
  if (rows <= 0) return;
  const brick_table table = opened(inputs);

  if (const int i = thread_index(); i < rows) {
    centres[i] = query.voxel_of(start + i);
    const bool duplicate = query.repeats(start + i, find_row(opened(query.table), centres[i]));
    isolated[i] = duplicate && query.on_repeat == repeat_rule::isolated;
    if (duplicate && query.duplicate_rows != nullptr) atomicAdd(query.duplicate_rows, 1);
  }
  __syncthreads();

  const int taps = window.taps();
  for (int entry = thread_index(); entry < rows * taps; entry += static_cast<int>(blockDim.x)) {
    const int i = entry / taps;
    const int tap = entry % taps;
    std::int32_t found = no_neighbor;
    if (submanifold && tap == taps / 2) {
      found = query.number_of(start + i);
    } else if (voxel at = {}; !isolated[i] && window.input_of(centres[i], tap, at)) {
      found = find_row(table, at);
    }
    query.neighbors[start * taps + entry] = found;
  }
}

template <int Lazy>
static void launch_general_map(launcher& launch, const map_query& query, const brick_table& inputs,
                               const conv_window& window, bool submanifold) {
  launch(general_map<Lazy>, {.blocks = ceil_div(query.part_rows, general_map_rows)}, query, inputs, window_rule(window),
         submanifold);
}

}  // namespace kernels::detail::neighbor_map
