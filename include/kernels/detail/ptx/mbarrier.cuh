// Shared-memory barriers, from sm_80 on; those for bulk copies from sm_90. They take 32-bit shared addresses, which
// cuda::ptx does not.
#pragma once

#include <cstdint>

#include <kernels/detail/portability.hpp>

namespace kernels::detail::ptx {

struct mbarrier {
  static constexpr std::uint32_t bytes = 8;
  std::uint32_t address;

  KERNELS_DEVICE void init(std::uint32_t arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address), "r"(arrivals) : "memory");
  }

  KERNELS_DEVICE void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address) : "memory");
  }

  /// Arrives, and holds the phase open until bulk copies have delivered `count` bytes.
  KERNELS_DEVICE void arrive_expecting(std::uint32_t count) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address), "r"(count) : "memory");
  }

  /// Arrives once this thread's earlier cp.async copies have landed.
  KERNELS_DEVICE void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(address) : "memory");
  }

  /// Waits for the end of the phase of this parity. On a new barrier, parity 1 has already ended.
  KERNELS_DEVICE void wait(std::uint32_t parity) const {
    std::uint32_t done = 0;
    while (done == 0) {  // NOLINT(bugprone-infinite-loop): the asm sets it
      asm volatile(
#if KERNELS_ARCH >= 900
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2;\n"
#else
          "{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2;\n"
#endif
          "  selp.u32 %0, 1, 0, p; }"
          : "=r"(done)
          : "r"(address), "r"(parity)
          : "memory");
    }
  }
};

/// Orders ordinary accesses to shared memory with those of the copy engine and of wgmma.
KERNELS_DEVICE void fence_async_proxy() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

}  // namespace kernels::detail::ptx
