// The convolution from sm_80 on. A block takes one work item: some output channels of a tile, over some of its taps.
//   1. Every thread gathers a share of the next stage by cp.async: 128 bytes of each input row, and their weights.
//   2. Meanwhile its warp multiplies an earlier stage with mma.sync. That loop is in mma_pipeline.cuh.
//   3. The sums go from registers through the epilogue, or to the workspace if the tile is split.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/forward/fragments.cuh>
#include <kernels/sparse_conv/detail/gathered_chunk.cuh>
#include <kernels/sparse_conv/detail/mma_pipeline.cuh>

namespace kernels::detail::sparse_conv {

/// A warp has 32 or 64 rows of the tile by 64 columns, or in two parts by 32. In a stage, the weights' rows follow the
/// inputs'. Without `Aligned`, a stage is filled an element at a time.
template <int Columns, bool Aligned, bool TwoParts = false>
struct mma_tiling {
  static constexpr int columns = Columns;
  static constexpr bool aligned = Aligned;
  static constexpr int threads = mma_block(columns, TwoParts).threads;
  static constexpr int resident = mma_block(columns, TwoParts).most_resident;
  static constexpr int shared_bytes = mma_block(columns, TwoParts).shared_bytes;
  static constexpr int stage_bytes = (tile_rows + columns) * step_bytes;
  static constexpr int stages = shared_bytes / stage_bytes;

  static constexpr int warp_columns = TwoParts ? 32 : 64;
  static constexpr int warps_down = threads / warp_size / (columns / warp_columns);
  static constexpr int row_blocks = tile_groups / warps_down;  ///< of 16 rows, per warp
  static constexpr int unrolled_sums = 32;
  static_assert(columns % warp_columns == 0 && warps_down * row_blocks == tile_groups, "the warps must cover a tile");
  static_assert(stages >= 2, "one stage is filled while another is multiplied");
  static_assert(shared_bytes <= 99 * 1024, "a block of sm_86 or sm_120 has no more");

  template <class T>
  using sums = std::conditional_t<TwoParts, two_part_sums<row_blocks, warp_columns / 16>,
                                  std::conditional_t<is_e4m3<T>, e4m3_sums<row_blocks, warp_columns / 16>,
                                                     direct_sums<T, row_blocks, warp_columns / 16>>>;
};

/// Steps through an item's taps and channels. A thread copies one chunk of some adjacent input rows, and of some weight
/// rows. It has no branches, so that its instructions can go between the products.
template <class Tiling, class T>
class stage_loader {
 public:
  KERNELS_DEVICE stage_loader(const conv_problem<T>& problem, const work_item& work)
      : problem_(problem),
        entries_(problem.plan.taps_of(work.tile) + work.first),
        listed_rows_(problem.plan.inputs_of(work.tile, work.first) + line() * own_rows),
        weights_(problem.weight_row(work.column + line(), 0)),
        taps_left_(work.last - work.first),
        columns_(problem.out_channels - work.column - line()) {
    if (taps_left_ > 0) read_tap();
  }

  KERNELS_DEVICE void operator()(std::uint32_t stage) {
    const int chunk = thread_index() % 8;
    const int own_channel = channel_ + chunk * vector_elements<T>;
    const int count = taps_left_ > 0 ? problem_.in_channels - own_channel : 0;

    gathered_chunk<T, Tiling::aligned>(problem_.input + own_channel, problem_.input_stride, problem_.in_rows, count, 0,
                                       line() * own_rows, chunk)
        .copy(stage, rows_);
    const T* weights = weights_ + own_channel + std::int64_t{tap_of(entry_)} * problem_.weight_pitch;
    const std::int64_t weight_step = std::int64_t{rows_at_once} * problem_.plan.taps * problem_.weight_pitch;
#pragma unroll
    for (int column = 0; column < Tiling::columns; column += rows_at_once, weights += weight_step) {
      copy_chunk<Tiling::aligned>(stage + swizzled_offset(tile_rows + line(), chunk) + column * step_bytes, weights,
                                  column < columns_ ? count : 0);
    }

    channel_ += step_bytes / static_cast<int>(sizeof(T));
    const int taps_done = channel_ >= problem_.in_channels ? 1 : 0;
    channel_ = taps_done == 1 ? 0 : channel_;
    taps_left_ -= taps_done;
    entries_ += taps_done;
    listed_rows_ += taps_done * tile_rows;
    if (taps_done == 1 && taps_left_ > 0) read_tap();
  }

 private:
  static constexpr int rows_at_once = Tiling::threads / 8;
  static constexpr int own_rows = tile_rows / rows_at_once;

  KERNELS_DEVICE static int line() { return thread_index() / 8; }

  KERNELS_DEVICE void read_tap() {
    entry_ = *entries_;
    rows_ = load_aligned<own_rows>(listed_rows_);
  }

  const conv_problem<T>& problem_;
  const std::int32_t *entries_, *listed_rows_;
  const T* weights_;
  int taps_left_, columns_, channel_ = 0;
  std::int32_t entry_ = 0;
  pack<std::int32_t, own_rows> rows_ = {};
};

template <class Tiling, class T, class Functor>
static __global__ void __launch_bounds__(Tiling::threads, Tiling::resident)
    conv_mma([[maybe_unused]] const __grid_constant__ conv_problem<T> problem,
             [[maybe_unused]] const __grid_constant__ conv_output<T, Functor> output) {
#if KERNELS_ARCH >= 800
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  await_previous_kernel();
  const work_item work = problem.work[block_index()];
  if (work.tile < 0) return;
  const stage_loader<Tiling, T> loader(problem, work);

  const int lane = lane_index();
  const int warp_row = warp_index() % Tiling::warps_down * Tiling::row_blocks * group_rows;
  const int warp_column = warp_index() / Tiling::warps_down * Tiling::warp_columns;
  const std::uint32_t inputs = swizzled_offset(warp_row + lane % 16, lane / 16);
  const std::uint32_t weights = swizzled_offset(tile_rows + warp_column + lane / 16 * 8 + lane % 8, lane / 8 % 2);
  using sums_type = typename Tiling::template sums<T>;
  const auto load = [&](typename sums_type::operands& factors, std::uint32_t stage, int k) {
#pragma unroll
    for (int i = 0; i < Tiling::row_blocks; ++i) {
      ptx::load_matrices(factors.left[i], stage + (inputs ^ (32 * k)) + i * 16 * step_bytes);
    }
#pragma unroll
    for (int i = 0; i < Tiling::warp_columns / 16; ++i) {
      ptx::load_matrices(factors.right[i], stage + (weights ^ (32 * k)) + i * 16 * step_bytes);
    }
  };
  sums_type sums;
  start_pipeline<Tiling, typename sums_type::operands>(ptx::shared_address(swizzled_memory), loader, load)
      .multiply((work.last - work.first) * ceil_div(problem.in_channels, step_bytes / sizeof(T)), sums);

  const fragment_place<Tiling::row_blocks> place(problem.plan.outputs_of(work.tile), warp_row, group_rows,
                                                 work.column + warp_column);
  ptx::wait_copies<0>();
  __syncthreads();
  auto& terms = reinterpret_cast<channel_terms<Tiling::warp_columns>*>(swizzled_memory)[warp_index()];
  terms.load(output, place.column);
  finish_fragments<Tiling::unrolled_sums, Tiling::aligned>(output, work, place, terms, sums.totals);
#endif
}

template <class Tiling, class T, class Functor>
static void launch_mma(launcher& launch, const conv_problem<T>& problem, const conv_output<T, Functor>& output) {
  launch(conv_mma<Tiling, T, Functor>, {problem.work.items, Tiling::threads, Tiling::shared_bytes}, problem, output);
}

}  // namespace kernels::detail::sparse_conv
