// One pass of a stable radix sort within fixed windows, on CUB's block-level ranking.
//
// cub::DeviceRadixSort does not serve here: a 27-bit mask takes it four passes with a memset before each, which is
// most of the time of a small plan, and it reports a caller's earlier CUDA error as its own.
#pragma once

#include <cstdint>
#include <cub/block/block_radix_rank.cuh>
#include <cub/block/block_scan.cuh>

#include <kernels/detail/launch.cuh>
#include <kernels/sparse_conv/plan_layout.hpp>

namespace kernels::detail {

inline constexpr int radix_digits = 1 << radix_bits;  // and threads per block
inline constexpr int radix_items = 4;                 // per thread
inline constexpr int radix_chunk = radix_digits * radix_items;

/// A block sorts a chunk. It finds where its digits go by adding up counts per run of chunks, then per chunk of
/// its own run, so that no pass over the counts comes between.
inline constexpr int radix_run = 16;

struct radix_shape {
  std::int64_t count;
  int window_chunks;

  [[nodiscard]] KERNELS_HOST_DEVICE int chunks() const { return static_cast<int>(ceil_div(count, radix_chunk)); }
  [[nodiscard]] KERNELS_HOST_DEVICE int window_runs() const { return ceil_div(window_chunks, radix_run); }
  [[nodiscard]] KERNELS_HOST_DEVICE int run_of(int chunk) const {
    return chunk / window_chunks * window_runs() + chunk % window_chunks / radix_run;
  }
  [[nodiscard]] std::int64_t run_counters() const {
    return count == 0 ? 0 : std::int64_t{run_of(chunks() - 1) + 1} * radix_digits;
  }
  [[nodiscard]] std::int64_t chunk_counters() const { return std::int64_t{chunks()} * radix_digits; }
};

struct radix_pass {
  radix_shape shape;
  int shift;
  const keyed_index* source;
  keyed_index* target;
  int* chunk_counts;
  int* run_counts;  ///< zero beforehand

  // NOLINTNEXTLINE(readability-identifier-naming): the name that CUB calls
  KERNELS_DEVICE std::uint32_t Digit(std::uint32_t key) const { return key >> shift & (radix_digits - 1); }

  /// The order in which CUB's ranking is stable.
  KERNELS_DEVICE static std::int64_t position(int item) {
    return std::int64_t{block_index()} * radix_chunk + (warp_index() * radix_items + item) * warp_size + lane_index();
  }
  KERNELS_DEVICE void load(keyed_index (&items)[radix_items]) const {
#pragma unroll
    for (int i = 0; i < radix_items; ++i)
      items[i] = position(i) < shape.count ? source[position(i)] : keyed_index{~0U, 0};
  }
};

template <int Lazy>
static __global__ void __launch_bounds__(radix_digits) count_digits(radix_pass pass) {
  __shared__ int counts[radix_digits];
  const int digit = thread_index();
  counts[digit] = 0;
  __syncthreads();
  await_previous_kernel();
  keyed_index items[radix_items];
  pass.load(items);
#pragma unroll
  for (int i = 0; i < radix_items; ++i) {
    if (radix_pass::position(i) < pass.shape.count) atomicAdd(counts + pass.Digit(items[i].key), 1);
  }
  __syncthreads();
  pass.chunk_counts[block_index() * radix_digits + digit] = counts[digit];
  if (counts[digit] > 0)
    atomicAdd(pass.run_counts + pass.shape.run_of(block_index()) * radix_digits + digit, counts[digit]);
}

template <int Lazy>
static __global__ void __launch_bounds__(radix_digits, 2) scatter_digits(radix_pass pass) {
  using ranking = cub::BlockRadixRankMatch<radix_digits, radix_bits, false>;
  using scan = cub::BlockScan<int, radix_digits, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename ranking::TempStorage ranking_storage;
  __shared__ typename scan::TempStorage scan_storage;
  __shared__ int digit_moves[radix_digits];
  await_previous_kernel();
  keyed_index items[radix_items];
  pass.load(items);

  // How often this thread's digit occurs in the window, and how often before this chunk.
  const radix_shape& shape = pass.shape;
  const int digit = thread_index();
  const int chunk = block_index();
  const int first_chunk = chunk - chunk % shape.window_chunks;
  const bool alone = block_count() == 1;
  int total = 0;
  int before = 0;
  if (!alone) {
    const int own_run = shape.run_of(chunk);
    const int last_run = shape.run_of(min(first_chunk + shape.window_chunks, block_count()) - 1);
#pragma unroll
    for (int back = 1; back < radix_run; ++back) {
      if (back <= (chunk - first_chunk) % radix_run) before += pass.chunk_counts[(chunk - back) * radix_digits + digit];
    }
    for (int run = shape.run_of(first_chunk); run <= last_run; run += 8) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int count = run + i <= last_run ? pass.run_counts[(run + i) * radix_digits + digit] : 0;
        total += count;
        if (run + i < own_run) before += count;
      }
    }
  }

  std::uint32_t keys[radix_items];
  int ranks[radix_items];
  int start_in_chunk[1];
  int start_in_window = 0;
#pragma unroll
  for (int i = 0; i < radix_items; ++i) keys[i] = items[i].key;
  ranking(ranking_storage).RankKeys(keys, ranks, pass, start_in_chunk);
  scan(scan_storage).ExclusiveSum(total, start_in_window);
  digit_moves[digit] = alone ? 0 : start_in_window + before - start_in_chunk[0];
  __syncthreads();

  keyed_index* window = pass.target + std::int64_t{first_chunk} * radix_chunk;
#pragma unroll
  for (int i = 0; i < radix_items; ++i) {
    if (radix_pass::position(i) < shape.count) window[ranks[i] + digit_moves[pass.Digit(keys[i])]] = items[i];
  }
}

template <int Lazy>
static void sort_by_digit(launcher& launch, const radix_pass& pass) {
  const launch_shape shape = {.blocks = pass.shape.chunks(), .threads = radix_digits};
  if (shape.blocks > 1) launch(count_digits<Lazy>, shape, pass);
  launch(scatter_digits<Lazy>, shape, pass);
}

}  // namespace kernels::detail
