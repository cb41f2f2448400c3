// Copies between sparse rows and a dense tensor on the GPU. Each cell looks its row up, so the tensor is written
// once, in order, and repeated coordinates cannot race.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/device/row_runs.cuh>
#include <kernels/neighbor_map/detail/cell_grid.cuh>
#include <kernels/neighbor_map/detail/table/build.cuh>
#include <kernels/sparse_conv/detail/dense/validate.hpp>

namespace kernels {
namespace detail {

/// Where a cell's first channel is among the planes of a channels-first tensor.
KERNELS_DEVICE std::uint64_t plane_offset(const cell_grid& grid, std::uint64_t cell, int channels) {
  return cell + cell / grid.cells_per_batch() * (channels - 1) * grid.cells_per_batch();
}

inline constexpr int dense_block_cells = 64;

template <class T>
static __global__ void __launch_bounds__(256)
    scatter_rows(brick_table table, cell_grid grid, run_matrix<const T> features, run_matrix<T> dense,
                 dense_layout layout) {
  constexpr int n = vector_elements<T>;
  __shared__ std::int32_t rows[dense_block_cells];
  await_previous_kernel();
  const std::uint64_t first_cell = std::uint64_t{blockIdx.x} * dense_block_cells;
  const auto cells = static_cast<int>(min(grid.cells() - first_cell, std::uint64_t{dense_block_cells}));
  if (thread_index() < cells) rows[thread_index()] = find_row(opened(table), grid.cell_at(first_cell + thread_index()));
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
static __global__ void gather_rows(counted_rows rows, const std::int32_t* coords, cell_grid grid,
                                   run_matrix<const T> dense, run_matrix<T> features, dense_layout layout) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  features.for_each_run(rows.used(), [&](std::int64_t row, int channel) {
    const voxel at = load_voxel(coords, row);
    pack<T, n> values = {};
    if (grid.contains(at) && layout == dense_layout::channels_last) {
      values = dense.load(static_cast<std::int64_t>(grid.number_of(at)), channel);
    } else if (grid.contains(at)) {
      const T* planes = dense.data + plane_offset(grid, grid.number_of(at), dense.channels);
#pragma unroll
      for (int i = 0; i < n; ++i) {
        if (channel + i < dense.channels) values.set(i, planes[(channel + i) * grid.cells_per_batch()]);
      }
    }
    features.store(row, channel, values);
  });
}

}  // namespace detail

template <element T>
std::size_t workspace_bytes(const gpu&, const sparse_to_dense_args<T>& args) {
  return detail::passing_table_bytes(args.rows);
}

template <element T>
std::size_t workspace_bytes(const gpu&, const dense_to_sparse_args<T>&) {
  return 0;
}

template <element T>
static status sparse_to_dense(const gpu& executor, const sparse_to_dense_args<T>& args) {
  auto check = detail::validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok() || args.channels == 0) return check.result();
  detail::carver memory(executor.workspace.data);
  const detail::cell_grid grid(args.batches, args.grid);
  auto launch = detail::make_launcher(executor);
  const auto table = detail::build_passing_table<0>(launch, {memory, {args.rows, args.row_count}}, args.coords);
  launch(detail::scatter_rows<format_t<T>>,
         {.blocks = detail::ceil_div(static_cast<std::int64_t>(grid.cells()), detail::dense_block_cells)}, table, grid,
         detail::run_matrix(detail::as_format(args.features), args.features_stride, args.channels),
         detail::run_matrix(detail::as_format(args.dense), 0, args.channels), args.layout);
  return launch.result(check.call());
}

template <element T>
static status dense_to_sparse(const gpu& executor, const dense_to_sparse_args<T>& args) {
  const auto check = detail::validate(args);
  if (!check.ok()) return check.result();
  const detail::run_matrix features(detail::as_format(args.features), args.features_stride, args.channels);
  auto launch = detail::make_launcher(executor);
  launch(detail::gather_rows<format_t<T>>, launch.looping_over(args.rows * features.runs_per_row()),
         detail::counted_rows{args.rows, args.row_count}, args.coords, detail::cell_grid(args.batches, args.grid),
         detail::run_matrix(detail::as_format(args.dense), 0, args.channels), features, args.layout);
  return launch.result(check.call());
}

}  // namespace kernels
