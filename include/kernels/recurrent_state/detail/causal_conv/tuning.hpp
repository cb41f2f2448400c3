// How the causal convolution shares its tokens among blocks. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <kernels/detail/host/device_traits.hpp>
#include <kernels/detail/math.hpp>

namespace kernels::detail::recurrent_state {

inline constexpr int causal_threads = 128;
inline constexpr int causal_run = 4;  // channels

/// Filters that are held in registers have a kernel for every this many widths, up to the widest.
inline constexpr int width_step = 4, widest_in_registers = 8;

/// The launch bound of both passes. Shorter runs need more threads to keep as many bytes in flight.
KERNELS_HOST_DEVICE constexpr int causal_resident(int width, int run) {
  return run * width >= width_step * causal_run ? 4 : run * width > width_step ? 6 : 8;
}

/// Only the kernel for the usual layers gives each block one row of work, whatever the channels.
KERNELS_HOST_DEVICE constexpr bool packs_rows(int width, int run, bool documents) {
  return width > width_step || run < causal_run || documents;
}

/// A block that takes more tokens reuses its weights more, which pays once there is work enough to fill the device.
/// The load is the number of blocks that a multiprocessor would get if each took one token.
struct causal_tuning {
  int from_capability;
  int load_for_four_sequences = 16;       ///< from which a decoding thread takes four sequences, and not one
  int load_for_long_chunks = 384;         ///< at a width of 4; wider filters cost more to start, and get them sooner
  int short_chunk = 16, long_chunk = 64;  ///< tokens
};

/// Measured on an H100.
inline constexpr std::array causal_table = {causal_tuning{.from_capability = 75}};

/// A thread for each run of channels of each row. Where the runs are few, a block has several rows.
struct causal_grid {
  int across, lane_bits;
  std::int64_t rows;

  causal_grid(int runs, std::int64_t row_count, bool packed)
      : across(ceil_div(runs, causal_threads)),
        lane_bits(ceil_log2(packed ? std::clamp(runs, 1, causal_threads) : causal_threads)),
        rows(row_count) {}

  [[nodiscard]] KERNELS_HOST_DEVICE int down() const { return causal_threads >> lane_bits; }
  [[nodiscard]] std::int64_t blocks() const { return across * ceil_div(rows, down()); }

  struct place {
    std::int64_t row;
    int run;
  };

  /// Without `PacksRows`, the compiler knows that a block's threads share their row.
  template <bool PacksRows>
  [[nodiscard]] KERNELS_HOST_DEVICE place at(int block, int thread) const {
    if constexpr (!PacksRows)
      return {block / across, block % across * causal_threads + thread};
    else
      return {std::int64_t{block / across} * down() + (thread >> lane_bits),
              block % across * causal_threads + (thread & ((1 << lane_bits) - 1))};
  }
};

}  // namespace kernels::detail::recurrent_state
