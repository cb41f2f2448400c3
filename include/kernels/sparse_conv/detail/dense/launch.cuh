// Copies between sparse rows and a dense tensor on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/neighbor_map/detail/table/build.cuh>
#include <kernels/sparse_conv/detail/dense/kernels.cuh>
#include <kernels/sparse_conv/detail/dense/validate.hpp>

namespace kernels {

template <element T>
std::size_t workspace_bytes(const gpu&, const sparse_to_dense_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  return neighbor_map::passing_table_bytes(args.rows);
}

template <element T>
static status sparse_to_dense(const gpu& executor, const sparse_to_dense_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok() || args.channels == 0) return check.result();
  carver memory(executor.workspace.data);
  const neighbor_map::cell_grid grid(args.batches, in_order(args.grid, args.axis_order));
  auto launch = make_launcher(executor);
  const auto table = neighbor_map::build_passing_table<0>(launch, {memory, {args.rows, args.row_count}}, args.coords);
  launch(scatter_rows<format_t<T>>, {.blocks = ceil_div(static_cast<std::int64_t>(grid.cells()), dense_block_cells)},
         table, grid, run_matrix(as_format(args.features), args.features_stride, args.channels),
         run_matrix(as_format(args.dense), 0, args.channels), args.layout,
         axis_order{neighbor_map::to_int3(args.axis_order)});
  return launch.result(check.call());
}

template <element T>
static status dense_to_sparse(const gpu& executor, const dense_to_sparse_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  const run_matrix features(as_format(args.features), args.features_stride, args.channels);
  auto launch = make_launcher(executor);
  launch(gather_rows<format_t<T>>, launch.looping_over(args.rows * features.runs_per_row()),
         counted_rows{args.rows, args.row_count}, args.coords, args.first_rows,
         neighbor_map::cell_grid(args.batches, in_order(args.grid, args.axis_order)),
         run_matrix(as_format(args.dense), 0, args.channels), features, args.layout,
         axis_order{neighbor_map::to_int3(args.axis_order)});
  return launch.result(check.call());
}

}  // namespace kernels
