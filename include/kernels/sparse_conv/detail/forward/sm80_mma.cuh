// The convolution from sm_80 on, for any alignment: a block per work item, cp.async into three stages, mma.sync.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/sparse_conv/detail/forward/fragments.cuh>
#include <kernels/sparse_conv/detail/forward/mma_sums.cuh>

namespace kernels::detail::sparse_conv {

/// Eight warps share a block's outputs: four along the rows, by two along the channels. In a stage, the weights' rows
/// follow the inputs'. The widest tiling fits the 99 KB of sm_86 and sm_120.
template <int Columns, bool TwoParts = false>
struct mma_tiling {
  static constexpr int columns = Columns;
  static constexpr int warp_columns = columns / 2;
  static constexpr int threads = mma_block(columns).threads;
  static constexpr int resident = mma_block(columns).most_resident;
  static constexpr int stages = mma_stages;
  static constexpr int shared_bytes = mma_block(columns).shared_bytes;
  static constexpr int stage_bytes = shared_bytes / stages;

  template <class T>
  using sums = std::conditional_t<TwoParts, two_part_sums<warp_columns / 2>, direct_sums<T, warp_columns / 2>>;
};

/// Copies a chunk, of which `count` elements exist, in the widest pieces that `Alignment` allows.
template <int Alignment, class T>
KERNELS_DEVICE void copy_chunk(std::byte* target, const T* source, int count) {
  if constexpr (Alignment >= 4) {
    constexpr int piece = Alignment / static_cast<int>(sizeof(T));
#pragma unroll
    for (int i = 0; i < vector_bytes / Alignment; ++i) {
      ptx::copy_or_zero<Alignment>(ptx::shared_address(target) + i * Alignment, source + i * piece, i * piece < count);
    }
  } else {
    store_aligned<vector_elements<T>>(reinterpret_cast<T*>(target), load_elements<vector_elements<T>>(source, count));
  }
}

/// Steps through an item's taps and channels. A thread copies one chunk of four input rows and of some weight rows.
template <class Tiling, class T>
struct stage_loader {
  const conv_problem<T>& problem;
  const work_item& work;
  int position = work.first, channel = 0;
  std::int32_t entry = 0;
  pack<std::int32_t, 4> rows = {};
  std::uint32_t filled_groups = 0;  ///< for each of the last stages, the groups that use its tap; the latest is lowest

  KERNELS_DEVICE void read_tap() {
    if (position >= work.last) return;
    entry = problem.plan.taps_of(work.tile)[position];
    rows = load_aligned<4>(problem.plan.inputs_of(work.tile, position) + thread_index() / 8 * 4);
  }

  template <int Alignment>
  KERNELS_DEVICE void copy(std::byte* stage) const {
    const int chunk = thread_index() % 8;
    const int own_channel = channel + chunk * vector_elements<T>;
    const int count = problem.in_channels - own_channel;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      copy_chunk<Alignment>(stage + swizzled_offset(thread_index() / 8 * 4 + i, chunk),
                            problem.input_row(rows.get(i)) + own_channel, problem.has_row(rows.get(i)) ? count : 0);
    }
#pragma unroll
    for (int i = 0; i < Tiling::columns / 32; ++i) {
      const int column = thread_index() / 8 + 32 * i;
      copy_chunk<Alignment>(stage + swizzled_offset(tile_rows + column, chunk),
                            problem.weight_row(work.column + column, tap_of(entry)) + own_channel,
                            work.column + column < problem.out_channels ? count : 0);
    }
  }

  /// Whether any of this warp's rows uses the tap of the oldest stage that is filled.
  KERNELS_DEVICE bool warp_uses_oldest() const {
    return (filled_groups >> ((Tiling::stages - 1) * tile_groups + warp_index() % 4 * 2) & 3U) != 0;
  }

  KERNELS_DEVICE void fill(std::byte* stage) {
    filled_groups = filled_groups << tile_groups | (entry & ((1 << tile_groups) - 1));
    if (position < work.last) {
      if (problem.alignment == 16) {
        copy<16>(stage);
      } else if (problem.alignment == 8) {
        copy<8>(stage);
      } else if (problem.alignment == 4) {
        copy<4>(stage);
      } else {
        copy<sizeof(T)>(stage);
      }
      channel += step_bytes / static_cast<int>(sizeof(T));
      if (channel >= problem.in_channels) {
        channel = 0;
        ++position;
        read_tap();
      }
    }
    ptx::commit_copies();
  }
};

template <class Tiling, class Sums>
KERNELS_DEVICE void multiply_stage(std::uint32_t stage, Sums& sums) {
  const int lane = lane_index();
  const int input_row = warp_index() % 4 * 32 + lane % 16;
  const int weight_row = tile_rows + warp_index() / 4 * Tiling::warp_columns + lane / 16 * 8 + lane % 8;
#pragma unroll
  for (int chunk = 0; chunk < 8; chunk += 2) {
    typename Sums::operand inputs[2];
#pragma unroll
    for (int block = 0; block < 2; ++block) {
      inputs[block].load(stage + swizzled_offset(input_row, chunk + lane / 16) + block * 16 * step_bytes);
    }
#pragma unroll
    for (int column = 0; column < Tiling::warp_columns; column += 16) {
      typename Sums::operand weights;
      weights.load(stage + swizzled_offset(weight_row, chunk + lane / 8 % 2) + column * step_bytes);
#pragma unroll
      for (int block = 0; block < 2; ++block) sums.add(block, column / 2, inputs[block], weights);
    }
  }
}

template <class Tiling, class T, class Functor>
static __global__ void __launch_bounds__(Tiling::threads, Tiling::resident)
    conv_mma([[maybe_unused]] const __grid_constant__ conv_problem<T> problem,
             [[maybe_unused]] const __grid_constant__ conv_output<T, Functor> output) {
#if KERNELS_ARCH >= 800
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  const auto stage = [&](int step) {
    return swizzled_memory + (step + Tiling::stages) % Tiling::stages * Tiling::stage_bytes;
  };
  await_previous_kernel();
  const work_item work = problem.work[block_index()];
  if (work.tile < 0) return;
  const int steps = (work.last - work.first) * ceil_div(problem.in_channels * static_cast<int>(sizeof(T)), step_bytes);
  stage_loader<Tiling, T> loader = {problem, work};
  loader.read_tap();

  // The steps before 0 only fill the pipeline.
  typename Tiling::template sums<T> sums;
  const int warp_column = work.column + warp_index() / 4 * Tiling::warp_columns;
#pragma unroll 1
  for (int step = 1 - Tiling::stages; step < steps; ++step) {
    ptx::wait_copies<Tiling::stages - 2>();
    __syncthreads();
    loader.fill(stage(step + Tiling::stages - 1));
    if (step < 0) continue;
    if (warp_column < problem.out_channels && loader.warp_uses_oldest())
      multiply_stage<Tiling>(ptx::shared_address(stage(step)), sums);
    sums.end_step(step);
  }
  sums.finish();

  const fragment_place<2> place(problem.plan, work.tile, warp_index() % 4 * 32, group_rows, warp_column);
  ptx::wait_copies<0>();
  __syncthreads();
  auto& terms = reinterpret_cast<channel_terms<Tiling::warp_columns>*>(swizzled_memory)[warp_index()];
  terms.load(output, place.column);
  finish_fragments(output, work, place, terms, sums.totals);
#endif
}

template <class Tiling, class T, class Functor>
static void launch_mma(launcher& launch, const conv_problem<T>& problem, const conv_output<T, Functor>& output) {
  launch(conv_mma<Tiling, T, Functor>, {problem.work.items, Tiling::threads, Tiling::shared_bytes}, problem, output);
}

}  // namespace kernels::detail::sparse_conv
