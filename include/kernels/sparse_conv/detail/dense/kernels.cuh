// Copies between sparse rows and a dense tensor. Each cell looks its row up, so the tensor is written once, in order,
// and repeated coordinates cannot race.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/device/row_runs.cuh>
#include <kernels/neighbor_map/detail/cell_grid.cuh>
#include <kernels/neighbor_map/detail/repeats/validate.hpp>
#include <kernels/sparse_conv/dense_args.hpp>

namespace kernels::detail::sparse_conv {

/// Where a cell's first channel is among the planes of a channels-first tensor.
KERNELS_DEVICE std::uint64_t plane_offset(const neighbor_map::cell_grid& grid, std::uint64_t cell, int channels) {
  return cell + cell / grid.cells_per_batch() * (channels - 1) * grid.cells_per_batch();
}

/// Between a voxel and its cell in a tensor whose axes are in another order.
struct axis_order {
  int3 axes;

  KERNELS_DEVICE neighbor_map::voxel cell_of(const neighbor_map::voxel& at) const {
    const auto on = [&](int axis) { return axis == 0 ? at.x : axis == 1 ? at.y : at.z; };
    return {at.batch, on(axes.x), on(axes.y), on(axes.z)};
  }

  KERNELS_DEVICE neighbor_map::voxel voxel_of(const neighbor_map::voxel& cell) const {
    const auto on = [&](int axis) { return axis == axes.x ? cell.x : axis == axes.y ? cell.y : cell.z; };
    return {cell.batch, on(0), on(1), on(2)};
  }
};

inline constexpr int dense_block_cells = 64;

template <class T>
static __global__ void __launch_bounds__(256)
    scatter_rows(neighbor_map::brick_table table, neighbor_map::cell_grid grid, run_matrix<const T> features,
                 run_matrix<T> dense, dense_layout layout, axis_order order) {
  constexpr int n = vector_elements<T>;
  __shared__ std::int32_t rows[dense_block_cells];
  await_previous_kernel();
  const std::uint64_t first_cell = std::uint64_t{blockIdx.x} * dense_block_cells;
  const auto cells = static_cast<int>(min(grid.cells() - first_cell, std::uint64_t{dense_block_cells}));
  if (thread_index() < cells)
    rows[thread_index()] =
        find_row(neighbor_map::opened(table), order.voxel_of(grid.cell_at(first_cell + thread_index())));
  __syncthreads();
  const auto load = [&](int cell, int channel) {
    return rows[cell] < 0 ? pack<T, n>{} : features.load(rows[cell], channel);
  };

  if (layout == dense_layout::channels_last) {
    for (int i = thread_index(); i < cells * dense.runs_per_row(); i += 256) {
      const int cell = i / dense.runs_per_row();
      const int channel = i % dense.runs_per_row() * n;
      dense.store(static_cast<std::int64_t>(first_cell) + cell, channel, load(cell, channel));
    }
  } else if (const int cell = thread_index() % dense_block_cells; cell < cells) {
    T* planes = dense.data + plane_offset(grid, first_cell + cell, dense.channels);
    for (int channel = thread_index() / dense_block_cells * n; channel < dense.channels;
         channel += 256 / dense_block_cells * n) {
      const pack<T, n> values = load(cell, channel);
#pragma unroll
      for (int i = 0; i < n; ++i) {
        if (channel + i < dense.channels) planes[(channel + i) * grid.cells_per_batch()] = values.get(i);
      }
    }
  }
}

template <class T>
static __global__ void gather_rows(counted_rows rows, const std::int32_t* coords, const std::int32_t* first_rows,
                                   neighbor_map::cell_grid grid, run_matrix<const T> dense, run_matrix<T> features,
                                   dense_layout layout, axis_order order) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  features.for_each_run(rows.used(), [&](std::int64_t row, int channel) {
    const neighbor_map::voxel at = order.cell_of(neighbor_map::load_voxel(coords, row));
    const bool has_cell = grid.contains(at) && (first_rows == nullptr || !neighbor_map::is_repeat(first_rows, row));
    pack<T, n> values = {};
    if (has_cell && layout == dense_layout::channels_last) {
      values = dense.load(static_cast<std::int64_t>(grid.number_of(at)), channel);
    } else if (has_cell) {
      const T* planes = dense.data + plane_offset(grid, grid.number_of(at), dense.channels);
#pragma unroll
      for (int i = 0; i < n; ++i) {
        if (channel + i < dense.channels) values.set(i, planes[(channel + i) * grid.cells_per_batch()]);
      }
    }
    features.store(row, channel, values);
  });
}

}  // namespace kernels::detail::sparse_conv
