// The special-function unit's instructions, which no compiler flag changes. Empty outside CUDA.
#pragma once

#include <kernels/detail/portability.hpp>

#ifdef __CUDACC__
namespace kernels::detail::ptx {

KERNELS_DEVICE float approximate_tanh(float u) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(u));
  return u;
}

KERNELS_DEVICE float approximate_reciprocal(float u) {
  asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(u));
  return u;
}

KERNELS_DEVICE float approximate_exp2(float u) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(u));
  return u;
}

}  // namespace kernels::detail::ptx
#endif
