// Reduces the rows of each segment, in a fixed order.
//
// A thread takes one run of channels over one slice of a segment. Small segments, as a voxel's points are, have one
// slice. Large ones, as samples are, have many, whose tallies a warp then joins. A Reduction has:
//
//   tally start(segment, channel)                   of no rows; `channel` is the run's first
//   loaded load(member, channel)
//   void add(tally&, loaded, member)
//   void join(tally&, tally)
//   void finish(segment, channel, tally)
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/detail/device/row_runs.cuh>
#include <kernels/detail/host/carver.hpp>
#include <kernels/neighbor_map/detail/segments/validate.hpp>

namespace kernels::detail::neighbor_map {

template <class Tally>
struct segment_slices {
  static constexpr int rows_per_slice = 32, most_slices = 4096;

  int slices, runs;
  Tally* tallies;  ///< [segments, slices, runs], if there is more than one slice

  segment_slices(carver& memory, const row_segments& given, std::int64_t channels)
      : slices(static_cast<int>(std::clamp<std::int64_t>(
            given.rows / std::max<std::int64_t>(given.segments, 1) / rows_per_slice, 1, most_slices))),
        runs(static_cast<int>(ceil_div(channels, Tally::channels))),
        tallies(memory.take<Tally>(slices > 1 ? given.segments * slices * runs : 0)) {}
};

template <class Reduction, class Tally>
static __global__ void reduce_slices(Reduction reduction, row_segments given, segment_slices<Tally> work) {
  constexpr int at_once = 4;  // loads in flight
  await_previous_kernel();
  const std::int64_t items = used_segments(given) * work.slices * work.runs;
  for (std::int64_t item = grid_thread_index(); item < items; item += grid_thread_count()) {
    const std::int64_t piece = item / work.runs, segment = work.slices == 1 ? piece : piece / work.slices;
    const int channel = static_cast<int>(item - piece * work.runs) * Tally::channels;
    std::int64_t at = given.starts[segment], end = given.starts[segment + 1];
    if (const std::int64_t slice = piece - segment * work.slices, count = end - at; work.slices > 1) {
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
      work.tallies[item] = tally;
    }
  }
}

template <class Reduction, class Tally>
static __global__ void join_slices(Reduction reduction, row_segments given, segment_slices<Tally> work) {
  struct words {
    std::uint32_t each[sizeof(Tally) / sizeof(std::uint32_t)];
  };
  await_previous_kernel();
  const std::int64_t items = used_segments(given) * work.runs;
  for (std::int64_t item = grid_thread_index() / warp_size; item < items; item += grid_thread_count() / warp_size) {
    const std::int64_t segment = item / work.runs;
    const int run = static_cast<int>(item % work.runs);
    Tally tally = reduction.start(segment, run * Tally::channels);
#pragma unroll 4
    for (int slice = lane_index(); slice < work.slices; slice += warp_size)
      reduction.join(tally, work.tallies[(segment * work.slices + slice) * work.runs + run]);
    for (int distance = warp_size / 2; distance > 0; distance /= 2) {
      auto other = bit_cast<words>(tally);
#pragma unroll
      for (std::uint32_t& word : other.each) word = __shfl_xor_sync(all_lanes, word, distance);
      reduction.join(tally, bit_cast<Tally>(other));
    }
    if (lane_index() == 0) reduction.finish(segment, run * Tally::channels, tally);
  }
}

template <class Reduction, class Tally>
static void reduce_by_slices(launcher& launch, const Reduction& reduction, const row_segments& given,
                             const segment_slices<Tally>& work) {
  const std::int64_t runs = given.segments * work.runs;
  launch(reduce_slices<Reduction, Tally>, launch.looping_over(runs * work.slices), reduction, given, work);
  if (work.slices > 1)
    launch(join_slices<Reduction, Tally>, launch.looping_over(runs * warp_size), reduction, given, work);
}

}  // namespace kernels::detail::neighbor_map
