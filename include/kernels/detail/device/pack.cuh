// Runs of elements that move as 16-byte vectors where alignment allows, and one by one where it does not.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <type_traits>

#include <kernels/core.hpp>
#include <kernels/detail/format.hpp>
#include <kernels/detail/math.hpp>

namespace kernels::detail {

/// N elements, held as 32-bit words so that small ones stay packed in their registers.
template <class T, int N>
struct alignas(sizeof(T) * N < vector_bytes ? sizeof(T) * N : vector_bytes) pack {
  static_assert(sizeof(T) * N % 4 == 0);
  std::uint32_t word[sizeof(T) * N / 4];

  KERNELS_DEVICE T get(int i) const {
    if constexpr (sizeof(T) == 1) {
      return {static_cast<std::uint8_t>(word[i / 4] >> (i % 4 * 8))};
    } else if constexpr (sizeof(T) == 2) {
      return {static_cast<std::uint16_t>(word[i / 2] >> (i % 2 * 16))};
    } else if constexpr (sizeof(T) == 4) {
      return bit_cast<T>(word[i]);
    } else {
      return bit_cast<T>(word[2 * i] | std::uint64_t{word[2 * i + 1]} << 32);
    }
  }

  KERNELS_DEVICE void set(int i, T value) {
    if constexpr (sizeof(T) == 1) {
      word[i / 4] = __byte_perm(word[i / 4], value.bits, 0x3210 + ((4 - i % 4) << i % 4 * 4));
    } else if constexpr (sizeof(T) == 2) {
      word[i / 2] = __byte_perm(word[i / 2], value.bits, i % 2 == 0 ? 0x3254 : 0x5410);
    } else if constexpr (sizeof(T) == 4) {
      word[i] = bit_cast<std::uint32_t>(value);
    } else {
      word[2 * i] = static_cast<std::uint32_t>(bit_cast<std::uint64_t>(value));
      word[2 * i + 1] = static_cast<std::uint32_t>(bit_cast<std::uint64_t>(value) >> 32);
    }
  }
};

template <int N, class T>
KERNELS_DEVICE pack<T, N> load_aligned(const T* source) {
  return *reinterpret_cast<const pack<T, N>*>(source);
}

template <int N, class T>
KERNELS_DEVICE void store_aligned(T* target, const pack<T, N>& values) {
  *reinterpret_cast<pack<T, N>*>(target) = values;
}

/// store_aligned for global memory. The compiler often splits that one into words, and never this one. `Streaming` is
/// for data that is written once: it is the first to leave the cache.
template <int N, bool Streaming = false, class T>
KERNELS_DEVICE void store_global(T* target, const pack<T, N>& values) {
  constexpr int words = sizeof(values) / 4;
  if constexpr (words % 4 == 0) {
#pragma unroll
    for (int i = 0; i < words / 4; ++i) {
      const std::uint32_t* word = values.word + 4 * i;
      if constexpr (Streaming) {
        asm volatile("st.global.cs.v4.b32 [%0], {%1, %2, %3, %4};"
                     :
                     : "l"(target + i * vector_elements<T>), "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3]));
      } else {
        asm volatile("st.global.v4.b32 [%0], {%1, %2, %3, %4};"
                     :
                     : "l"(target + i * vector_elements<T>), "r"(word[0]), "r"(word[1]), "r"(word[2]), "r"(word[3])
                     : "memory");
      }
    }
  } else if constexpr (words == 2) {
    asm volatile("st.global.v2.b32 [%0], {%1, %2};" ::"l"(target), "r"(values.word[0]), "r"(values.word[1]) : "memory");
  } else {
    store_aligned<N>(target, values);
  }
}

/// The first `count` elements at `source`, then zeros. `count` may be negative, or above N.
template <int N, class T>
KERNELS_DEVICE pack<T, N> load_elements(const T* source, int count) {
  pack<T, N> values{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) values.set(i, source[i]);
  }
  return values;
}

/// load_elements, as one vector if `whole` says that the run is complete and aligned.
template <int N, class T>
KERNELS_DEVICE pack<T, N> load_run(const T* source, int count, bool whole) {
  return whole ? load_aligned<N>(source) : load_elements<N>(source, count);
}

template <int N, class T>
KERNELS_DEVICE void store_elements(T* target, const pack<T, N>& values, int count) {
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (i < count) target[i] = values.get(i);
  }
}

/// The mask of a whole run.
template <int N>
inline constexpr unsigned all_of = (1U << N) - 1;

/// The mask of a run's elements from `begin` to `end`, which may lie outside it.
template <int N>
KERNELS_DEVICE unsigned mask_between(int begin, int end) {
  const auto below = [](int limit) { return (1U << min(max(limit, 0), N)) - 1; };
  return below(end) & ~below(begin);
}

/// The elements whose bits are set in `mask`, and zeros; or all of them as one vector, if `whole`.
template <int N, class T>
KERNELS_DEVICE pack<T, N> load_masked(const T* source, unsigned mask, bool whole) {
  if (whole) return load_aligned<N>(source);
  pack<T, N> values{};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if ((mask >> i & 1U) != 0) values.set(i, source[i]);
  }
  return values;
}

template <int N, class T>
KERNELS_DEVICE void store_masked(T* target, const pack<T, N>& values, unsigned mask, bool whole) {
  if (whole) {
    store_global<N>(target, values);
    return;
  }
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if ((mask >> i & 1U) != 0) target[i] = values.get(i);
  }
}

/// Rounds N values, two per instruction where the device can.
template <class T, class Compute, int N>
KERNELS_DEVICE pack<T, N> round_pack(const Compute (&values)[N]) {
  pack<T, N> rounded{};
  if constexpr (KERNELS_ARCH >= 800 && is_16_bit<T> && is_float<Compute>) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) {
      if constexpr (std::is_same_v<T, float16>) {
        asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(rounded.word[i]) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
      } else {
        asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(rounded.word[i]) : "f"(values[2 * i + 1]), "f"(values[2 * i]));
      }
    }
  } else {
#pragma unroll
    for (int i = 0; i < N; ++i) rounded.set(i, round_to<T>(values[i]));
  }
  return rounded;
}

}  // namespace kernels::detail
