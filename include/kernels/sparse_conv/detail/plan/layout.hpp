// What a plan holds on the GPU. Output rows are grouped into tiles; a tile lists the taps that any of its rows
// uses, and has the map again for those taps alone.
#pragma once

#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/math.hpp>
#include <kernels/detail/scan/radix_shape.hpp>

namespace kernels::detail::sparse_conv {

inline constexpr int tile_shift = 7;
inline constexpr int tile_rows = 1 << tile_shift;
inline constexpr int group_shift = 4;
inline constexpr int group_rows = 1 << group_shift;  // what one mma instruction covers
inline constexpr int tile_groups = tile_rows / group_rows;
static_assert(tile_groups + 23 <= 31, "an entry of a tap list has a bit for each group, and a tap below 2^23");

/// Fills the end of the tile order where a row count leaves tiles unused. Such tiles hold nothing.
KERNELS_HOST_DEVICE inline keyed_index no_tile() { return {0, -1}; }

/// The low digit of a tile's key is what the tile order is sorted by. The bits above it hold its number of listed taps.
KERNELS_HOST_DEVICE inline int listed_taps(keyed_index tile) { return static_cast<int>(tile.key >> radix_bits); }

/// The low bits of an entry of a tap list say which groups of rows use the tap. The bits above them hold the tap.
KERNELS_HOST_DEVICE inline int tap_of(std::int32_t entry) { return entry >> tile_groups; }

KERNELS_HOST_DEVICE inline bool uses_group(std::int32_t entry, int group) { return (entry >> group & 1) != 0; }

struct plan_layout {
  int tiles, taps;
  keyed_index* tile_order;      ///< [tiles], in the order of work
  std::int32_t* output_rows;    ///< [tiles, tile_rows]; no_neighbor pads the last tile
  std::int32_t* tap_lists;      ///< [tiles, taps]; only the listed entries are written, here and below
  std::int32_t* input_rows;     ///< [tiles, taps, tile_rows], by position in the tap list
  std::uint16_t* group_places;  ///< [tiles, tile_groups]: where a group's rows are in order of place, of radix_digits
  std::int32_t* reordered;      ///< the rows that were put in order of place: all, or none

  plan_layout(carver& memory, std::int64_t rows, std::int64_t tap_count)
      : tiles(static_cast<int>(ceil_div(rows, tile_rows))),
        taps(static_cast<int>(tap_count)),
        tile_order(memory.take<keyed_index>(tiles)),
        output_rows(memory.take<std::int32_t>(std::int64_t{tiles} * tile_rows)),
        tap_lists(memory.take<std::int32_t>(tiles * tap_count)),
        input_rows(memory.take<std::int32_t>(tiles * tap_count * tile_rows)),
        group_places(memory.take<std::uint16_t>(std::int64_t{tiles} * tile_groups)),
        reordered(memory.take<std::int32_t>(tiles > 0 ? 1 : 0)) {}

  [[nodiscard]] KERNELS_HOST_DEVICE std::int32_t* outputs_of(int tile) const {
    return output_rows + std::int64_t{tile} * tile_rows;
  }
  [[nodiscard]] KERNELS_HOST_DEVICE std::int32_t* taps_of(int tile) const {
    return tap_lists + std::int64_t{tile} * taps;
  }
  [[nodiscard]] KERNELS_HOST_DEVICE std::int32_t* inputs_of(int tile, int position) const {
    return input_rows + (std::int64_t{tile} * taps + position) * tile_rows;
  }
};

}  // namespace kernels::detail::sparse_conv
