// Chooses the kernel for a convolution, from its shape and the device. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include <kernels/detail/host/device_traits.hpp>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/layer.hpp>
#include <kernels/sparse_conv/detail/plan/layout.hpp>
#include <kernels/sparse_conv/detail/swizzle.hpp>
#include <kernels/sparse_conv/detail/validate.hpp>

namespace kernels::detail::sparse_conv {

/// The output channels per block that each kernel is compiled for.
inline constexpr std::array wgmma_widths = {64, 96, 128, 192, 256};
inline constexpr std::array mma_widths = {64, 128};
inline constexpr std::array narrow_widths = {16, 32};  // and input channels
inline constexpr std::array simt_widths = {32, 64, 128};

/// Only float, for which the SIMT kernel is the default, gets the widest.
constexpr std::size_t simt_width_count(std::size_t element_bytes) { return element_bytes == 4 ? 3 : 2; }

KERNELS_HOST_DEVICE constexpr int wgmma_blocks_per_multiprocessor(int columns) { return columns <= 128 ? 2 : 1; }

/// A block computes `columns` channels of a tile. The first `whole_tiles` of the schedule go to one block each; the
/// rest, which would leave most of the device idle, are each shared among `splits` blocks.
struct conv_config {
  sparse_conv_path path = sparse_conv_path::automatic;  ///< automatic if the forced kernel cannot run
  int columns = 0;
  int whole_tiles = 0, splits = 1;
};

inline int narrow_depth(const conv_shape& shape) { return shape.in_channels <= 16 ? 16 : 32; }

inline std::int64_t narrow_shared_bytes(const conv_shape& shape, int columns) {
  return std::int64_t{shape.taps} * narrow_depth(shape) * columns * 2;
}

inline bool can_run(sparse_conv_path path, const conv_shape& shape, const device_traits& device) {
  const bool mma = shape.tensor_cores && shape.in_channels > 0 && device.instructions >= instruction_set::sm80;
  switch (path) {
    case sparse_conv_path::wgmma: return mma && shape.aligned && device.instructions == instruction_set::sm90a;
    case sparse_conv_path::mma: return mma;
    case sparse_conv_path::narrow:
      return mma && shape.element_bytes == 2 && shape.in_channels <= 32 &&
             narrow_shared_bytes(shape, 16) <= device.shared_bytes;
    default: return true;
  }
}

inline sparse_conv_path best_path(const conv_shape& shape, const device_traits& device, bool must_split) {
  // The narrow kernel gathers again for every 32 output channels, and does not split.
  const bool wgmma = can_run(sparse_conv_path::wgmma, shape, device);
  const int most_outputs = wgmma && shape.in_channels > 16 ? 32 : 64;
  if (can_run(sparse_conv_path::narrow, shape, device) && !must_split &&
      (shape.out_channels <= most_outputs || shape.in_channels < 16)) {
    return sparse_conv_path::narrow;
  }
  // Only the SIMT kernel packs several taps into a step.
  if (shape.in_channels <= 8) return sparse_conv_path::simt;
  if (wgmma) return sparse_conv_path::wgmma;
  return can_run(sparse_conv_path::mma, shape, device) ? sparse_conv_path::mma : sparse_conv_path::simt;
}

inline int best_columns(sparse_conv_path path, const conv_shape& shape, const device_traits& device) {
  switch (path) {
    case sparse_conv_path::wgmma: return best_width(wgmma_widths, shape.out_channels);
    case sparse_conv_path::mma: return best_width(mma_widths, shape.out_channels);
    case sparse_conv_path::narrow:
      return shape.out_channels > 16 && narrow_shared_bytes(shape, 32) <= device.shared_bytes ? 32 : 16;
    default:
      return best_width(std::span(simt_widths).first(simt_width_count(static_cast<std::size_t>(shape.element_bytes))),
                        shape.out_channels);
  }
}

/// Splits the tiles of the last, partly filled round of blocks, if a rough count of cycles says that it pays.
inline void split_last_round(conv_config& config, const conv_shape& shape, const device_traits& device) {
  const bool simt = config.path == sparse_conv_path::simt;
  const int resident = config.path == sparse_conv_path::wgmma ? wgmma_blocks_per_multiprocessor(config.columns) : 2;
  const std::int64_t wave = std::int64_t{device.multiprocessors} * resident;
  const std::int64_t column_tiles = ceil_div(shape.out_channels, config.columns);
  const std::int64_t tiles = config.whole_tiles;
  const std::int64_t whole_tiles = tiles * column_tiles / wave * wave / column_tiles;
  const std::int64_t blocks = (tiles - whole_tiles) * column_tiles;
  // After several rounds the blocks are nearly level, and the idle ones leave their power to the rest.
  if (tiles * column_tiles >= 4 * wave) return;

  // The heaviest tiles list every tap; the lightest, which come last, about a third.
  const double taps = whole_tiles == 0 ? shape.taps : shape.taps / 3.0;
  const double cycles_per_tap_and_column =
      simt ? 2.0 * shape.in_channels : 4.0 * ceil_div(shape.in_channels * shape.element_bytes, step_bytes);
  const double block_cycles = taps * cycles_per_tap_and_column * config.columns * resident;
  constexpr double epilogue_cycles = 3000;
  constexpr double reduction_launch_cycles = 4000;
  constexpr double partial_sums_per_cycle = 250;

  double best = block_cycles + epilogue_cycles;
  for (int splits = 2; splits <= std::min(shape.taps, max_split_k) && blocks > 0; ++splits) {
    const auto sums = static_cast<double>(blocks * splits * tile_rows * config.columns);
    const double cycles =
        static_cast<double>(ceil_div(blocks * splits, wave)) * (block_cycles / splits + epilogue_cycles) +
        reduction_launch_cycles + sums / partial_sums_per_cycle;
    if (cycles < best) {
      best = cycles;
      config.whole_tiles = static_cast<int>(whole_tiles);
      config.splits = splits;
    }
  }
}

inline conv_config choose_config(const conv_shape& shape, const device_traits& device, sparse_conv_kernel force = {}) {
  const bool must_split = force.split_k > 1;
  const sparse_conv_path path =
      force.path == sparse_conv_path::automatic ? best_path(shape, device, must_split) : force.path;
  if (!can_run(path, shape, device) || (path == sparse_conv_path::narrow && must_split)) return {};

  conv_config config = {path, best_columns(path, shape, device), static_cast<int>(ceil_div(shape.rows, tile_rows))};
  if (must_split) {
    config.whole_tiles = 0;
    config.splits = force.split_k;
  } else if (force.split_k == 0 && path != sparse_conv_path::narrow && shape.out_channels > 0) {
    split_last_round(config, shape, device);
  }
  return config;
}

/// Partial sums are [split tiles, splits, tile_rows, partial_pitch].
KERNELS_HOST_DEVICE inline int partial_pitch(int out_channels) { return round_up(out_channels, 8); }

inline std::int64_t partial_sum_count(const conv_config& config, const conv_shape& shape) {
  if (config.splits == 1) return 0;
  return (ceil_div(shape.rows, tile_rows) - config.whole_tiles) * config.splits * tile_rows *
         partial_pitch(shape.out_channels);
}

}  // namespace kernels::detail::sparse_conv
