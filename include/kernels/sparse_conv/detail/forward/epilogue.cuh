// From sums to output, for every kernel: bias, scale, shift, residual, activation, the user's functor, rounding.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/forward/tuning.hpp>

namespace kernels::detail::sparse_conv {

/// Replaces each sums[r][i] by update(sums[r][i], r, i).
template <class Compute, int R, int N, class Update>
KERNELS_DEVICE void update_each(Compute (&sums)[R][N], Update update) {
#pragma unroll
  for (int r = 0; r < R; ++r) {
#pragma unroll
    for (int i = 0; i < N; ++i) sums[r][i] = update(sums[r][i], r, i);
  }
}

template <class T, class Functor>
struct conv_output {
  using compute = compute_t<T>;

  T* output;
  const T *bias, *residual;
  const compute *scale, *shift;
  compute* partial_sums;
  std::int64_t output_stride, residual_stride;
  int channels;
  bool aligned;  ///< every array and row, to 16 bytes
  kernels::activation activation;
  compute leaky_slope;
  Functor functor;

  /// `Coarse` allows approximations that are far below the last bit of a 16-bit or TF32 value.
  template <bool Coarse, int R, int N>
  KERNELS_DEVICE void activate(compute (&sums)[R][N]) const {
    if (activation == activation::relu) {
      update_each(sums, [](compute x, int, int) { return x < 0 ? 0 : x; });
    } else if (activation == activation::leaky_relu) {
      update_each(sums, [&](compute x, int, int) { return x < 0 ? leaky_slope * x : x; });
    } else if (activation == activation::silu) {
      if constexpr (Coarse) {
        update_each(sums, [](compute x, int, int) { return __fdividef(x, 1 + __expf(-x)); });
      } else {
        update_each(sums, [](compute x, int, int) { return x / (1 + exp(-x)); });
      }
    } else if (activation == activation::gelu) {
      constexpr auto sqrt_half = static_cast<compute>(0.70710678118654752);
      update_each(sums, [](compute x, int, int) { return x / 2 * (1 + erf(x * sqrt_half)); });
    }
  }

  /// The user's functor sees no padding.
  KERNELS_DEVICE compute apply_functor(compute x, std::int32_t row, int column) const {
    return row >= 0 && column < channels ? static_cast<compute>(functor(x, std::int64_t{row}, column)) : x;
  }

  KERNELS_DEVICE compute* partial_row(int partial, int tile_row) const {
    return partial_sums + (std::int64_t{partial} * tile_rows + tile_row) * partial_pitch(channels);
  }

  /// Completes N adjacent channels, from `column`, of each of R rows. A negative row is padding.
  template <int R, int N>
  KERNELS_DEVICE void finish(const std::int32_t (&rows)[R], int column, compute (&sums)[R][N]) const {
    const int count = channels - column;
    if (count <= 0) return;
    const bool whole = aligned && count >= N;
    if (bias != nullptr) {
      const auto values = load_run<N>(bias + column, count, whole);
      update_each(sums, [&](compute x, int, int i) { return x + to_compute(values.get(i)); });
    }
    if (scale != nullptr) {
      const auto values = load_run<N>(scale + column, count, whole);
      update_each(sums, [&](compute x, int, int i) { return x * values.get(i); });
    }
    if (shift != nullptr) {
      const auto values = load_run<N>(shift + column, count, whole);
      update_each(sums, [&](compute x, int, int i) { return x + values.get(i); });
    }
    if (residual != nullptr) {
      pack<T, N> values[R] = {};
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (rows[r] >= 0) values[r] = load_run<N>(residual + rows[r] * residual_stride + column, count, whole);
      }
      update_each(sums, [&](compute x, int r, int i) { return x + to_compute(values[r].get(i)); });
    }
    activate<is_16_bit<T>>(sums);
    update_each(sums, [&](compute x, int r, int i) { return apply_functor(x, rows[r], column + i); });

#pragma unroll
    for (int r = 0; r < R; ++r) {
      if (rows[r] < 0) continue;
      T* target = output + rows[r] * output_stride + column;
      const pack<T, N> rounded = round_pack<T>(sums[r]);
      if (whole) {
        store_streaming<N>(target, rounded);
      } else {
        store_elements<N>(target, rounded, count);
      }
    }
  }
};

}  // namespace kernels::detail::sparse_conv
