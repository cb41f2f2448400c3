// Gives consecutive places, in order, to the outputs of items that have any number of outputs each. CUB's device-wide
// scans need the number of items on the host; here it may be on the device.
//
// A source has these members. Its outputs must number at most INT32_MAX.
//   int64 items()                            how many there are
//   int   outputs_of(item)                   their number, or dropped_item
//   void  emit(item, first_place, outputs)   called for every item
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include <kernels/detail/device/reduce.cuh>
#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/launcher.cuh>

namespace kernels::detail {

inline constexpr int dropped_item = -1;
inline constexpr int enumerate_threads = 512;  // and items per chunk

/// Outputs in the low half and dropped items in the high one, so that one sum counts both.
struct item_tally {
  std::uint64_t both;

  KERNELS_DEVICE std::int32_t outputs() const { return static_cast<std::int32_t>(both & 0xffffffffU); }
  KERNELS_DEVICE std::int32_t dropped() const { return static_cast<std::int32_t>(both >> 32); }
};

struct enumeration {
  std::int64_t chunks;
  item_tally* tallies;  ///< [chunks]: of each chunk, and after the scan, of all before it

  enumeration(carver& memory, std::int64_t capacity)
      : chunks(ceil_div(capacity, enumerate_threads)), tallies(memory.take<item_tally>(chunks)) {}
};

template <class Source>
static __global__ void __launch_bounds__(enumerate_threads) tally_chunks(Source source, item_tally* tallies) {
  await_previous_kernel();
  const std::int64_t item = grid_thread_index();
  const std::int64_t items = source.items();
  if (item - thread_index() >= items) return;
  const int outputs = item < items ? source.outputs_of(item) : 0;
  const std::uint64_t sum =
      block_sum(outputs == dropped_item ? std::uint64_t{1} << 32 : static_cast<std::uint64_t>(outputs));
  if (thread_index() == 0) tallies[block_index()] = {sum};
}

template <class Source, class Report>
static __global__ void __launch_bounds__(enumerate_threads)
    scan_chunks(Source source, item_tally* tallies, Report report) {
  using scan = cub::BlockScan<std::uint64_t, enumerate_threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename scan::TempStorage storage;
  await_previous_kernel();
  const std::int64_t chunks = ceil_div(source.items(), enumerate_threads);
  std::uint64_t total = 0;
  for (std::int64_t first = 0; first < chunks; first += enumerate_threads) {
    const std::int64_t chunk = first + thread_index();
    std::uint64_t before = 0;
    std::uint64_t round = 0;
    scan(storage).ExclusiveSum(chunk < chunks ? tallies[chunk].both : 0, before, round);
    if (chunk < chunks) tallies[chunk] = {total + before};
    total += round;
    __syncthreads();
  }
  if (thread_index() == 0) report(item_tally{total});
}

template <class Source>
static __global__ void __launch_bounds__(enumerate_threads) emit_chunks(Source source, const item_tally* tallies) {
  using scan = cub::BlockScan<int, enumerate_threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename scan::TempStorage storage;
  await_previous_kernel();
  const std::int64_t item = grid_thread_index();
  const std::int64_t items = source.items();
  if (item - thread_index() >= items) return;
  const std::int32_t first = tallies[block_index()].outputs();
  const int outputs = item < items ? source.outputs_of(item) : 0;
  int before = 0;
  scan(storage).ExclusiveSum(max(outputs, 0), before);
  if (item < items) source.emit(item, first + before, outputs);
}

/// The first of the two steps: counts the outputs and scans the counts. One thread calls report(item_tally) with the
/// total.
template <class Source, class Report>
static void count_outputs(launcher& launch, const enumeration& state, const Source& source, const Report& report) {
  launch(tally_chunks<Source>, {state.chunks, enumerate_threads}, source, state.tallies);
  launch(scan_chunks<Source, Report>, {1, enumerate_threads}, source, state.tallies, report);
}

template <class Source>
static void emit_outputs(launcher& launch, const enumeration& state, const Source& source) {
  launch(emit_chunks<Source>, {state.chunks, enumerate_threads}, source, state.tallies);
}

}  // namespace kernels::detail
