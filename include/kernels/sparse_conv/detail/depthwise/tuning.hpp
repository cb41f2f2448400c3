// How the depthwise kernels divide a layer. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include <kernels/detail/host/device_traits.hpp>
#include <kernels/detail/math.hpp>
#include <kernels/sparse_conv/detail/halo/tuning.hpp>

namespace kernels::detail::sparse_conv {

inline constexpr int depthwise_threads = 256, depthwise_resident = 4;

/// The entries from one row's list of taps to the next, which then starts in other banks.
inline constexpr int tap_list_pitch = warp_size + 2;

/// In the weight gradient, a block takes so many rows at a step, and each of its warps so many taps.
inline constexpr int summed_rows = 128, warp_taps = 3, summing_warps = 9, summing_resident = 3;
inline constexpr int block_taps = warp_taps * summing_warps;

struct depthwise_tuning {
  int from_capability;
  int waves;  ///< of blocks for one column tile. More even out the rows' taps; fewer reuse more of the L1 cache
};

inline constexpr std::array depthwise_table = {depthwise_tuning{.from_capability = 0, .waves = 2}};

/// A team of `across` threads takes up to a cache line of a row, 16 bytes each. With tiles that narrow, the L1 cache
/// holds a block's neighbours, and the L2 cache a tile of a large input.
struct depthwise_columns {
  int across, tiles;

  depthwise_columns(std::int64_t channels, int run) {
    constexpr int line = 8;
    const auto runs = static_cast<int>(ceil_div(channels, run));
    across = std::clamp(static_cast<int>(std::bit_ceil(static_cast<unsigned>(runs))), 2, line);
    if (across == line && 4 * round_up(runs, line) > 5 * round_up(runs, line / 2)) across = line / 2;
    tiles = ceil_div(runs, across);
  }
};

/// The blocks that share the rows of one column tile.
inline int depthwise_slices(std::int64_t rows, depthwise_columns columns, const device_traits& device) {
  const int most = row_for(depthwise_table, device).waves * device.wave({depthwise_threads, depthwise_resident});
  return static_cast<int>(std::min<std::int64_t>(ceil_div(rows, depthwise_threads / columns.across), most));
}

/// The same for the weight gradient, whose blocks all run at once.
inline int summing_slices(std::int64_t rows, std::int64_t taps, depthwise_columns columns,
                          const device_traits& device) {
  const std::int64_t most =
      device.wave({summing_warps * warp_size, summing_resident}) / (columns.tiles * ceil_div(taps, block_taps));
  return static_cast<int>(std::min(ceil_div(rows, summed_rows), std::max<std::int64_t>(most, 1)));
}

/// Over halos, two blocks share a multiprocessor if each then has room for the largest halo.
inline constexpr block_needs depthwise_halo_block = {halo_fillers + patch_groups / 2 * warp_size, 2,
                                                     least_halo_shared_bytes};
inline constexpr int depthwise_halo_head_bytes = round_up(stage_control_bytes + most_halo_taps * slot_bytes, 512);

struct depthwise_halo_grid {
  int slices, blocks, shared_bytes;  ///< so many blocks for each slice

  depthwise_halo_grid(int patches, int channels, const device_traits& device)
      : slices(ceil_div(channels, slot_channels)),
        blocks(std::min(patches, std::max(device.wave(depthwise_halo_block) / slices, 1))),
        shared_bytes(device.most_shared_bytes(device.resident_blocks(depthwise_halo_block)) / 1024 * 1024) {}
};

}  // namespace kernels::detail::sparse_conv
