// Values of 8 bits on the device. `T` is int8_pair or e4m3_pair, and the latter needs sm_89.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>

namespace kernels::detail {

/// To nearest, ties to even, and saturating.
template <class T, int N>
KERNELS_DEVICE pack<code, N> round_to_codes([[maybe_unused]] const float (&values)[N]) {
  pack<code, N> codes = {};
#pragma unroll
  for (int i = 0; i < N; i += 4) {
    if constexpr (!is_e4m3<T>) {
      asm("{.reg .s32 a, b, c, d, high;\n"
          "cvt.rni.s32.f32 a, %1; cvt.rni.s32.f32 b, %2; cvt.rni.s32.f32 c, %3; cvt.rni.s32.f32 d, %4;\n"
          "cvt.pack.sat.s8.s32.b32 high, d, c, 0; cvt.pack.sat.s8.s32.b32 %0, b, a, high;}"
          : "=r"(codes.word[i / 4])
          : "f"(values[i]), "f"(values[i + 1]), "f"(values[i + 2]), "f"(values[i + 3]));
    } else if constexpr (KERNELS_ARCH >= 890) {
      asm("{.reg .b16 low, high;\n"
          "cvt.rn.satfinite.e4m3x2.f32 low, %2, %1; cvt.rn.satfinite.e4m3x2.f32 high, %4, %3;\n"
          "mov.b32 %0, {low, high};}"
          : "=r"(codes.word[i / 4])
          : "f"(values[i]), "f"(values[i + 1]), "f"(values[i + 2]), "f"(values[i + 3]));
    }
  }
  return codes;
}

template <class T, int N>
KERNELS_DEVICE float value_of_code([[maybe_unused]] const pack<code, N>& codes, [[maybe_unused]] int i) {
  if constexpr (!is_e4m3<T>) {
    // As the last bits of 2^23. The instruction that converts a byte is four times as slow.
    return __uint_as_float(__byte_perm(codes.word[i / 4] ^ 0x80808080U, 0x4b000000U, 0x7440 + i % 4)) - (0x1p23F + 128);
  } else {
    pack<float16, 2> two = {};
    if constexpr (KERNELS_ARCH >= 890) {
      asm("cvt.rn.f16x2.e4m3x2 %0, %1;"
          : "=r"(two.word[0])
          : "h"(static_cast<std::uint16_t>(codes.word[i / 4] >> i / 2 % 2 * 16)));
    }
    return to_compute(two.get(i % 2));
  }
}

/// round_pack, but beyond its range a 16-bit type gets its largest value.
template <class T, int N>
KERNELS_DEVICE pack<T, N> round_saturating([[maybe_unused]] const float (&values)[N]) {
  pack<T, N> rounded = {};
#pragma unroll
  for (int i = 0; i < N / 2; ++i) {
    if constexpr (KERNELS_ARCH >= 800 && is_bfloat16<T>) {
      asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;"
          : "=r"(rounded.word[i])
          : "f"(values[2 * i + 1]), "f"(values[2 * i]));
    } else if constexpr (KERNELS_ARCH >= 800) {
      asm("cvt.rn.satfinite.f16x2.f32 %0, %1, %2;"
          : "=r"(rounded.word[i])
          : "f"(values[2 * i + 1]), "f"(values[2 * i]));
    }
  }
  return rounded;
}

/// Notices a value that is not finite, at one instruction for each.
struct finite_watch {
  float zero = 0;

  KERNELS_DEVICE float operator()(float value) {
    zero = __fmaf_rn(value, 0, zero);
    return value;
  }
  /// `flag` is optional.
  KERNELS_DEVICE void report(std::int32_t* flag) const {
    if (zero != 0 && flag != nullptr) *flag = 1;
  }
};

}  // namespace kernels::detail
