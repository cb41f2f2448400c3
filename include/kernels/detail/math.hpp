// Small arithmetic for host and device code, where std::min and std::bit_cast need a compiler flag.
#pragma once

#include <bit>
#include <cstdint>
#include <initializer_list>

#include <kernels/core.hpp>

namespace kernels::detail {

inline constexpr int warp_size = 32;
inline constexpr unsigned all_lanes = 0xffffffffU;

/// The widest access to memory.
inline constexpr int vector_bytes = 16;

template <class T>
inline constexpr int vector_elements = vector_bytes / static_cast<int>(sizeof(T));

/// For value >= 0 and divisor > 0. Does not overflow.
template <class I, class J>
KERNELS_HOST_DEVICE constexpr I ceil_div(I value, J divisor) {
  return static_cast<I>(value / static_cast<I>(divisor) + (value % static_cast<I>(divisor) != 0 ? 1 : 0));
}

template <class I, class J>
KERNELS_HOST_DEVICE constexpr I round_up(I value, J multiple) {
  return ceil_div(value, multiple) * static_cast<I>(multiple);
}

/// The exponent of the least power of two that is at least `count`, which is positive.
constexpr int ceil_log2(int count) { return static_cast<int>(std::bit_width(static_cast<unsigned>(count - 1))); }

KERNELS_HOST_DEVICE inline bool is_aligned(const void* pointer, std::uintptr_t bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

/// The largest power of two, up to 16, that divides every address and every length of elements, in bytes.
inline int common_alignment(std::initializer_list<const void*> pointers, std::initializer_list<std::int64_t> lengths,
                            std::size_t element_bytes) {
  std::uint64_t bits = 16;
  for (const void* pointer : pointers) bits |= reinterpret_cast<std::uintptr_t>(pointer);
  for (const std::int64_t length : lengths) bits |= static_cast<std::uint64_t>(length) * element_bytes;
  return 1 << std::countr_zero(bits);
}

}  // namespace kernels::detail
