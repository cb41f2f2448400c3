// Hints for the L2 cache, from sm_80 on. ptxas before 13.4 can miscompile them, so tests/matrix/cache_hints.cmake
// checks the machine code.
#pragma once

#include <cstdint>

#include <kernels/detail/portability.hpp>

namespace kernels::detail::ptx {

/// Data that is read for the last time can be the first to leave the cache.
KERNELS_DEVICE std::uint64_t cache_policy(bool leaves_first) {
  std::uint64_t first = 0, normal = 0;
  asm("createpolicy.fractional.L2::evict_first.b64 %0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0;" : "=l"(normal));
  return leaves_first ? first : normal;
}

/// copy_or_zero of 16 bytes, under such a policy.
KERNELS_DEVICE void copy_or_zero(std::uint32_t target, const void* source, bool present, std::uint64_t policy) {
  asm volatile(
      "{ .reg .pred absent; setp.eq.u32 absent, %2, 0;"
      "  cp.async.cg.shared.global.L2::cache_hint.L2::256B [%0], [%1], 16, absent, %3; }"
      :
      : "r"(target), "l"(source), "r"(static_cast<std::uint32_t>(present)), "l"(policy)
      : "memory");
}

}  // namespace kernels::detail::ptx
