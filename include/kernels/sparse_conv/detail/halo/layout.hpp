// What a plan with halos holds beside its tiles.
//
//   patch   256 output rows that are close in space
//   quarter 64 of those, which wgmma multiplies at once
//   halo    the distinct input rows that a patch reads. A kernel copies them to shared memory once, and not once a tap
//   slot    32 channels of one of those rows, in shared memory
//   part    some adjacent taps of a patch, with their halo. A patch has several only if its halo would not fit
#pragma once

#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/math.hpp>
#include <kernels/sparse_conv/detail/plan/layout.hpp>

namespace kernels::detail::sparse_conv {

inline constexpr int patch_rows = 256, patch_groups = patch_rows / group_rows;
inline constexpr int quarter_rows = patch_rows / 4;
inline constexpr int most_halo_taps = 27;
inline constexpr int slot_channels = 32, slot_bytes = 64;

/// The first two slots hold zeros, for the neighbours that do not exist. They lie in different banks.
inline constexpr int zero_slots = 2, most_slots = 672;
static_assert(zero_slots + 2 * patch_rows <= most_slots, "any two taps must fit one part");
static_assert(most_slots * slot_bytes <= 1 << 16, "an offset has 16 bits");

/// What a block needs for the largest halo and some weights. Every GPU from sm_80 on has it.
inline constexpr int least_halo_shared_bytes = 99 * 1024;

/// Where a slot's first 16 bytes are. Chunk c is at this offset ^ 16 c, which is the 64-byte swizzle.
KERNELS_HOST_DEVICE constexpr int slot_offset(int slot) { return slot * slot_bytes + slot / 2 % 4 * vector_bytes; }

/// A list has the slot_offset of each of a quarter's rows under one tap. This is a row's place in it. Rows 8 apart
/// share a lane of an mma instruction, and so a word; that lane's words of all four groups are one vector.
KERNELS_HOST_DEVICE constexpr int list_place(int row) { return row % 8 * 8 + row % quarter_rows / 8; }

inline constexpr int list_bytes = quarter_rows * sizeof(std::uint16_t);

struct alignas(16) part_outline {
  std::int32_t patch;
  std::uint32_t taps;  ///< a bit for each that any row has
  std::uint16_t slots, lists;
  std::uint16_t earlier_taps;  ///< how many the patch's earlier parts have. The part's arrays start after theirs
  std::uint16_t is_last;
};

/// A quarter has a list for each of its taps, in their order.
struct alignas(8) quarter_lists {
  std::uint32_t taps, first;
};

struct alignas(16) part_taps {
  quarter_lists quarters[4];
  std::uint32_t of_groups[patch_groups];
};

struct halo_part {
  part_outline outline;
  part_taps taps;
};

struct halo_layout {
  int patches, taps;
  const std::int32_t* used_rows;  ///< [1]
  /// [1]: 1 if the quarters multiply many more zeros than the tiles do, and else 0. Layers that gain little from halos
  /// then leave the work to tiles.
  std::int32_t* are_sparse;
  keyed_index* standby_order;  ///< [tiles]: the tile order if so, and else no tiles
  part_outline* order;         ///< [patches]: the first part of each, in the order of work
  std::int32_t* output_rows;   ///< [patches, patch_rows]; no_neighbor pads the last patch
  halo_part* parts;            ///< [patches, most_parts()]
  std::int32_t* input_rows;    ///< [patches, taps * patch_rows]: those of a part's slots, after the zeros
  std::uint16_t* lists;        ///< [patches, taps * patch_rows]

  /// It follows the tiles in a plan's storage. All the rows of such a plan were put in order of place.
  halo_layout(carver& memory, const plan_layout& tiles, std::int64_t rows)
      : patches(static_cast<int>(ceil_div(rows, patch_rows))),
        taps(tiles.taps),
        used_rows(tiles.reordered),
        are_sparse(memory.take<std::int32_t>(patches > 0 ? 1 : 0)),
        standby_order(memory.take<keyed_index>(patches > 0 ? tiles.tiles : 0)),
        order(memory.take<part_outline>(patches)),
        output_rows(memory.take<std::int32_t>(std::int64_t{patches} * patch_rows)),
        parts(memory.take<halo_part>(std::int64_t{patches} * most_parts())),
        input_rows(memory.take<std::int32_t>(std::int64_t{patches} * taps * patch_rows)),
        lists(memory.take<std::uint16_t>(std::int64_t{patches} * taps * patch_rows)) {}

  [[nodiscard]] KERNELS_HOST_DEVICE int most_parts() const { return (taps + 1) / 2; }
  [[nodiscard]] KERNELS_HOST_DEVICE std::int32_t* outputs_of(int patch) const {
    return output_rows + std::int64_t{patch} * patch_rows;
  }
  [[nodiscard]] KERNELS_HOST_DEVICE halo_part* parts_of(int patch) const {
    return parts + std::int64_t{patch} * most_parts();
  }
  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t start_of(const part_outline& part) const {
    return (std::int64_t{part.patch} * taps + part.earlier_taps) * patch_rows;
  }
};

/// All of a plan's storage.
struct plan_storage {
  plan_layout tiles;
  halo_layout halos;

  plan_storage(carver& memory, std::int64_t rows, std::int64_t taps, bool has_halos)
      : tiles(memory, rows, taps), halos(memory, tiles, has_halos ? rows : 0) {}
};

}  // namespace kernels::detail::sparse_conv
