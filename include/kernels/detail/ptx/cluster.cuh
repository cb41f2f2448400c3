// The blocks of a cluster, from sm_90 on. For older architectures a cluster is one block, and these do nothing.
#pragma once

#include <cstdint>

#include <kernels/core.hpp>

namespace kernels::detail::ptx {

/// Every thread of the cluster arrives, and later waits. Arriving does not wait for a thread's stores.
KERNELS_DEVICE void cluster_arrive() {
#if KERNELS_ARCH >= 900
  asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory");
#endif
}

KERNELS_DEVICE void cluster_wait() {
#if KERNELS_ARCH >= 900
  asm volatile("barrier.cluster.wait;" ::: "memory");
#endif
}

/// After a thread has initialised mbarriers. The other blocks may use them after the cluster's next barrier.
KERNELS_DEVICE void publish_mbarriers() {
#if KERNELS_ARCH >= 900
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

/// Stores a value at a shared address of the cluster's block `rank`, and counts its bytes on that block's mbarrier.
template <class Value>
KERNELS_DEVICE void send([[maybe_unused]] int rank, [[maybe_unused]] std::uint32_t target, [[maybe_unused]] Value value,
                         [[maybe_unused]] std::uint32_t mbarrier) {
#if KERNELS_ARCH >= 900
  asm("mapa.shared::cluster.u32 %0, %0, %2; mapa.shared::cluster.u32 %1, %1, %2;"
      : "+r"(target), "+r"(mbarrier)
      : "r"(rank));
  if constexpr (sizeof(Value) == 4) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b32 [%0], %1, [%2];" ::"r"(target),
                 "r"(bit_cast<std::uint32_t>(value)), "r"(mbarrier)
                 : "memory");
  } else {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.b64 [%0], %1, [%2];" ::"r"(target),
                 "l"(bit_cast<std::uint64_t>(value)), "r"(mbarrier)
                 : "memory");
  }
#endif
}

}  // namespace kernels::detail::ptx
