// A map's transpose: each entry writes its own row where its input and tap say.
#pragma once

#include <cstdint>

#include <kernels/detail/device/fill.cuh>
#include <kernels/neighbor_map/detail/repeats/validate.hpp>
#include <kernels/neighbor_map/detail/table/search.cuh>

namespace kernels::detail::neighbor_map {

/// Writes a row to an entry that starts as no_neighbor. Returns whether another row had written it already.
KERNELS_DEVICE bool keep_lowest_row(std::int32_t* entry, std::int32_t row) {
  return atomicMin(reinterpret_cast<std::uint32_t*>(entry), static_cast<std::uint32_t>(row)) != vacant;
}

struct map_transposition {
  counted_rows in_rows, out_rows;
  int taps;
  const std::int32_t* neighbors;
  std::int32_t* transposed;
  std::int32_t* lost_pairs = nullptr;
};

template <int Lazy>
static __global__ void transpose_entries(map_transposition map) {
  await_previous_kernel();
  const std::int64_t in_rows = map.in_rows.used();
  const std::int64_t entries = map.out_rows.used() * map.taps;
  for (std::int64_t entry = grid_thread_index(); entry < entries; entry += grid_thread_count()) {
    const std::int64_t input = map.neighbors[entry];
    if (input < 0 || input >= in_rows) continue;
    const std::int64_t row = entry / map.taps;
    std::int32_t* target = map.transposed + entry + (input - row) * map.taps;
    // A branch of its own, so that without a counter nothing waits for the atomic's result.
    if (map.lost_pairs == nullptr) {
      keep_lowest_row(target, static_cast<std::int32_t>(row));
    } else if (keep_lowest_row(target, static_cast<std::int32_t>(row))) {
      atomicAdd(map.lost_pairs, 1);
    }
  }
}

template <int Lazy>
static __global__ void copy_first_rows(counted_rows rows, int taps, const std::int32_t* first_rows, std::int32_t* map) {
  await_previous_kernel();
  for (std::int64_t entry = grid_thread_index(); entry < rows.used() * taps; entry += grid_thread_count()) {
    const std::int64_t row = entry / taps;
    if (is_repeat(first_rows, row)) map[entry] = map[entry + (first_rows[row] - row) * taps];
  }
}

template <int Lazy>
static void transpose_map(launcher& launch, const map_transposition& map) {
  if (map.lost_pairs != nullptr) fill_rows<Lazy>(launch, map.lost_pairs, {1}, 1, 0);
  fill_rows<Lazy>(launch, map.transposed, map.in_rows, map.taps, no_neighbor);
  launch(transpose_entries<Lazy>, launch.looping_over(map.out_rows.capacity * map.taps), map);
}

}  // namespace kernels::detail::neighbor_map
