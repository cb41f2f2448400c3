// The loop that the mma.sync kernels share: cp.async fills some stages while the warps multiply another.
#pragma once

#include <cstdint>

#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/detail/ptx/mma.cuh>
#include <kernels/sparse_conv/detail/banked_sums.cuh>
#include <kernels/sparse_conv/detail/two_parts.cuh>

namespace kernels::detail::sparse_conv {

/// A step is so many instructions deep. Half as many would give more stages, but cost more in barriers.
inline constexpr int step_depths = 4;

/// A warp's operands for one instruction's depth: `Rows` by `Columns` squares of 16. Words 0 and 1 of a square of
/// `right` serve its first 8 columns.
template <int Rows, int Columns>
struct mma_operands {
  std::uint32_t left[Rows][4], right[Columns][4];
};

/// A warp's sums, for 16-bit types, for int8, and for float that may be rounded to TF32.
template <class T, int Rows, int Columns>
struct direct_sums {
  using operands = mma_operands<Rows, Columns>;
  sum_of<T> totals[Rows][8 * Columns] = {};

  KERNELS_DEVICE void add(operands factors) {
    if constexpr (is_float<T>) {
#pragma unroll
      for (auto& square : factors.left) ptx::round_to_tf32(square);
#pragma unroll
      for (auto& square : factors.right) ptx::round_to_tf32(square);
    }
#pragma unroll
    for (int c = 0; c < 2 * Columns; ++c) {
      const std::uint32_t* right = factors.right[c / 2] + c % 2 * 2;
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        const int r = c % 2 == 0 ? i : Rows - 1 - i;  // to and fro, so that each product reuses an operand of the last
        ptx::mma<T>(totals[r] + 4 * c, factors.left[r], right[0], right[1]);
      }
    }
  }

  KERNELS_DEVICE void end_step(int /*step*/) {}
  KERNELS_DEVICE void finish() {}
};

template <int Rows, int Columns>
struct e4m3_sums : direct_sums<e4m3_pair, Rows, Columns> {
  banked_sums<Rows, 8 * Columns> banked;

  KERNELS_DEVICE void end_step(int step) {
    if ((step + 1) % e4m3_steps_between_banking == 0) banked.bank(this->totals);
  }
  KERNELS_DEVICE void finish() { banked.add_to(this->totals); }
};

/// For float at its full precision. A step is 32 products deep.
template <int Rows, int Columns>
struct two_part_sums {
  using operands = mma_operands<Rows, Columns>;
  static constexpr int count = 8 * Columns;
  float totals[Rows][count] = {}, large[Rows][count] = {}, small[Rows][count] = {};

  KERNELS_DEVICE void add(const operands& factors) {
#pragma unroll
    for (int i = 0; i < 2 * Columns * Rows; ++i) {
      const int r = i % Rows;
      const int c = i / Rows;
      const int word = c % 2 * 2;
      const two_parts left = two_parts::of(factors.left[r]);
      const two_parts right = two_parts::of(factors.right[c / 2]);
      ptx::mma<float>(small[r] + 4 * c, left.rest, right.leading[word], right.leading[word + 1]);
      ptx::mma<float>(large[r] + 4 * c, left.leading, right.leading[word], right.leading[word + 1]);
      ptx::mma<float>(small[r] + 4 * c, left.leading, right.rest[word], right.rest[word + 1]);
    }
  }

  KERNELS_DEVICE void end_step(int step) {
    if ((step + 1) % (products_between_additions / 32) != 0) return;
#pragma unroll
    for (int i = 0; i < Rows * count; ++i) {
      totals[i / count][i % count] += large[i / count][i % count];
      large[i / count][i % count] = 0;
    }
  }

  KERNELS_DEVICE void finish() {
#pragma unroll
    for (int i = 0; i < Rows * count; ++i) {
      totals[i / count][i % count] += large[i / count][i % count] + correction_from(small[i / count][i % count]);
    }
  }
};

/// `fill(address)` starts the copies of the next step, or of zeros after
/// the last. `load(operands, address, k)` reads a warp's operands.
template <class Tiling, class Operands, class Fill, class Load>
class mma_pipeline {
 public:
  KERNELS_DEVICE mma_pipeline(std::uint32_t base, Fill fill, Load load) : base_(base), fill_(fill), load_(load) {
#pragma unroll 1
    for (int stage = 0; stage < Tiling::stages - 1; ++stage) {
      fill_(base_ + stage * Tiling::stage_bytes);
      ptx::commit_copies();
    }
  }

  /// Operands are read one instruction ahead, so a step's last products run while the next one starts.
  template <class Sums>
  KERNELS_DEVICE void multiply(int steps, Sums& sums) {
    Operands operands[2] = {};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      ptx::wait_copies<Tiling::stages - 2>();
      __syncthreads();
      fill_(base_ + last_);
      ptx::commit_copies();
      last_ = last_ == (Tiling::stages - 1) * Tiling::stage_bytes ? 0 : last_ + Tiling::stage_bytes;
#pragma unroll
      for (int k = 0; k < step_depths; ++k) {
        load_(operands[k % 2], base_ + last_, k);
        sums.add(operands[1 - k % 2]);
      }
      sums.end_step(step);
    }
    sums.add(operands[1]);
    sums.finish();
  }

 private:
  std::uint32_t base_, last_ = (Tiling::stages - 1) * Tiling::stage_bytes;  ///< the stage that was read last
  Fill fill_;
  Load load_;
};

template <class Tiling, class Operands, class Fill, class Load>
KERNELS_DEVICE mma_pipeline<Tiling, Operands, Fill, Load> start_pipeline(std::uint32_t base, Fill fill, Load load) {
  return {base, fill, load};
}

}  // namespace kernels::detail::sparse_conv
