// From sums to output, for every kernel: bias, scale, shift, residual, activation, the user's functor, rounding.
#pragma once

#include <cstdint>

#include <kernels/detail/launch.cuh>
#include <kernels/detail/pack.cuh>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/config.hpp>
#include <kernels/sparse_conv/problem.cuh>

namespace kernels::detail {

template <class T>
KERNELS_DEVICE compute_t<T> silu(compute_t<T> x) {
  if constexpr (sizeof(T) == 2) {
    return __fdividef(x, 1 + __expf(-x));  // the approximations are far below a 16-bit result's last bit
  } else {
    return x / (1 + exp(-x));
  }
}

template <class Compute>
KERNELS_DEVICE Compute gelu(Compute x) {
  return x * Compute{0.5} * (1 + erf(x * static_cast<Compute>(0.70710678118654752)));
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

  /// Completes N channels, from `column`, of each of R rows. A negative row is padding.
  template <int R, int N>
  KERNELS_DEVICE void finish(const std::int32_t (&rows)[R], int column, compute (&sums)[R][N]) const {
    const int count = channels - column;
    if (count <= 0) return;
    const bool whole = aligned && count >= N;
    const auto each = [&](auto update) {
#pragma unroll
      for (int r = 0; r < R; ++r) {
#pragma unroll
        for (int i = 0; i < N; ++i) sums[r][i] = update(sums[r][i], r, i);
      }
    };

    if (bias != nullptr) {
      const auto values = load_run<N>(bias + column, count, whole);
      each([&](compute x, int, int i) { return x + to_compute(values.get(i)); });
    }
    if (scale != nullptr) {
      const auto values = load_run<N>(scale + column, count, whole);
      each([&](compute x, int, int i) { return x * values.get(i); });
    }
    if (shift != nullptr) {
      const auto values = load_run<N>(shift + column, count, whole);
      each([&](compute x, int, int i) { return x + values.get(i); });
    }
    if (residual != nullptr) {
      pack<T, N> values[R] = {};
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (rows[r] >= 0) values[r] = load_run<N>(residual + rows[r] * residual_stride + column, count, whole);
      }
      each([&](compute x, int r, int i) { return x + to_compute(values[r].get(i)); });
    }
    switch (activation) {
      case activation::none: break;
      case activation::relu: each([](compute x, int, int) { return x < 0 ? 0 : x; }); break;
      case activation::leaky_relu: each([&](compute x, int, int) { return x < 0 ? leaky_slope * x : x; }); break;
      case activation::silu: each([](compute x, int, int) { return silu<T>(x); }); break;
      case activation::gelu: each([](compute x, int, int) { return gelu(x); }); break;
    }
    each([&](compute x, int r, int i) {
      return rows[r] >= 0 && i < count ? static_cast<compute>(functor(x, std::int64_t{rows[r]}, column + i)) : x;
    });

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

  KERNELS_DEVICE compute* partial_row(int partial, int slot) const {
    return partial_sums + (std::int64_t{partial} * tile_rows + slot) * partial_pitch(channels);
  }

  /// finish, or for a split tile a store of partial sums. The rows are at slot, slot + slot_step, ... of the tile.
  template <int R, int N>
  KERNELS_DEVICE void emit(const work_item& work, const std::int32_t (&rows)[R], int slot, int slot_step, int column,
                           compute (&sums)[R][N]) const {
    if (work.partial < 0) {
      finish(rows, column, sums);
    } else if (column < partial_pitch(channels)) {
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (rows[r] < 0) continue;
        store_aligned<N>(partial_row(work.partial, slot + r * slot_step) + column, round_pack<compute>(sums[r]));
      }
    }
  }
};

/// A warp's shared memory for emit_fragments: 16 rows of 32 sums.
inline constexpr int fragment_staging_bytes = group_rows * 32 * 4;

/// The output rows of a lane, in a warp that holds the 16 slots from `first_slot` as mma results.
struct fragment_rows {
  std::int32_t rows[2];

  KERNELS_DEVICE void load(const plan_layout& plan, int tile, int first_slot) {
    const std::int32_t* slots = plan.outputs_of(tile) + first_slot + lane_index() / 4;
    rows[0] = slots[0];
    rows[1] = slots[8];
  }
};

template <int Slice, int Blocks, int Count>
KERNELS_DEVICE void stage_slice(const float (&sums)[Blocks][Count], float* row, int swizzle) {
  constexpr int slices = Count / 16;
  if constexpr (Slice < Blocks * slices) {
    const int quad = lane_index() % 4;
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float* four = sums[Slice / slices] + Slice % slices * 16 + 4 * j;
      float* target = row + ((2 * j + quad / 2) ^ swizzle) * 4 + quad % 2 * 2;
      *reinterpret_cast<float2*>(target) = {four[0], four[1]};
      *reinterpret_cast<float2*>(target + 8 * 32) = {four[2], four[3]};
    }
  }
}

/// Emits a warp's mma results: one or two blocks of 16 rows, `block_step` slots apart. They pass through shared
/// memory, 32 columns at a time, so that a lane gets 8 adjacent channels. The loop stays rolled, with a switch to
/// name the registers, so that the epilogue's code exists once.
template <class Output, int Blocks, int Count>
KERNELS_DEVICE void emit_fragments(const Output& output, const work_item& work, const fragment_rows (&rows)[Blocks],
                                   int first_slot, int block_step, int first_column, const float (&sums)[Blocks][Count],
                                   float* staging) {
  constexpr int slices = Count / 16;
  static_assert(Blocks <= 2 && Blocks * slices <= 8);
  const int row = lane_index() / 4;
  const int quad = lane_index() % 4;
  const int swizzle = row % 4 * 2 + row % 2;  // keeps both the stores and the loads free of bank conflicts
  float* staged = staging + row * 32;
#pragma unroll 1
  for (int slice = 0; slice < Blocks * slices; ++slice) {
    switch (slice) {
      case 0: stage_slice<0>(sums, staged, swizzle); break;
      case 1: stage_slice<1>(sums, staged, swizzle); break;
      case 2: stage_slice<2>(sums, staged, swizzle); break;
      case 3: stage_slice<3>(sums, staged, swizzle); break;
      case 4: stage_slice<4>(sums, staged, swizzle); break;
      case 5: stage_slice<5>(sums, staged, swizzle); break;
      case 6: stage_slice<6>(sums, staged, swizzle); break;
      default: stage_slice<7>(sums, staged, swizzle); break;
    }
    __syncwarp();
    float values[2][8];
#pragma unroll
    for (int part = 0; part < 4; ++part) {
      const auto four = load_aligned<4>(staged + part / 2 * 8 * 32 + ((2 * quad + part % 2) ^ swizzle) * 4);
#pragma unroll
      for (int i = 0; i < 4; ++i) values[part / 2][part % 2 * 4 + i] = four.get(i);
    }
    __syncwarp();
    const bool second = Blocks == 2 && slice >= slices;
    const std::int32_t pair[2] = {second ? rows[Blocks - 1].rows[0] : rows[0].rows[0],
                                  second ? rows[Blocks - 1].rows[1] : rows[0].rows[1]};
    output.emit(work, pair, first_slot + (second ? block_step : 0) + row, 8,
                first_column + (second ? slice - slices : slice) * 32 + quad * 8, values);
  }
}

}  // namespace kernels::detail
