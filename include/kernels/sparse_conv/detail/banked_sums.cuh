// Long sums on the tensor cores.
#pragma once

#include <cstdint>

#include <kernels/detail/portability.hpp>

namespace kernels::detail::sparse_conv {

/// The tensor cores keep only about 14 bits of a sum of e4m3, so it is banked after this many steps of 128 products.
inline constexpr int e4m3_steps_between_banking = 8;

/// The tensor cores truncate each addition, so a long sum would shrink in proportion to its own size. This moves the
/// leading 8 bits of every total out of their reach, two to a register, and leaves them the small remainder.
template <int Blocks, int Count>
struct banked_sums {
  std::uint32_t pairs[Blocks * Count / 2] = {};

  KERNELS_DEVICE float at(int i) const {
    return __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xffff0000U);
  }

  KERNELS_DEVICE void bank(float (&sums)[Blocks][Count]) {
#pragma unroll
    for (int i = 0; i < Blocks * Count; i += 2) {
      float &first = sums[i / Count][i % Count], &second = sums[i / Count][i % Count + 1];
      const float low = first + at(i), high = second + at(i + 1);
      // Saturating, so that an infinite total stays in `sums` and does not become a NaN.
      asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(pairs[i / 2]) : "f"(high), "f"(low));
      first = low - at(i);
      second = high - at(i + 1);
    }
  }

  KERNELS_DEVICE void add_to(float (&sums)[Blocks][Count]) const {
#pragma unroll
    for (int i = 0; i < Blocks * Count; ++i) sums[i / Count][i % Count] += at(i);
  }
};

}  // namespace kernels::detail::sparse_conv
