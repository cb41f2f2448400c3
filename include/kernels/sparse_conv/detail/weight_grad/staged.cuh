// The weight gradient for any type, alignment and GPU. Groups of 16 rows pass through registers into shared memory,
// and are multiplied with mma.sync or with fused multiply-adds.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/format.hpp>
#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/detail/ptx/mma.cuh>
#include <kernels/sparse_conv/detail/weight_grad/problem.cuh>

namespace kernels::detail::sparse_conv {

/// The padding spreads the rows over the banks.
template <class T, int Height, int Groups>
struct alignas(16) grad_stage {
  T d_output[Groups * group_rows][Height + 8];
  T inputs[Groups * group_rows][staged_grad_columns + 8];
};

/// A thread has some adjacent rows of the tile, by two runs of 4 columns.
template <class T, int Height>
struct simt_grad_sums {
  static constexpr int height = Height, groups = 1;
  static constexpr int rows = height / 16;
  static constexpr bool is_tf32 = false;
  compute_t<T> sums[2][rows][4] = {};

  KERNELS_DEVICE static int first_row() { return thread_index() / 16 * rows; }
  KERNELS_DEVICE static int first_column(int run) { return run * 64 + thread_index() % 16 * 4; }

  KERNELS_DEVICE void add(const grad_stage<T, height, groups>& stage) {
#pragma unroll
    for (int k = 0; k < group_rows; ++k) {
      const auto slopes = load_aligned<rows>(&stage.d_output[k][first_row()]);
#pragma unroll
      for (int run = 0; run < 2; ++run) {
        const auto inputs = load_aligned<4>(&stage.inputs[k][first_column(run)]);
#pragma unroll
        for (int i = 0; i < rows * 4; ++i) {
          auto& sum = sums[run][i / 4][i % 4];
          sum = fma(to_compute(slopes.get(i / 4)), to_compute(inputs.get(i % 4)), sum);
        }
      }
    }
  }

  KERNELS_DEVICE void store(compute_t<T>* tile, int rows_in_use, bool add) const {
#pragma unroll
    for (int i = 0; i < 2 * rows; ++i) {
      const int row = first_row() + i / 2;
      if (row >= rows_in_use) continue;
      store_partial_run(tile + row * staged_grad_columns + first_column(i % 2), sums[i % 2][i / 2], add);
    }
  }
};

/// Eight warps share a tile: two along its rows, by four along its columns.
template <class T, int Height>
struct mma_grad_sums {
  static constexpr int height = Height, groups = is_16_bit<T> ? 2 : 1;
  static constexpr int blocks = height / 32;
  static constexpr bool is_tf32 = is_float<T>;
  static constexpr int depth = 32 / sizeof(T);
  using stage_type = grad_stage<T, height, groups>;
  float sums[blocks][16] = {};

  KERNELS_DEVICE static int first_row(int block) { return (warp_index() / 4 * blocks + block) * 16; }
  KERNELS_DEVICE static int first_column() { return warp_index() % 4 * 32; }

  /// A square of 16 channels by one instruction's depth, in quarters: the upper channels second, the later rows third.
  template <int Pitch>
  KERNELS_DEVICE static void load_square(std::uint32_t (&quarters)[4], const T (*rows)[Pitch], int channel) {
    const int lane = lane_index();
    if constexpr (is_16_bit<T>) {
      ptx::load_matrices_transposed(quarters,
                                    ptx::shared_address(&rows[lane / 16 * 8 + lane % 8][channel + lane / 8 % 2 * 8]));
    } else {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        quarters[i] = bit_cast<std::uint32_t>(rows[i / 2 * 4 + lane % 4][channel + i % 2 * 8 + lane / 4]);
      }
    }
  }

  KERNELS_DEVICE void add([[maybe_unused]] const stage_type& stage) {
#if KERNELS_ARCH >= 800
#pragma unroll
    for (int k = 0; k < groups * group_rows; k += depth) {
      std::uint32_t inputs[2][4];
      load_square(inputs[0], stage.inputs + k, first_column());
      load_square(inputs[1], stage.inputs + k, first_column() + 16);
#pragma unroll
      for (int block = 0; block < blocks; ++block) {
        std::uint32_t slopes[4];
        load_square(slopes, stage.d_output + k, first_row(block));
#pragma unroll
        for (int i = 0; i < 4; ++i)
          ptx::mma<T>(sums[block] + 4 * i, slopes, inputs[i / 2][i % 2], inputs[i / 2][i % 2 + 2]);
      }
    }
#endif
  }

  KERNELS_DEVICE void store(float* tile, int rows_in_use, bool add) {
    // Every load comes before any store, so that they are in flight together.
#pragma unroll
    for (int block = 0; block < blocks; ++block) {
      each_partial_pair<staged_grad_columns, 16>(tile, first_row(block), first_column(), add ? rows_in_use : 0,
                                                 [&](float2 earlier, int i) {
                                                   sums[block][i] += earlier.x;
                                                   sums[block][i + 1] += earlier.y;
                                                 });
    }
#pragma unroll
    for (int block = 0; block < blocks; ++block) {
      store_partial_fragments<staged_grad_columns>(tile, first_row(block), first_column(), rows_in_use, sums[block]);
    }
  }
};

KERNELS_DEVICE void round_to_tf32([[maybe_unused]] pack<float, column_run>& values) {
#if KERNELS_ARCH >= 800
#pragma unroll
  for (std::uint32_t& word : values.word) word = ptx::round_to_tf32(word);
#endif
}

/// Of each group, a thread moves one run of one row of either factor.
template <class Sums, class T>
static __global__ void __launch_bounds__(staged_grad_block(format_of<T>).threads,
                                         staged_grad_block(format_of<T>).most_resident)
    weight_grad_staged(const __grid_constant__ weight_grad_problem<T> problem) {
  constexpr int groups = Sums::groups;
  __shared__ grad_stage<T, Sums::height, groups> stage;
  await_previous_kernel();
  const grad_piece piece = problem.piece();
  if (piece.turns == 0) return;
  const int row = thread_index() / 16;
  const int column = thread_index() % 16 * column_run;
  const input_run run(problem.schedule.config.columns, piece.strip * staged_grad_columns + column);
  const int out_channel = problem.first_out_channel() + column;
  const int inputs_left = problem.in_channels - run.channel;
  const int outputs_left = column < Sums::height ? problem.out_channels - out_channel : 0;
  const auto in_rows = static_cast<std::uint32_t>(problem.in_rows.used());

  group_walker walkers[groups];
  int2 next_rows[groups];
  const auto read_rows = [&](int g) {
    const located_group found = walkers[g].next(problem);
    next_rows[g] = int2{found.inputs != nullptr ? found.inputs[row] : no_neighbor,
                        found.outputs != nullptr ? found.outputs[row] : no_neighbor};
  };
#pragma unroll
  for (int g = 0; g < groups; ++g) {
    walkers[g].start(problem, piece, run.band, piece.turn * groups + g, piece.turns * groups);
    read_rows(g);
  }
  pack<T, column_run> inputs[groups], slopes[groups];
  const auto load = [&] {
#pragma unroll
    for (int g = 0; g < groups; ++g) {
      const auto [in, out] = next_rows[g];
      read_rows(g);
      inputs[g] = slopes[g] = {};
      if (static_cast<std::uint32_t>(in) < in_rows) {
        inputs[g] = load_run<column_run>(problem.input + in * problem.input_stride + run.channel, inputs_left,
                                         problem.input_aligned && inputs_left >= column_run);
      }
      if (out >= 0 && outputs_left > 0) {
        slopes[g] = load_run<column_run>(problem.d_output + out * problem.d_output_stride + out_channel, outputs_left,
                                         problem.d_output_aligned && outputs_left >= column_run);
      }
    }
  };

  constexpr int interval = rows_between_additions / (groups * group_rows);
  const int steps = step_count(piece, groups);
  load();
#pragma unroll 1
  for (int first = 0; first == 0 || first < steps; first += interval) {
    Sums sums;
#pragma unroll 1
    for (int left = min(steps - first, interval); left > 0; --left) {
      __syncthreads();
#pragma unroll
      for (int g = 0; g < groups; ++g) {
        if constexpr (Sums::is_tf32) {
          round_to_tf32(inputs[g]);
          round_to_tf32(slopes[g]);
        }
        store_aligned<column_run>(&stage.inputs[g * group_rows + row][column], inputs[g]);
        if (column < Sums::height) store_aligned<column_run>(&stage.d_output[g * group_rows + row][column], slopes[g]);
      }
      __syncthreads();
      load();
      sums.add(stage);
    }
    // This keeps the compiler from working out the addresses before the loop, and holding them in registers.
    compute_t<T>* tile = problem.partial_tile();
    asm volatile("" : "+l"(tile));
    sums.store(tile, problem.out_channels - problem.first_out_channel(), first > 0);
  }
}

}  // namespace kernels::detail::sparse_conv
