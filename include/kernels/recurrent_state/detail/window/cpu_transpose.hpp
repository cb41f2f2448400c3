// Transposes a tile on the CPU through a buffer that stays in the cache, so that memory sees only long runs.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace kernels::detail::recurrent_state {

/// A tile's sides, in bytes.
inline constexpr int cpu_source_run = 1024;
inline constexpr int cpu_target_run = 512;

#if defined(__SSE2__) && !defined(__CUDA_ARCH__)
/// Interleaving the first half of the rows with the second, log2(side) times, transposes them.
template <class T, std::size_t... I>
void transpose_in_registers(const T* source, std::int64_t source_stride, T* target, std::int64_t target_stride,
                            std::index_sequence<I...>) {
  constexpr std::size_t side = sizeof...(I);
  const auto mix = [](bool low, __m128i a, __m128i b) {
    if (low)
      return side == 8 ? _mm_unpacklo_epi16(a, b) : side == 4 ? _mm_unpacklo_epi32(a, b) : _mm_unpacklo_epi64(a, b);
    return side == 8 ? _mm_unpackhi_epi16(a, b) : side == 4 ? _mm_unpackhi_epi32(a, b) : _mm_unpackhi_epi64(a, b);
  };
  __m128i rows[] = {_mm_loadu_si128(reinterpret_cast<const __m128i*>(source + I * source_stride))...};
  const auto interleave = [&] {
    const __m128i mixed[] = {mix(I % 2 == 0, rows[I / 2], rows[I / 2 + side / 2])...};
    ((rows[I] = mixed[I]), ...);
  };
  interleave();
  if constexpr (side >= 4) interleave();
  if constexpr (side >= 8) interleave();
  (_mm_storeu_si128(reinterpret_cast<__m128i*>(target + I * target_stride), rows[I]), ...);
}
#endif

/// A square of 16 bytes a side.
template <class T>
void transpose_square(const T* source, std::int64_t source_stride, T* target, std::int64_t target_stride) {
  constexpr int side = 16 / sizeof(T);
#if defined(__SSE2__) && !defined(__CUDA_ARCH__)
  transpose_in_registers(source, source_stride, target, target_stride, std::make_index_sequence<side>{});
#else
  for (int i = 0; i < side * side; ++i)
    target[i / side * target_stride + i % side] = source[i % side * source_stride + i / side];
#endif
}

inline void prefetch_run([[maybe_unused]] const void* data, [[maybe_unused]] std::size_t bytes) {
#if defined(__GNUC__) && !defined(__CUDA_ARCH__)
  for (std::size_t i = 0; i < bytes + 63; i += 64)
    __builtin_prefetch(static_cast<const char*>(data) + std::min(i, bytes - 1));
#endif
}

/// target[j, i] = source[i, j], for at most cpu_target_run bytes of rows by cpu_source_run bytes of columns.
template <class T>
void transpose_tile(const T* source, std::int64_t source_stride, T* target, std::int64_t target_stride, int rows,
                    int cols) {
  constexpr int side = 16 / sizeof(T);
  constexpr int pitch = (cpu_target_run + 16) / sizeof(T);  // not a power of two, which would crowd the cache's sets
  constexpr int ahead = 8;                                  // rows
  alignas(64) T buffer[cpu_source_run / sizeof(T) * pitch];
  for (int i = 0; i < rows; i += side) {
    for (int next = i + ahead; next < std::min(i + ahead + side, rows); ++next)
      prefetch_run(source + next * source_stride, cols * sizeof(T));
    int j = 0;
    for (; i + side <= rows && j + side <= cols; j += side)
      transpose_square(source + i * source_stride + j, source_stride, buffer + j * pitch + i, pitch);
    for (; j < cols; ++j) {
      for (int k = i; k < std::min(i + side, rows); ++k) buffer[j * pitch + k] = source[k * source_stride + j];
    }
  }
  for (int j = 0; j < cols; ++j) {
    if (j + ahead < cols) prefetch_run(target + (j + ahead) * target_stride, rows * sizeof(T));
    std::memcpy(target + j * target_stride, buffer + j * pitch, rows * sizeof(T));
  }
}

}  // namespace kernels::detail::recurrent_state
