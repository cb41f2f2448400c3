// Activations on the device. `Coarse` allows approximations that are far below the last bit of a 16-bit or TF32 value.
#pragma once

#include <numbers>

#include <kernels/activation.hpp>
#include <kernels/detail/device/rounded.hpp>
#include <kernels/detail/ptx/approximate.hpp>

namespace kernels::detail {

/// Replaces each sums[r][i] by update(sums[r][i], r, i).
template <class Compute, int R, int N, class Update>
KERNELS_DEVICE void update_each(Compute (&sums)[R][N], Update update) {
#pragma unroll
  for (int r = 0; r < R; ++r) {
#pragma unroll
    for (int i = 0; i < N; ++i) sums[r][i] = update(sums[r][i], r, i);
  }
}

template <bool Coarse, class Compute>
KERNELS_DEVICE Compute sigmoid(Compute z) {
  if constexpr (Coarse) {
    return ptx::approximate_reciprocal(1 + ptx::approximate_exp2(rounded::multiply(z, -std::numbers::log2e_v<float>)));
  } else {
    return rounded::divide(Compute{1}, 1 + exp(-z));
  }
}

/// Keeps a NaN, which fmax would not.
KERNELS_DEVICE double relu(double x) { return x < 0 ? 0 : x; }

KERNELS_DEVICE float relu(float x) {
#if KERNELS_ARCH >= 800
  asm("max.NaN.f32 %0, %0, 0f00000000;" : "+f"(x));
  return x;
#else
  return x < 0 ? 0 : x;
#endif
}

/// GELU takes some thirty instructions, so it is compiled for two values, and the others rotate past those places.
template <class Compute, int R, int N>
KERNELS_DEVICE void apply_gelu(Compute (&values)[R][N]) {
  constexpr int count = R * N, step = 2;
  constexpr auto sqrt_half = static_cast<Compute>(std::numbers::sqrt2 / 2);
  static_assert(count % step == 0 && count <= 16, "rotating more values would cost more than the GELU");
#pragma unroll 1
  for (int done = 0; done < count; done += step) {
    Compute results[step];
#pragma unroll
    for (int i = 0; i < step; ++i) results[i] = values[i / N][i % N] / 2 * (1 + erf(values[i / N][i % N] * sqrt_half));
    update_each(values, [&](Compute, int r, int i) {
      const int next = r * N + i + step;
      return next < count ? values[next / N][next % N] : results[next - count];
    });
  }
}

/// One branch serves all the values. A caller with many leaves GELU out, and applies it to a few at a time.
template <bool Coarse, bool WithGelu = true, class Compute, int R, int N>
KERNELS_DEVICE void activate(activation kind, Compute leaky_slope, Compute (&values)[R][N]) {
  if (kind == activation::relu) {
    update_each(values, [](Compute x, int, int) { return relu(x); });
  } else if (kind == activation::leaky_relu) {
    update_each(values, [&](Compute x, int, int) { return x < 0 ? leaky_slope * x : x; });
  } else if (kind == activation::silu) {
    update_each(values, [](Compute x, int, int) { return x * sigmoid<Coarse>(x); });
  } else if constexpr (WithGelu) {
    if (kind == activation::gelu) apply_gelu(values);
  }
}

/// Multiplies each gradient by the activation's derivative at its value of `at`.
template <bool Coarse, class Compute, int R, int N>
KERNELS_DEVICE void pass_back(activation kind, Compute leaky_slope, const Compute (&at)[R][N], Compute (&grads)[R][N]) {
  if (kind == activation::relu) {
    update_each(grads, [&](Compute grad, int r, int i) { return at[r][i] <= 0 ? 0 : grad; });
  } else if (kind == activation::leaky_relu) {
    update_each(grads, [&](Compute grad, int r, int i) { return at[r][i] > 0 ? grad : leaky_slope * grad; });
  } else if (kind == activation::silu) {
    update_each(grads, [&](Compute grad, int r, int i) {
      const Compute gate = sigmoid<Coarse>(at[r][i]);
      return grad * gate * (1 + at[r][i] * (1 - gate));
    });
  } else if (kind == activation::gelu) {
    update_each(grads, [&](Compute grad, int r, int i) {
      const Compute x = at[r][i] * static_cast<Compute>(std::numbers::sqrt2 / 2);
      return grad * ((1 + erf(x)) / 2 + x * exp(-x * x) * std::numbers::inv_sqrtpi_v<Compute>);
    });
  }
}

}  // namespace kernels::detail
