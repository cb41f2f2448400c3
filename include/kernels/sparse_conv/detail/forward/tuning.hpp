// Chooses the kernel for a convolution, from its shape and the device. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/layer.hpp>
#include <kernels/sparse_conv/detail/plan/layout.hpp>
#include <kernels/sparse_conv/detail/swizzle.hpp>
#include <kernels/sparse_conv/detail/validate.hpp>

namespace kernels::detail::sparse_conv {

struct forward_tuning {
  int from_capability;
  double tensor_cycles;  ///< of a multiprocessor, for one step of one column of a tile
  double simt_cycles;    ///< likewise without tensor cores, for one input channel
  double epilogue_cycles = 3000, reduction_launch_cycles = 4000;
  double partial_sums_per_cycle = 1.894;  ///< that a multiprocessor writes, and the reduction reads
  int gather_columns = 48;                ///< see best_width
  int waves_without_split = 4;  ///< after this many, blocks end nearly together, and idle ones leave power to the rest
  int most_split_waves = 2;     ///< that the split tiles may fill, which bounds their workspace
  /// The narrow kernel gathers again for every 32 outputs, so it takes layers up to these widths.
  int narrow_outputs = 64, narrow_outputs_beside_wgmma = 32;
  int simt_inputs = 8;           ///< up to these, SIMT wins by packing several taps into a step
  int simt_float_inputs = 16;    ///< likewise for float at full precision, whose steps on tensor cores cost more
  double two_part_products = 3;  ///< how much more
};

/// Hopper's row was measured on an H100. The others scale it by each architecture's multiply-adds per cycle.
/// GeForce cards multiply TF32 no faster than float, so there float stays off the tensor cores.
inline constexpr std::array forward_table = {
    forward_tuning{.from_capability = 75, .tensor_cycles = 16, .simt_cycles = 4},  // T4
    forward_tuning{.from_capability = 80, .tensor_cycles = 8, .simt_cycles = 4},   // A100
    // RTX 30 and 40, Orin
    forward_tuning{.from_capability = 86, .tensor_cycles = 16, .simt_cycles = 2, .simt_float_inputs = INT32_MAX},
    forward_tuning{.from_capability = 90, .tensor_cycles = 4, .simt_cycles = 2},  // H100
    // RTX 50
    forward_tuning{.from_capability = 120, .tensor_cycles = 16, .simt_cycles = 2, .simt_float_inputs = INT32_MAX},
};

/// The output channels per block that each kernel is compiled for.
inline constexpr std::array wgmma_widths = {64, 96, 128, 192, 256};
inline constexpr std::array mma_widths = {64, 128};
inline constexpr std::array simt_widths = {32, 64, 128};

/// The mma kernel's one width for float at full precision, where it keeps three sets of sums.
inline constexpr int two_part_width = 64;

/// Only float, for which the SIMT kernel is the default, gets the widest.
constexpr std::size_t simt_width_count(element_format format) { return format == element_format::f32 ? 3 : 2; }

// What each kernel's blocks take. The kernels get their launch bounds from here.

/// Up to 128 columns, two blocks share a multiprocessor and hide each other's waits. A block has as many stages as fit
/// in its part of the shared memory.
KERNELS_HOST_DEVICE constexpr block_needs wgmma_block(int columns) {
  return columns <= 128 ? block_needs{256, 2} : block_needs{384, 1};
}

inline constexpr int mma_stages = 3;

KERNELS_HOST_DEVICE constexpr block_needs mma_block(int columns) {
  return {256, 2, mma_stages * (tile_rows + columns) * step_bytes};
}

KERNELS_HOST_DEVICE constexpr block_needs simt_block(element_format format) {
  return {256, format == element_format::f64 ? 1 : 2};
}

/// A block computes `columns` channels of a tile. The first `whole_tiles` of the schedule go to one block each; the
/// rest, which would leave most of the device idle, are each shared among `splits` blocks.
struct conv_config {
  sparse_conv_path path = sparse_conv_path::automatic;  ///< automatic if the forced kernel cannot run
  int columns = 0;
  int whole_tiles = 0, splits = 1;
};

/// The input channels that the narrow kernel pads the layer's to.
inline int narrow_depth(const conv_shape& shape) { return shape.in_channels <= 16 ? 16 : 32; }

inline std::int64_t narrow_shared_bytes(const conv_shape& shape, int columns) {
  return std::int64_t{shape.taps} * narrow_depth(shape) * columns * bytes_of(shape.format);
}

inline bool can_run(sparse_conv_path path, const conv_shape& shape, const device_traits& device) {
  switch (path) {
    case sparse_conv_path::wgmma: return has_wgmma(shape, device);
    case sparse_conv_path::mma: return has_tensor_cores(shape, device);
    case sparse_conv_path::narrow:
      return has_mma(shape, device) && is_16_bit_format(shape.format) && shape.in_channels <= narrow_widths.back() &&
             narrow_shared_bytes(shape, narrow_widths.front()) <= device.shared_bytes;
    default: return true;
  }
}

inline double cycles_per_tap_and_column(sparse_conv_path path, const conv_shape& shape, const forward_tuning& tuning) {
  if (path == sparse_conv_path::simt) return tuning.simt_cycles * shape.in_channels;
  const int steps = ceil_div(shape.in_channels * bytes_of(shape.format), step_bytes);
  return tuning.tensor_cycles * steps * (is_full_float(shape) ? tuning.two_part_products : 1);
}

inline sparse_conv_path best_path(const conv_shape& shape, const device_traits& device, bool must_split) {
  const forward_tuning& tuning = row_for(forward_table, device);
  const bool wgmma = has_wgmma(shape, device);
  const int most_outputs = wgmma && shape.in_channels > 16 ? tuning.narrow_outputs_beside_wgmma : tuning.narrow_outputs;
  if (can_run(sparse_conv_path::narrow, shape, device) && !must_split &&
      (shape.out_channels <= most_outputs || shape.in_channels < 16)) {
    return sparse_conv_path::narrow;
  }
  if (shape.in_channels <= tuning.simt_inputs) return sparse_conv_path::simt;
  if (wgmma) return sparse_conv_path::wgmma;
  const bool pays = !is_full_float(shape) || shape.in_channels > tuning.simt_float_inputs;
  return has_tensor_cores(shape, device) && pays ? sparse_conv_path::mma : sparse_conv_path::simt;
}

inline int best_columns(sparse_conv_path path, const conv_shape& shape, const device_traits& device) {
  const auto best_of = [&](std::span<const int> widths) {
    return best_width(widths, shape.out_channels, row_for(forward_table, device).gather_columns);
  };
  switch (path) {
    case sparse_conv_path::wgmma: return best_of(wgmma_widths);
    case sparse_conv_path::mma: return is_full_float(shape) ? two_part_width : best_of(mma_widths);
    case sparse_conv_path::narrow:
      return shape.out_channels > 16 && narrow_shared_bytes(shape, 32) <= device.shared_bytes ? 32 : 16;
    default: return best_of(std::span(simt_widths).first(simt_width_count(shape.format)));
  }
}

/// Of the kernels that can split, which are all but the narrow one.
inline block_needs block_of(const conv_config& config, element_format format) {
  if (config.path == sparse_conv_path::wgmma) return wgmma_block(config.columns);
  return config.path == sparse_conv_path::mma ? mma_block(config.columns) : simt_block(format);
}

/// The blocks that split tiles may take. Tiles beyond the expected rows are split too, and get as many again.
inline std::int64_t most_split_blocks(const conv_shape& shape, const forward_tuning& tuning, std::int64_t wave) {
  return (shape.expected_rows > 0 ? 2 : 1) * tuning.most_split_waves * wave;
}

/// Splits the tiles of the last, partly filled wave of blocks, if a rough count of cycles says that it pays.
inline void split_last_wave(conv_config& config, const conv_shape& shape, const device_traits& device) {
  const forward_tuning& tuning = row_for(forward_table, device);
  const block_needs block = block_of(config, shape.format);
  const std::int64_t wave = device.wave(block);
  const std::int64_t column_tiles = ceil_div(shape.out_channels, config.columns);
  const std::int64_t all_tiles = config.whole_tiles;
  const std::int64_t tiles =
      shape.expected_rows > 0 ? std::min(ceil_div(shape.expected_rows, tile_rows), all_tiles) : all_tiles;
  const std::int64_t whole_tiles = tiles * column_tiles / wave * wave / column_tiles;
  const std::int64_t blocks = (tiles - whole_tiles) * column_tiles;
  if (tiles * column_tiles >= tuning.waves_without_split * wave) return;

  // The heaviest tiles list every tap; the lightest, which come last, about a third.
  const double taps = whole_tiles == 0 ? shape.taps : shape.taps / 3.0;
  const double block_cycles =
      taps * cycles_per_tap_and_column(config.path, shape, tuning) * config.columns * device.resident_blocks(block);

  double best = block_cycles + tuning.epilogue_cycles;
  for (int splits = 2; splits <= std::min(shape.taps, max_split_k) && blocks > 0; ++splits) {
    if ((all_tiles - whole_tiles) * column_tiles * splits > most_split_blocks(shape, tuning, wave)) break;
    const auto sums = static_cast<double>(blocks * splits * tile_rows * config.columns);
    const double cycles =
        static_cast<double>(ceil_div(blocks * splits, wave)) * (block_cycles / splits + tuning.epilogue_cycles) +
        tuning.reduction_launch_cycles + sums / (tuning.partial_sums_per_cycle * device.multiprocessors);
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
    split_last_wave(config, shape, device);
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

/// A call needs room for its own number of rows. What workspace_bytes reports also suffices for every smaller number.
enum class sized_for { these_rows, fewer_rows_too };

/// The same count whatever the alignment of the pointers, which may decide between two kernels.
inline std::int64_t most_partial_sums(conv_shape shape, const device_traits& device, sparse_conv_kernel force,
                                      sized_for rows) {
  const auto count = [&] {
    const conv_config config = choose_config(shape, device, force);
    const bool may_split = force.split_k == 0 && config.path != sparse_conv_path::narrow &&
                           config.path != sparse_conv_path::automatic && shape.taps > 1 && shape.out_channels > 0;
    if (rows == sized_for::these_rows || !may_split) return partial_sum_count(config, shape);
    const std::int64_t blocks =
        most_split_blocks(shape, row_for(forward_table, device), device.wave(block_of(config, shape.format)));
    const std::int64_t tiles = std::min(ceil_div(shape.rows, tile_rows) * std::min(shape.taps, max_split_k),
                                        blocks / ceil_div(shape.out_channels, config.columns));
    return tiles * tile_rows * partial_pitch(shape.out_channels);
  };
  const std::int64_t as_it_is = count();
  shape.aligned = false;
  return std::max(as_it_is, count());
}

}  // namespace kernels::detail::sparse_conv
