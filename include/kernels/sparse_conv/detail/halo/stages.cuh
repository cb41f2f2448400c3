// The stages in which halos pass through shared memory, for every kernel that reads them.
//
// There is one for each part and each slice of 32 channels. It has the part's slots, its lists, and a tail: the patch's
// output rows, or for a weight gradient their d_output.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/device/bit_set.cuh>
#include <kernels/detail/device/grid.cuh>
#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/detail/ptx/mbarrier.cuh>
#include <kernels/sparse_conv/detail/halo/tuning.hpp>

namespace kernels::detail::sparse_conv {

/// What a reader is told of a stage. The addresses are in shared memory.
struct halo_stage {
  struct alignas(16) places {
    std::uint32_t slots, lists;
    std::uint32_t taps;
    std::uint16_t tail_distance;  ///< from `lists`
    std::uint8_t ends_patch, ends_block;

    [[nodiscard]] KERNELS_DEVICE std::uint32_t tail() const { return lists + tail_distance; }
  } at;
  part_taps taps;

  /// Where this lane's offsets for `group` are, in the first list of its quarter.
  [[nodiscard]] KERNELS_DEVICE std::uint32_t first_list(int group) const {
    return at.lists + taps.quarters[group / 4].first * list_bytes + lane_index() / 4 * vector_bytes + group % 4 * 4;
  }
};

/// In shared memory.
struct stage_control {
  halo_stage stages[halo_stages];
  std::uint64_t full[halo_stages], empty[halo_stages];
};
static_assert(sizeof(stage_control) <= stage_control_bytes);

/// A slice of at most so many channels fills and multiplies only the first half of each slot.
inline constexpr int half_slot_channels = slot_channels / 2;

/// A warp's place among the stages.
struct halo_ring {
  stage_control& control;
  std::uint32_t number = 0;

  /// One thread calls this, before a barrier of the block.
  KERNELS_DEVICE void init(int reading_warps) const {
    for (int i = 0; i < halo_stages; ++i) {
      full(i).init(halo_fillers + 1);
      empty(i).init(reading_warps * warp_size);
    }
  }

  /// A reader waits for the next stage, and then hands it back.
  [[nodiscard]] KERNELS_DEVICE const halo_stage& await() const {
    full(number).wait(number / halo_stages % 2);
    return control.stages[number % halo_stages];
  }
  KERNELS_DEVICE void hand_back() { empty(number++).arrive(); }

  [[nodiscard]] KERNELS_DEVICE ptx::mbarrier full(std::uint32_t stage) const {
    return {ptx::shared_address(control.full + stage % halo_stages)};
  }
  [[nodiscard]] KERNELS_DEVICE ptx::mbarrier empty(std::uint32_t stage) const {
    return {ptx::shared_address(control.empty + stage % halo_stages)};
  }
};

/// Tells the compiler that a whole warp has this value.
KERNELS_DEVICE std::uint32_t of_whole_warp(std::uint32_t value) { return __shfl_sync(all_lanes, value, 0); }

}  // namespace kernels::detail::sparse_conv
