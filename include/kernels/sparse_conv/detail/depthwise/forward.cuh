// The depthwise convolution, which also gives its input gradient. A warp lists the taps that each of its rows has, and
// a team of its threads visits only those. So the rows need not have the same taps, and keep their order, in which
// neighbours share the L1 cache.
#pragma once

#include <cstdint>

#include <kernels/detail/device/activation.cuh>
#include <kernels/sparse_conv/detail/depthwise/gathered_runs.cuh>
#include <kernels/sparse_conv/detail/depthwise/tuning.hpp>
#include <kernels/sparse_conv/detail/input_grad/shared_repeats.cuh>
#include <kernels/sparse_conv/detail/row_map.cuh>

namespace kernels::detail::sparse_conv {

template <class T>
struct depthwise_epilogue {
  const compute_t<T>*scale = nullptr, *shift = nullptr;
  run_matrix<const T> residual;
  activation kind = activation::none;
  compute_t<T> leaky_slope = 0;
  run_matrix<T> output;
  bool has_steps = scale != nullptr || shift != nullptr || residual.data != nullptr || kind != activation::none;

  KERNELS_DEVICE void apply(std::int64_t row, int channel, run_values<T>& sums) const {
    constexpr int n = vector_elements<T>;
    const auto add = [&](const auto& run) {
      update_each(sums, [&](compute_t<T> sum, int, int i) { return sum + to_compute(run.get(i)); });
    };
    if (scale != nullptr) {
      const auto factors = load_channels<n>(scale, channel, output.channels);
      update_each(sums, [&](compute_t<T> sum, int, int i) { return sum * factors.get(i); });
    }
    if (shift != nullptr) add(load_channels<n>(shift, channel, output.channels));
    if (residual.data != nullptr) add(residual.load(row, channel));
    activate<is_16_bit<T>>(kind, leaky_slope, sums);
  }
};

/// The kernel reads the weights already widened, [taps, pitch], after a row with the bias. Every 8 runs have their
/// vectors interleaved, so that a team's load is one cache line.
template <class T>
KERNELS_HOST_DEVICE int weight_place(int channel) {
  constexpr int n = vector_elements<T>, wide = vector_elements<compute_t<T>>;
  return channel / (8 * n) * 8 * n + channel % n / wide * 8 * wide + channel / n % 8 * wide + channel % wide;
}

/// From [channels, taps], with the taps reversed if `mirror`.
template <class T>
static __global__ void widen_weights(const T* weight, const T* bias, int channels, int taps, bool mirror, int pitch,
                                     compute_t<T>* widened) {
  const auto channel = static_cast<int>(grid_thread_index() % pitch);
  const std::int64_t tap = grid_thread_index() / pitch - 1;
  await_previous_kernel();
  if (tap >= taps) return;
  const T* source = tap >= 0 ? weight + channel * taps + (mirror ? taps - 1 - tap : tap) : bias + channel;
  const bool exists = channel < channels && (tap >= 0 || bias != nullptr);
  widened[tap * pitch + weight_place<T>(channel)] = exists ? to_compute(*source) : 0;
}

template <class T>
struct depthwise_problem {
  row_map map;  ///< without entries, each row reads itself
  run_matrix<const T> input;
  const compute_t<T>* weights = nullptr;
  int pitch = 0, team_bits = 0, slices = 0;  ///< 2^team_bits threads take a row
  /// For the input gradient, as in shared_repeats.cuh. If any are listed, the rows are gathered from `merged`, whose
  /// rows are `pitch` long, and the centre of a symmetric map from the input.
  repeat_list repeats = {};
  const T* merged = nullptr;
};

/// Lists the (source, tap) of up to 32 taps, from `first` on, for each row of a warp; taps that a row lacks follow,
/// with no source. Returns the longest list.
KERNELS_DEVICE int list_taps(const row_map& map, std::uint32_t sources, std::uint32_t top_row, int rows,
                             int listed_rows, int first, bool skips, uint2* lists) {
  constexpr int batch = 4;
  const int tap = first + lane_index();
  const std::int32_t* entries = map.entries + std::int64_t{top_row} * map.taps + tap;
  const int readable = tap < map.taps && !skips ? rows : 0;
  int longest = 0;
  __syncwarp();
#pragma unroll 1
  for (int start = 0; start < listed_rows;
       start += batch, entries += batch * map.taps, lists += batch * tap_list_pitch) {
    std::uint32_t found[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) found[i] = start + i < readable ? entries[i * map.taps] : sources;
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const unsigned present = __ballot_sync(all_lanes, found[i] < sources);
      const int before = __popc(present & ((1U << lane_index()) - 1));
      lists[i * tap_list_pitch + (found[i] < sources ? before : warp_size - 1 - lane_index() + before)] =
          uint2{found[i], static_cast<unsigned>(min(tap, map.taps - 1))};
      longest = max(longest, __popc(present));
    }
  }
  __syncwarp();
  return longest;
}

template <class T, bool Whole>
struct tap_adder {
  run_column<T, Whole> rows;
  const compute_t<T>* weights;  ///< this thread's run of the first tap
  std::uint32_t weight_pitch, sources;

  /// Calls use(i, weight) for the thread's run of the row that is so many bytes after the first tap's.
  template <class Use>
  KERNELS_DEVICE void each_weight(std::int64_t offset, Use use) const {
    constexpr int wide = vector_elements<compute_t<T>>;
    const auto* own = reinterpret_cast<const compute_t<T>*>(reinterpret_cast<const char*>(weights) + offset);
#pragma unroll
    for (int first = 0; first < vector_elements<T>; first += wide) {
      const auto factors = load_aligned<wide>(own + 8 * first);
#pragma unroll
      for (int i = 0; i < wide; ++i) use(first + i, factors.get(i));
    }
  }

  KERNELS_DEVICE void load_bias(compute_t<T> (&sums)[vector_elements<T>]) const {
    each_weight(-std::int64_t{weight_pitch}, [&](int i, compute_t<T> bias) { sums[i] = bias; });
  }

  KERNELS_DEVICE void add_tap(const run_of<T>& run, std::uint32_t tap, compute_t<T> (&sums)[vector_elements<T>]) const {
    each_weight(static_cast<std::int64_t>(std::uint64_t{tap} * weight_pitch),
                [&](int i, compute_t<T> weight) { sums[i] += to_compute(run.get(i)) * weight; });
  }

  template <int Batch>
  KERNELS_DEVICE void add(const uint2* list, compute_t<T> (&sums)[vector_elements<T>]) const {
    const auto entries = load_aligned<2 * Batch>(reinterpret_cast<const std::uint32_t*>(list));
    run_of<T> runs[Batch];
#pragma unroll
    for (int i = 0; i < Batch; ++i) runs[i] = rows.load(entries.word[2 * i], entries.word[2 * i] < sources);
#pragma unroll
    for (int i = 0; i < Batch; ++i) add_tap(runs[i], entries.word[2 * i + 1], sums);
  }

  KERNELS_DEVICE void add_list(const uint2* list, int length, compute_t<T> (&sums)[vector_elements<T>]) const {
    constexpr int batch = Whole ? 4 : 2;
#pragma unroll 1
    for (; length > batch - 2; length -= batch, list += batch) add<batch>(list, sums);
    if (batch > 2 && length > 0) add<2>(list, sums);
  }
};

template <class T, bool Whole>
static __global__ void __launch_bounds__(depthwise_threads, depthwise_resident)
    depthwise_conv(depthwise_problem<T> problem, depthwise_epilogue<T> epilogue) {
  extern __shared__ uint4 tap_lists[];
  const row_map& map = problem.map;
  const run_matrix<const T>& input = problem.input;
  const int warp_rows = warp_size >> problem.team_bits;
  const int team = lane_index() >> problem.team_bits;
  const int tile = block_index() / problem.slices;
  const int channel = ((tile - team) * (1 << problem.team_bits) + lane_index()) * vector_elements<T>;
  const int read_channel = channel < input.channels ? channel : 0;
  uint2* lists = reinterpret_cast<uint2*>(tap_lists) + warp_index() * warp_rows * tap_list_pitch;
  await_previous_kernel();

  const auto all_rows = static_cast<std::uint32_t>(map.rows.used());
  const int down = depthwise_threads >> problem.team_bits;
  const std::uint32_t steps = (all_rows + down - 1) >> (__ffs(down) - 1);
  const std::uint32_t each = steps / problem.slices, more = steps - each * problem.slices;
  const auto first_row = [&](std::uint32_t slice) { return (slice * each + min(slice, more)) * down; };
  const int slice = block_index() - tile * problem.slices;
  const std::uint32_t end = min(first_row(slice + 1), all_rows);
  const bool repeats = problem.repeats.listed.used() > 0;
  const bool centre_apart = map.entries == nullptr || (repeats && problem.repeats.symmetric);
  const tap_adder<T, Whole> adder = {
      {repeats ? problem.merged : input.data, repeats ? problem.pitch : input.stride, read_channel, input.channels},
      problem.weights + weight_place<T>(read_channel),
      static_cast<std::uint32_t>(problem.pitch * sizeof(compute_t<T>)),
      static_cast<std::uint32_t>(map.sources.used())};

  for (std::uint32_t top = first_row(slice) + warp_index() * warp_rows; top < end; top += down) {
    const std::uint32_t row = top + team;
    run_values<T> sums;
    adder.load_bias(sums[0]);
    for (int first = 0; first < map.taps && map.entries != nullptr; first += warp_size) {
      const int length = list_taps(map, adder.sources, top, static_cast<int>(end - top), warp_rows, first,
                                   centre_apart && first + lane_index() == map.taps / 2, lists);
      adder.add_list(lists + team * tap_list_pitch, length, sums[0]);
    }
    if (row >= end || channel >= input.channels) continue;
    if (centre_apart) {
      if (repeats && neighbor_map::is_repeat(problem.repeats.first_rows, row))
        update_each(sums, [](compute_t<T>, int, int) { return compute_t<T>{0}; });
      if (row < adder.sources) adder.add_tap(input.load(row, channel), map.taps / 2, sums[0]);
    }
    if (epilogue.has_steps) epilogue.apply(row, channel, sums);
    epilogue.output.template store<Whole>(row, channel, round_pack<T>(sums[0]));
  }
}

}  // namespace kernels::detail::sparse_conv
