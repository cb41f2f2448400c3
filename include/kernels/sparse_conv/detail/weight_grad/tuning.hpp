// Chooses the kernel for a weight gradient, and cuts the gradient into tiles. Plain host code.
//
// The gradient is a matrix with a row per output channel, and the input channels of all taps side by side as its
// columns. A block sums one tile of that matrix (not a tile of the plan) over some of the map's rows.
//
//   band    the columns of one tap
//   strip   the columns of one tile: part of a band, or several bands
//   piece   a share of the map's rows, for one strip. Each of the strip's tiles has a block for each piece
//   factor  d_output or the gathered input: the two matrices that are multiplied
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/halo/gains.hpp>
#include <kernels/sparse_conv/detail/layer.hpp>
#include <kernels/sparse_conv/detail/plan/layout.hpp>

namespace kernels::detail::sparse_conv {

struct weight_grad_tuning {
  int from_capability;
  int gather_columns = 48;  ///< see best_width
  /// The narrow kernel gathers d_output again for every tap, so wgmma wins once both sides have more channels.
  int narrow_channels_beside_wgmma = 16;
  int narrow_rows = 150'000;  ///< from here on it wins for all but stems, though it needs a schedule
  int narrow_stem_taps = 32;  ///< wgmma also wins for a stem of more taps, since one strip holds 32 of them
  int narrow_blocks_per_multiprocessor = 10;  ///< several waves, which even out taps of unequal weight
  int least_blocks_per_tile = 4;              ///< in a single wave; with fewer, the pieces differ too much
  int cached_percent_of_l2 = 64;              ///< what a tile's factors can count on keeping in the L2 cache
  int taps_to_pad_inputs = 9;  ///< from here on, inputs are read often enough to be worth a copy in whole sectors
};

/// Measured on an H100.
inline constexpr std::array weight_grad_table = {weight_grad_tuning{.from_capability = 75}};

/// Without tensor cores, a tap's channels are padded to a multiple of this, so that no thread's run spans two taps.
inline constexpr int column_run = 8;

/// The rows of a tile that each kernel is compiled for. The mma kernel has only its first for float at full precision,
/// and for rows that are not aligned.
inline constexpr std::array tensor_grad_heights = {64, 128};
inline constexpr std::array float_wgmma_grad_heights = {32, 64, 128};
inline constexpr std::array simt_grad_heights = {32, 64, 128};

/// On tensor cores, a strip has a vector of each row for every lane of a warp.
inline constexpr int strip_bytes = warp_size * vector_bytes;
inline constexpr int simt_grad_columns = 128;

/// The sums of the tallest tile do not fit a block's registers in double.
constexpr std::size_t simt_height_count(element_format format) { return format == element_format::f64 ? 2 : 3; }

/// A thread for each run of a group's rows in the strip. The kernel gets its launch bounds from here.
KERNELS_HOST_DEVICE constexpr block_needs simt_grad_block(element_format format) {
  return {group_rows * simt_grad_columns / column_run, format == element_format::f64 ? 1 : 2};
}

/// The tensor cores sum at most this many rows before the sum moves on to an ordinary addition, which rounds to
/// nearest. Their own additions truncate, so a longer sum would drift towards zero.
inline constexpr int rows_between_additions = 2048;

/// A block gets at least this many groups of rows, if there are so many.
inline constexpr int least_groups_per_block = 16;

/// The columns come in bands of `pitch`, one for each tap.
struct grad_columns {
  int taps = 1, pitch = 0;

  [[nodiscard]] KERNELS_HOST_DEVICE int count() const { return taps * pitch; }

  /// For a 3x3x3 kernel, bands are ordered so that each one's tap is adjacent in space to the next one's. The same rows
  /// tend to use adjacent taps, so a strip of several bands then multiplies few zeros.
  [[nodiscard]] KERNELS_HOST_DEVICE int tap_in(int band) const {
    if (taps != 27) return band;
    const int x = band / 9;
    const int y = band / 3 % 3;
    const int z = band % 3;
    return 9 * x + 3 * (x % 2 == 0 ? y : 2 - y) + ((x + y) % 2 == 0 ? z : 2 - z);
  }
};

struct weight_grad_config {
  sparse_conv_path path = sparse_conv_path::automatic;  ///< automatic if the forced kernel cannot run
  grad_columns columns = {};
  int height = 0, width = 0;
  int row_tiles = 0, strips = 0;
  int pieces = 0;            ///< shared among the strips; a piece has a block for each row tile
  bool sort_groups = false;  ///< by row, where the factors outgrow the L2 cache
  bool aligned = true;       ///< the rows that a tensor-core kernel reads are whole vectors
  bool two_parts = false;    ///< float at full precision, on tensor cores
  int shared_bytes = 0;      ///< of a block over halos

  [[nodiscard]] bool has_schedule() const {
    return pieces > 0 && path != sparse_conv_path::narrow && !is_halo_path(path);
  }
  [[nodiscard]] std::int64_t blocks() const { return std::int64_t{pieces} * row_tiles; }
  [[nodiscard]] std::int64_t partial_sums() const { return blocks() * height * width; }
};

inline bool can_run_weight_grad(sparse_conv_path path, const conv_shape& shape, const device_traits& device) {
  switch (path) {
    case sparse_conv_path::wgmma: return has_wgmma(shape, device) && (shape.may_copy || is_16_bit_format(shape.format));
    case sparse_conv_path::mma: return has_mma(shape, device);
    case sparse_conv_path::narrow:
      return has_mma(shape, device) && is_16_bit_format(shape.format) &&
             std::max(shape.in_channels, shape.out_channels) <= narrow_widths.back();
    case sparse_conv_path::halo_wgmma: return false;
    case sparse_conv_path::halo_mma: return can_run_halo_grad(shape, device);
    default: return true;
  }
}

/// In the narrow kernel a strip is one tap, and all get the same number of pieces. Rows that are not aligned have only
/// its largest tile.
inline weight_grad_config narrow_weight_grad(const conv_shape& shape, const device_traits& device) {
  const weight_grad_tuning& tuning = row_for(weight_grad_table, device);
  const auto widths = std::span(narrow_widths).last(can_align(shape) ? narrow_widths.size() : 1);
  const int width = best_width(widths, shape.in_channels, tuning.gather_columns);
  const std::int64_t turns =
      std::min<std::int64_t>(ceil_div(shape.rows, 8 * tile_rows),
                             ceil_div(tuning.narrow_blocks_per_multiprocessor * device.multiprocessors, shape.taps));
  return {.path = sparse_conv_path::narrow,
          .columns = {shape.taps, width},
          .height = best_width(widths, shape.out_channels, tuning.gather_columns),
          .width = width,
          .row_tiles = 1,
          .strips = shape.taps,
          .pieces = static_cast<int>(turns) * shape.taps,
          .aligned = can_align(shape)};
}

/// Likewise over halos, where each block has a piece of every tap.
inline weight_grad_config halo_weight_grad(const conv_shape& shape, const device_traits& device) {
  const int width = round_up(shape.in_channels, narrow_widths.front());
  return {.path = sparse_conv_path::halo_mma,
          .columns = {shape.taps, width},
          .height = round_up(shape.out_channels, narrow_widths.front()),
          .width = width,
          .row_tiles = 1,
          .strips = shape.taps,
          .pieces = halo_blocks(shape.rows, device) * shape.taps,
          .shared_bytes = halo_shared_bytes(shape, device)};
}

inline sparse_conv_path best_weight_path(const conv_shape& shape, const device_traits& device) {
  if (weight_grad_gain(shape, device) > 0) return sparse_conv_path::halo_mma;
  const auto can = [&](sparse_conv_path path) { return can_run_weight_grad(path, shape, device); };
  const weight_grad_tuning& tuning = row_for(weight_grad_table, device);
  const bool large_stem = shape.in_channels <= column_run && shape.taps > tuning.narrow_stem_taps;
  const bool many_pairs =
      shape.in_channels > column_run && usual_rows_of(shape) >= tuning.narrow_rows && shape.taps >= 27;
  const bool small =
      std::min(shape.in_channels, shape.out_channels) <= tuning.narrow_channels_beside_wgmma && !many_pairs;
  const bool wgmma = can(sparse_conv_path::wgmma);
  if (can(sparse_conv_path::narrow) && (!wgmma || (small && !large_stem))) return sparse_conv_path::narrow;
  if (wgmma) return sparse_conv_path::wgmma;
  return can(sparse_conv_path::mma) ? sparse_conv_path::mma : sparse_conv_path::simt;
}

inline std::span<const int> grad_heights(sparse_conv_path path, const conv_shape& shape) {
  if (path == sparse_conv_path::simt) return std::span(simt_grad_heights).first(simt_height_count(shape.format));
  if (path == sparse_conv_path::wgmma && shape.format == element_format::f32) return float_wgmma_grad_heights;
  return std::span(tensor_grad_heights).first(is_full_float(shape) || !can_align(shape) ? 1 : 2);
}

/// Of a tensor-core kernel. A strip that has parts of two bands sums the groups of both their taps, so a band that
/// nearly fills a strip takes all of it.
inline int band_pitch(const conv_shape& shape) {
  const int pitch = padded_pitch(shape.in_channels, shape.format);
  const int strip = strip_bytes / bytes_of(shape.format);
  return 4 * pitch > 3 * strip ? std::max(pitch, strip) : pitch;
}

/// Whether the input is copied even if it is aligned, because every other row starts in the middle of a sector.
inline bool is_worth_whole_sectors(const conv_shape& shape, const device_traits& device) {
  const int bytes = shape.in_channels * bytes_of(shape.format);
  return bytes > 2 * sector_bytes && bytes % sector_bytes != 0 &&
         shape.taps >= row_for(weight_grad_table, device).taps_to_pad_inputs;
}

inline weight_grad_config choose_weight_grad(const conv_shape& shape, const device_traits& device,
                                             sparse_conv_path path = sparse_conv_path::automatic) {
  if (path == sparse_conv_path::automatic) path = best_weight_path(shape, device);
  if (!can_run_weight_grad(path, shape, device)) return {};
  if (path == sparse_conv_path::narrow) return narrow_weight_grad(shape, device);
  if (path == sparse_conv_path::halo_mma) return halo_weight_grad(shape, device);

  const weight_grad_tuning& tuning = row_for(weight_grad_table, device);
  const bool simt = path == sparse_conv_path::simt;
  const int size = bytes_of(shape.format);
  weight_grad_config config = {
      .path = path,
      .columns = {shape.taps, simt ? round_up(shape.in_channels, column_run) : band_pitch(shape)},
      .height = best_width(grad_heights(path, shape), shape.out_channels, tuning.gather_columns),
      .width = simt ? simt_grad_columns : strip_bytes / size,
      .aligned = can_align(shape),
      .two_parts = !simt && is_full_float(shape)};
  config.row_tiles = ceil_div(shape.out_channels, config.height);
  config.strips = ceil_div(config.columns.count(), config.width);
  const std::int64_t tiles = std::int64_t{config.row_tiles} * config.strips;
  if (tiles == 0) return config;

  // One wave of blocks if that gives every tile enough of them. If not, a spare wave evens the pieces out.
  const std::int64_t wave = simt ? device.wave(simt_grad_block(shape.format)) : device.multiprocessors;
  const std::int64_t waves = tuning.least_blocks_per_tile * tiles <= wave ? 1 : ceil_div(tiles, wave) + 1;
  const std::int64_t useful = config.strips * ceil_div(shape.rows, group_rows * least_groups_per_block);
  config.pieces = static_cast<int>(std::min(waves * wave / config.row_tiles, useful));
  const int tile_channels = std::min(shape.out_channels, config.height) + std::min(shape.in_channels, config.width);
  config.sort_groups = shape.rows * tile_channels * bytes_of(shape.format) >
                       std::int64_t{device.l2_bytes} * tuning.cached_percent_of_l2 / 100;
  return config;
}

}  // namespace kernels::detail::sparse_conv
