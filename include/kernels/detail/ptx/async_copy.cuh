// cp.async, from sm_80 on: from global to shared memory, without passing through registers.
#pragma once

#include <cstdint>

#include <kernels/detail/portability.hpp>

namespace kernels::detail::ptx {

KERNELS_DEVICE std::uint32_t shared_address(const void* pointer) {
  return static_cast<std::uint32_t>(__cvta_generic_to_shared(pointer));
}

/// Where `present` is false, writes zeros and does not read `source`. Only 16-byte copies can bypass the L1 cache;
/// they also ask the L2 cache for the rest of their 256 bytes, which the next step is likely to want.
template <int Bytes = 16>
KERNELS_DEVICE void copy_or_zero(std::uint32_t target, const void* source, bool present) {
  const auto flag = static_cast<std::uint32_t>(present);
  if constexpr (Bytes == 16) {
    asm volatile(
        "{ .reg .pred absent; setp.eq.u32 absent, %2, 0; cp.async.cg.shared.global.L2::256B [%0], [%1], 16, absent; }"
        :
        : "r"(target), "l"(source), "r"(flag)
        : "memory");
  } else {
    asm volatile("{ .reg .pred absent; setp.eq.u32 absent, %2, 0; cp.async.ca.shared.global [%0], [%1], %3, absent; }"
                 :
                 : "r"(target), "l"(source), "r"(flag), "n"(Bytes)
                 : "memory");
  }
}

/// Copies 16 bytes likewise, but asks for nothing more. Where it is not `wanted` it does nothing, and takes no branch.
KERNELS_DEVICE void copy_or_zero_if(bool wanted, std::uint32_t target, const void* source, bool present) {
  asm volatile(
      "{ .reg .pred absent, wanted; setp.eq.u32 absent, %2, 0; setp.ne.u32 wanted, %3, 0;"
      "  @wanted cp.async.cg.shared.global [%0], [%1], 16, absent; }"
      :
      : "r"(target), "l"(source), "r"(static_cast<std::uint32_t>(present)), "r"(static_cast<std::uint32_t>(wanted))
      : "memory");
}

/// Ordinary accesses, by the same kind of address.
KERNELS_DEVICE void store_shared(std::uint32_t target, const std::uint32_t (&words)[4]) {
  asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};"
               :
               : "r"(target), "r"(words[0]), "r"(words[1]), "r"(words[2]), "r"(words[3])
               : "memory");
}

KERNELS_DEVICE void load_shared(std::uint32_t& first, std::uint32_t& second, std::uint32_t source) {
  asm volatile("ld.shared.v2.b32 {%0, %1}, [%2];" : "=r"(first), "=r"(second) : "r"(source) : "memory");
}

KERNELS_DEVICE void load_shared(std::uint32_t (&words)[1], std::uint32_t source) {
  asm volatile("ld.shared.b32 %0, [%1];" : "=r"(words[0]) : "r"(source) : "memory");
}

KERNELS_DEVICE void load_shared(std::uint32_t (&words)[2], std::uint32_t source) {
  load_shared(words[0], words[1], source);
}

KERNELS_DEVICE void load_shared(std::uint32_t (&words)[4], std::uint32_t source) {
  asm volatile("ld.shared.v4.b32 {%0, %1, %2, %3}, [%4];"
               : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
               : "r"(source)
               : "memory");
}

KERNELS_DEVICE void commit_copies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

/// Waits until at most `Pending` of this thread's committed groups are in flight.
template <int Pending>
KERNELS_DEVICE void wait_copies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(Pending) : "memory");
}

}  // namespace kernels::detail::ptx
