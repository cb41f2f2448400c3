// A thread's sums where wgmma alone would lose precision: long sums, and float.
#pragma once

#include <cstdint>

#include <kernels/detail/ptx/mma.cuh>
#include <kernels/detail/ptx/wgmma.cuh>
#include <kernels/sparse_conv/detail/banked_sums.cuh>
#include <kernels/sparse_conv/detail/stage_ring.cuh>
#include <kernels/sparse_conv/detail/two_parts.cuh>

namespace kernels::detail::sparse_conv {

/// Sums of floats, in TF32 or in two parts. `bank` and `finish` need every product to have ended.
template <int Count, bool TwoParts>
struct float_sums {
  float totals[1][Count] = {}, small[Count] = {};
  banked_sums<1, Count> banked;

  KERNELS_DEVICE void pin() {
    ptx::pin(totals[0]);
    if constexpr (TwoParts) ptx::pin(small);
  }

  /// Starts one instruction's depth, and waits for the one before. The other factor is in shared memory, already
  /// rounded or split: `leading` and `rest` describe it.
  KERNELS_DEVICE void add(const std::uint32_t (&floats)[4], std::uint64_t leading,
                          [[maybe_unused]] std::uint64_t rest) {
    if constexpr (TwoParts) {
      const two_parts own = two_parts::of(floats);
      ptx::wgmma_begin();
      ptx::wgmma<float>(small, own.rest, leading);
      ptx::wgmma<float>(small, own.leading, rest);
      ptx::wgmma<float>(totals[0], own.leading, leading);
    } else {
      std::uint32_t own[4] = {floats[0], floats[1], floats[2], floats[3]};
      ptx::round_to_tf32(own);
      ptx::wgmma_begin();
      ptx::wgmma<float>(totals[0], own, leading);
    }
    ptx::wgmma_commit();
    ptx::wgmma_wait<1>();
  }

  KERNELS_DEVICE void bank() { banked.bank(totals); }

  KERNELS_DEVICE void finish() {
#pragma unroll
    for (int i = 0; i < Count; ++i) totals[0][i] += TwoParts ? correction_from(small[i]) : 0;
    banked.add_to(totals);
  }
};

/// The steps before a consumer first banks its sums. A block's two do so at different times, so that the other keeps
/// the tensor cores busy.
KERNELS_DEVICE int first_burst(int interval) {
  return __shfl_sync(all_lanes, warp_index(), 0) < 8 ? interval : interval / 2;
}

/// Consumes `steps` stages of floats, and banks the sums every `interval`. A stage is `Depths` instructions deep.
/// `load(floats, k)` reads this lane's operand for one; `describe(part)` gives the other factor's leading bits or rest.
template <int Depths, class Tiling, class Sums, class Load, class Describe>
KERNELS_DEVICE void multiply_float_stages(stage_ring<Tiling>& ring, int steps, int interval, Sums& sums, Load load,
                                          Describe describe) {
#pragma unroll 1
  for (int burst = first_burst(interval);; burst = interval) {
    held_stage<warp_size> held;
    sums.pin();
#pragma unroll 1
    for (int left = min(burst, steps); left > 0; --left, ring.advance()) {
      ring.full().wait(ring.parity);
      std::uint32_t floats[2][4];
      load(floats[0], 0);
#pragma unroll
      for (int k = 0; k < Depths; ++k) {
        if (k + 1 < Depths) load(floats[(k + 1) % 2], k + 1);
        sums.add(floats[k % 2], describe(0) + 2 * k, describe(1) + 2 * k);
        if (k == 0) held.hand_back();
      }
      held = {ring.empty()};
    }
    ptx::wgmma_wait<0>();
    held.hand_back();
    sums.pin();
    steps -= burst;
    if (steps <= 0) break;
    sums.bank();
  }
  sums.finish();
}

}  // namespace kernels::detail::sparse_conv
