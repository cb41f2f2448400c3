// The bodies of to_compute and round_to: the only place that knows the 16-bit formats. Included by core.hpp.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/core.hpp>
#include <kernels/detail/math.hpp>

namespace kernels {
namespace detail {

/// Rounds to the 16-bit format that has `FractionBits` bits after the point.
template <int FractionBits>
KERNELS_HOST_DEVICE std::uint16_t round_in_software(double value) {
  constexpr int bias = (1 << (14 - FractionBits)) - 1;
  constexpr std::uint64_t one = 1;
  constexpr std::uint64_t infinity = (0x7fffU >> FractionBits) << FractionBits;
  const auto bits = bit_cast<std::uint64_t>(value);
  const std::uint64_t sign = (bits >> 48) & 0x8000U;
  const std::uint64_t fraction = bits & ((one << 52) - 1);
  const int exponent = static_cast<int>((bits >> 52) & 0x7ffU) - 1023;
  if (exponent == 1024 && fraction != 0) return 0x7fff;
  if (exponent > bias) return static_cast<std::uint16_t>(sign | infinity);

  // A subnormal result keeps fewer bits. A carry out of the fraction raises the exponent, up to infinity.
  const int kept_exponent = exponent < 1 - bias ? 1 - bias : exponent;
  const int dropped = 52 - FractionBits + kept_exponent - exponent;
  if (dropped > 53) return static_cast<std::uint16_t>(sign);
  const std::uint64_t significand = fraction | (one << 52);
  const std::uint64_t rounded = (significand + (one << (dropped - 1)) - 1 + ((significand >> dropped) & 1)) >> dropped;
  return static_cast<std::uint16_t>(sign |
                                    ((static_cast<std::uint64_t>(kept_exponent + bias - 1) << FractionBits) + rounded));
}

KERNELS_HOST_DEVICE inline float widen(float value) { return value; }
KERNELS_HOST_DEVICE inline double widen(double value) { return value; }
KERNELS_HOST_DEVICE inline float widen(bfloat16 value) { return bit_cast<float>(std::uint32_t{value.bits} << 16); }

KERNELS_HOST_DEVICE inline float widen(float16 value) {
#if KERNELS_ARCH
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  const std::uint32_t magnitude = value.bits & 0x7fffU;
  float wide = static_cast<float>(magnitude) * 0x1p-24F;
  if (magnitude >= 0x400U) wide = bit_cast<float>((magnitude << 13) + ((magnitude >= 0x7c00U ? 224U : 112U) << 23));
  return value.bits == magnitude ? wide : -wide;
#endif
}

template <class Format, class F>
KERNELS_HOST_DEVICE Format narrow(F value) {
  if constexpr (std::is_floating_point_v<Format>) {
    return static_cast<Format>(value);
  } else if constexpr (KERNELS_ARCH > 0 && std::is_same_v<F, float> && std::is_same_v<Format, float16>) {
    Format rounded{};
#if KERNELS_ARCH
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
#endif
    return rounded;
  } else if constexpr (KERNELS_ARCH >= 800 && std::is_same_v<F, float>) {
    Format rounded{};
#if KERNELS_ARCH >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
#endif
    return rounded;
  } else {
    return {round_in_software<(std::is_same_v<Format, float16> ? 10 : 7)>(static_cast<double>(value))};
  }
}

/// Kernels are instantiated per format, so __half and float16 share theirs.
template <class T>
auto* as_format(T* pointer) {
  using format = format_t<std::remove_const_t<T>>;
  return reinterpret_cast<std::conditional_t<std::is_const_v<T>, const format, format>*>(pointer);
}

}  // namespace detail

template <element T>
KERNELS_HOST_DEVICE compute_t<T> to_compute(T value) {
  return detail::widen(detail::bit_cast<format_t<T>>(value));
}

template <element T, std::floating_point F>
KERNELS_HOST_DEVICE T round_to(F value) {
  return detail::bit_cast<T>(detail::narrow<format_t<T>>(value));
}

}  // namespace kernels
