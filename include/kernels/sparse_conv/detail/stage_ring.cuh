// A ring of stages in shared memory, between warps that fill them and warpgroups that multiply them with wgmma.
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>
#include <kernels/detail/ptx/mbarrier.cuh>
#include <kernels/detail/ptx/wgmma.cuh>

namespace kernels::detail::sparse_conv {

/// A producer's or a consumer's place in the ring. Both visit the stages in the same order, and carry on from one work
/// item to the next.
template <class Tiling>
struct stage_ring {
  std::uint32_t base;
  std::uint32_t stage = 0, parity = 0;

  /// Where the two matrices that a stage multiplies are.
  KERNELS_DEVICE std::uint32_t left() const { return base + stage * Tiling::stage_bytes; }
  KERNELS_DEVICE std::uint32_t right() const { return left() + Tiling::left_bytes; }
  KERNELS_DEVICE ptx::mbarrier full() const {
    return {base + Tiling::barrier_offset + stage * 2 * ptx::mbarrier::bytes};
  }
  KERNELS_DEVICE ptx::mbarrier empty() const { return {full().address + ptx::mbarrier::bytes}; }
  KERNELS_DEVICE void advance(std::uint32_t count = 1) {
    stage += count;
    if (stage >= Tiling::stages) {
      stage = count == 1 ? 0 : stage - Tiling::stages;
      parity ^= 1;
    }
  }

  /// The whole block calls this first. `lanes` is that of the consumers' held_stage.
  KERNELS_DEVICE void init(std::uint32_t arrivals_to_fill, int lanes = 1) const {
    if (thread_index() < Tiling::stages) {
      const stage_ring own = {base, threadIdx.x};
      own.full().init(arrivals_to_fill);
      own.empty().init(Tiling::consumer_warps * lanes);
      ptx::fence_async_proxy();
    }
    __syncthreads();
  }
};

/// The stage that a consumer warp has read last, and whose products may still be in flight. Where only wgmma reads
/// the stage, one lane hands it back for the warp. Lanes that read it themselves each do so.
template <int Lanes = 1>
struct held_stage {
  ptx::mbarrier empty{0};

  KERNELS_DEVICE void hand_back() const {
    if (empty.address != 0 && lane_index() < Lanes) empty.arrive();
  }
};

/// Consumes `steps` stages. For each, `prepare()` runs before the wait, and returns a function that issues its
/// products as one group. One step's products stay in flight while the next is issued, so a stage is handed back a step
/// late.
template <class Tiling, class Sum, int Blocks, int Count, class Prepare>
KERNELS_DEVICE void multiply_stages(stage_ring<Tiling>& ring, int steps, Sum (&sums)[Blocks][Count], Prepare prepare) {
  held_stage<> held;
#pragma unroll
  for (int block = 0; block < Blocks; ++block) ptx::pin(sums[block]);
#pragma unroll 1
  for (; steps > 0; --steps) {
    const auto issue = prepare();
    ring.full().wait(ring.parity);
    ptx::fence_async_proxy();
    issue();
    ptx::wgmma_wait<1>();
    held.hand_back();
    held = {ring.empty()};
    ring.advance();
  }
  ptx::wgmma_wait<0>();
  held.hand_back();
#pragma unroll
  for (int block = 0; block < Blocks; ++block) ptx::pin(sums[block]);
}

}  // namespace kernels::detail::sparse_conv
