// From sums to output, for every kernel: bias, scale, shift, residual, activation, the user's functor, rounding.
//
// Kernels differ only in which sums a thread holds. A *share* describes that, and how those values move to and from
// memory. A thread has `runs` runs of `run` values in each of `row_count` rows, and a share has these members:
//
//   rows[r], column                        the output rows, negative for padding, and the first column
//   column_of(s, i)                        of value i of run s, counted from `column`
//   load_terms(output, s, terms)           the channel_term of each value of run s
//   load(row, s, count)                    reads run s; `row` points at `column`, and has `count` columns from there
//   arrange(values)                        puts what `load` read in the order of the sums
//   store(row, count, values)              the reverse of `load` and `arrange`, for all the runs of a row
//   as<U>()                                the same share of a matrix of another type
//   batch, coarse                          how many runs to have in flight; whether activations may be approximate
//
// `adjacent_share` is below. The tensor cores' is in fragments.cuh.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/device/activation.cuh>
#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/forward/tuning.hpp>
#include <kernels/sparse_conv/detail/summing/output_sums.cuh>

namespace kernels::detail::sparse_conv {

/// A channel's bias, scale and shift, folded so that they take one multiply-add.
template <class Compute>
struct channel_term {
  Compute factor, addend;

  KERNELS_DEVICE static channel_term of(Compute bias, Compute scale, Compute shift) {
    return {scale, fma(bias, scale, shift)};
  }
};

// In these three, sums[r * runs + s] is run s of row r.

template <class Output, class Share, class Compute, int Parts>
KERNELS_DEVICE void apply_terms(const Output& output, const Share& share, Compute (&sums)[Parts][Share::run]) {
#pragma unroll
  for (int s = 0; s < Share::runs; ++s) {
    channel_term<Compute> terms[Share::run];
    share.load_terms(output, s, terms);
#pragma unroll
    for (int k = 0; k < Share::row_count * Share::run; ++k) {
      Compute& sum = sums[k / Share::run * Share::runs + s][k % Share::run];
      sum = fma(sum, terms[k % Share::run].factor, terms[k % Share::run].addend);
    }
  }
}

/// How many of a matrix's columns row r has, from the share's first on.
template <class Share>
KERNELS_DEVICE int columns_of(const Share& share, int r, int channels) {
  return share.rows[r] < 0 ? 0 : channels - share.column;
}

/// Calls use(the index in `sums`, that run of the matrix).
template <int Parts, class Share, class T, class Use>
KERNELS_DEVICE void load_rows(const Share& share, const T* matrix, std::int64_t stride, int channels, Use use) {
#pragma unroll
  for (int first = 0; first < Parts; first += Share::batch) {
    pack<T, Share::run> loaded[Share::batch];
#pragma unroll
    for (int k = 0; k < Share::batch; ++k) {
      const int r = (first + k) / Share::runs;
      loaded[k] = share.load(matrix + share.rows[r] * stride + share.column, (first + k) % Share::runs,
                             columns_of(share, r, channels));
    }
#pragma unroll
    for (int k = 0; k < Share::batch; ++k) {
      share.arrange(loaded[k]);
      use(first + k, loaded[k]);
    }
  }
}

/// round(a run of sums) gives its elements.
template <class Share, class T, class Sums, class Round>
KERNELS_DEVICE void store_rows(const Share& share, T* matrix, std::int64_t stride, int channels, const Sums& sums,
                               Round round) {
#pragma unroll
  for (int r = 0; r < Share::row_count; ++r) {
    pack<T, Share::run> rounded[Share::runs];
#pragma unroll
    for (int s = 0; s < Share::runs; ++s) rounded[s] = round(sums[r * Share::runs + s]);
    share.store(matrix + share.rows[r] * stride + share.column, columns_of(share, r, channels), rounded);
  }
}

template <class Output>
KERNELS_DEVICE auto* partial_row(const Output& output, int partial, int tile_row) {
  return output.partial_sums + (std::int64_t{partial} * tile_rows + tile_row) * partial_pitch(output.channels);
}

/// quantized/epilogue.cuh has the one for codes.
template <class T, class Functor>
struct conv_output {
  using compute = compute_t<T>;

  T* output;
  const T *bias, *residual;
  const compute *scale, *shift;
  compute* partial_sums;
  std::int64_t output_stride, residual_stride;
  int channels;
  bool aligned;  ///< every array, and each of its rows, starts at a multiple of 16 bytes
  kernels::activation activation;
  compute leaky_slope;
  Functor functor;

  /// Whether rows move in whole runs of 8.
  KERNELS_DEVICE bool has_vectors() const { return aligned && channels % 8 == 0; }

  /// GELU, and a residual that does not move as vectors, are rare and take many instructions.
  KERNELS_DEVICE bool is_usual() const {
    return (has_vectors() || residual == nullptr) && activation != activation::gelu;
  }

  KERNELS_DEVICE static compute add_sums(compute a, compute b) { return a + b; }

  /// Without `Unusual`, is_usual must hold.
  template <bool Unusual = true, class Share>
  KERNELS_DEVICE void finish(const Share& share, compute (&sums)[Share::row_count * Share::runs][Share::run]) const {
    apply_terms(*this, share, sums);
    if constexpr (takes_sums<Functor>) {
      finish_with_sums(share, sums);
    } else {
      finish_with_activation<Unusual>(share, sums);
    }
  }

  template <class Share, int Parts>
  KERNELS_DEVICE void finish_with_sums(const Share& share, compute (&sums)[Parts][Share::run]) const {
    pack<T, Share::run> rounded[Share::row_count][Share::runs];
#pragma unroll
    for (int i = 0; i < Parts; ++i) rounded[i / Share::runs][i % Share::runs] = round_pack<T>(sums[i]);
    functor.add(share, rounded);
#pragma unroll
    for (int r = 0; r < Share::row_count; ++r)
      share.store(output + share.rows[r] * output_stride + share.column, columns_of(share, r, channels), rounded[r]);
  }

  template <bool WithGelu, class Share, int Parts>
  KERNELS_DEVICE void finish_with_activation(const Share& share, compute (&sums)[Parts][Share::run]) const {
    constexpr int runs = Share::runs;
    if (residual != nullptr) {
      load_rows<Parts>(share, residual, residual_stride, channels, [&](int part, const pack<T, Share::run>& run) {
#pragma unroll
        for (int i = 0; i < Share::run; ++i) sums[part][i] += to_compute(run.get(i));
      });
    }
    activate<Share::coarse, WithGelu>(activation, leaky_slope, sums);
    if constexpr (!std::is_same_v<Functor, no_epilogue>) {
      update_each(sums, [&](compute x, int part, int i) {
        const std::int64_t row = share.rows[part / runs];
        const int column = share.column + share.column_of(part % runs, i);
        return row >= 0 && column < channels ? static_cast<compute>(functor(x, row, column)) : x;
      });
    }
    store_rows(share, output, output_stride, channels, sums, [](const auto& run) { return round_pack<T>(run); });
  }
};

/// N adjacent channels of each of R rows.
template <class T, int R, int N>
struct adjacent_share {
  static constexpr int row_count = R, runs = 1, run = N, batch = R;
  static constexpr bool coarse = is_16_bit<T>;

  const std::int32_t (&rows)[R];
  int column;
  bool whole;  ///< all N exist, and move as a vector

  template <class U>
  KERNELS_DEVICE adjacent_share<U, R, N> as() const {
    return {rows, column, whole};
  }

  KERNELS_DEVICE static int column_of(int /*s*/, int i) { return i; }

  template <class Output>
  KERNELS_DEVICE void load_terms(const Output& output, int /*s*/, channel_term<compute_t<T>> (&terms)[N]) const {
    const int count = output.channels - column;
    pack<T, N> bias = {};
    if (output.bias != nullptr) bias = load_run<N>(output.bias + column, count, whole);
#pragma unroll
    for (int i = 0; i < N; ++i) terms[i] = {1, to_compute(bias.get(i))};
    if (output.scale == nullptr && output.shift == nullptr) return;

    pack<compute_t<T>, N> scale = {}, shift = {};
    if (output.scale != nullptr) scale = load_run<N>(output.scale + column, count, whole);
    if (output.shift != nullptr) shift = load_run<N>(output.shift + column, count, whole);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      terms[i] =
          channel_term<compute_t<T>>::of(terms[i].addend, output.scale != nullptr ? scale.get(i) : 1, shift.get(i));
    }
  }

  KERNELS_DEVICE pack<T, N> load(const T* row, int /*s*/, int count) const {
    return count > 0 ? load_run<N>(row, count, whole) : pack<T, N>{};
  }

  KERNELS_DEVICE static void arrange(pack<T, N>& /*values*/) {}

  KERNELS_DEVICE void store(T* row, int count, const pack<T, N> (&values)[1]) const {
    if (count <= 0) return;
    if (whole) {
      store_global<N, true>(row, values[0]);
    } else {
      store_elements<N>(row, values[0], count);
    }
  }
};

/// Completes N adjacent channels, from `column`, of each of R rows.
template <class T, class Functor, int R, int N>
KERNELS_DEVICE void finish_adjacent(const conv_output<T, Functor>& output, const std::int32_t (&rows)[R], int column,
                                    compute_t<T> (&sums)[R][N]) {
  if (column >= output.channels && !takes_sums<Functor>) return;
  output.finish(adjacent_share<T, R, N>{rows, column, output.aligned && column + N <= output.channels}, sums);
}

}  // namespace kernels::detail::sparse_conv
