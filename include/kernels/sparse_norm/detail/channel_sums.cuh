// Two sums for each channel, in a fixed order. A block adds up its threads' sums, and writes them as a part, in the
// layout of `own_sums`. A second kernel adds up the parts, whether they are of blocks or of devices.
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

/// The channels of a block that adds up parts. Their pairs make two sectors.
inline constexpr int finished_channels = 4;

inline launch_shape finishing_shape(std::int64_t channels) {
  return {std::max<std::int64_t>(ceil_div(channels, finished_channels), 1), norm_threads};
}

struct channel_totals {
  double rows = 0, first = 0, second = 0;

  KERNELS_DEVICE void add(const channel_totals& other) {
    rows += other.rows;
    first += other.first;
    second += other.second;
  }
};

KERNELS_DEVICE int finished_channel() { return block_index() * finished_channels + thread_index() % finished_channels; }

/// The sum of term(part) for finished_channel(). Only the first `finished_channels` threads get it.
template <class Term>
KERNELS_DEVICE channel_totals add_parts(part_list<const double> list, Term term) {
  __shared__ double of_warps[norm_threads / warp_size][finished_channels][3];
  const bool exists = finished_channel() < list.channels;
  channel_totals own;
  constexpr int batch = 5, teams = norm_threads / finished_channels;
#pragma unroll 1
  for (int first = thread_index() / finished_channels; first < list.parts; first += batch * teams) {
    channel_totals parts[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int part = first + i * teams;
      const double* pair = list.pair(part, finished_channel());
      const bool reads = part < list.parts && exists;
      parts[i] = channel_totals{part < list.parts ? list.rows(part) : 0, reads ? pair[0] : 0, reads ? pair[1] : 0};
    }
#pragma unroll
    for (const channel_totals& part : parts) own.add(term(part));
  }
  const auto add_lanes = [&] {
#pragma unroll
    for (int distance = warp_size / 2; distance >= finished_channels; distance /= 2) {
      const auto other = [&](double value) { return __shfl_xor_sync(all_lanes, value, distance); };
      own.add({other(own.rows), other(own.first), other(own.second)});
    }
  };
  add_lanes();
  if (lane_index() < finished_channels) {
    double* mine = of_warps[warp_index()][lane_index()];
    mine[0] = own.rows;
    mine[1] = own.first;
    mine[2] = own.second;
  }
  __syncthreads();
  static_assert(norm_threads / warp_size * finished_channels == warp_size, "a lane takes each warp's sum of a channel");
  const double* theirs = of_warps[lane_index() / finished_channels][lane_index() % finished_channels];
  own = channel_totals{theirs[0], theirs[1], theirs[2]};
  if (warp_index() == 0) add_lanes();
  return own;
}

/// Every array is optional.
template <class T>
struct gradient_targets {
  channel_values<T> d_beta, d_gamma;
  bool accumulate = false;
  part_list<double> own_sums = {};
  compute_t<T>*mean_d_beta = nullptr, *mean_d_gamma = nullptr;  ///< per row
};

template <class T>
static __global__ void __launch_bounds__(norm_threads)
    finish_gradients(part_list<const double> list, gradient_targets<T> to) {
  await_previous_kernel();
  const channel_totals totals = add_parts(list, [](const channel_totals& part) { return part; });
  const int channel = finished_channel();
  if (grid_thread_index() == 0 && to.own_sums.values != nullptr) to.own_sums.rows(0) = totals.rows;
  if (thread_index() >= finished_channels || channel >= list.channels) return;
  const auto write = [&](const channel_values<T>& target, double sum) {
    if (target.exists()) target.set(channel, to.accumulate ? sum + target.get(channel) : sum);
  };
  if (to.mean_d_beta != nullptr) {
    const double share = __drcp_rn(max(totals.rows, 1.0));
    to.mean_d_beta[channel] = static_cast<compute_t<T>>(totals.first * share);
    to.mean_d_gamma[channel] = static_cast<compute_t<T>>(totals.second * share);
  }
  write(to.d_beta, totals.first);
  write(to.d_gamma, totals.second);
  if (to.own_sums.values != nullptr) {
    to.own_sums.pair(0, channel)[0] = totals.first;
    to.own_sums.pair(0, channel)[1] = totals.second;
  }
}

template <class Args, class T = format_t<std::remove_cvref_t<decltype(*Args::input)>>>
gradient_targets<T> parameter_gradients(const Args& args) {
  return {channel_values<T>(args.d_beta), channel_values<T>(args.d_gamma), args.accumulate};
}

inline part_list<const double> to_read(part_list<double> list) { return {list.values, list.parts, list.channels}; }

}  // namespace kernels::detail::sparse_norm
