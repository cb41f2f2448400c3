// The convolution for at most 32 input channels of 16 bits, from sm_80 on.
//
// The weights stay in shared memory. A warp takes a group of 16 rows, skips the taps that the group does not use,
// and gathers straight into mma operands. A sum does not depend on the order of its channels, so a lane loads
// adjacent ones, and the weights are arranged to match. The weights' output channels are rearranged too, so that a
// lane ends with adjacent outputs.
//
// A stem has too few channels to fill an instruction. There the four lanes of a quad each take a whole row, under a tap
// of their own.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/detail/ptx/mma.cuh>
#include <kernels/sparse_conv/detail/forward/epilogue.cuh>
#include <kernels/sparse_conv/detail/forward/problem.cuh>
#include <kernels/sparse_conv/detail/forward/skewed_rows.cuh>

namespace kernels::detail::sparse_conv {

template <int Depth, int Columns>
struct narrow_tiling {
  static constexpr int columns = Columns;
  static constexpr int threads = narrow_threads;
  static constexpr int warps = threads / warp_size;
  static constexpr bool stem = Depth <= stem_channels;
  static constexpr bool always_aligned = stem || (Depth == 16 && Columns == 32);  ///< the tuning sees to that
  static constexpr int lane_channels = narrow_lane_channels(Depth);
  static constexpr int column_blocks = columns / 8;
  static constexpr int batch = 16 / lane_channels;  ///< loads of a row that a lane has in flight together
  static constexpr int tap_bytes = narrow_tap_bytes(Depth, Columns);
  static constexpr int tap_operands = tap_bytes / (2 * lane_channels);
  static constexpr int block_operands = stem ? 8 : warp_size;
  static_assert(columns % 8 == 0, "an mma instruction gives 8 columns");
  static_assert(16 % lane_channels == 0, "a batch is a whole number of loads");
};

template <class Tiling, class T>
using narrow_operand = pack<T, Tiling::lane_channels>;

/// This lane's channels of a row, or zeros.
template <class Tiling, bool Aligned, class T>
KERNELS_DEVICE narrow_operand<Tiling, T> load_operand(const conv_problem<T>& problem, const T* row, bool present) {
  const int channel = Tiling::stem ? 0 : lane_index() % 4 * Tiling::lane_channels;
  if constexpr (Aligned) {
    narrow_operand<Tiling, T> values = {};
    if (present && channel < problem.in_channels) values = load_aligned<Tiling::lane_channels>(row + channel);
    return values;
  } else {
    const int count = present ? problem.in_channels - channel : 0;
    if constexpr (Tiling::lane_channels == 8) {
      if (problem.in_half_vectors) {
        pack<T, 4> low = {}, high = {};
        if (count > 0) low = load_aligned<4>(row + channel);
        if (count > 4) high = load_aligned<4>(row + channel + 4);
        return {low.word[0], low.word[1], high.word[0], high.word[1]};
      }
    }
    return load_elements<Tiling::lane_channels>(row + channel, count);
  }
}

/// Shared memory is [tap, column block, lane], or for a stem [tap, column block, quad].
template <class Tiling, bool Aligned, class T>
KERNELS_DEVICE void load_weights(const conv_problem<T>& problem, int first_column, narrow_operand<Tiling, T>* weights) {
  constexpr int per_tap = Tiling::column_blocks * Tiling::block_operands;
#pragma unroll 4
  for (int i = thread_index(); i < problem.plan.taps * per_tap; i += Tiling::threads) {
    const int quad = i / (Tiling::block_operands / 8) % 8;
    const int column =
        first_column + quad / 2 * (Tiling::columns / 4) + i % per_tap / Tiling::block_operands * 2 + quad % 2;
    weights[i / per_tap * Tiling::tap_operands + i % per_tap] =
        load_operand<Tiling, Aligned>(problem, problem.weight_row(column, i / per_tap), column < problem.out_channels);
  }
}

/// The next taps that a group uses, out of 32 entries of its tile's list, with this lane's two input rows for each.
template <class Tiling>
struct narrow_batch {
  std::uint32_t positions;  ///< a bit for each of those entries that the group uses; the batch is the lowest few
  int2 rows[Tiling::batch];

  /// Clears the batch's bits in `remaining`.
  KERNELS_DEVICE void load(std::uint32_t& remaining, const std::int32_t* input_rows) {
    positions = remaining;
#pragma unroll
    for (int i = 0; i < Tiling::batch; ++i) {
      rows[i] = {no_neighbor, no_neighbor};
      const int position = __ffs(static_cast<int>(remaining)) - 1;
      if (remaining != 0) rows[i] = *reinterpret_cast<const int2*>(input_rows + position * tile_rows);
      remaining &= remaining - 1;
    }
  }
};

template <class Tiling, class T>
KERNELS_DEVICE void multiply_tap(float (&sums)[Tiling::column_blocks][4], const narrow_operand<Tiling, T> (&inputs)[2],
                                 const narrow_operand<Tiling, T>* weights) {
#pragma unroll
  for (int block = 0; block < Tiling::column_blocks; ++block) {
    const narrow_operand<Tiling, T> weight =
        weights[block * Tiling::block_operands + lane_index() / (Tiling::stem ? 4 : 1)];
#pragma unroll
    for (int k = 0; k < Tiling::lane_channels / 2; k += 2) {
      ptx::mma<T>(sums[block], {inputs[0].word[k], inputs[1].word[k], inputs[0].word[k + 1], inputs[1].word[k + 1]},
                  weight.word[k], weight.word[k + 1]);
    }
  }
}

/// A lane holds rows `tile_row` and `tile_row + 1` of the tile.
template <class Tiling, bool Aligned, class T>
KERNELS_DEVICE void sum_group(const conv_problem<T>& problem, const narrow_operand<Tiling, T>* weights,
                              keyed_index tile, int tile_row, float (&sums)[Tiling::column_blocks][4]) {
  for (int first = 0; first < listed_taps(tile); first += warp_size) {
    const int position = first + lane_index();
    const std::int32_t entry = position < listed_taps(tile) ? problem.plan.taps_of(tile.index)[position] : 0;
    const std::int32_t* input_rows = problem.plan.inputs_of(tile.index, first) + tile_row;
    std::uint32_t remaining = __ballot_sync(all_lanes, uses_group(entry, tile_row / group_rows));
    narrow_batch<Tiling> batch;
    batch.load(remaining, input_rows);
    while (batch.positions != 0) {
      narrow_operand<Tiling, T> inputs[Tiling::batch][2];
#pragma unroll
      for (int i = 0; i < Tiling::batch; ++i) {
        const auto [upper, lower] = batch.rows[i];
        inputs[i][0] = load_operand<Tiling, Aligned>(problem, problem.input_row(upper), problem.has_row(upper));
        inputs[i][1] = load_operand<Tiling, Aligned>(problem, problem.input_row(lower), problem.has_row(lower));
      }
      std::uint32_t positions = batch.positions;
      batch.load(remaining, input_rows);
#pragma unroll
      for (int i = 0; i < Tiling::batch; ++i) {
        if (positions == 0) break;
        const int tap = tap_of(__shfl_sync(all_lanes, entry, __ffs(static_cast<int>(positions)) - 1));
        multiply_tap<Tiling, T>(sums, inputs[i], weights + tap * Tiling::tap_operands);
        positions &= positions - 1;
      }
    }
  }
}

/// The same for a stem. It takes every tap of the tile: finding those of the group would take longer than it saves.
template <class Tiling, class T>
KERNELS_DEVICE void sum_stem_group(const conv_problem<T>& problem, const narrow_operand<Tiling, T>* weights,
                                   keyed_index tile, int tile_row, float (&sums)[Tiling::column_blocks][4]) {
  int2 rows[Tiling::batch];
  const auto read_rows = [&](int first) {
#pragma unroll
    for (int i = 0; i < Tiling::batch; ++i) {
      const int position = first + 4 * i + lane_index() % 4;
      rows[i] = {no_neighbor, no_neighbor};
      if (position < listed_taps(tile))
        rows[i] = *reinterpret_cast<const int2*>(problem.plan.inputs_of(tile.index, position) + tile_row);
    }
  };
  read_rows(0);
  for (int first = 0; first < listed_taps(tile); first += 4 * Tiling::batch) {
    narrow_operand<Tiling, T> inputs[Tiling::batch][2];
    std::int32_t entries[Tiling::batch];
#pragma unroll
    for (int i = 0; i < Tiling::batch; ++i) {
      entries[i] = problem.plan.taps_of(tile.index)[min(first + 4 * i + lane_index() % 4, listed_taps(tile) - 1)];
      inputs[i][0] = load_operand<Tiling, true>(problem, problem.input_row(rows[i].x), problem.has_row(rows[i].x));
      inputs[i][1] = load_operand<Tiling, true>(problem, problem.input_row(rows[i].y), problem.has_row(rows[i].y));
    }
    read_rows(first + 4 * Tiling::batch);
#pragma unroll
    for (int i = 0; i < Tiling::batch; ++i) {
      multiply_tap<Tiling, T>(sums, inputs[i], weights + tap_of(entries[i]) * Tiling::tap_operands);
    }
  }
}

/// A lane's eight columns of two rows, as epilogue.cuh describes a share. The whole warp must take part.
template <class T>
struct quad_share : adjacent_share<T, 2, 8> {
  bool vectors;

  KERNELS_DEVICE void store(T* row, int count, const pack<T, 8> (&values)[1]) const {
    if (vectors) return adjacent_share<T, 2, 8>::store(row, count, values);
    // The last lanes may be past the row's end, so the first has the count.
    store_skewed(row - lane_index() % 4 * 8, __shfl_sync(all_lanes, count, 0, 4), values);
  }
};

template <class Tiling, bool Aligned, class T, class Functor>
static __global__ void __launch_bounds__(Tiling::threads)
    conv_narrow([[maybe_unused]] const __grid_constant__ conv_problem<T> problem,
                [[maybe_unused]] const __grid_constant__ conv_output<T, Functor> output) {
#if KERNELS_ARCH >= 800
  extern __shared__ __align__(16) std::byte narrow_memory[];
  auto* weights = reinterpret_cast<narrow_operand<Tiling, T>*>(narrow_memory);
  const int column_tiles = problem.work.column_tiles;
  const int first_column = block_index() % column_tiles * Tiling::columns;
  const int blocks = block_count() / column_tiles;
  const int groups = problem.plan.tiles * tile_groups;
  const int workers = blocks * Tiling::warps;
  const int worker = warp_index() * blocks + block_index() / column_tiles;
  // Groups are dealt out back and forth, which evens out a tile order that is sorted by weight.
  const auto group_of = [&](int round) { return round * workers + (round % 2 == 0 ? worker : workers - 1 - worker); };
  const auto fetch = [&](int group) {
    return group < groups ? problem.plan.tile_order[group / tile_groups] : no_tile();
  };
  await_previous_kernel();
  keyed_index ahead = fetch(group_of(0));
  load_weights<Tiling, Aligned>(problem, first_column, weights);
  __syncthreads();
  if constexpr (takes_sums<Functor>) output.functor.begin();

  for (int round = 0; ahead.index >= 0; ++round) {
    const keyed_index tile = ahead;
    ahead = fetch(group_of(round + 1));
    const int tile_row = group_of(round) % tile_groups * group_rows + lane_index() / 4 * 2;
    const auto rows = load_aligned<2>(problem.plan.outputs_of(tile.index) + tile_row);
    float sums[Tiling::column_blocks][4] = {};
    if constexpr (Tiling::stem) {
      sum_stem_group<Tiling>(problem, weights, tile, tile_row, sums);
    } else {
      sum_group<Tiling, Aligned>(problem, weights, tile, tile_row, sums);
    }

    constexpr int lane_columns = Tiling::columns / 4;
    float values[2][lane_columns];
#pragma unroll
    for (int i = 0; i < lane_columns; ++i) {
      values[0][i] = sums[i / 2][i % 2];
      values[1][i] = sums[i / 2][2 + i % 2];
    }
    const std::int32_t own_rows[2] = {rows.get(0), rows.get(1)};
    const int column = first_column + lane_index() % 4 * lane_columns;
    if constexpr (lane_columns == 8) {
      output.finish(
          quad_share<T>{{own_rows, column, output.has_vectors() && column < output.channels}, output.has_vectors()},
          values);
    } else {
      finish_adjacent(output, own_rows, column, values);
    }
  }
  if constexpr (takes_sums<Functor>) output.functor.template end<T>(output.channels);
#endif
}

template <class Tiling, class T, class Functor>
static void launch_narrow(launcher& launch, const conv_problem<T>& problem, const conv_output<T, Functor>& output,
                          bool aligned) {
  const int column_tiles = problem.work.column_tiles;
  const int blocks = narrow_blocks(problem.plan.tiles, column_tiles, launch.device());
  const int shared_bytes = problem.plan.taps * Tiling::tap_bytes + epilogue_shared_bytes(output.functor);
  constexpr bool only_aligned = Tiling::always_aligned || takes_sums<Functor>;
  launch(aligned ? conv_narrow<Tiling, true, T, Functor> : conv_narrow<Tiling, only_aligned, T, Functor>,
         {std::int64_t{blocks} * column_tiles, Tiling::threads, shared_bytes}, problem, output);
}

}  // namespace kernels::detail::sparse_conv
