// The convolution without tensor cores, for any type, shape and GPU: a tiled product with fused multiply-adds.
// Taps and channels form one axis, so that a layer of 3 channels wastes nothing on padding.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/forward/epilogue.cuh>
#include <kernels/sparse_conv/detail/forward/problem.cuh>

namespace kernels::detail::sparse_conv {

/// A thread has some adjacent rows, by one or two runs of 4 columns.
template <int Columns>
struct simt_tiling {
  static constexpr int columns = Columns;
  static constexpr int threads = simt_block(element_format::f32).threads;
  static constexpr int depth = 16;
  static constexpr int threads_across = columns == 32 ? 8 : 16;
  static constexpr int thread_rows = tile_rows * threads_across / threads;
  static constexpr int thread_runs = columns / threads_across / 4;
  static_assert(thread_rows * threads == tile_rows * threads_across && thread_runs * threads_across * 4 == columns,
                "the threads must cover a tile");
};

/// One step's factors. The padding spreads the loaders' stores over the banks.
template <class Tiling, class Compute>
struct alignas(16) simt_stage {
  Compute inputs[Tiling::depth][tile_rows + 4];
  Compute weights[Tiling::depth][Tiling::columns + 4];
};

/// A thread's share of a stage, on its way from global memory: one depth, of some rows and some columns.
template <class Tiling, class T>
struct simt_share {
  static constexpr int rows = tile_rows * Tiling::depth / Tiling::threads;
  static constexpr int columns = Tiling::columns * Tiling::depth / Tiling::threads;
  T inputs[rows], weights[columns];

  KERNELS_DEVICE void load(const conv_problem<T>& problem, const work_item& work, int first, int end) {
    *this = {};
    const int k = first + thread_index() % Tiling::depth;
    if (k >= end) return;
    const int position = k / problem.in_channels;
    const int channel = k % problem.in_channels;
    const int part = thread_index() / Tiling::depth;
    const int tap = tap_of(problem.plan.taps_of(work.tile)[position]);
    const auto sources = load_aligned<rows>(problem.plan.inputs_of(work.tile, position) + part * rows);
#pragma unroll
    for (int i = 0; i < rows; ++i) {
      if (problem.has_row(sources.get(i))) inputs[i] = problem.input_row(sources.get(i))[channel];
    }
#pragma unroll
    for (int i = 0; i < columns; ++i) {
      const int column = work.column + part * columns + i;
      if (column < problem.out_channels) weights[i] = problem.weight_row(column, tap)[channel];
    }
  }

  KERNELS_DEVICE void store(simt_stage<Tiling, compute_t<T>>& stage) const {
    const int k = thread_index() % Tiling::depth;
    const int part = thread_index() / Tiling::depth;
#pragma unroll
    for (int i = 0; i < rows; ++i) stage.inputs[k][part * rows + i] = to_compute(inputs[i]);
#pragma unroll
    for (int i = 0; i < columns; ++i) stage.weights[k][part * columns + i] = to_compute(weights[i]);
  }
};

template <class Tiling, class T, class Functor>
static __global__ void __launch_bounds__(Tiling::threads, simt_block(format_of<T>).most_resident)
    conv_simt(const __grid_constant__ conv_problem<T> problem, const __grid_constant__ conv_output<T, Functor> output) {
  using compute = compute_t<T>;
  constexpr int run_step = Tiling::threads_across * 4;
  constexpr int unrolled = 4 / Tiling::thread_runs;  // more would spill registers
  __shared__ simt_stage<Tiling, compute> stage;
  await_previous_kernel();
  const work_item work = problem.work[block_index()];
  if (work.tile < 0) return;
  const int tile_row = thread_index() / Tiling::threads_across * Tiling::thread_rows;
  const int column = thread_index() % Tiling::threads_across * 4;
  const int begin = work.first * problem.in_channels;
  const int end = work.last * problem.in_channels;

  compute sums[Tiling::thread_runs][Tiling::thread_rows][4] = {};
  simt_share<Tiling, T> share;
  share.load(problem, work, begin, end);
  for (int first = begin; first < end; first += Tiling::depth) {
    __syncthreads();
    share.store(stage);
    __syncthreads();
    share.load(problem, work, first + Tiling::depth, end);
#pragma unroll unrolled
    for (int k = 0; k < Tiling::depth; ++k) {
      const auto inputs = load_aligned<Tiling::thread_rows>(&stage.inputs[k][tile_row]);
#pragma unroll
      for (int run = 0; run < Tiling::thread_runs; ++run) {
        const auto weights = load_aligned<4>(&stage.weights[k][column + run * run_step]);
#pragma unroll
        for (int i = 0; i < Tiling::thread_rows * 4; ++i) {
          sums[run][i / 4][i % 4] = fma(inputs.get(i / 4), weights.get(i % 4), sums[run][i / 4][i % 4]);
        }
      }
    }
  }

  // Four rows by four columns at a time. The loop stays rolled, so that the epilogue's code exists once.
  constexpr int row_parts = Tiling::thread_rows / 4;
#pragma unroll 1
  for (int part = 0; part < Tiling::thread_runs * row_parts; ++part) {
    compute values[4][4] = {};
#pragma unroll
    for (int i = 0; i < Tiling::thread_runs * row_parts * 16; ++i) {
      if (i / 16 == part) values[i / 4 % 4][i % 4] = sums[i / 16 / row_parts][i / 4 % Tiling::thread_rows][i % 4];
    }
    const int first_tile_row = tile_row + part % row_parts * 4;
    const auto rows = load_aligned<4>(problem.plan.outputs_of(work.tile) + first_tile_row);
    const int first_column = work.column + column + part / row_parts * run_step;
    if (work.partial < 0) {
      finish_adjacent(output, {rows.get(0), rows.get(1), rows.get(2), rows.get(3)}, first_column, values);
    } else if (first_column < output.channels) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        store_aligned<4>(partial_row(output, work.partial, first_tile_row + i) + first_column,
                         round_pack<compute>(values[i]));
      }
    }
  }
}

template <class Tiling, class T, class Functor>
static void launch_simt(launcher& launch, const conv_problem<T>& problem, const conv_output<T, Functor>& output) {
  launch(conv_simt<Tiling, T, Functor>, {problem.work.items, Tiling::threads}, problem, output);
}

}  // namespace kernels::detail::sparse_conv
