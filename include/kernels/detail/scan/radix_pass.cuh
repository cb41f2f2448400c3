// One pass of a stable radix sort, on CUB's block-level ranking. It sorts each span of the items on its own.
//
// cub::DeviceRadixSort does not serve here: it needs the number of items on the host; a 27-bit key takes it four passes
// with a memset before each, which is most of the time of a small plan; and it reports a caller's earlier CUDA error
// as its own.
#pragma once

#include <cstdint>
#include <cub/block/block_radix_rank.cuh>
#include <cub/block/block_scan.cuh>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/detail/scan/radix_shape.hpp>

namespace kernels::detail {

/// An item has an unsigned `key`. There is one for every 2^row_shift of the rows in use.
template <class Item>
struct radix_pass {
  counted_rows rows;
  int row_shift, span_chunks;
  int shift;
  const Item* source;
  Item* target;
  int* chunk_counts;
  int* run_counts;  ///< zero beforehand

  [[nodiscard]] KERNELS_HOST_DEVICE radix_shape shape_for(std::int64_t row_count) const {
    return {(row_count + (1 << row_shift) - 1) >> row_shift, span_chunks};
  }

  KERNELS_DEVICE std::uint32_t digit_of(const Item& item) const {
    return static_cast<std::uint32_t>(item.key >> shift) & (radix_digits - 1);
  }

  /// The order in which CUB's ranking is stable.
  KERNELS_DEVICE static std::int64_t position(int chunk, int item) {
    return std::int64_t{chunk} * radix_chunk + (warp_index() * radix_items + item) * warp_size + lane_index();
  }
  KERNELS_DEVICE void load(Item (&items)[radix_items], int chunk, std::int64_t count) const {
    Item last = {};
    last.key = ~last.key;
#pragma unroll
    for (int i = 0; i < radix_items; ++i) items[i] = position(chunk, i) < count ? source[position(chunk, i)] : last;
  }
};

struct whole_key_as_digit {
  // NOLINTNEXTLINE(readability-identifier-naming): the name that CUB calls
  KERNELS_DEVICE std::uint32_t Digit(std::uint32_t key) const { return key; }
};

// A pass has up to three steps. Each is for a whole block, and needs the step before it to have ended in all blocks.

/// `counts` is shared memory that holds zeros.
template <class Item>
KERNELS_DEVICE void count_chunk(const radix_pass<Item>& pass, const radix_shape& shape, int chunk, int* counts) {
  const int digit = thread_index();
  Item items[radix_items];
  pass.load(items, chunk, shape.count);
#pragma unroll
  for (int i = 0; i < radix_items; ++i) {
    if (pass.position(chunk, i) < shape.count) atomicAdd(counts + pass.digit_of(items[i]), 1);
  }
  __syncthreads();
  pass.chunk_counts[chunk * radix_digits + digit] = counts[digit];
  if (counts[digit] > 0) atomicAdd(pass.run_counts + shape.run_of(chunk) * radix_digits + digit, counts[digit]);
}

/// Turns the count of each run into that of the run and all before it.
template <class Item>
KERNELS_DEVICE void total_run_counts(const radix_pass<Item>& pass, const radix_shape& shape) {
  constexpr int batch = 16;
  const int runs = ceil_div(shape.chunks(), radix_run);
  int* column = pass.run_counts + thread_index();
  int total = 0;
  for (int run = 0; run < runs; run += batch) {
    int counts[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) counts[i] = run + i < runs ? column[(run + i) * radix_digits] : 0;
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      total += counts[i];
      if (run + i < runs) column[(run + i) * radix_digits] = total;
    }
  }
}

/// How often this thread's digit occurs in the block's span, and how often before the block's chunk.
struct digit_counts {
  int total = 0, before = 0;

  KERNELS_DEVICE void read(const radix_shape& shape, int chunk, const int* chunk_counts, const int* run_counts) {
    const int digit = thread_index();
    const int first_chunk = chunk - chunk % shape.span_chunks;
    const int own_run = shape.run_of(chunk);
    const int last_run = shape.run_of(min(first_chunk + shape.span_chunks, shape.chunks()) - 1);
#pragma unroll
    for (int back = 1; back < radix_run; ++back) {
      if (back <= (chunk - first_chunk) % radix_run) before += chunk_counts[(chunk - back) * radix_digits + digit];
    }
    if (shape.needs_run_totals()) {
      total = run_counts[last_run * radix_digits + digit];
      if (own_run > 0) before += run_counts[(own_run - 1) * radix_digits + digit];
      return;
    }
    for (int run = shape.run_of(first_chunk); run <= last_run; run += 8) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int count = run + i <= last_run ? run_counts[(run + i) * radix_digits + digit] : 0;
        total += count;
        if (run + i < own_run) before += count;
      }
    }
  }
};

template <class Item>
KERNELS_DEVICE void scatter_chunk(const radix_pass<Item>& pass, const radix_shape& shape, int chunk) {
  using ranking = cub::BlockRadixRankMatch<radix_digits, radix_bits, false>;
  using scan = cub::BlockScan<int, radix_digits, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename ranking::TempStorage ranking_storage;
  __shared__ typename scan::TempStorage scan_storage;
  __shared__ int digit_moves[radix_digits];
  Item items[radix_items];
  pass.load(items, chunk, shape.count);
  const bool alone = shape.chunks() == 1;
  digit_counts counts;
  if (!alone) counts.read(shape, chunk, pass.chunk_counts, pass.run_counts);

  std::uint32_t digits[radix_items];
  int ranks[radix_items];
  int start_in_chunk[1];
  int start_in_span = 0;
#pragma unroll
  for (int i = 0; i < radix_items; ++i) digits[i] = pass.digit_of(items[i]);
  ranking(ranking_storage).RankKeys(digits, ranks, whole_key_as_digit{}, start_in_chunk);
  scan(scan_storage).ExclusiveSum(counts.total, start_in_span);
  digit_moves[thread_index()] = alone ? 0 : start_in_span + counts.before - start_in_chunk[0];
  __syncthreads();

  Item* span = pass.target + std::int64_t{chunk - chunk % shape.span_chunks} * radix_chunk;
#pragma unroll
  for (int i = 0; i < radix_items; ++i) {
    if (pass.position(chunk, i) < shape.count) span[ranks[i] + digit_moves[digits[i]]] = items[i];
  }
}

template <class Item>
static __global__ void __launch_bounds__(radix_digits) count_digits(radix_pass<Item> pass) {
  __shared__ int counts[radix_digits];
  counts[thread_index()] = 0;
  __syncthreads();
  await_previous_kernel();
  const radix_shape shape = pass.shape_for(pass.rows.used());
  if (block_index() < shape.chunks()) count_chunk(pass, shape, block_index(), counts);
}

template <class Item>
static __global__ void __launch_bounds__(radix_digits) total_runs(radix_pass<Item> pass) {
  await_previous_kernel();
  total_run_counts(pass, pass.shape_for(pass.rows.used()));
}

template <class Item>
static __global__ void __launch_bounds__(radix_digits, 2) scatter_digits(radix_pass<Item> pass) {
  await_previous_kernel();
  const radix_shape shape = pass.shape_for(pass.rows.used());
  if (block_index() < shape.chunks()) scatter_chunk(pass, shape, block_index());
}

/// Of sorted items: the place of the first whose key is at least `key`.
template <class Item>
KERNELS_DEVICE std::int32_t first_with_key(const Item* items, std::int32_t count, std::int64_t key) {
  std::int32_t start = 0;
  for (std::int32_t end = count; start < end;) {
    const std::int32_t middle = start + (end - start) / 2;
    items[middle].key < static_cast<std::uint64_t>(key) ? start = middle + 1 : end = middle;
  }
  return start;
}

template <class Item>
static void sort_by_digit(launcher& launch, const radix_pass<Item>& pass) {
  const radix_shape most = pass.shape_for(pass.rows.capacity);
  const launch_shape shape = {.blocks = most.chunks(), .threads = radix_digits};
  if (shape.blocks > 1) launch(count_digits<Item>, shape, pass);
  if (most.needs_run_totals()) launch(total_runs<Item>, {1, radix_digits}, pass);
  launch(scatter_digits<Item>, shape, pass);
}

}  // namespace kernels::detail
