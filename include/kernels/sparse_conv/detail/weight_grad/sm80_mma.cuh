// The weight gradient from sm_80 on, with cp.async and mma.sync.
//
// A stage holds 64 rows, or 32 of float: d_output's panels, then the inputs'. Each of the eight warps
// fills an eighth of its rows. They share the tile two along its rows, by four along its columns.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/sparse_conv/detail/mma_pipeline.cuh>
#include <kernels/sparse_conv/detail/weight_grad/gather.cuh>

namespace kernels::detail::sparse_conv {

/// The stages fit the 99 KB of sm_86 and sm_120. Without `Aligned`, they are filled an element at a time.
template <class T, int Height, bool Aligned, bool TwoParts>
struct mma_grad_tiling {
  static constexpr int height = Height, width = strip_bytes / sizeof(T);
  static constexpr bool aligned = Aligned;
  static constexpr int threads = 256;
  static constexpr int rows = step_depths * 32 / sizeof(T);  ///< of a stage
  static constexpr int warp_rows = rows / (threads / warp_size);
  static constexpr int panel_bytes = rows * step_bytes;
  static constexpr int left_bytes = rows * height * sizeof(T);
  static constexpr int stage_bytes = left_bytes + rows * strip_bytes;
  static constexpr int stages = 96 * 1024 / stage_bytes;
  static constexpr int shared_bytes = stages * stage_bytes;

  /// A warp's squares of 16.
  static constexpr int down = height / 32, across = width / 64;
  static_assert(threads == 2 * 4 * warp_size && height % 32 == 0 && width % 64 == 0,
                "two by four warps must cover the tile in squares of 16");
  static_assert(stages >= 2, "one stage is filled while another is multiplied");
  using sums = std::conditional_t<TwoParts, two_part_sums<down, across>, direct_sums<T, down, across>>;

  KERNELS_DEVICE static int first_down() { return warp_index() / 4 * down; }
  KERNELS_DEVICE static int first_across() { return warp_index() % 4 * across; }
};

/// Fills one stage after another. It reads the rows' numbers a stage ahead.
template <class Tiling, class T>
class grad_loader {
 public:
  KERNELS_DEVICE grad_loader(const weight_grad_problem<T>& problem, const grad_piece& piece, input_run run)
      : problem_(problem),
        input_(input_chunk<Tiling::aligned>(problem, run, Tiling::panel_bytes, first_row())),
        d_output_(problem, Tiling::panel_bytes, first_row()) {
    constexpr int groups = Tiling::rows / group_rows;
    walker_.start(problem, piece, run.band, piece.turn * groups + first_row() / group_rows, piece.turns * groups);
    read_rows();
  }

  KERNELS_DEVICE void operator()(std::uint32_t stage) {
    d_output_.copy(stage, outputs_, has_outputs_);
    input_.copy(stage + Tiling::left_bytes, inputs_, has_inputs_);
    read_rows();
  }

 private:
  using grads = grad_chunk<T, Tiling::height, Tiling::warp_rows, Tiling::aligned>;

  KERNELS_DEVICE static int first_row() { return warp_index() * Tiling::warp_rows; }

  KERNELS_DEVICE void read_rows() {
    const located_group found = walker_.next(problem_);
    const int row = first_row() % group_rows;
    has_inputs_ = found.inputs != nullptr;
    has_outputs_ = found.outputs != nullptr;
    if (has_inputs_) inputs_ = load_aligned<Tiling::warp_rows>(found.inputs + row);
    if (has_outputs_) outputs_ = load_aligned<grads::own_rows>(found.outputs + row + grads::first_row());
  }

  const weight_grad_problem<T>& problem_;
  gathered_chunk<T, Tiling::aligned> input_;
  grads d_output_;
  group_walker walker_;
  pack<std::int32_t, Tiling::warp_rows> inputs_ = {};
  pack<std::int32_t, grads::own_rows> outputs_ = {};
  bool has_inputs_ = false, has_outputs_ = false;
};

template <class Tiling, class T>
KERNELS_DEVICE void load_grad_operands(typename Tiling::sums::operands& factors, std::uint32_t stage, int k) {
  const std::uint32_t inputs = stage + Tiling::left_bytes;
  if constexpr (is_float<T>) {
#pragma unroll
    for (int i = 0; i < Tiling::down; ++i) {
      load_float_square(factors.left[i], stage, Tiling::panel_bytes, Tiling::first_down() + i, k);
    }
#pragma unroll
    for (int i = 0; i < Tiling::across; ++i) {
      std::uint32_t floats[4];
      load_float_square(floats, inputs, Tiling::panel_bytes, Tiling::first_across() + i, k);
#pragma unroll
      for (int word = 0; word < 4; ++word) factors.right[i][word] = floats[word % 2 * 2 + word / 2];
    }
  } else {
    // A warp's squares lie in one panel.
    const auto offset = [&](int square, int later_rows, int upper_channels) -> std::uint32_t {
      return square / 4 * Tiling::panel_bytes +
             swizzled_offset(later_rows * 8 + lane_index() % 8, square % 4 * 2 + upper_channels);
    };
    const std::uint32_t left = offset(Tiling::first_down(), lane_index() / 16, lane_index() / 8 % 2);
    const std::uint32_t right = offset(Tiling::first_across(), lane_index() / 8 % 2, lane_index() / 16);
#pragma unroll
    for (int i = 0; i < Tiling::down; ++i) {
      ptx::load_matrices_transposed(factors.left[i], stage + (left ^ (32 * i)) + 16 * k * step_bytes);
    }
#pragma unroll
    for (int i = 0; i < Tiling::across; ++i) {
      ptx::load_matrices_transposed(factors.right[i], inputs + (right ^ (32 * i)) + 16 * k * step_bytes);
    }
  }
}

/// Stores the sums of a warp's 16 output channels from `row` on.
template <class Tiling, class T, int Count>
KERNELS_DEVICE void store_grad_sums(float* tile, int row, int rows_in_use, float (&sums)[Count], bool add) {
  const int column = 16 * Tiling::first_across();
  if constexpr (is_float<T>) {
#pragma unroll
    for (int i = 0; i < Count / 4; ++i) {
      const int own_row = row + lane_index() / 4 * 2 + i % 2;
      const float* own = sums + i / 2 * 8 + i % 2 * 2;
      const float run[4] = {own[0], own[4], own[1], own[5]};
      if (own_row < rows_in_use)
        store_partial_run(tile + own_row * Tiling::width + column + i / 2 * 16 + lane_index() % 4 * 4, run, add);
    }
  } else {
    store_partial_fragments<Tiling::width>(tile, row, column, rows_in_use, sums, add);
  }
}

template <class Tiling, class T>
static __global__ void __launch_bounds__(Tiling::threads, 1)
    weight_grad_mma([[maybe_unused]] const __grid_constant__ weight_grad_problem<T> problem) {
#if KERNELS_ARCH >= 800
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  await_previous_kernel();
  const grad_piece piece = problem.piece();
  if (piece.turns == 0) return;
  using operands = typename Tiling::sums::operands;
  auto pipeline = start_pipeline<Tiling, operands>(
      ptx::shared_address(swizzled_memory), grad_loader<Tiling, T>(problem, piece, lane_run(problem, piece)),
      [](operands& factors, std::uint32_t stage, int k) { load_grad_operands<Tiling, T>(factors, stage, k); });
  in_bursts<Tiling::rows>(step_count(piece, Tiling::rows / group_rows), [&](int steps, bool add) {
    typename Tiling::sums sums;
    pipeline.multiply(steps, sums);
    float* tile = problem.partial_tile();
#pragma unroll
    for (int i = 0; i < Tiling::down; ++i) {
      store_grad_sums<Tiling, T>(tile, 16 * (Tiling::first_down() + i), problem.rows_in_use(), sums.totals[i], add);
    }
  });
  ptx::wait_copies<0>();
#endif
}

}  // namespace kernels::detail::sparse_conv
