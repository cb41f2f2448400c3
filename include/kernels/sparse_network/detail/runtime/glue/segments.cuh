// The calls of segment_args.hpp on the GPU. Each row visits its segment's cell, and the visits are sorted
// stably.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map/detail/distinct_cells.cuh>
#include <kernels/sparse_network/detail/runtime/glue/segment_args.hpp>

namespace kernels {
namespace detail::sparse_network {

template <int Lazy>
static __global__ void append_voxels(append_voxels_args args) {
  await_previous_kernel();
  if (grid_thread_index() == 0) args.finish();
  for (std::int64_t i = grid_thread_index(); i < 4 * args.rows.used(); i += grid_thread_count()) args.write(i);
}

struct segment_visits {
  segment_rows_args args;
  neighbor_map::cell_grid grid;
  neighbor_map::visit* visits;

  KERNELS_DEVICE neighbor_map::voxel cell_of(std::int64_t row) const {
    const std::int32_t* at = args.coords + 4 * row;
    const auto on = [&](int column) { return column == 0 ? 0 : at[column]; };
    return {at[0], on(args.columns[0]), on(args.columns[1]), on(args.columns[2])};
  }

  KERNELS_DEVICE std::int64_t items() const { return args.rows.used(); }
  KERNELS_DEVICE int outputs_of(std::int64_t row) const { return grid.contains(cell_of(row)) ? 1 : dropped_item; }

  KERNELS_DEVICE void emit(std::int64_t row, std::int32_t place, int outputs) const {
    if (outputs != dropped_item) {
      visits[place] = {grid.number_of(cell_of(row)), static_cast<std::int32_t>(row), 0};
    } else if (args.segments.segment_of != nullptr) {
      args.segments.segment_of[row] = no_neighbor;
    }
  }
};

struct segment_writer {
  segment_arrays segments;
  std::int64_t capacity;
  const produced_rows* listed;

  KERNELS_DEVICE void operator()(const neighbor_map::visit& own, std::int64_t position, std::int32_t segment,
                                 bool first) const {
    if (segments.segment_of == nullptr) return;
    segments.segment_of[own.input] = segment < capacity ? segment : no_neighbor;
    segments.members[position] = own.input;
    if (first && segment <= capacity) segments.starts[segment] = static_cast<std::int32_t>(position);
    if (position + 1 == listed->count && segment < capacity) segments.starts[segment + 1] = listed->count;
  }
};

/// A batch may have no visits, so each finds its start by bisection.
template <int Lazy>
static __global__ void list_batches(segment_rows_args args, const neighbor_map::visit* visits,
                                    const produced_rows* listed) {
  await_previous_kernel();
  const produced_rows rows = *listed;
  const auto batches = static_cast<std::int32_t>(args.batches);
  if (grid_thread_index() == 0 && args.produced != nullptr) *args.produced = {batches, batches, 0, rows.dropped};
  for (std::int64_t i = grid_thread_index(); i < rows.count; i += grid_thread_count()) {
    args.segments.segment_of[visits[i].input] = static_cast<std::int32_t>(visits[i].key);
    args.segments.members[i] = visits[i].input;
  }
  for (std::int64_t batch = grid_thread_index(); batch <= batches; batch += grid_thread_count()) {
    args.segments.starts[batch] = first_with_key(visits, rows.count, batch);
    if (batch < batches && args.out_coords != nullptr)
      neighbor_map::store_voxel(args.out_coords, batch, {static_cast<std::int32_t>(batch), 0, 0, 0});
  }
}

struct segment_workspace : neighbor_map::visit_scratch {
  segment_workspace(carver& memory, const segment_rows_args& args)
      : visit_scratch(memory, neighbor_map::numbered_cells{{args.batches, args.grid}}.sort_passes(), args.rows.capacity,
                      args.rows.capacity) {}
};

template <int Lazy = 0>
static status perform(const gpu& executor, const append_voxels_args& args) {
  auto launch = make_launcher<Lazy>(executor);
  launch(append_voxels<Lazy>, launch.looping_over(4 * args.rows.capacity + 1), args);
  return launch.result("join_rows");
}

template <int Lazy = 0>
static status perform(const gpu& executor, const segment_rows_args& args) {
  carver memory(executor.workspace.data);
  const segment_workspace scratch(memory, args);
  const neighbor_map::cell_grid grid(args.batches, args.grid);
  auto launch = make_launcher<Lazy>(executor);
  sort_visits<Lazy>(launch, scratch, segment_visits{args, grid, scratch.visits});
  if (args.every_batch) {
    launch(list_batches<Lazy>, launch.looping_over(std::max(args.rows.capacity, args.batches + 1)), args,
           scratch.sorted(), scratch.listed);
    return launch.result("global_pool");
  }
  const auto runs =
      count_distinct_cells(launch, scratch, neighbor_map::numbered_cells{grid}, args.out_capacity, args.out_coords,
                           args.produced, segment_writer{args.segments, args.out_capacity, scratch.listed});
  if (args.out_capacity > 0) emit_outputs(launch, scratch.of_visits, runs);
  return launch.result("merge_rows");
}

}  // namespace detail::sparse_network

inline std::size_t workspace_bytes(const gpu&, const detail::sparse_network::segment_rows_args& args) {
  return detail::carved_bytes<detail::sparse_network::segment_workspace>(args);
}

}  // namespace kernels
