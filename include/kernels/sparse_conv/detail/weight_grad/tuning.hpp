// Chooses the kernel for a weight gradient, and cuts the gradient into tiles. Plain host code.
//
// The gradient is a matrix with a row per output channel, and the input channels of all taps side by side as its
// columns. A block sums one tile of it over some of the map's rows. The columns of a tile are called a strip.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <kernels/sparse_conv/detail/forward/tuning.hpp>

namespace kernels::detail::sparse_conv {

/// A tap's channels are padded to a multiple of this, so that no run of so many columns spans two taps.
inline constexpr int column_run = 8;

/// The rows of a tile that each kernel is compiled for, and its columns.
inline constexpr std::array wgmma_grad_heights = {64, 128};
inline constexpr std::array staged_grad_heights = {32, 64, 128};
inline constexpr int wgmma_grad_columns = 256, staged_grad_columns = 128;

constexpr std::size_t staged_height_count(std::size_t element_bytes) { return element_bytes == 8 ? 2 : 3; }

/// If a tile's factors are larger than this, they do not stay in the L2 cache, and the groups are sorted by row.
inline constexpr std::int64_t cached_factor_bytes = std::int64_t{32} << 20;

/// A block gets at least this many groups of rows, if there are so many.
inline constexpr int least_groups_per_block = 16;

/// Each tap has a band among the columns.
struct grad_columns {
  int taps = 1, pitch = 0;

  [[nodiscard]] KERNELS_HOST_DEVICE int count() const { return taps * pitch; }

  /// The bands snake through a 3x3x3 kernel. The same rows tend to use adjacent taps, so a strip of several taps then
  /// multiplies few zeros.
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
  int pieces = 0;  ///< shared among the strips; a piece has a block for each row tile
  bool sort_groups = false;

  [[nodiscard]] bool has_schedule() const { return pieces > 0 && path != sparse_conv_path::narrow; }
  [[nodiscard]] std::int64_t blocks() const { return std::int64_t{pieces} * row_tiles; }
  [[nodiscard]] std::int64_t partial_sums() const { return blocks() * height * width; }
};

inline bool can_run_weight_grad(sparse_conv_path path, const conv_shape& shape, const device_traits& device) {
  if ((path == sparse_conv_path::narrow || path == sparse_conv_path::wgmma) && shape.element_bytes != 2) return false;
  if (path != sparse_conv_path::narrow) return can_run(path, shape, device);
  return can_run(sparse_conv_path::mma, shape, device) &&
         std::max(shape.in_channels, shape.out_channels) <= narrow_widths.back();
}

/// A strip is a tap, and all get the same number of pieces. Several rounds of blocks even out the taps.
inline weight_grad_config narrow_weight_grad(const conv_shape& shape, const device_traits& device) {
  const int width = best_width(narrow_widths, shape.in_channels);
  const std::int64_t turns =
      std::min<std::int64_t>(ceil_div(shape.rows, 8 * tile_rows), ceil_div(10 * device.multiprocessors, shape.taps));
  return {.path = sparse_conv_path::narrow,
          .columns = {shape.taps, width},
          .height = best_width(narrow_widths, shape.out_channels),
          .width = width,
          .row_tiles = 1,
          .strips = shape.taps,
          .pieces = static_cast<int>(turns) * shape.taps};
}

inline sparse_conv_path best_weight_path(const conv_shape& shape, const device_traits& device) {
  const auto can = [&](sparse_conv_path path) { return can_run_weight_grad(path, shape, device); };
  // The narrow kernel gathers d_output again for every tap, which wgmma beats once both sides are over 16 channels.
  const bool wgmma = can(sparse_conv_path::wgmma);
  if (can(sparse_conv_path::narrow) && (!wgmma || std::min(shape.in_channels, shape.out_channels) <= 16)) {
    return sparse_conv_path::narrow;
  }
  if (wgmma) return sparse_conv_path::wgmma;
  return can(sparse_conv_path::mma) ? sparse_conv_path::mma : sparse_conv_path::simt;
}

/// `shape.aligned` is that of input and d_output.
inline weight_grad_config choose_weight_grad(const conv_shape& shape, const device_traits& device,
                                             sparse_conv_path path = sparse_conv_path::automatic) {
  if (path == sparse_conv_path::automatic) path = best_weight_path(shape, device);
  if (!can_run_weight_grad(path, shape, device)) return {};
  if (path == sparse_conv_path::narrow) return narrow_weight_grad(shape, device);

  const bool wgmma = path == sparse_conv_path::wgmma;
  const auto heights =
      wgmma ? std::span<const int>(wgmma_grad_heights)
            : std::span(staged_grad_heights).first(staged_height_count(static_cast<std::size_t>(shape.element_bytes)));
  weight_grad_config config = {.path = path,
                               .columns = {shape.taps, round_up(shape.in_channels, column_run)},
                               .height = best_width(heights, shape.out_channels),
                               .width = wgmma ? wgmma_grad_columns : staged_grad_columns};
  config.row_tiles = ceil_div(shape.out_channels, config.height);
  config.strips = ceil_div(config.columns.count(), config.width);
  const std::int64_t tiles = std::int64_t{config.row_tiles} * config.strips;
  if (tiles == 0) return config;

  // One round of blocks if every tile can have four. With fewer, the pieces differ too much, and a spare round evens
  // them out.
  const std::int64_t resident = std::int64_t{device.multiprocessors} * (wgmma ? 1 : 2);
  const std::int64_t rounds = 4 * tiles <= resident ? 1 : ceil_div(tiles, resident) + 1;
  const std::int64_t useful = config.strips * ceil_div(shape.rows, group_rows * least_groups_per_block);
  config.pieces = static_cast<int>(std::min(rounds * resident / config.row_tiles, useful));
  const int tile_channels = std::min(shape.out_channels, config.height) + std::min(shape.in_channels, config.width);
  config.sort_groups = shape.rows * tile_channels * shape.element_bytes > cached_factor_bytes;
  return config;
}

}  // namespace kernels::detail::sparse_conv
