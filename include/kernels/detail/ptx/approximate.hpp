// The special-function unit's instructions, which no compiler flag changes. The host has the exact functions.
#pragma once

#include <cmath>

#include <kernels/detail/portability.hpp>

#if KERNELS_ARCH
#define KERNELS_APPROXIMATE(name, instruction, exact) \
  KERNELS_HOST_DEVICE inline float name(float u) {    \
    asm(instruction " %0, %0;" : "+f"(u));            \
    return u;                                         \
  }
#else
#define KERNELS_APPROXIMATE(name, instruction, exact) \
  KERNELS_HOST_DEVICE inline float name(float u) { return exact; }
#endif

namespace kernels::detail::ptx {

KERNELS_APPROXIMATE(approximate_tanh, "tanh.approx.f32", std::tanh(u))
KERNELS_APPROXIMATE(approximate_reciprocal, "rcp.approx.ftz.f32", 1 / u)
KERNELS_APPROXIMATE(approximate_root, "sqrt.approx.ftz.f32", std::sqrt(u))
KERNELS_APPROXIMATE(approximate_exp2, "ex2.approx.ftz.f32", std::exp2(u))
KERNELS_APPROXIMATE(approximate_log2, "lg2.approx.ftz.f32", std::log2(u))

}  // namespace kernels::detail::ptx

#undef KERNELS_APPROXIMATE
