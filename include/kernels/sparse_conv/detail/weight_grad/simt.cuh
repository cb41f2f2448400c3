// The weight gradient without tensor cores, for any type, alignment and GPU. Groups of 16 rows pass through registers
// into shared memory.
#pragma once

#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/sparse_conv/detail/weight_grad/problem.cuh>

namespace kernels::detail::sparse_conv {

/// The padding spreads the rows over the banks.
template <class T, int Height>
struct alignas(16) simt_grad_stage {
  T d_output[group_rows][Height + 8];
  T inputs[group_rows][simt_grad_columns + 8];
};

/// A thread has some adjacent rows of the tile, by two runs of 4 columns.
template <class T, int Height>
struct simt_grad_sums {
  static constexpr int rows = Height / 16;
  static constexpr int unrolled = 16 / rows;  // more would spill registers
  static_assert(Height % 16 == 0 && simt_grad_columns == 2 * 64, "16 by 16 threads must cover the tile");
  compute_t<T> sums[2][rows][4] = {};

  KERNELS_DEVICE static int first_row() { return thread_index() / 16 * rows; }
  KERNELS_DEVICE static int first_column(int run) { return run * 64 + thread_index() % 16 * 4; }

  KERNELS_DEVICE void add(const simt_grad_stage<T, Height>& stage) {
#pragma unroll unrolled
    for (int k = 0; k < group_rows; ++k) {
      const auto grads = load_aligned<rows>(&stage.d_output[k][first_row()]);
#pragma unroll
      for (int run = 0; run < 2; ++run) {
        const auto inputs = load_aligned<4>(&stage.inputs[k][first_column(run)]);
#pragma unroll
        for (int i = 0; i < rows * 4; ++i) {
          auto& sum = sums[run][i / 4][i % 4];
          sum = fma(to_compute(grads.get(i / 4)), to_compute(inputs.get(i % 4)), sum);
        }
      }
    }
  }

  KERNELS_DEVICE void store(compute_t<T>* tile, int rows_in_use, bool add) const {
#pragma unroll
    for (int i = 0; i < 2 * rows; ++i) {
      const int row = first_row() + i / 2;
      if (row >= rows_in_use) continue;
      store_partial_run(tile + row * simt_grad_columns + first_column(i % 2), sums[i % 2][i / 2], add);
    }
  }
};

/// Of each group, a thread moves one run of one row of either factor.
template <int Height, class T>
static __global__ void __launch_bounds__(simt_grad_block(format_of<T>).threads,
                                         simt_grad_block(format_of<T>).most_resident)
    weight_grad_simt(const __grid_constant__ weight_grad_problem<T> problem) {
  __shared__ simt_grad_stage<T, Height> stage;
  await_previous_kernel();
  const grad_piece piece = problem.piece();
  if (piece.turns == 0) return;
  const int row = thread_index() / 16;
  const int column = thread_index() % 16 * column_run;
  const input_run run(problem.schedule.config.columns, piece.strip * simt_grad_columns + column);
  const int out_channel = problem.first_out_channel() + column;
  const int inputs_left = problem.in_channels - run.channel;
  const int outputs_left = column < Height ? problem.out_channels - out_channel : 0;
  const auto in_rows = static_cast<std::uint32_t>(problem.in_rows.used());

  group_walker walker;
  walker.start(problem, piece, run.band, piece.turn, piece.turns);
  const auto read_rows = [&] {
    const located_group found = walker.next(problem);
    return int2{found.inputs != nullptr ? found.inputs[row] : no_neighbor,
                found.outputs != nullptr ? found.outputs[row] : no_neighbor};
  };
  int2 next_rows = read_rows();
  pack<T, column_run> inputs, grads;
  const auto load = [&] {
    const auto [in, out] = next_rows;
    next_rows = read_rows();
    inputs = grads = {};
    if (static_cast<std::uint32_t>(in) < in_rows) {
      inputs = load_run<column_run>(problem.input + in * problem.input_stride + run.channel, inputs_left,
                                    problem.input_aligned && inputs_left >= column_run);
    }
    if (out >= 0 && outputs_left > 0) {
      grads = load_run<column_run>(problem.d_output + out * problem.d_output_stride + out_channel, outputs_left,
                                   problem.d_output_aligned && outputs_left >= column_run);
    }
  };

  load();
  in_bursts<group_rows>(step_count(piece, 1), [&](int steps, bool add) {
    simt_grad_sums<T, Height> sums;
#pragma unroll 1
    for (; steps > 0; --steps) {
      __syncthreads();
      store_aligned<column_run>(&stage.inputs[row][column], inputs);
      if (column < Height) store_aligned<column_run>(&stage.d_output[row][column], grads);
      __syncthreads();
      load();
      sums.add(stage);
    }
    sums.store(problem.partial_tile(), problem.rows_in_use(), add);
  });
}

}  // namespace kernels::detail::sparse_conv
