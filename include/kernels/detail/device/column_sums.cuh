// The sum of each column of a matrix, in a fixed order. Each block adds up a slice of the rows, and then a warp per
// column adds up the slices.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/device/reduce.cuh>
#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/launcher.cuh>

namespace kernels::detail {

inline constexpr int column_sum_threads = 256;

template <class T>
struct column_sum_layout {
  int channels;
  int across;  ///< the threads of a block that share a row
  int column_tiles, slices;
  compute_t<T>* partial_sums;  ///< [channels, slices]

  column_sum_layout(carver& memory, std::int64_t rows, int columns, const device_traits& device)
      : channels(columns),
        across(std::clamp(ceil_div(columns, vector_elements<T>), 1, column_sum_threads)),
        column_tiles(ceil_div(columns, across * vector_elements<T>)),
        slices(static_cast<int>(std::min<std::int64_t>(
            ceil_div(rows, 8 * down()), ceil_div(device.wave({column_sum_threads, 4}), std::max(column_tiles, 1))))),
        partial_sums(memory.take<compute_t<T>>(std::int64_t{slices} * channels)) {}

  /// The rows that a block reads at once.
  [[nodiscard]] KERNELS_HOST_DEVICE int down() const { return column_sum_threads / across; }
};

template <class T>
static __global__ void __launch_bounds__(column_sum_threads)
    sum_columns(const T* matrix, counted_rows rows, std::int64_t stride, bool aligned, column_sum_layout<T> layout) {
  constexpr int n = vector_elements<T>;
  __shared__ compute_t<T> block_sums[column_sum_threads * n];
  const int slice = block_index() / layout.column_tiles;
  const int first_channel = block_index() % layout.column_tiles * layout.across * n;
  const int channel = first_channel + thread_index() % layout.across * n;
  const int line = thread_index() / layout.across;
  const int count = layout.channels - channel;
  await_previous_kernel();

  compute_t<T> sums[n] = {};
  const std::int64_t end = line < layout.down() ? rows.used() : 0;
  const auto add_rows = [&](bool whole) {
#pragma unroll 8
    for (std::int64_t row = slice * layout.down() + line; row < end; row += layout.slices * layout.down()) {
      const auto values = load_run<n>(matrix + row * stride + channel, count, whole);
#pragma unroll
      for (int i = 0; i < n; ++i) sums[i] += to_compute(values.get(i));
    }
  };
  if (aligned && count >= n) {
    add_rows(true);
  } else {
    add_rows(false);
  }
#pragma unroll
  for (int i = 0; i < n; ++i) block_sums[thread_index() * n + i] = sums[i];
  __syncthreads();
  for (int i = thread_index(); i < min(layout.across * n, layout.channels - first_channel); i += column_sum_threads) {
    compute_t<T> sum = 0;
    for (int other = 0; other < layout.down(); ++other) sum += block_sums[other * layout.across * n + i];
    layout.partial_sums[std::int64_t{first_channel + i} * layout.slices + slice] = sum;
  }
}

template <class W>
static __global__ void finish_column_sums(const compute_t<W>* partial_sums, int slices, int channels, W* totals,
                                          bool accumulate) {
  await_previous_kernel();
  const std::int64_t channel = grid_thread_index() / warp_size;
  if (channel >= channels) return;
  compute_t<W> sum = 0;
#pragma unroll 8
  for (int slice = lane_index(); slice < slices; slice += warp_size) sum += partial_sums[channel * slices + slice];
  sum = warp_sum(sum);
  if (lane_index() == 0) totals[channel] = round_to<W>(accumulate ? sum + to_compute(totals[channel]) : sum);
}

template <class T, class W>
static void launch_column_sums(launcher& launch, const column_sum_layout<T>& layout, const T* matrix, counted_rows rows,
                               std::int64_t stride, W* totals, bool accumulate) {
  const bool aligned = common_alignment({matrix}, {stride}, sizeof(T)) == vector_bytes;
  launch(sum_columns<T>, {std::int64_t{layout.slices} * layout.column_tiles, column_sum_threads}, matrix, rows, stride,
         aligned, layout);
  launch(finish_column_sums<W>, thread_per_item(std::int64_t{layout.channels} * warp_size), layout.partial_sums,
         layout.slices, layout.channels, totals, accumulate);
}

}  // namespace kernels::detail
