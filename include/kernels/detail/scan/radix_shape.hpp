// How a radix sort cuts its items among blocks; see radix_pass.cuh.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/detail/math.hpp>

namespace kernels::detail {

inline constexpr int radix_bits = 9;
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

  /// Too many runs for every block to add up. Such a window must be the only one.
  [[nodiscard]] KERNELS_HOST_DEVICE bool needs_run_totals() const { return window_chunks > 32 * radix_run; }
};

inline radix_shape one_window(std::int64_t count) {
  return {count, static_cast<int>(std::max<std::int64_t>(ceil_div(count, radix_chunk), 1))};
}

}  // namespace kernels::detail
