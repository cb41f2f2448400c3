// Float at its full precision, on tensor cores that multiply TF32.
//
// A factor is its leading bits, which TF32 holds exactly, plus a rest. Of the four products of those parts, that of the
// two rests is too small to matter. The two that have one rest are summed apart from the large one.
#pragma once

#include <cstdint>

#include <kernels/detail/portability.hpp>

namespace kernels::detail::sparse_conv {

/// Keeps the rest of a tiny factor from becoming subnormal.
inline constexpr float rest_scale = 1024;

/// The tensor cores truncate as they add, so the large sum moves on to an ordinary addition after so many products.
inline constexpr int products_between_additions = 128;

/// The parts of four floats.
struct two_parts {
  std::uint32_t leading[4], rest[4];

  KERNELS_DEVICE static two_parts of(const std::uint32_t (&floats)[4]) {
    constexpr std::uint32_t tf32_bits = 0xffffe000;
    two_parts parts;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float value = __fadd_rn(__uint_as_float(floats[i]), 0);  // any NaN becomes one that its leading bits show
      parts.leading[i] = __float_as_uint(value) & tf32_bits;
      parts.rest[i] = __float_as_uint(__fsub_rn(value, __uint_as_float(parts.leading[i])) * rest_scale);
    }
    return parts;
  }
};

/// What the small sum adds to the large. An infinite factor makes it NaN, and the large one is then right by itself.
KERNELS_DEVICE float correction_from(float small) { return isfinite(small) ? small / rest_scale : 0; }

}  // namespace kernels::detail::sparse_conv
