// What the convolution kernels read, and how the work is numbered.
#pragma once

#include <cstdint>

#include <kernels/detail/portability.hpp>
#include <kernels/sparse_conv/detail/plan/layout.hpp>

namespace kernels::detail::sparse_conv {

/// One block's share: some channels of a tile, over some positions of the tile's tap list.
struct work_item {
  int tile = 0, column = 0;  ///< a negative tile is not in use, and neither are later ones
  int first = 0, last = 0;
  int partial = -1;  ///< which tile of partial sums it writes; negative if it writes the output
};

/// Items follow the plan's tile order, with a tile's columns side by side so that they share its rows in the cache.
struct work_list {
  const keyed_index* tile_order;
  int items, columns, column_tiles, whole_tiles, splits;
  bool alone;  ///< see conv_config

  /// Finding an item takes this one read of memory. It is a call of its own, so that a kernel can start it early.
  KERNELS_DEVICE keyed_index fetch(int item) const {
    if (item >= items) return no_tile();
    const int piece = item / column_tiles;
    return tile_order[piece < whole_tiles ? piece : whole_tiles + (piece - whole_tiles) / splits];
  }

  KERNELS_DEVICE work_item decode(int item, keyed_index tile) const {
    work_item work = {tile.index, item % column_tiles * columns, 0, listed_taps(tile),
                      item / column_tiles - whole_tiles};
    if (work.partial >= 0) {
      const int split = work.partial % splits;
      work.first = work.last * split / splits;
      work.last = work.last * (split + 1) / splits;
    }
    return work;
  }

  KERNELS_DEVICE work_item operator[](int item) const { return decode(item, fetch(item)); }
};

template <class T>
struct conv_problem {
  const T *input, *weight;
  std::int64_t input_stride;
  int weight_pitch;  ///< elements from one tap to the next
  int in_rows, in_channels, out_channels;
  bool in_half_vectors;  ///< rows that are not aligned to 16 bytes are at least aligned to 8
  plan_layout plan;
  work_list work;

  /// Takes another plan of as many tiles.
  void follow(const plan_layout& other) {
    plan = other;
    work.tile_order = other.tile_order;
  }

  KERNELS_DEVICE bool has_row(std::int32_t row) const {
    return static_cast<std::uint32_t>(row) < static_cast<std::uint32_t>(in_rows);
  }
  KERNELS_DEVICE const T* input_row(std::int32_t row) const { return input + row * input_stride; }
  KERNELS_DEVICE const T* weight_row(int out_channel, int tap) const {
    return weight + (std::int64_t{out_channel} * plan.taps + tap) * weight_pitch;
  }
};

}  // namespace kernels::detail::sparse_conv
