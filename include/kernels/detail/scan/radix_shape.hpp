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

/// A block sorts a chunk of items, and must know how often each digit occurs before it. Digits are counted both per
/// chunk and per run of adjacent chunks. The block adds up the earlier runs, then the earlier chunks of its own run.
/// That is little enough work to need no scan kernel between counting and sorting.
inline constexpr int radix_run = 16;

/// The smallest item that is sorted, such as a row under its tap mask.
struct alignas(8) keyed_index {
  std::uint32_t key;
  std::int32_t index;
};

struct radix_shape {
  std::int64_t count;
  int span_chunks;

  [[nodiscard]] KERNELS_HOST_DEVICE int chunks() const { return static_cast<int>(ceil_div(count, radix_chunk)); }
  [[nodiscard]] KERNELS_HOST_DEVICE int span_runs() const { return ceil_div(span_chunks, radix_run); }
  [[nodiscard]] KERNELS_HOST_DEVICE int run_of(int chunk) const {
    return chunk / span_chunks * span_runs() + chunk % span_chunks / radix_run;
  }
  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t run_counters() const {
    return count == 0 ? 0 : std::int64_t{run_of(chunks() - 1) + 1} * radix_digits;
  }
  [[nodiscard]] std::int64_t chunk_counters() const { return std::int64_t{chunks()} * radix_digits; }

  /// Whether a span has too many runs for every block to add up, so that a scan is needed. It must be the only span.
  [[nodiscard]] KERNELS_HOST_DEVICE bool needs_run_totals() const { return span_chunks > 32 * radix_run; }
};

inline radix_shape one_span(std::int64_t count) {
  return {count, static_cast<int>(std::max<std::int64_t>(ceil_div(count, radix_chunk), 1))};
}

}  // namespace kernels::detail
