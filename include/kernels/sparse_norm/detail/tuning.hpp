// How the norms' kernels divide a matrix. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include <kernels/detail/host/device_traits.hpp>
#include <kernels/detail/math.hpp>

namespace kernels::detail::sparse_norm {

inline constexpr int norm_threads = 256;
static_assert(norm_threads % warp_size == 0, "sums go through whole warps");

/// The blocks that a multiprocessor holds. BatchNorm does so little with a row that one keeps the memory busy if it
/// fetches ahead, and fewer blocks have fewer sums to add up.
inline constexpr int layer_resident = 3;
KERNELS_HOST_DEVICE constexpr int batch_resident(bool fetches_ahead) { return fetches_ahead ? 1 : 3; }

/// The runs of 16 bytes that a thread can have on their way from memory, of all its matrices together.
inline constexpr int ring_slots = 9;

struct norm_tuning {
  int from_capability;
  int least_steps;  ///< fewer rows for a thread would not repay loading its channels' values and adding up its sums
  int small_percent_of_l2 = 5;  ///< up to which a matrix is small: latency bounds BatchNorm on it
  int layer_stretch = 4;        ///< the steps of a block of LayerNorm's forward pass
  /// A kernel that takes sums has fewer blocks than would fit. If it starts early, they crowd onto some multiprocessors
  /// and leave others idle. Above these sizes, that costs more than a late start. Fewer backward blocks fit together.
  int early_forward_percent_of_l2 = 5, early_backward_percent_of_l2 = 20;
};

inline constexpr std::array norm_table = {norm_tuning{.from_capability = 0, .least_steps = 3}};

/// A thread keeps to one run of 16 bytes of the columns. A block covers `across` runs of `down` rows at a step, and the
/// blocks of a column tile, its `slices`, take those steps in turn, or each a `stretch` of them.
struct tiling {
  int channels, across, down, column_tiles, slices;
  int stretch = 0;

  tiling(std::int64_t rows, int columns, int runs, int threads_across, int resident, int least_steps,
         const device_traits& device)
      : channels(columns),
        across(threads_across),
        down(norm_threads / across),
        column_tiles(std::max(ceil_div(runs, across), 1)) {
    const int wave = device.wave({norm_threads, resident, norm_threads * ring_slots * vector_bytes});
    const std::int64_t worthwhile = ceil_div(rows, down * least_steps);
    slices = static_cast<int>(std::clamp<std::int64_t>(worthwhile, 1, std::max(wave / column_tiles, 1)));
  }

  /// For a pass that leaves no sums. Short blocks start in the order of their rows, so the device's reads and writes
  /// stay close together, which the memory serves faster. Blocks that last would drift apart.
  [[nodiscard]] tiling in_stretches(std::int64_t rows, int steps) const {
    tiling cut = *this;
    if (ceil_div(rows, down * steps) <= slices) return cut;
    cut.stretch = steps;
    cut.slices = static_cast<int>(ceil_div(rows, down * steps));
    return cut;
  }

  [[nodiscard]] std::int64_t blocks() const { return std::int64_t{slices} * column_tiles; }
};

/// BatchNorm cuts a small matrix into tiles of at most this many channels. Each then has so few blocks that all of them
/// can add up its sums, which saves the kernel for that.
inline constexpr int small_tile_channels = warp_size;

/// Whether a matrix is within one of the tuning's sizes.
template <class T, class Args>
bool is_within(int norm_tuning::* percent_of_l2, const Args& args, const device_traits& device) {
  const std::int64_t bytes = std::int64_t{device.l2_bytes} * (row_for(norm_table, device).*percent_of_l2) / 100;
  return args.rows * args.channels <= bytes / std::int64_t{sizeof(T)};
}

/// Tiles of equal width, of at most a channel per thread.
template <class T>
tiling batch_tiling(std::int64_t rows, std::int64_t channels, bool whole_runs, bool small,
                    const device_traits& device) {
  const int runs = std::max(ceil_div(static_cast<int>(channels), vector_elements<T>), 1);
  const int tiles = ceil_div(runs, (small ? small_tile_channels : norm_threads) / vector_elements<T>);
  return {rows,
          static_cast<int>(channels),
          runs,
          ceil_div(runs, tiles),
          batch_resident(whole_runs && device.instructions.mma),
          small ? 1 : row_for(norm_table, device).least_steps,
          device};
}

/// A row's threads add up their values by shuffles, so they are a power of two. A row that is wider than a block has
/// several tiles. Blocks that leave sums run long, and the more there are, the further they drift apart in memory. So
/// they are fewer, unless their warps wait for each other or many lanes idle.
template <class T>
tiling layer_tiling(std::int64_t rows, std::int64_t channels, bool leaves_sums, const device_traits& device) {
  const int runs = ceil_div(static_cast<int>(channels), vector_elements<T>);
  const auto across = static_cast<int>(std::bit_ceil(static_cast<unsigned>(runs)));
  const int resident =
      leaves_sums && across <= warp_size && 4 * runs > 3 * across ? layer_resident - 1 : layer_resident;
  return {rows,     static_cast<int>(channels),
          runs,     std::min(across, norm_threads),
          resident, row_for(norm_table, device).least_steps,
          device};
}

}  // namespace kernels::detail::sparse_norm
