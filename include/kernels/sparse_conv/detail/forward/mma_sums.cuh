// A warp's sums in the mma kernel: two groups of 16 rows, of which a lane holds `Count` values each.
#pragma once

#include <cstdint>

#include <kernels/detail/ptx/mma.cuh>

namespace kernels::detail::sparse_conv {

/// For 16-bit types, and for float that may be rounded to TF32.
template <class T, int Count>
struct direct_sums {
  struct operand {
    std::uint32_t words[4];

    KERNELS_DEVICE void load(std::uint32_t address) { ptx::load_operand<T>(words, address); }
  };

  float totals[2][Count] = {};

  /// Adds to the eight sums from `first` on.
  KERNELS_DEVICE void add(int block, int first, const operand& inputs, const operand& weights) {
    ptx::mma<T>(totals[block] + first, inputs.words, weights.words[0], weights.words[1]);
    ptx::mma<T>(totals[block] + first + 4, inputs.words, weights.words[2], weights.words[3]);
  }

  KERNELS_DEVICE void end_step(int /*step*/) {}
  KERNELS_DEVICE void finish() {}
};

/// For float at its full precision. Each factor is its leading bits, which TF32 holds exactly, plus a rest. Of the four
/// products of those parts, that of the two rests is too small to matter.
template <int Count>
struct two_part_sums {
  static constexpr float rest_scale = 1024;  ///< keeps the rest of a tiny factor from becoming subnormal
  static constexpr int steps_between_additions = 4;

  struct operand {
    std::uint32_t leading[4], rest[4];

    KERNELS_DEVICE void load(std::uint32_t address) {
      constexpr std::uint32_t tf32_bits = 0xffffe000;
      ptx::load_matrices(leading, address);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const float value =
            __fadd_rn(__uint_as_float(leading[i]), 0);  // any NaN becomes one that its leading bits show
        leading[i] = __float_as_uint(value) & tf32_bits;
        rest[i] = __float_as_uint(__fsub_rn(value, __uint_as_float(leading[i])) * rest_scale);
      }
    }
  };

  float totals[2][Count] = {}, large[2][Count] = {}, small[2][Count] = {};

  KERNELS_DEVICE void add(int block, int first, const operand& inputs, const operand& weights) {
#pragma unroll
    for (int i = 0; i < 4; i += 2) {
      ptx::mma<float>(small[block] + first + 2 * i, inputs.rest, weights.leading[i], weights.leading[i + 1]);
      ptx::mma<float>(large[block] + first + 2 * i, inputs.leading, weights.leading[i], weights.leading[i + 1]);
      ptx::mma<float>(small[block] + first + 2 * i, inputs.leading, weights.rest[i], weights.rest[i + 1]);
    }
  }

  /// The tensor cores truncate as they add, so the large sums soon move on to an ordinary addition.
  KERNELS_DEVICE void end_step(int step) {
    if (step % steps_between_additions != steps_between_additions - 1) return;
#pragma unroll
    for (int i = 0; i < 2 * Count; ++i) {
      totals[i / Count][i % Count] += large[i / Count][i % Count];
      large[i / Count][i % Count] = 0;
    }
  }

  /// An infinite factor makes the small sum NaN. The large one then has the right answer by itself.
  KERNELS_DEVICE void finish() {
#pragma unroll
    for (int i = 0; i < 2 * Count; ++i) {
      const float correction = small[i / Count][i % Count] / rest_scale;
      totals[i / Count][i % Count] += large[i / Count][i % Count] + (isfinite(correction) ? correction : 0);
    }
  }
};

}  // namespace kernels::detail::sparse_conv
