// The weights of the convolution over halos: how they are arranged, and how they reach shared memory.
//
// A lane gathers 8 adjacent channels of a slot, or 4 of half a slot, but an instruction takes 2 of every 8 from it. A
// sum does not depend on the order of its channels, so the weights are put in the lanes' order.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/ptx/tensor_copy.cuh>
#include <kernels/sparse_conv/detail/halo/stages.cuh>

namespace kernels::detail::sparse_conv {

/// A layer's weights in any order of axes.
template <class T>
struct strided_weights {
  const T* data;
  std::int64_t out_stride, tap_stride, in_stride;
};

/// `arranged` is [slices, taps, columns] slots, with zeros for the channels that the layer lacks.
template <class T>
static __global__ void arrange_halo_weights(strided_weights<T> source, int outs, int taps, int ins, int columns,
                                            T* arranged) {
  const auto number = static_cast<int>(grid_thread_index());
  const int slot = number / 16, word = number % 16;
  const int column = slot % columns, tap = slot / columns % taps, slice = slot / columns / taps;
  const bool is_half = ins - slice * slot_channels <= half_slot_channels;
  const int chunk = word / 4, lane = word % 4;
  const int channel = slice * slot_channels + lane * (is_half ? 4 : 8) + 2 * chunk;
  await_previous_kernel();
  if (slice * slot_channels >= ins) return;
  pack<T, 2> pair = {};
#pragma unroll
  for (int i = 0; i < 2; ++i) {
    if (column < outs && channel + i < ins)
      pair.set(i, source.data[column * source.out_stride + tap * source.tap_stride + (channel + i) * source.in_stride]);
  }
  store_aligned<2>(arranged + (slot_offset(slot) ^ chunk * vector_bytes) / 2 + lane * 2, pair);
}

/// In shared memory.
struct weight_control {
  std::uint64_t full[most_weight_stages], empty[most_weight_stages];
};
static_assert(sizeof(weight_control) <= weight_control_bytes);

/// A warp's place in a ring of stages, each with the weights of a few of a part's taps for one slice. With no stages,
/// all the weights are loaded once, and stay.
template <class Tiling>
struct weight_ring {
  static constexpr int lanes = Tiling::wgmma ? 1 : warp_size;  ///< of a warp that fill a stage, or hand it back
  weight_control& control;
  std::uint32_t base;
  int stages, stage_taps;
  int stage = 0;
  std::uint32_t parity = 0;

  KERNELS_DEVICE void init() const {
    for (int i = 0; i < most_weight_stages; ++i) {
      ptx::mbarrier{ptx::shared_address(control.full + i)}.init(lanes);
      ptx::mbarrier{ptx::shared_address(control.empty + i)}.init(Tiling::consumer_warps * lanes);
    }
  }

  [[nodiscard]] KERNELS_DEVICE bool streams() const { return stages > 0; }
  [[nodiscard]] KERNELS_DEVICE ptx::mbarrier full() const { return {ptx::shared_address(control.full + stage)}; }
  [[nodiscard]] KERNELS_DEVICE ptx::mbarrier empty() const { return {ptx::shared_address(control.empty + stage)}; }
  [[nodiscard]] KERNELS_DEVICE int first_tap() const { return stage * stage_taps; }
  KERNELS_DEVICE void advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }

  /// A whole warp copies `count` taps. `next()` gives the number of each among the arranged ones.
  template <class Next>
  KERNELS_DEVICE void fill(const char* arranged, int count, Next next) const {
    if (Tiling::wgmma && lane_index() == 0) full().arrive_expecting(count * Tiling::tap_bytes);
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      const char* source = arranged + next() * Tiling::tap_bytes;
      const std::uint32_t target = base + (first_tap() + i) * Tiling::tap_bytes;
      if constexpr (Tiling::wgmma) {
        if (lane_index() == 0) ptx::load_bytes(target, source, Tiling::tap_bytes, full());
      } else {
#pragma unroll
        for (int first = 0; first < Tiling::tap_bytes; first += warp_size * vector_bytes) {
          const int own = first + lane_index() * vector_bytes;
          ptx::copy_or_zero(target + own, source + own, true);
        }
      }
    }
    if constexpr (!Tiling::wgmma) full().arrive_after_copies();
  }
};

/// One warp does this. If the weights stream, it learns the taps from the halos' stages, as one more of their readers.
template <class Tiling>
KERNELS_DEVICE void fill_weight_stages(weight_ring<Tiling> weights, halo_ring ring, const char* arranged, int slices,
                                       int all_taps) {
  bool ended = !weights.streams();
  if (ended) weights.fill(arranged, slices * all_taps, [tap = 0]() mutable { return tap++; });
  for (int slice = 0; !ended; slice = slice + 1 == slices ? 0 : slice + 1) {
    const halo_stage::places stage = ring.await().at;
    ring.hand_back();
    ended = stage.ends_block != 0;
    for (std::uint32_t taps = stage.taps; taps != 0; weights.advance()) {
      weights.empty().wait(weights.parity ^ 1);
      weights.fill(arranged, min(__popc(taps), weights.stage_taps),
                   [&] { return slice * all_taps + take_lowest(taps); });
    }
  }
  ptx::commit_copies();
  ptx::wait_copies<0>();
}

}  // namespace kernels::detail::sparse_conv
