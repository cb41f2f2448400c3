// Two sums for each channel, in a fixed order. A block adds up its threads' sums, and writes them as a part, in the
// layout of `own_sums`.
#pragma once

#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/sparse_norm/args.hpp>
#include <kernels/sparse_norm/detail/channel_values.cuh>

namespace kernels::detail::sparse_norm {

template <class Double>
struct part_list {
  Double* values;
  int parts, channels;

  KERNELS_DEVICE Double& rows(int part) const { return values[part * (2 * std::int64_t{channels} + 1)]; }
  KERNELS_DEVICE Double* pair(int part, int channel) const { return &rows(part) + 1 + 2 * channel; }
};

inline part_list<double> carve_parts(carver& memory, const tiling& tiles) {
  return {memory.take<double>(tiles.slices * batch_norm_sums_length<std::int64_t>(tiles.channels)), tiles.slices,
          tiles.channels};
}

/// Adds up the threads' `sums`, and writes each channel's pair after convert(channel in the tile, pair).
template <class T, class Convert>
KERNELS_DEVICE void write_part(const tiling& tiles, const place<T>& own, int block_rows,
                               const compute_t<T> (&sums)[2][vector_elements<T>], ring_memory& ring,
                               part_list<double> target, Convert convert) {
  constexpr int n = vector_elements<T>, lines_at_once = 16;
  auto* shared = reinterpret_cast<compute_t<T>*>(ring);
  const int width = tiles.across * n;
  __syncthreads();
  if (own.line < tiles.down) {
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      store_aligned<n>(shared + (2 * own.line + k) * width + own.channel - own.tile_channel,
                       round_pack<compute_t<T>>(sums[k]));
    }
  }
  __syncthreads();
  for (int lines = tiles.down; lines > 1;) {
    const int kept = ceil_div(lines, lines_at_once);
    for (int i = thread_index(); i < kept * 2 * width; i += norm_threads) {
      compute_t<T> sum = 0;
#pragma unroll
      for (int j = 0; j < lines_at_once; ++j) {
        if (const int at = i + j * kept * 2 * width; at < lines * 2 * width) sum += shared[at];
      }
      shared[i] = sum;
    }
    __syncthreads();
    lines = kept;
  }
  for (int i = thread_index(); i < min(width, tiles.channels - own.tile_channel); i += norm_threads) {
    double pair[2] = {shared[i], shared[width + i]};
    convert(i, pair);
    target.pair(own.slice, own.tile_channel + i)[0] = pair[0];
    target.pair(own.slice, own.tile_channel + i)[1] = pair[1];
  }
  if (thread_index() == 0 && own.tile_channel == 0) target.rows(own.slice) = block_rows;
}

inline part_list<const double> to_read(part_list<double> list) { return {list.values, list.parts, list.channels}; }

}  // namespace kernels::detail::sparse_norm
