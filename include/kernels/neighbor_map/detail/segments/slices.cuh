// Reduces the rows of each segment, in a fixed order.
//
// A thread takes one run of channels over one slice of a segment. Small segments, as a voxel's points are, have one
// slice. Large ones, as samples are, have many, whose tallies a block then joins. A Reduction has:
//
//   tally start(segment, channel)                   of no rows; `channel` is the run's first
//   loaded load(member, channel)
//   void add(tally&, loaded, member)
//   void join(tally&, tally)
//   void finish(segment, channel, tally)
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include <kernels/detail/device/row_runs.cuh>
#include <kernels/detail/host/carver.hpp>
#include <kernels/neighbor_map/detail/segments/validate.hpp>

namespace kernels::detail::neighbor_map {

template <class Tally>
struct tally_words {
  static constexpr int count = sizeof(Tally) / sizeof(std::uint32_t);
  std::uint32_t each[count];
};

template <class Tally>
struct segment_slices {
  using words = tally_words<Tally>;
  static constexpr int rows_per_slice = 32, most_slices = 16384;

  int slices, runs;
  /// [segments, runs, words, slices], if there is more than one slice. So the lanes that join them read adjacent words.
  std::uint32_t* tallies;

  segment_slices(carver& memory, const row_segments& given, std::int64_t channels)
      : slices(static_cast<int>(std::clamp<std::int64_t>(
            given.rows / std::max<std::int64_t>(given.segments, 1) / rows_per_slice, 1, most_slices))),
        runs(static_cast<int>(ceil_div(channels, Tally::channels))),
        tallies(memory.take<std::uint32_t>(slices > 1 ? given.segments * runs * words::count * slices : 0)) {}

  /// `run` counts on through the segments.
  KERNELS_DEVICE void store(std::int64_t run, std::int64_t slice, const Tally& tally) const {
    const auto own = bit_cast<words>(tally);
#pragma unroll
    for (int i = 0; i < words::count; ++i) tallies[(run * words::count + i) * slices + slice] = own.each[i];
  }

  KERNELS_DEVICE Tally load(std::int64_t run, std::int64_t slice) const {
    words own;
#pragma unroll
    for (int i = 0; i < words::count; ++i) own.each[i] = tallies[(run * words::count + i) * slices + slice];
    return bit_cast<Tally>(own);
  }
};

template <class Reduction, class Tally>
static __global__ void reduce_slices(Reduction reduction, row_segments given, segment_slices<Tally> work) {
  constexpr int at_once = 4;  // loads in flight
  await_previous_kernel();
  const std::int64_t items = used_segments(given) * work.slices * work.runs;
  for (std::int64_t item = grid_thread_index(); item < items; item += grid_thread_count()) {
    const std::int64_t piece = item / work.runs, segment = work.slices == 1 ? piece : piece / work.slices;
    const std::int64_t slice = piece - segment * work.slices;
    const int run = static_cast<int>(item - piece * work.runs), channel = run * Tally::channels;
    std::int64_t at = given.starts[segment], end = given.starts[segment + 1];
    if (const std::int64_t count = end - at; work.slices > 1) {
      end = at + count * (slice + 1) / work.slices;
      at += count * slice / work.slices;
    }
    Tally tally = reduction.start(segment, channel);
    for (; at < end; at += at_once) {
      std::int32_t members[at_once];
      typename Reduction::loaded values[at_once];
#pragma unroll
      for (int i = 0; i < at_once; ++i) members[i] = given.members[min(at + i, end - 1)];
#pragma unroll
      for (int i = 0; i < at_once; ++i) values[i] = reduction.load(members[i], channel);
#pragma unroll
      for (int i = 0; i < at_once; ++i) {
        if (at + i < end) reduction.add(tally, values[i], members[i]);
      }
    }
    if (work.slices == 1) {
      reduction.finish(segment, channel, tally);
    } else {
      work.store(segment * work.runs + run, slice, tally);
    }
  }
}

inline constexpr int most_joining_threads = 512;

/// The first of each `lanes` lanes gets their tally.
template <class Reduction, class Tally>
KERNELS_DEVICE void join_lanes(const Reduction& reduction, Tally& tally, int lanes) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    auto other = bit_cast<tally_words<Tally>>(tally);
#pragma unroll
    for (std::uint32_t& word : other.each) word = __shfl_xor_sync(all_lanes, word, distance);
    reduction.join(tally, bit_cast<Tally>(other));
  }
}

/// The block's warps are a power of two.
template <class Reduction, class Tally>
static __global__ void __launch_bounds__(most_joining_threads)
    join_slices(Reduction reduction, row_segments given, segment_slices<Tally> work) {
  __shared__ Tally of_warps[most_joining_threads / warp_size];
  await_previous_kernel();
  const int threads = static_cast<int>(blockDim.x), warps = threads / warp_size;
  for (std::int64_t item = block_index(); item < used_segments(given) * work.runs; item += gridDim.x) {
    const std::int64_t segment = item / work.runs;
    const int run = static_cast<int>(item % work.runs);
    Tally tally = reduction.start(segment, run * Tally::channels);
#pragma unroll 4
    for (int slice = thread_index(); slice < work.slices; slice += threads)
      reduction.join(tally, work.load(item, slice));
    join_lanes(reduction, tally, warp_size);
    if (lane_index() == 0) of_warps[warp_index()] = tally;
    __syncthreads();
    if (warp_index() == 0) {
      tally = of_warps[lane_index() % warps];
      join_lanes(reduction, tally, warps);
      if (lane_index() == 0) reduction.finish(segment, run * Tally::channels, tally);
    }
    __syncthreads();
  }
}

template <class Reduction, class Tally>
static void reduce_by_slices(launcher& launch, const Reduction& reduction, const row_segments& given,
                             const segment_slices<Tally>& work) {
  const std::int64_t runs = given.segments * work.runs;
  launch(reduce_slices<Reduction, Tally>, launch.looping_over(runs * work.slices), reduction, given, work);
  if (work.slices == 1) return;
  const int threads = std::clamp(static_cast<int>(std::bit_ceil(work.slices / 4U)), warp_size, most_joining_threads);
  const std::int64_t blocks = std::min<std::int64_t>(runs, launch.device().wave({threads, 16}));
  launch(join_slices<Reduction, Tally>, {blocks, threads}, reduction, given, work);
}

}  // namespace kernels::detail::neighbor_map
