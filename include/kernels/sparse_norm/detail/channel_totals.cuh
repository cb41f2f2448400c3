// Adds up the parts of each channel's sums, whether they are of blocks or of devices, in double and in a fixed order.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/sparse_norm/detail/channel_sums.cuh>

namespace kernels::detail::sparse_norm {

/// The channels of a block that adds up parts. Their pairs make two sectors.
inline constexpr int finished_channels = 4;

/// For the kernel that takes the sums.
template <class T, class Args>
launch_shape summing_shape(const tiling& tiles, int norm_tuning::* early, const Args& args,
                           const device_traits& device) {
  return {.blocks = tiles.blocks(), .threads = norm_threads, .starts_early = is_within<T>(early, args, device)};
}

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

/// The channels whose parts a block adds up. It has a team of `width` threads, a power of two, for every few parts.
struct finished_range {
  int width, channel;
  bool exists;
  bool writes;  ///< of the blocks that add up the same channels, one writes the results

  /// For a kernel that does nothing else.
  KERNELS_DEVICE explicit finished_range(int channels)
      : width(finished_channels),
        channel(block_index() * width + thread_index() % width),
        exists(channel < channels),
        writes(true) {}

  /// For a block's own small tile.
  template <class T>
  KERNELS_DEVICE finished_range(const tiling& tiles, const place<T>& own)
      : width(1 << (32 - __clz(tiles.across * vector_elements<T> - 1))),
        channel(own.tile_channel + (thread_index() & (width - 1))),
        exists(channel < min(own.tile_channel + tiles.across * vector_elements<T>, tiles.channels)),
        writes(own.slice == 0) {}

  [[nodiscard]] KERNELS_DEVICE bool has_totals() const { return exists && thread_index() < width; }
};

/// The sum of term(part) for the range's channel, in the first team. A thread loads `Batch` parts at a time.
template <int Batch, class Term>
KERNELS_DEVICE channel_totals add_parts(part_list<const double> list, const finished_range& range, Term term) {
  constexpr int warps = norm_threads / warp_size;
  __shared__ double of_warps[3][warps][small_tile_channels];
  channel_totals own;
  const int bits = __ffs(range.width) - 1, teams = norm_threads >> bits;
#pragma unroll 1
  for (int first = thread_index() >> bits; first < list.parts; first += Batch * teams) {
    channel_totals parts[Batch];
#pragma unroll
    for (int i = 0; i < Batch; ++i) {
      const int part = first + i * teams;
      const double* pair = list.pair(part, range.channel);
      const bool reads = part < list.parts && range.exists;
      parts[i] = channel_totals{part < list.parts ? list.rows(part) : 0, reads ? pair[0] : 0, reads ? pair[1] : 0};
    }
#pragma unroll
    for (const channel_totals& part : parts) own.add(term(part));
  }
  for (int distance = warp_size / 2; distance >= range.width; distance /= 2) {
    const auto other = [&](double value) { return __shfl_xor_sync(all_lanes, value, distance); };
    own.add({other(own.rows), other(own.first), other(own.second)});
  }
  of_warps[0][warp_index()][lane_index()] = own.rows;
  of_warps[1][warp_index()][lane_index()] = own.first;
  of_warps[2][warp_index()][lane_index()] = own.second;
  __syncthreads();
  if (warp_index() > 0) return {};
  const auto total = [&](int k) {
    const auto two = [&](int warp) { return of_warps[k][warp][lane_index()] + of_warps[k][warp + 1][lane_index()]; };
    static_assert(warps == 8);
    return (two(0) + two(2)) + (two(4) + two(6));
  };
  return {total(0), total(1), total(2)};
}

/// What BatchNorm's last kernel needs of a channel's sums.
template <class T>
struct finished_pair {
  compute_t<T> first = 0, second = 0;
};

/// The batches of add_parts, for a kernel that does nothing else, and for a block's own tile.
inline constexpr int apart_batch = 5, tile_batch = 9;

/// Gives each thread the pairs of its run, which finish(range) gives to the first team.
template <class T, class Finish>
KERNELS_DEVICE void finish_own_tile(const tiling& tiles, const place<T>& own, compute_t<T> (&first)[vector_elements<T>],
                                    compute_t<T> (&second)[vector_elements<T>], Finish finish) {
  __shared__ __align__(16) compute_t<T> shared[2][small_tile_channels];
  const finished_pair<T> found = finish(finished_range(tiles, own));
  if (thread_index() < small_tile_channels) {
    shared[0][thread_index()] = found.first;
    shared[1][thread_index()] = found.second;
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < vector_elements<T>; ++i) {
    first[i] = shared[0][own.channel - own.tile_channel + i];
    second[i] = shared[1][own.channel - own.tile_channel + i];
  }
}

/// Every array is optional.
template <class T>
struct gradient_targets {
  channel_values<T> d_beta, d_gamma;
  bool accumulate = false;
  part_list<double> own_sums = {};
  compute_t<T>*mean_d_beta = nullptr, *mean_d_gamma = nullptr;  ///< per row
};

/// Returns the means of d_beta and d_gamma.
template <int Batch, class T>
KERNELS_DEVICE finished_pair<T> add_up_gradients(part_list<const double> list, const finished_range& range,
                                                 const gradient_targets<T>& to) {
  const channel_totals totals = add_parts<Batch>(list, range, [](const channel_totals& part) { return part; });
  const int channel = range.channel;
  if (grid_thread_index() == 0 && to.own_sums.values != nullptr) to.own_sums.rows(0) = totals.rows;
  if (!range.has_totals()) return {};
  const double share = __drcp_rn(max(totals.rows, 1.0));
  const finished_pair<T> means = {static_cast<compute_t<T>>(totals.first * share),
                                  static_cast<compute_t<T>>(totals.second * share)};
  if (!range.writes) return means;
  const auto write = [&](const channel_values<T>& target, double sum) {
    if (target.exists()) target.set(channel, to.accumulate ? sum + target.get(channel) : sum);
  };
  if (to.mean_d_beta != nullptr) {
    to.mean_d_beta[channel] = means.first;
    to.mean_d_gamma[channel] = means.second;
  }
  write(to.d_beta, totals.first);
  write(to.d_gamma, totals.second);
  if (to.own_sums.values != nullptr) {
    to.own_sums.pair(0, channel)[0] = totals.first;
    to.own_sums.pair(0, channel)[1] = totals.second;
  }
  return means;
}

template <class T>
static __global__ void __launch_bounds__(norm_threads)
    finish_gradients(part_list<const double> list, gradient_targets<T> to) {
  await_previous_kernel();
  add_up_gradients<apart_batch>(list, finished_range(list.channels), to);
}

template <class Args, class T = format_t<std::remove_cvref_t<decltype(*Args::input)>>>
gradient_targets<T> parameter_gradients(const Args& args) {
  return {channel_values<T>(args.d_beta), channel_values<T>(args.d_gamma), args.accumulate};
}

}  // namespace kernels::detail::sparse_norm
