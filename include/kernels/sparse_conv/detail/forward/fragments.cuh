// The epilogue's view of a warp's tensor-core results.
//
// An mma instruction leaves a *fragment* in each lane: of every 8 columns of 16 rows, a lane holds 2 adjacent columns
// in each of 2 rows that are 8 apart. The four lanes that share those rows are a quad.
#pragma once

#include <cstdint>

#include <kernels/detail/device/grid.cuh>
#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/sparse_conv/detail/forward/epilogue.cuh>
#include <kernels/sparse_conv/detail/forward/problem.cuh>
#include <kernels/sparse_conv/detail/forward/skewed_rows.cuh>

namespace kernels::detail::sparse_conv {

/// Memory is accessed by slices of 32 columns of a row, of which a lane holds 8 values.
inline constexpr int slice_columns = 32;

/// The column of a lane's i-th value of a row.
KERNELS_DEVICE int fragment_column(int i) { return i / 2 * 8 + lane_index() % 4 * 2 + i % 2; }

/// Where a warp's results belong: in `Blocks` groups of 16 rows of the tile, `block_step` apart, from `column` on.
template <int Blocks>
struct fragment_place {
  int first_tile_row, block_step, column;
  std::int32_t rows[2 * Blocks];  ///< this lane's, in the output

  KERNELS_DEVICE fragment_place(const std::int32_t* outputs, int warp_tile_row, int step, int first_column)
      : first_tile_row(warp_tile_row + lane_index() / 4), block_step(step), column(first_column) {
#pragma unroll
    for (int r = 0; r < 2 * Blocks; ++r) rows[r] = outputs[tile_row(r)];
  }

  KERNELS_DEVICE int tile_row(int r) const { return first_tile_row + r / 2 * block_step + r % 2 * 8; }
};

/// The terms of a warp's columns, in its own shared memory. They serve every tile that has those columns.
template <int Columns>
struct alignas(16) channel_terms {
  channel_term<float> of[Columns];

  template <class Output>
  KERNELS_DEVICE void load(const Output& output, int first_column) {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Columns; i += warp_size) {
      const int column = min(first_column + i + lane_index(), output.channels - 1);
      of[i + lane_index()] = channel_term<float>::of(output.bias != nullptr ? to_compute(output.bias[column]) : 0,
                                                     output.scale != nullptr ? output.scale[column] : 1,
                                                     output.shift != nullptr ? output.shift[column] : 0);
    }
    __syncwarp();
  }
};

/// Transposes 4 x 4 words among the lanes of a quad. A lane that held 2 of every 8 columns of a slice then holds 8
/// adjacent ones, which move as one vector; and the reverse.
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

/// Likewise for 4 x 4 pairs of codes, two to a word.
KERNELS_DEVICE void transpose_in_quad(std::uint32_t (&word)[2]) {
  const bool upper = (lane_index() & 2) != 0, odd = (lane_index() & 1) != 0;
  const std::uint32_t far = __shfl_xor_sync(all_lanes, upper ? word[0] : word[1], 2);
  const std::uint32_t low = upper ? far : word[0], high = upper ? word[1] : far;
  const std::uint32_t near = __shfl_xor_sync(all_lanes, __byte_perm(low, high, odd ? 0x5410 : 0x7632), 1);
  word[0] = __byte_perm(low, near, odd ? 0x3254 : 0x5410);
  word[1] = __byte_perm(high, near, odd ? 0x3276 : 0x7610);
}

/// `Slices` slices of `Rows` rows, as epilogue.cuh describes a share. The whole warp must take part.
template <class T, int Rows, int Slices>
struct fragment_share {
  static constexpr int row_count = Rows, runs = Slices, run = 8;
  static constexpr int batch = sizeof(T) <= 2 ? Rows * Slices : Slices;  ///< what the registers beside the sums hold
  static constexpr bool coarse = true;

  const std::int32_t (&rows)[Rows];
  int column;
  const channel_term<float>* terms;    ///< from `column` on
  bool loads_vectors, stores_vectors;  ///< the rows are aligned for a run, and have a multiple of 8 columns

  template <class U>
  KERNELS_DEVICE fragment_share<U, Rows, Slices> as() const {
    return {rows, column, terms, loads_vectors, stores_vectors};
  }

  KERNELS_DEVICE static int column_of(int s, int i) { return s * slice_columns + fragment_column(i); }

  template <class Output>
  KERNELS_DEVICE void load_terms(const Output& /*output*/, int s, channel_term<float> (&own)[8]) const {
#pragma unroll
    for (int i = 0; i < 8; i += 2) {
      const auto [factor0, addend0, factor1, addend1] = *reinterpret_cast<const float4*>(terms + column_of(s, i));
      own[i] = {factor0, addend0};
      own[i + 1] = {factor1, addend1};
    }
  }

  KERNELS_DEVICE pack<T, 8> load(const T* row, int s, int count) const {
    pack<T, 8> values = {};
    if (transposed()) {
      if (vector_column(s) < count) values = load_aligned<8>(row + vector_column(s));
      return values;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (column_of(s, i) < count) values.set(i, row[column_of(s, i)]);
    }
    return values;
  }

  KERNELS_DEVICE void arrange([[maybe_unused]] pack<T, 8>& values) const {
    if constexpr (sizeof(T) <= 2) {
      if (loads_vectors) transpose_in_quad(values.word);
    }
  }

  KERNELS_DEVICE void store(T* row, int count, pack<T, 8> (&values)[Slices]) const {
    if constexpr (sizeof(T) <= 2) {
#pragma unroll
      for (auto& slice : values) transpose_in_quad(slice.word);
      if (!stores_vectors) {
        if constexpr (sizeof(T) == 2) {
          store_skewed(row, count, values);
        } else {
#pragma unroll
          for (int s = 0; s < Slices; ++s)
            store_elements<8>(row + vector_column(s), values[s], count - vector_column(s));
        }
        return;
      }
#pragma unroll
      for (int s = 0; s < Slices; ++s) {
        if (vector_column(s) < count) store_global<8, true>(row + vector_column(s), values[s]);
      }
    } else {
      T* own = row + fragment_column(0);
      count -= fragment_column(0);
      if (stores_vectors) {
#pragma unroll
        for (int i = 0; i < 8 * Slices; i += 2) {
          if (4 * i < count) store_aligned<2>(own + 4 * i, {values[i / 8].word[i % 8], values[i / 8].word[i % 8 + 1]});
        }
        return;
      }
#pragma unroll
      for (int i = 0; i < 8 * Slices; ++i) {
        if (i / 2 * 8 + i % 2 < count) own[i / 2 * 8 + i % 2] = values[i / 8].get(i % 8);
      }
    }
  }

  KERNELS_DEVICE bool transposed() const { return sizeof(T) <= 2 && loads_vectors; }
  KERNELS_DEVICE static int vector_column(int s) { return s * slice_columns + lane_index() % 4 * 8; }
};

/// Of the 16 sums that mma leaves of a slice, the one that is value i of the lane's upper (0) or lower (1) row.
KERNELS_DEVICE constexpr int sum_in_slice(int half, int i) { return i / 2 * 4 + half * 2 + i % 2; }

/// For the epilogues that are not usual. This loop is compiled for a single slice of a single row.
template <class T, class Functor, int Rows, int Slices>
KERNELS_DEVICE void finish_slice_by_slice(const conv_output<T, Functor>& output,
                                          const fragment_share<T, Rows, Slices>& share,
                                          const float (&values)[Rows * Slices][8]) {
#pragma unroll 1
  for (int part = 0; part < Rows * Slices; ++part) {
    // Registers cannot be indexed at run time, so each part is tested in turn.
    float slice[1][8] = {};
    std::int32_t row[1] = {};
#pragma unroll
    for (int i = 0; i < Rows * Slices * 8; ++i) {
      if (i / 8 == part) slice[0][i % 8] = values[i / 8][i % 8];
    }
#pragma unroll
    for (int r = 0; r < Rows; ++r) {
      if (r == part / Slices) row[0] = share.rows[r];
    }
    const int first = part % Slices * slice_columns;
    output.finish(fragment_share<T, 1, 1>{row, share.column + first, share.terms + first, share.loads_vectors,
                                          share.stores_vectors},
                  slice);
  }
}

/// Writes the output, or for a split tile the partial sums.
///
/// The tensor cores idle meanwhile, so the usual epilogues are unrolled, but over `MostSums` at most. More take turns
/// in the same code, each with some of the groups of rows, or else with some of the columns. Without
/// `Unrolled`, every epilogue goes slice by slice.
template <int MostSums, bool Unrolled = true, class T, class Functor, int Blocks, int Count>
KERNELS_DEVICE void finish_fragments(const conv_output<T, Functor>& output, const work_item& work,
                                     const fragment_place<Blocks>& place, const channel_terms<2 * Count>& terms,
                                     const sum_of<T> (&sums)[Blocks][Count]) {
  constexpr int turns = (Blocks * Count + MostSums - 1) / MostSums;
  constexpr bool by_rows = Blocks % turns == 0;
  constexpr int row_count = by_rows ? 2 * Blocks / turns : 2 * Blocks;
  constexpr int slices = Blocks * Count / turns / row_count / 8;
  static_assert(turns * row_count * slices * 8 == Blocks * Count, "each turn must have whole slices");
  float values[row_count * slices][8] = {};
  std::int32_t rows[row_count] = {};
  const auto take = [&](int turn) {
    update_each(values, [&](float, int part, int i) {
      const int r = part / slices;
      const int block = (by_rows ? turn * row_count + r : r) / 2;
      const int slice = (by_rows ? 0 : turn * slices) + part % slices;
      return bit_cast<float>(sums[block][slice * 16 + sum_in_slice(r % 2, i)]);
    });
#pragma unroll
    for (int r = 0; r < row_count; ++r) rows[r] = place.rows[by_rows ? row_count * turn + r : r];
  };
  // Registers cannot be indexed at run time, so each later turn is tested. After the last, any will do.
  const auto take_later = [&](int turn) {
#pragma unroll
    for (int later = turns - 1; later > 0; --later) {
      if (later == turns - 1 || later == turn) take(later);
    }
  };
  [[maybe_unused]] const bool vectors = output.has_vectors();

  take(0);
#pragma unroll 1
  for (int turn = 0; turn < turns; take_later(++turn)) {
    const int first = by_rows ? 0 : turn * slices * slice_columns;
    const int column = place.column + first;
    using share = fragment_share<T, row_count, slices>;
    if constexpr (takes_sums<Functor>) {
      static_assert(by_rows, "each turn counts its rows");
      output.finish(share{rows, column, terms.of + first, true, true}, values);
    } else if (work.partial >= 0) {
      const fragment_share<float, row_count, slices> partial = {rows, column, nullptr, true, true};
#pragma unroll
      for (int r = 0; r < row_count; ++r) {
        float* row = partial_row(output, work.partial, place.tile_row(by_rows ? row_count * turn + r : r)) + column;
        const int count = rows[r] < 0 ? 0 : partial_pitch(output.channels) - column;
        pack<float, 8> packed[slices];
#pragma unroll
        for (int s = 0; s < slices; ++s) packed[s] = round_pack<float>(values[r * slices + s]);
        partial.store(row, count, packed);
      }
    } else {
      if constexpr (Unrolled) {
        if (output.is_usual()) {
          output.template finish<false>(share{rows, column, terms.of + first, true, vectors}, values);
          continue;
        }
      }
      finish_slice_by_slice(output, share{rows, column, terms.of + first, vectors, vectors}, values);
    }
  }
}

}  // namespace kernels::detail::sparse_conv
