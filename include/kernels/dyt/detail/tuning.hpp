// How dyt's kernels cut up a matrix. Plain host code.
//
// Most kernels see the tensor as *lines* of `fold` rows side by side, which lets narrow and odd widths fill whole
// vectors and whole warps. A lane keeps the same positions in every line that it visits, so its channels never change.
// A *strip* is the part of a line that one warp covers. Where lines would be few or long, a team of lanes keeps to the
// *planes* of one channel instead, or if those are small, a block to a *band* of channels. Nothing here depends on
// alignment, so neither does the order of any sum.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <numeric>
#include <variant>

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

inline constexpr int dyt_warps = 8, dyt_threads = dyt_warps * warp_size;  // per block
inline constexpr int dyt_forward_resident = 4;
inline constexpr int dyt_backward_resident = 2;
inline constexpr int dyt_backward_lines = 64;  // from which a lane repays its sums
inline constexpr int dyt_turn = 4;             // the lines that a backward warp takes at a time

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
    const auto may_double = [&] {
      return fold < rows && fold * width <= (rows / fold >= dyt_backward_lines ? 1 << 28 : 1 << 15);
    };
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
inline constexpr int dyt_planes_resident = 3, dyt_bands_resident = 4;

enum class dyt_cut { lines, planes, bands };

/// A band's positions. Its vectors are one more where it is not aligned.
constexpr int band_capacity(int vector) { return (dyt_threads - 1) * vector; }

/// A lane of the kernels for lines would not repay its setting up, or its sums, on fewer than `least_lines`. They are
/// also slow where the rows are too few to fold into whole vectors.
inline bool suits_lines(const dyt_lines& lines, int vector, int least_lines) {
  return lines.inner < large_plane &&
         (lines.width < 4 * large_plane || (lines.count() >= least_lines && lines.length % vector == 0));
}

/// Whether a plane is whole vectors, or so long that its ends cost a team little.
inline bool suits_teams(const dyt_lines& lines, int vector) {
  return lines.inner % vector == 0 || lines.inner >= 16 * vector;
}

inline dyt_cut forward_cut(const dyt_lines& lines, int vector) {
  if (suits_lines(lines, vector, lines.inner > 1 ? dyt_forward_lines : 0)) return dyt_cut::lines;
  return suits_teams(lines, vector) ? dyt_cut::planes : dyt_cut::bands;
}

/// Bands repay their closing sums from the second row on, unless long planes would leave much of each empty.
inline dyt_cut backward_cut(std::int64_t rows, const dyt_lines& lines, int vector) {
  if (suits_lines(lines, vector, dyt_backward_lines)) return dyt_cut::lines;
  const bool fills_bands = 4 * lines.inner <= band_capacity(vector);
  return !fills_bands || (rows == 1 && suits_teams(lines, vector)) ? dyt_cut::planes : dyt_cut::bands;
}

/// A plane is cut into `chunks`, each of which a team of 2^lane_bits lanes takes at once. `splits` teams share a
/// channel's `items`, which are the chunks of all its planes.
struct dyt_planes {
  int cols, inner, lane_bits, chunks;
  std::int64_t items, splits;

  dyt_planes(std::int64_t rows, const dyt_lines& lines, int vector) : cols(lines.cols), inner(lines.inner) {
    const int lanes = std::max(ceil_div(inner + (inner % vector == 0 ? 0 : vector - 1), vector * dyt_plane_vectors), 1);
    lane_bits = ceil_log2(std::min(lanes, warp_size));
    chunks = ceil_div(lanes, 1 << lane_bits);
    items = splits = rows * chunks;
  }

  /// The backward pass has no more teams than this for a channel, since each leaves sums.
  [[nodiscard]] std::int64_t most_splits(const device_traits& device) const {
    const int threads =
        row_for(dyt_table, device).most_waves * device.wave({dyt_threads, dyt_planes_resident}) * dyt_threads;
    return std::min<std::int64_t>(items, std::max((threads >> lane_bits) / std::max(cols, 1), 1));
  }

  void share_items(const device_traits& device) {
    if (items > 0) splits = ceil_div(items, ceil_div(items, most_splits(device)));
  }

  [[nodiscard]] std::int64_t blocks() const { return ceil_div(splits * cols << lane_bits, dyt_threads); }
};

/// A row is cut into `count` bands of so many `channels`, and `splits` blocks share the rows of each. In the backward
/// pass, 2^lane_bits lanes add up a channel.
struct dyt_bands {
  int channels, count, lane_bits, rows;
  int most_splits = 1, rows_of_split = 1, splits = 0;

  dyt_bands(std::int64_t row_count, const dyt_lines& lines, int vector, bool leaves_sums, const device_traits& device)
      : channels(band_capacity(vector) / lines.inner),
        count(ceil_div(lines.cols, channels)),
        lane_bits(
            std::countr_zero(std::bit_floor(static_cast<unsigned>(std::clamp(dyt_threads / channels, 1, warp_size))))),
        rows(static_cast<int>(row_count)) {
    // Several waves of blocks end more evenly than one. But a block needs some rows to repay its start and its sums,
    // which without planes are as many as its positions.
    constexpr int least_rows = 10;
    const int wave = device.wave({dyt_threads, dyt_bands_resident});
    const int waves = row_for(dyt_table, device).most_waves / (leaves_sums && lines.inner == 1 ? 2 : 1);
    most_splits = std::max({std::min(wave / count, rows), std::min(waves * wave / count, rows / least_rows), 1});
    rows_of_split = std::max(ceil_div(rows, most_splits), 1);
    splits = ceil_div(rows, rows_of_split);
  }

  [[nodiscard]] std::int64_t blocks() const { return std::int64_t{splits} * count; }
};

/// Whether the forward pass is bound by latency: all its warps fit on the device at once, even with one line each.
inline bool is_small_forward(const dyt_lines& lines, const device_traits& device) {
  return lines.count() * lines.strips <= device.wave({dyt_threads, dyt_forward_resident}) * dyt_warps;
}

/// A backward pass that is bound by latency. A block takes 32 columns.
struct dyt_few_rows {
  int rows, blocks;
};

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
    const int wave = device.wave({dyt_threads, dyt_backward_resident});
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

using dyt_backward_plan = std::variant<dyt_few_rows, dyt_backward_config, dyt_planes, dyt_bands>;

inline dyt_backward_plan plan_backward(std::int64_t rows, const dyt_lines& lines, int vector,
                                       const device_traits& device) {
  const dyt_tuning& tuning = row_for(dyt_table, device);
  if (lines.inner == 1 && rows > 0 && rows <= tuning.small_backward_rows && lines.cols <= tuning.small_backward_cols)
    return dyt_few_rows{static_cast<int>(rows), ceil_div(lines.cols, warp_size)};
  const dyt_cut cut = backward_cut(rows, lines, vector);
  if (cut == dyt_cut::lines) return dyt_backward_config(lines, device);
  if (cut == dyt_cut::bands) return dyt_bands(rows, lines, vector, true, device);
  dyt_planes planes(lines.width > 0 ? rows : 0, lines, vector);
  planes.share_items(device);
  return planes;
}

/// The pairs of partial sums that a backward pass leaves.
struct dyt_sum_counts {
  std::int64_t of_channels, of_scalars;
};

inline dyt_sum_counts sum_counts(const dyt_lines& lines, const dyt_backward_plan& plan) {
  if (const auto* config = std::get_if<dyt_backward_config>(&plan))
    return {std::int64_t{config->splits} * (lines.length / config->merge), config->blocks() * dyt_warps};
  if (const auto* planes = std::get_if<dyt_planes>(&plan)) return {planes->splits * lines.cols, planes->blocks()};
  if (const auto* bands = std::get_if<dyt_bands>(&plan))
    return {bands->splits > 1 ? std::int64_t{bands->splits} * lines.cols : 0, bands->blocks()};
  return {0, std::get_if<dyt_few_rows>(&plan)->blocks};
}

/// At least sum_counts for these rows, and for any fewer. Of lines, blocks are at most `most_waves` and one more split.
inline dyt_sum_counts most_sum_counts(std::int64_t rows, std::int64_t cols, std::int64_t inner, int vector,
                                      const device_traits& device) {
  const std::int64_t counted_rows = std::min<std::int64_t>(rows, INT32_MAX), elements = counted_rows * cols * inner;
  if (elements == 0) return {};
  const dyt_lines lines(rows, cols, inner, vector);
  dyt_sum_counts most = {};
  const auto include = [&](dyt_sum_counts counts) {
    most.of_channels = std::max(most.of_channels, counts.of_channels);
    most.of_scalars = std::max(most.of_scalars, counts.of_scalars);
  };
  for (const std::int64_t few : {1, 2}) {
    const dyt_cut cut = backward_cut(few, {few, cols, inner, vector}, vector);
    if (cut == dyt_cut::planes) {
      dyt_planes planes(counted_rows, lines, vector);
      planes.splits = planes.most_splits(device);
      include(sum_counts(lines, planes));
    } else if (cut == dyt_cut::bands) {
      dyt_bands bands(std::min(counted_rows, std::int64_t{dyt_backward_lines} * lines.fold), lines, vector, true,
                      device);
      bands.splits = bands.most_splits;
      include(sum_counts(lines, bands));
    }
  }
  if (inner >= large_plane) return most;
  const std::int64_t blocks =
      std::int64_t{row_for(dyt_table, device).most_waves} * device.wave({dyt_threads, dyt_backward_resident});
  include({std::min(blocks * vector * warp_size, elements) + lines.length / std::gcd(inner, warp_size),
           (std::min(blocks, elements) + lines.strips) * dyt_warps});
  return most;
}

}  // namespace kernels::detail::dyt
