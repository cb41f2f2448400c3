// The epilogue for a warp's tensor-core results, in the layout that they have: of every 8 columns, a lane holds 2,
// in each of 2 rows. The tensor cores idle meanwhile, so each step runs over all the sums under a single branch.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/forward/epilogue.cuh>
#include <kernels/sparse_conv/detail/forward/problem.cuh>

namespace kernels::detail::sparse_conv {

/// Memory is accessed by slices of 32 columns of a row, of which a lane holds 8 values.
inline constexpr int slice_columns = 32;

/// The column of a lane's i-th value of a row.
KERNELS_DEVICE int fragment_column(int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; }

/// Where a warp's results belong: `Blocks` groups of 16 tile_rows, `block_step` apart, from `column` on.
template <int Blocks>
struct fragment_place {
  int first_tile_row, block_step, column;
  std::int32_t rows[2 * Blocks];

  KERNELS_DEVICE fragment_place(const plan_layout& plan, int tile, int warp_tile_row, int step, int first_column)
      : first_tile_row(warp_tile_row + lane_index() / 4), block_step(step), column(first_column) {
#pragma unroll
    for (int r = 0; r < 2 * Blocks; ++r) rows[r] = plan.outputs_of(tile)[tile_row(r)];
  }

  KERNELS_DEVICE int tile_row(int r) const { return first_tile_row + r / 2 * block_step + r % 2 * 8; }
};

/// Bias, scale and shift as one factor and one term per column, in a warp's own shared memory.
template <int Columns>
struct alignas(16) channel_terms {
  float2 of[Columns];

  template <class Output>
  KERNELS_DEVICE void load(const Output& output, int first_column) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Columns; i += warp_size) {
      const int column = min(first_column + i + lane_index(), output.channels - 1);
      const float bias = output.bias != nullptr ? to_compute(output.bias[column]) : 0;
      const float scale = output.scale != nullptr ? output.scale[column] : 1;
      const float shift = output.shift != nullptr ? output.shift[column] : 0;
      of[i + lane_index()] = float2{scale, fmaf(bias, scale, shift)};
    }
    __syncwarp();
  }
};

/// Transposes 4 x 4 words among the four lanes of a row: between a pair of every 8 columns, and 8 adjacent columns.
KERNELS_DEVICE void transpose_in_quad(std::uint32_t (&word)[4]) {
#pragma unroll
  for (int bit = 1; bit <= 2; ++bit) {
    const bool upper = (lane_index() & bit) != 0;
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      std::uint32_t& low = word[pair * (3 - bit)];
      std::uint32_t& high = word[pair * (3 - bit) + bit];
      const std::uint32_t received = __shfl_xor_sync(all_lanes, upper ? low : high, bit);
      low = upper ? received : low;
      high = upper ? high : received;
    }
  }
}

/// How a slice of which `count` columns exist moves. `Vectors` needs 16-byte alignment and a multiple of 8 columns.
template <class T, bool Vectors>
struct slice_access {
  static constexpr bool transposed = Vectors && is_16_bit<T>;

  /// The result is in the fragments' order only after `arrange`, so that many loads can be in flight.
  KERNELS_DEVICE static pack<T, 8> load(const T* slice, int count) {
    pack<T, 8> values = {};
    if constexpr (transposed) {
      if (lane_index() % 4 * 8 < count) values = load_aligned<8>(slice + lane_index() % 4 * 8);
    } else {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (fragment_column(i) < count) values.set(i, slice[fragment_column(i)]);
      }
    }
    return values;
  }

  KERNELS_DEVICE static void arrange([[maybe_unused]] pack<T, 8>& values) {
    if constexpr (transposed) transpose_in_quad(values.word);
  }

  KERNELS_DEVICE static void store(T* slice, int count, pack<T, 8> values) {
    arrange(values);
    if constexpr (transposed) {
      if (lane_index() % 4 * 8 < count) store_streaming<8>(slice + lane_index() % 4 * 8, values);
    } else {
#pragma unroll
      for (int i = 0; i < 8; i += Vectors ? 2 : 1) {
        if (fragment_column(i) >= count) continue;
        if constexpr (Vectors) {
          store_aligned<2>(slice + fragment_column(i), {values.word[i], values.word[i + 1]});
        } else {
          slice[fragment_column(i)] = values.get(i);
        }
      }
    }
  }
};

/// `row_of(r)` gives the address of the first column; `columns` of them exist.
template <class T, bool Vectors, int Blocks, int Slices, class RowOf>
KERNELS_DEVICE void store_fragments(const fragment_place<Blocks>& place, const float (&values)[2 * Blocks * Slices][8],
                                    int columns, RowOf row_of) {
#pragma unroll
  for (int r = 0; r < 2 * Blocks; ++r) {
    T* row = row_of(r);
    const int count = place.rows[r] < 0 ? 0 : columns;
#pragma unroll
    for (int s = 0; s < Slices; ++s) {
      slice_access<T, Vectors>::store(row + s * slice_columns, count - s * slice_columns,
                                      round_pack<T>(values[r * Slices + s]));
    }
  }
}

template <bool Vectors, int Slices, class T, class Functor, int Blocks>
KERNELS_DEVICE void add_residual(const conv_output<T, Functor>& output, const fragment_place<Blocks>& place,
                                 float (&values)[2 * Blocks * Slices][8]) {
#pragma unroll
  for (int r = 0; r < 2 * Blocks; ++r) {
    const T* row = output.residual + place.rows[r] * output.residual_stride + place.column;
    const int count = place.rows[r] < 0 ? 0 : output.channels - place.column;
    pack<T, 8> loaded[Slices];
#pragma unroll
    for (int s = 0; s < Slices; ++s)
      loaded[s] = slice_access<T, Vectors>::load(row + s * slice_columns, count - s * slice_columns);
#pragma unroll
    for (int s = 0; s < Slices; ++s) {
      slice_access<T, Vectors>::arrange(loaded[s]);
#pragma unroll
      for (int i = 0; i < 8; ++i) values[r * Slices + s][i] += to_compute(loaded[s].get(i));
    }
  }
}

/// Writes the output, or for a split tile the partial sums.
template <class T, class Functor, int Blocks, int Count>
KERNELS_DEVICE void finish_fragments(const conv_output<T, Functor>& output, const work_item& work,
                                     const fragment_place<Blocks>& place, const channel_terms<2 * Count>& terms,
                                     const float (&sums)[Blocks][Count]) {
  constexpr int slices = 2 * Count / slice_columns;
  const auto row_of = [](int part) { return part / slices; };
  const auto column_of = [](int part, int i) { return part % slices * slice_columns + fragment_column(i); };
  float values[2 * Blocks * slices][8] = {};
  update_each(values, [&](float, int part, int i) {
    return sums[row_of(part) / 2][part % slices * 16 + i / 2 * 4 + row_of(part) % 2 * 2 + i % 2];
  });
  if (work.partial >= 0) {
    store_fragments<float, true, Blocks, slices>(
        place, values, partial_pitch(output.channels) - place.column,
        [&](int r) { return output.partial_row(work.partial, place.tile_row(r)) + place.column; });
    return;
  }

#pragma unroll
  for (int pair = 0; pair < slices * 4; ++pair) {
    const auto [factor0, term0, factor1, term1] =
        *reinterpret_cast<const float4*>(terms.of + fragment_column(2 * pair));
#pragma unroll
    for (int r = 0; r < 2 * Blocks; ++r) {
      float* two = values[r * slices + pair / 4] + pair % 4 * 2;
      two[0] = fmaf(two[0], factor0, term0);
      two[1] = fmaf(two[1], factor1, term1);
    }
  }
  const bool vectors = output.aligned && output.channels % 8 == 0;
  if (output.residual != nullptr) {
    if (vectors || is_float<T>) {
      add_residual<true, slices>(output, place, values);
    } else {
      add_residual<false, slices>(output, place, values);
    }
  }
  output.template activate<true>(values);
  update_each(values, [&](float x, int part, int i) {
    return output.apply_functor(x, place.rows[row_of(part)], place.column + column_of(part, i));
  });

  const auto output_row = [&](int r) { return output.output + place.rows[r] * output.output_stride + place.column; };
  if (vectors) {
    store_fragments<T, true, Blocks, slices>(place, values, output.channels - place.column, output_row);
  } else {
    store_fragments<T, false, Blocks, slices>(place, values, output.channels - place.column, output_row);
  }
}

}  // namespace kernels::detail::sparse_conv
