// The strided map on a grid of any size: every input visits the outputs that its taps reach, the visits are sorted,
// and each is one entry of the map.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/distinct_cells.cuh>
#include <kernels/neighbor_map/detail/strided/reach.cuh>
#include <kernels/neighbor_map/detail/strided/transpose.cuh>
#include <kernels/neighbor_map/detail/validate.hpp>

namespace kernels::detail::neighbor_map {

struct window_visits {
  window_reach reach;
  visit* visits;

  KERNELS_DEVICE std::int64_t items() const { return reach.rows.used(); }

  KERNELS_DEVICE int outputs_of(std::int64_t row) const {
    const voxel at = load_voxel(reach.coords, row);
    return reach.in_grid.contains(at) ? reach.outputs_from(at) : dropped_item;
  }

  KERNELS_DEVICE void emit(std::int64_t row, std::int32_t place, int outputs) const {
    if (outputs <= 0) return;
    reach.for_each_output(load_voxel(reach.coords, row), [&](const voxel& out, int tap) {
      visits[place++] = {reach.out_grid.number_of(out), static_cast<std::int32_t>(row), tap};
    });
  }
};

struct map_writer {
  std::int32_t* neighbors;
  std::int64_t capacity, taps;

  KERNELS_DEVICE void operator()(const visit& pair, std::int64_t /*position*/, std::int32_t row, bool /*first*/) const {
    if (row < capacity && neighbors != nullptr) keep_lowest_row(neighbors + row * taps + pair.tap, pair.input);
  }
};

/// Writes the call's outputs from the sorted visits.
template <int Lazy, class Cells>
static void map_from_visits(launcher& launch, const visit_scratch& scratch, const Cells& cells,
                            const strided_map_args& args) {
  const map_writer writer = {args.neighbors, args.out_capacity, tap_count(args.window.kernel)};
  const auto runs =
      count_distinct_cells(launch, scratch, cells, args.out_capacity, args.out_coords, args.produced, writer);
  if (args.out_capacity == 0) return;
  if (!args.coords_only)
    fill_rows<Lazy>(launch, args.neighbors, {args.out_capacity, &args.produced->count}, writer.taps, no_neighbor);
  emit_outputs(launch, scratch.of_visits, runs);
}

}  // namespace kernels::detail::neighbor_map
