// Arithmetic that is correctly rounded on host and device alike, whatever --use_fast_math and --fmad say.
#pragma once

#include <cmath>

#include <kernels/detail/portability.hpp>

namespace kernels::detail::rounded {

#if KERNELS_ARCH
KERNELS_DEVICE float multiply(float a, float b) { return __fmul_rn(a, b); }
KERNELS_DEVICE double multiply(double a, double b) { return __dmul_rn(a, b); }
KERNELS_DEVICE float multiply_add(float a, float b, float c) { return __fmaf_rn(a, b, c); }
KERNELS_DEVICE double multiply_add(double a, double b, double c) { return __fma_rn(a, b, c); }
KERNELS_DEVICE float divide(float a, float b) { return __fdiv_rn(a, b); }
KERNELS_DEVICE double divide(double a, double b) { return __ddiv_rn(a, b); }
KERNELS_DEVICE float root(float a) { return __fsqrt_rn(a); }
KERNELS_DEVICE double root(double a) { return __dsqrt_rn(a); }
KERNELS_DEVICE float saturate(float a) { return __saturatef(a); }
#else
template <class T>
KERNELS_HOST_DEVICE T multiply(T a, T b) {
  return a * b;
}
template <class T>
KERNELS_HOST_DEVICE T multiply_add(T a, T b, T c) {
  return std::fma(a, b, c);
}
template <class T>
KERNELS_HOST_DEVICE T divide(T a, T b) {
  return a / b;
}
template <class T>
KERNELS_HOST_DEVICE T root(T a) {
  return std::sqrt(a);
}
/// Between 0 and 1. A NaN gives 0.
KERNELS_HOST_DEVICE inline float saturate(float a) { return a > 1 ? 1 : a > 0 ? a : 0; }
#endif

}  // namespace kernels::detail::rounded
