// How dyt's kernels cut up a matrix. Plain host code.
//
// Most kernels see the tensor as *lines* of `fold` rows side by side, which lets narrow and odd widths fill whole
// vectors and whole warps. A lane keeps the same positions in every line that it visits, so its channels never change.
// A *strip* is the part of a line that one warp covers. Channels first, where lines would be few or long, a team of
// lanes keeps to the *planes* of one channel instead. Nothing here depends on alignment, so neither does the order of
// any sum.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>

#include <kernels/detail/host/device_traits.hpp>
#include <kernels/detail/math.hpp>

namespace kernels::detail::dyt {

struct dyt_tuning {
  int from_capability;
  int small_backward_rows = 32, small_backward_cols = 16'384;  ///< up to these, latency bounds the backward pass
  /// A backward block's start and closing sums cost time, but so do blocks that end unevenly. So the work is cut into
  /// another wave of blocks, up to the most, whenever each block still gets this many turns.
  int turns_per_wave = 12, most_waves = 4;
};

/// Measured on an H100.
inline constexpr std::array dyt_table = {dyt_tuning{.from_capability = 75}};

inline constexpr int dyt_warps = 8;  // per block
inline constexpr int dyt_forward_resident = 4;
inline constexpr int dyt_backward_resident = 2;
inline constexpr int dyt_turn = 4;  // the lines that a backward warp takes at a time

struct dyt_lines {
  int cols, inner, width;  ///< of a row
  int fold, length;        ///< rows and positions per line
  int strips;              ///< a warp covers a strip: 32 vectors of a line
  std::int64_t full_lines;
  int last_length;  ///< of the partial line after them

  dyt_lines(std::int64_t rows, std::int64_t col_count, std::int64_t inner_count, int vector)
      : cols(static_cast<int>(col_count)), inner(static_cast<int>(inner_count)), width(cols * inner) {
    const int strip = vector * warp_size;
    // Long lines must stay many, since each position has sums of its own.
    const auto may_double = [&] { return fold < rows && fold * width <= (rows / fold >= 64 ? 1 << 28 : 1 << 15); };
    const auto wasteful = [&](int positions) {
      return positions % vector != 0 || round_up(positions, strip) - positions > positions / 32;
    };
    fold = 1;
    while (width > 0 && wasteful(fold * width) && may_double()) fold *= 2;
    length = fold * width;
    strips = ceil_div(length, strip);
    full_lines = width == 0 ? 0 : rows / fold;
    last_length = static_cast<int>(rows % fold) * width;
  }

  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t count() const { return full_lines + (last_length > 0 ? 1 : 0); }
};

inline constexpr int dyt_forward_lines = 4;  // per warp; half as many with a residual

inline constexpr int large_plane = 1024;     // elements
inline constexpr int dyt_plane_vectors = 4;  // that a lane takes at a time
inline constexpr int dyt_planes_resident = 3;

/// Whether the kernels for planes take the tensor. A lane of the others would not repay its setting up, or its sums, on
/// fewer lines than `least_lines`.
inline bool takes_planes(const dyt_lines& lines, int least_lines) {
  return lines.inner >= large_plane ||
         (lines.inner > 1 && lines.width >= 4 * large_plane && lines.count() < least_lines);
}

inline bool forward_takes_planes(const dyt_lines& lines) { return takes_planes(lines, dyt_forward_lines); }
inline bool backward_takes_planes(const dyt_lines& lines) {
  return takes_planes(lines, 64 / std::gcd(lines.inner, warp_size));
}

/// A plane is cut into `chunks`, each of which a team of 2^lane_bits lanes takes at once. `splits` teams share a
/// channel's `items`, which are the chunks of all its planes.
struct dyt_planes {
  int cols, inner, lane_bits, chunks;
  std::int64_t items, splits;

  dyt_planes(std::int64_t rows, const dyt_lines& lines, int vector) : cols(lines.cols), inner(lines.inner) {
    const int lanes = std::max(ceil_div(inner + (inner % vector == 0 ? 0 : vector - 1), vector * dyt_plane_vectors), 1);
    lane_bits = static_cast<int>(std::bit_width(static_cast<unsigned>(std::min(lanes, warp_size) - 1)));
    chunks = ceil_div(lanes, 1 << lane_bits);
    items = splits = rows * chunks;
  }

  /// The backward pass has no more teams than this for a channel, since each leaves sums.
  [[nodiscard]] std::int64_t most_splits(const device_traits& device) const {
    const int threads = row_for(dyt_table, device).most_waves *
                        device.wave({dyt_warps * warp_size, dyt_planes_resident}) * dyt_warps * warp_size;
    return std::min<std::int64_t>(items, std::max((threads >> lane_bits) / std::max(cols, 1), 1));
  }

  void share_items(const device_traits& device) {
    if (items > 0) splits = ceil_div(items, ceil_div(items, most_splits(device)));
  }

  [[nodiscard]] std::int64_t blocks() const { return ceil_div(splits * cols << lane_bits, dyt_warps * warp_size); }
};

/// Whether the forward pass is bound by latency: all its warps fit on the device at once, even with one line each.
inline bool is_small_forward(const dyt_lines& lines, const device_traits& device) {
  return lines.count() * lines.strips <= device.wave({dyt_warps * warp_size, dyt_forward_resident}) * dyt_warps;
}

/// Whether the backward pass is bound by latency, and takes the small kernel.
inline bool is_small_backward(std::int64_t rows, std::int64_t cols, std::int64_t inner, const device_traits& device) {
  const dyt_tuning& tuning = row_for(dyt_table, device);
  return inner == 1 && rows > 0 && rows <= tuning.small_backward_rows && cols <= tuning.small_backward_cols;
}

/// A backward block covers `strip_warps` adjacent strips; if it has more warps, they take further lines of the same
/// strips. `tiles` blocks cover a line, and `splits` blocks share each strip's lines. Each block leaves a partial sum
/// for every `merge` adjacent positions, which are of one channel.
struct dyt_backward_config {
  int strip_warps, tiles, splits, merge;

  dyt_backward_config(const dyt_lines& lines, const device_traits& device) {
    const dyt_tuning& tuning = row_for(dyt_table, device);
    const std::int64_t warps_worth = std::clamp<std::int64_t>(lines.count() / 2, 1, dyt_warps);
    const auto line_warps = static_cast<int>(std::bit_floor(static_cast<unsigned>(warps_worth)));
    strip_warps = dyt_warps / line_warps;
    tiles = ceil_div(lines.strips, strip_warps);
    const int wave = device.wave({dyt_warps * warp_size, dyt_backward_resident});
    const int across = std::max(tiles, 1);
    const std::int64_t turns = ceil_div(lines.count(), line_warps * dyt_turn);
    // With few channels, the second kernel has few blocks to add up all the partial sums.
    const int most_waves = lines.cols < warp_size ? 1 : tuning.most_waves;
    const auto waves =
        static_cast<int>(std::clamp<std::int64_t>(turns * across / wave / tuning.turns_per_wave, 1, most_waves));
    const int filling = waves * wave / across;
    // If whole waves cannot be filled to seven eighths, there must be enough of them for the last not to matter.
    const int wanted = filling * across * 8 >= waves * wave * 7 ? filling : ceil_div(tuning.most_waves * wave, across);
    splits = static_cast<int>(std::min<std::int64_t>(wanted, turns));
    merge = std::gcd(lines.inner, warp_size);
  }

  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t blocks() const { return std::int64_t{tiles} * splits; }
};

/// The pairs of partial sums that a backward pass leaves.
struct dyt_sum_counts {
  std::int64_t of_channels, of_scalars;
};

inline dyt_sum_counts sum_counts(const dyt_lines& lines, const dyt_backward_config& config) {
  return {std::int64_t{config.splits} * (lines.length / config.merge), config.blocks() * dyt_warps};
}

inline dyt_sum_counts sum_counts(const dyt_planes& planes) { return {planes.splits * planes.cols, planes.blocks()}; }

/// At least sum_counts for these rows, and for any fewer. Of lines, blocks are at most `most_waves` and one more split.
inline dyt_sum_counts most_sum_counts(std::int64_t rows, std::int64_t cols, std::int64_t inner, int vector,
                                      const device_traits& device) {
  const std::int64_t elements = std::min<std::int64_t>(rows, INT32_MAX) * cols * inner;
  if (elements == 0) return {};
  const dyt_lines lines(rows, cols, inner, vector);
  dyt_planes planes(std::min<std::int64_t>(rows, INT32_MAX), lines, vector);
  planes.splits = inner > 1 ? planes.most_splits(device) : 0;
  if (inner >= large_plane) return sum_counts(planes);
  const int strip = vector * warp_size;
  const std::int64_t blocks =
      std::int64_t{row_for(dyt_table, device).most_waves} * device.wave({dyt_warps * warp_size, dyt_backward_resident});
  return {std::max(std::min(blocks * strip, elements) + lines.length / std::gcd(inner, warp_size),
                   sum_counts(planes).of_channels),
          std::max((std::min(blocks, elements) + lines.strips) * dyt_warps, sum_counts(planes).of_scalars)};
}

}  // namespace kernels::detail::dyt
