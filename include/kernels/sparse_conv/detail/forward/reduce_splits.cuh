// Completes the tiles that were split: adds their partial sums, always in the same order.
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/forward/epilogue.cuh>
#include <kernels/sparse_conv/detail/forward/problem.cuh>

namespace kernels::detail::sparse_conv {

inline constexpr int reduce_channels = 4;  // per thread

template <class T, class Functor>
static __global__ void __launch_bounds__(256)
    reduce_splits(plan_layout plan, work_list work, const __grid_constant__ conv_output<T, Functor> output) {
  await_previous_kernel();
  const int row_threads = ceil_div(output.channels, reduce_channels);
  const std::int64_t position = grid_thread_index() / row_threads;
  const auto column = static_cast<int>(grid_thread_index() - position * row_threads) * reduce_channels;
  const auto split_tile = static_cast<int>(position / tile_rows);
  const auto tile_row = static_cast<int>(position % tile_rows);
  if (work.whole_tiles + split_tile >= plan.tiles) return;
  const int tile = plan.tile_order[work.whole_tiles + split_tile].index;
  if (tile < 0) return;
  const std::int32_t rows[1] = {plan.outputs_of(tile)[tile_row]};
  if (rows[0] < 0) return;

  compute_t<T> sums[1][reduce_channels] = {};
#pragma unroll 4
  for (int split = 0; split < work.splits; ++split) {
    const auto part =
        load_aligned<reduce_channels>(partial_row(output, split_tile * work.splits + split, tile_row) + column);
#pragma unroll
    for (int i = 0; i < reduce_channels; ++i) sums[0][i] = output.add_sums(sums[0][i], part.get(i));
  }
  finish_adjacent(output, rows, column, sums);
}

template <class T, class Functor>
static void launch_reduction(launcher& launch, const conv_problem<T>& problem, const conv_output<T, Functor>& output) {
  const std::int64_t rows = std::int64_t{problem.plan.tiles - problem.work.whole_tiles} * tile_rows;
  launch(reduce_splits<T, Functor>, thread_per_item(rows * ceil_div(output.channels, reduce_channels)), problem.plan,
         problem.work, output);
}

}  // namespace kernels::detail::sparse_conv
