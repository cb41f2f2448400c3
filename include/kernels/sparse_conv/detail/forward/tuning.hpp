// Chooses the kernel for a convolution, from its shape and the device. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <numeric>
#include <span>

#include <kernels/detail/swizzle.hpp>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/halo/gains.hpp>
#include <kernels/sparse_conv/detail/layer.hpp>
#include <kernels/sparse_conv/detail/plan/layout.hpp>
#include <kernels/sparse_conv/detail/validate.hpp>

namespace kernels::detail::sparse_conv {

struct forward_tuning {
  int from_capability;
  double tensor_cycles;  ///< of a multiprocessor, for one step of one column of a tile
  double simt_cycles;    ///< likewise without tensor cores, for one input channel
  double epilogue_cycles = 3000, reduction_launch_cycles = 4000;
  double partial_sums_per_cycle = 1.894;  ///< that a multiprocessor writes, and the reduction reads
  /// A wgmma block that has its multiprocessor to itself takes this long at least for a step, and so long for each
  /// column of its epilogue.
  double lone_step_cycles = 700, lone_column_cycles = 24;
  int gather_columns = 48;      ///< see best_width
  int waves_without_split = 4;  ///< after this many, blocks end nearly together, and idle ones leave power to the rest
  int most_split_waves = 2;     ///< that the split tiles may fill, which bounds their workspace
  /// The narrow kernel gathers again for every 32 outputs, so it takes layers up to these widths.
  int narrow_outputs = 64, narrow_outputs_beside_wgmma = 32;
  int simt_inputs = 8;                    ///< up to these, SIMT wins by packing several taps into a step
  int simt_float_inputs_beside_mma = 16;  ///< likewise for float at full precision, where wgmma cannot run
  double two_part_products = 3;           ///< of float at full precision, for each of TF32
  int rows_to_pad_weights = 4096;  ///< from here on, weights are read often enough to be worth a copy in whole lines
};

/// Hopper's row was measured on an H100. The others scale it by each architecture's multiply-adds per cycle.
/// A B200 has no wgmma, and its mma.sync is taken to be as fast as an A100's.
inline constexpr std::array forward_table = {
    forward_tuning{.from_capability = 75, .tensor_cycles = 16, .simt_cycles = 4},   // T4
    forward_tuning{.from_capability = 80, .tensor_cycles = 8, .simt_cycles = 4},    // A100
    forward_tuning{.from_capability = 86, .tensor_cycles = 16, .simt_cycles = 2},   // RTX 30 and 40, Orin
    forward_tuning{.from_capability = 90, .tensor_cycles = 4, .simt_cycles = 2},    // H100
    forward_tuning{.from_capability = 100, .tensor_cycles = 8, .simt_cycles = 2},   // B200
    forward_tuning{.from_capability = 120, .tensor_cycles = 16, .simt_cycles = 2},  // RTX 50
};

/// The output channels per block that each kernel is compiled for.
inline constexpr std::array wgmma_widths = {64, 96, 128, 160, 192, 256};
inline constexpr std::array mma_widths = {64, 128, 256};
inline constexpr std::array simt_widths = {32, 64, 128};

/// TF32 and codes have fewer, to save compile time. With mma.sync, e4m3 has no registers to bank the widest's sums.
inline constexpr std::array fewer_wgmma_widths = {64, 96, 128, 192, 256};
constexpr std::size_t mma_width_count(element_format format) {
  return format == element_format::f32 || format == element_format::e4m3_pair ? 2 : 3;
}

/// Float at full precision keeps more sets of sums, so its blocks are narrower. There the mma kernel has only its first
/// width, as it has for rows that are not aligned.
inline constexpr std::array two_part_wgmma_widths = {32, 64, 128};

/// The input channels that the narrow kernel pads a layer's to. Up to `stem_channels`, four taps share an instruction.
inline constexpr std::array narrow_depths = {4, 8, 16, 32};
inline constexpr int stem_channels = 8;

/// Only float gets the widest.
constexpr std::size_t simt_width_count(element_format format) { return format == element_format::f32 ? 3 : 2; }

// What each kernel's blocks take. The kernels get their launch bounds from here.

/// Up to 128 columns, two blocks share a multiprocessor and hide each other's waits. A block has as many stages as fit
/// in its part of the shared memory. To bank its sums takes half as many registers again.
KERNELS_HOST_DEVICE constexpr block_needs wgmma_block(int columns, bool two_parts, bool banks = false) {
  return columns <= (banks ? 96 : 128) && !two_parts ? block_needs{256, 2} : block_needs{384, 1};
}

/// The stages of a multiprocessor's blocks take 96 KB, which fits the smallest, those of sm_86 and sm_120.
KERNELS_HOST_DEVICE constexpr block_needs mma_block(int columns, bool two_parts) {
  return columns == 64 && !two_parts ? block_needs{128, 3, 48 * 1024} : block_needs{256, 1, 96 * 1024};
}

KERNELS_HOST_DEVICE constexpr block_needs simt_block(element_format format) {
  return {256, format == element_format::f64 ? 1 : 2};
}

inline int wgmma_blocks(int items, block_needs block, bool alone, const device_traits& device) {
  return std::min(items, alone ? device.multiprocessors : device.wave(block));
}

inline constexpr int narrow_threads = 768;

/// For each column tile.
inline int narrow_blocks(int tiles, int column_tiles, const device_traits& device) {
  return std::clamp(device.multiprocessors / column_tiles, 1, tiles);
}

/// A block computes `columns` channels of a tile. The first `whole_tiles` of the tile order go to one block each; the
/// rest, which would leave most of the device idle, are each shared among `splits` blocks.
struct conv_config {
  sparse_conv_path path = sparse_conv_path::automatic;  ///< automatic if the forced kernel cannot run
  int columns = 0;
  int whole_tiles = 0, splits = 1;
  int depth = 0;                          ///< of the narrow kernel
  bool aligned = true;                    ///< the rows that the kernel reads are whole runs of its loads
  int input_pitch = 0, weight_pitch = 0;  ///< of padded copies; 0 where the kernel reads in place
  bool split_weights = false;             ///< their copy is in two parts
  bool alone = false;                     ///< each wgmma block has a multiprocessor to itself
  bool needs_standby = false;             ///< see halo_gain

  /// Of the weights' copy in one part, or 0.
  [[nodiscard]] int padded_weight_pitch() const { return split_weights ? 0 : weight_pitch; }
};

KERNELS_HOST_DEVICE constexpr int narrow_lane_channels(int depth) { return depth <= stem_channels ? depth : depth / 4; }

/// The shared memory of a tap's weights. A stem reads four taps at once, which the padding puts in different banks.
KERNELS_HOST_DEVICE constexpr int narrow_tap_bytes(int depth, int columns) {
  return 2 * depth * columns + (depth <= stem_channels ? 32 : 0);
}

inline int narrow_depth(const conv_shape& shape) {
  for (const int depth : narrow_depths) {
    if (shape.in_channels <= depth && (depth > stem_channels || can_align(shape, 2 * depth))) return depth;
  }
  return 0;
}

inline bool narrow_weights_fit(const conv_shape& shape, int columns, const device_traits& device) {
  return std::int64_t{shape.taps} * narrow_tap_bytes(narrow_depth(shape), columns) <= device.shared_bytes;
}

inline bool can_run(sparse_conv_path path, const conv_shape& shape, const device_traits& device) {
  switch (path) {
    case sparse_conv_path::wgmma: return has_wgmma(shape, device) && (shape.may_copy || !is_full_float(shape));
    case sparse_conv_path::mma: return has_mma(shape, device);
    case sparse_conv_path::narrow:
      return has_mma(shape, device) && is_16_bit_format(shape.format) && narrow_depth(shape) > 0 &&
             narrow_weights_fit(shape, narrow_widths.front(), device);
    default: return !is_pair_format(shape.format);
  }
}

inline double cycles_per_tap_and_column(sparse_conv_path path, const conv_shape& shape, const forward_tuning& tuning) {
  if (path == sparse_conv_path::simt) return tuning.simt_cycles * shape.in_channels;
  const int steps = ceil_div(shape.in_channels * bytes_of(shape.format), step_bytes);
  return tuning.tensor_cycles * steps * (is_full_float(shape) ? tuning.two_part_products : 1);
}

inline sparse_conv_path best_path(const conv_shape& shape, const device_traits& device, bool must_split) {
  const forward_tuning& tuning = row_for(forward_table, device);
  const bool wgmma = can_run(sparse_conv_path::wgmma, shape, device);
  const int most_outputs = wgmma && shape.in_channels > 16 ? tuning.narrow_outputs_beside_wgmma : tuning.narrow_outputs;
  if (can_run(sparse_conv_path::narrow, shape, device) && !must_split &&
      (shape.out_channels <= most_outputs || shape.in_channels < 16)) {
    return sparse_conv_path::narrow;
  }
  const int simt_inputs = is_full_float(shape) && !wgmma ? tuning.simt_float_inputs_beside_mma : tuning.simt_inputs;
  if ((shape.in_channels <= simt_inputs && !is_pair_format(shape.format)) || !has_mma(shape, device))
    return sparse_conv_path::simt;
  return wgmma ? sparse_conv_path::wgmma : sparse_conv_path::mma;
}

inline int best_columns(sparse_conv_path path, const conv_shape& shape, const device_traits& device) {
  const auto best_of = [&](std::span<const int> widths) {
    return best_width(widths, shape.out_channels, row_for(forward_table, device).gather_columns);
  };
  switch (path) {
    case sparse_conv_path::wgmma:
      if (is_16_bit_format(shape.format)) return best_of(wgmma_widths);
      return is_full_float(shape) ? best_of(two_part_wgmma_widths) : best_of(fewer_wgmma_widths);
    case sparse_conv_path::mma:
      if (is_full_float(shape) || !can_align(shape)) return mma_widths.front();
      return best_of(std::span(mma_widths).first(mma_width_count(shape.format)));
    case sparse_conv_path::narrow:
      if (narrow_depth(shape) == 16 && !can_align(shape, vector_bytes / 2)) return 16;
      return shape.out_channels > 16 && narrow_weights_fit(shape, 32, device) ? 32 : 16;
    default: return best_of(std::span(simt_widths).first(simt_width_count(shape.format)));
  }
}

/// Of the kernels that can split: wgmma, mma and SIMT.
inline block_needs block_of(const conv_config& config, const conv_shape& shape) {
  if (config.path == sparse_conv_path::wgmma)
    return wgmma_block(config.columns, is_full_float(shape), shape.format == element_format::e4m3_pair);
  return config.path == sparse_conv_path::mma ? mma_block(config.columns, is_full_float(shape))
                                              : simt_block(shape.format);
}

/// Has the tensor-core kernels read copies where the rows do not suit them.
inline void choose_copies(conv_config& config, const conv_shape& shape, const forward_tuning& tuning) {
  if (config.path == sparse_conv_path::simt) return;
  const bool narrow = config.path == sparse_conv_path::narrow;
  const int size = bytes_of(shape.format);
  const int run = narrow ? narrow_lane_channels(config.depth) : vector_bytes / size;
  config.aligned = can_align(shape, run * size);
  if (!shape.may_copy) return;
  if (narrow) {
    // Two loads of 8 bytes for each of 16 cost less than a copy.
    if (shape.alignment == vector_bytes / 2 && config.depth == narrow_depths.back()) {
      config.aligned = false;
    } else if (shape.alignment < run * size) {
      config.input_pitch = config.weight_pitch = round_up(shape.in_channels, run);
    }
    return;
  }
  const bool misaligned = shape.alignment < vector_bytes;
  if (misaligned) config.input_pitch = padded_pitch(shape.in_channels, shape.format);
  config.split_weights = config.path == sparse_conv_path::wgmma && is_full_float(shape);
  const bool straddle_lines =
      std::gcd(shape.in_channels * size, line_bytes) < std::min(shape.in_channels * size, line_bytes);
  if (misaligned || config.split_weights || (straddle_lines && shape.rows >= tuning.rows_to_pad_weights))
    config.weight_pitch = round_up(shape.in_channels, line_bytes / size);
}

/// The blocks that split tiles may take. Tiles beyond the expected rows are split too, and get as many again.
inline std::int64_t most_split_blocks(const conv_shape& shape, const forward_tuning& tuning, std::int64_t wave) {
  return (shape.expected_rows > 0 ? 2 : 1) * tuning.most_split_waves * wave;
}

inline std::int64_t usual_tiles_of(const conv_shape& shape) { return ceil_div(usual_rows_of(shape), tile_rows); }

/// What it takes to write and add up the partial sums of so many blocks.
inline double reduction_cycles(std::int64_t blocks, int columns, const device_traits& device) {
  const forward_tuning& tuning = row_for(forward_table, device);
  return tuning.reduction_launch_cycles +
         static_cast<double>(blocks * tile_rows * columns) / (tuning.partial_sums_per_cycle * device.multiprocessors);
}

/// Whether wgmma has a multiprocessor for each block. A layer then lasts as long as its heaviest tile.
inline bool has_few_tiles(const conv_config& config, const conv_shape& shape, const device_traits& device) {
  return config.path == sparse_conv_path::wgmma && shape.format != element_format::f32 &&
         usual_tiles_of(shape) * ceil_div(shape.out_channels, config.columns) <= device.multiprocessors;
}

/// Puts the idle multiprocessors to work, by narrower blocks or by splits, whichever a rough count of cycles prefers.
inline void spread_few_tiles(conv_config& config, const conv_shape& shape, const device_traits& device) {
  const forward_tuning& tuning = row_for(forward_table, device);
  const int widest = config.columns, all_tiles = config.whole_tiles;
  const int steps = ceil_div(shape.in_channels * bytes_of(shape.format), step_bytes);
  double best = std::numeric_limits<double>::max();
  for (const int columns : {widest, 128, 64}) {
    if (columns > widest || (columns < widest && widest < 128)) continue;  // up to 96, a block can also take sums
    const std::int64_t column_tiles = ceil_div(shape.out_channels, columns),
                       blocks = usual_tiles_of(shape) * column_tiles;
    for (int splits = 1; splits <= std::min(shape.taps, max_split_k) && blocks * splits <= device.multiprocessors;
         ++splits) {
      if (splits > 1 && all_tiles * column_tiles * splits > most_split_blocks(shape, tuning, device.multiprocessors))
        break;
      const double cycles =
          ceil_div(shape.taps, splits) * steps * std::max(tuning.tensor_cycles * columns, tuning.lone_step_cycles) +
          tuning.lone_column_cycles * columns + (splits > 1 ? reduction_cycles(blocks * splits, columns, device) : 0);
      if (cycles >= best) continue;
      best = cycles;
      config.columns = columns;
      config.splits = splits;
    }
  }
  config.alone = true;
  if (config.splits > 1) config.whole_tiles = 0;
}

/// Splits the tiles of the last, partly filled wave of blocks, if a rough count of cycles says that it pays.
inline void split_last_wave(conv_config& config, const conv_shape& shape, const device_traits& device) {
  const forward_tuning& tuning = row_for(forward_table, device);
  const block_needs block = block_of(config, shape);
  const std::int64_t wave = device.wave(block);
  const std::int64_t column_tiles = ceil_div(shape.out_channels, config.columns);
  const std::int64_t all_tiles = config.whole_tiles;
  const std::int64_t tiles = usual_tiles_of(shape);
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
    const double cycles =
        static_cast<double>(ceil_div(blocks * splits, wave)) * (block_cycles / splits + tuning.epilogue_cycles) +
        reduction_cycles(blocks * splits, config.columns, device);
    if (cycles < best) {
      best = cycles;
      config.whole_tiles = static_cast<int>(whole_tiles);
      config.splits = splits;
    }
  }
}

inline conv_config halo_config(sparse_conv_path path, const conv_shape& shape, bool needs_standby = false) {
  return {.path = path,
          .columns = halo_columns(shape),
          .whole_tiles = static_cast<int>(ceil_div(shape.rows, tile_rows)),
          .input_pitch = shape.alignment < vector_bytes ? padded_pitch(shape.in_channels, shape.format) : 0,
          .needs_standby = needs_standby};
}

inline conv_config choose_config(const conv_shape& shape, const device_traits& device, sparse_conv_kernel force = {}) {
  const bool must_split = force.split_k > 1;
  if (is_halo_path(force.path))
    return can_run_halos(force.path, shape, device) && !must_split ? halo_config(force.path, shape) : conv_config{};
  if (force.path == sparse_conv_path::automatic && !must_split) {
    if (const halo_gain gain = convolution_gain(shape, device); gain.microseconds > 0)
      return halo_config(best_halo_path(device), shape, gain.needs_standby);
  }
  const sparse_conv_path path =
      force.path == sparse_conv_path::automatic ? best_path(shape, device, must_split) : force.path;
  if (!can_run(path, shape, device) || (path == sparse_conv_path::narrow && must_split)) return {};

  conv_config config = {path, best_columns(path, shape, device), static_cast<int>(ceil_div(shape.rows, tile_rows))};
  if (path == sparse_conv_path::narrow) config.depth = narrow_depth(shape);
  choose_copies(config, shape, row_for(forward_table, device));
  if (must_split) {
    config.whole_tiles = 0;
    config.splits = force.split_k;
  } else if (force.split_k == 0 && path != sparse_conv_path::narrow && shape.out_channels > 0 && shape.rows > 0) {
    (has_few_tiles(config, shape, device) ? spread_few_tiles : split_last_wave)(config, shape, device);
  }
  return config;
}

/// The first of wgmma_widths, in which a warp finishes whole rows.
inline constexpr std::size_t summing_wgmma_widths = 2;

/// The shared memory for the totals of summing_conv_forward.
KERNELS_HOST_DEVICE constexpr int summing_bytes(int columns, int warps) { return warps * (columns * 10 + 8); }

/// Whether that kernel can also add up its output's columns. A warp counts its rows in a float.
inline bool can_take_sums(const conv_config& config, const conv_shape& shape, const device_traits& device) {
  const bool whole_rows = shape.out_channels > 0 && shape.out_channels <= config.columns && shape.out_channels % 8 == 0;
  if (!is_16_bit_format(shape.format) || !whole_rows || !config.aligned || config.splits > 1) return false;
  if (shape.rows == 0 || shape.rows > std::int64_t{device.multiprocessors} << 24) return false;
  if (is_halo_path(config.path)) return true;
  if (config.path == sparse_conv_path::wgmma) return config.columns <= wgmma_widths[summing_wgmma_widths - 1];
  return config.path == sparse_conv_path::narrow &&
         std::int64_t{shape.taps} * narrow_tap_bytes(config.depth, config.columns) +
                 summing_bytes(config.columns, narrow_threads / warp_size) <=
             device.shared_bytes;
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

inline std::int64_t most_partial_sums(conv_config config, const conv_shape& shape, const device_traits& device,
                                      sparse_conv_kernel force, sized_for rows) {
  const bool may_split = force.split_k == 0 && config.path != sparse_conv_path::narrow && !is_halo_path(config.path) &&
                         config.path != sparse_conv_path::automatic && shape.taps > 1 && shape.out_channels > 0;
  if (rows == sized_for::these_rows || !may_split) return partial_sum_count(config, shape);
  config.columns = best_columns(config.path, shape, device);  // which few tiles may have narrowed
  const std::int64_t blocks =
      most_split_blocks(shape, row_for(forward_table, device), device.wave(block_of(config, shape)));
  const std::int64_t tiles = std::min(ceil_div(shape.rows, tile_rows) * std::min(shape.taps, max_split_k),
                                      blocks / ceil_div(shape.out_channels, config.columns));
  return tiles * tile_rows * partial_pitch(shape.out_channels);
}

}  // namespace kernels::detail::sparse_conv
