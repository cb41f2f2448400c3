// Warp-level matrix products, from sm_80 on.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/device/grid.cuh>
#include <kernels/detail/format.hpp>

namespace kernels::detail::ptx {

/// Four matrices of 8 rows x 16 bytes. Lane l gives the address of row l % 8 of matrix l / 8.
KERNELS_DEVICE void load_matrices(std::uint32_t (&fragment)[4], std::uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
               : "r"(address)
               : "memory");
}

/// The same, with each matrix transposed as 8 x 8 elements of 16 bits.
KERNELS_DEVICE void load_matrices_transposed(std::uint32_t (&fragment)[4], std::uint32_t address) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
               : "=r"(fragment[0]), "=r"(fragment[1]), "=r"(fragment[2]), "=r"(fragment[3])
               : "r"(address)
               : "memory");
}

/// The transpose of a matrix of 8 x 8 elements of 16 bits, of which lane l holds two adjacent ones of row l / 4.
KERNELS_DEVICE std::uint32_t transposed_matrix(std::uint32_t pair) {
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
  return pair;
}

/// The inverse of load_matrices, or of load_matrices_transposed.
template <bool Transposed>
KERNELS_DEVICE void store_matrices(std::uint32_t address, const std::uint32_t (&fragment)[4]) {
  if constexpr (KERNELS_ARCH < 900) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t row = __shfl_sync(all_lanes, address, 8 * i + lane_index() / 4);
      const std::uint32_t pair = Transposed ? transposed_matrix(fragment[i]) : fragment[i];
      asm volatile("st.shared.b32 [%0], %1;" ::"r"(row + lane_index() % 4 * 4), "r"(pair) : "memory");
    }
  } else if constexpr (Transposed) {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(address), "r"(fragment[0]), "r"(fragment[1]), "r"(fragment[2]), "r"(fragment[3])
                 : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
                 :
                 : "r"(address), "r"(fragment[0]), "r"(fragment[1]), "r"(fragment[2]), "r"(fragment[3])
                 : "memory");
  }
}

/// a - b, for each of two elements of 16 bits.
template <class T>
KERNELS_DEVICE std::uint32_t pair_difference(std::uint32_t a, std::uint32_t b) {
  if constexpr (std::is_same_v<T, float16>) {
    asm("sub.f16x2 %0, %0, %1;" : "+r"(a) : "r"(b));
  } else {
    asm("fma.rn.bf16x2 %0, %1, %2, %0;" : "+r"(a) : "r"(b), "r"(0xbf80bf80));
  }
  return a;
}

/// The tensor cores cut a float to TF32, which shrinks every product a little. This rounds to nearest first.
KERNELS_DEVICE void round_to_tf32(std::uint32_t (&floats)[4]) {
#pragma unroll
  for (std::uint32_t& bits : floats) asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(__uint_as_float(bits)));
}

#define KERNELS_MMA(shape, type)                                                 \
  asm volatile("mma.sync.aligned." shape ".row.col.f32." type "." type           \
               ".f32 "                                                           \
               "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])      \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))

/// sums[16 x 8] += a[16 x 32 bytes] * b[8 x 32 bytes]^T; floats are cut to TF32. Lane l holds columns
/// 2 (l % 4) and the next, of rows l / 4 (sums 0 and 1) and l / 4 + 8 (sums 2 and 3).
template <class T>
KERNELS_DEVICE void mma([[maybe_unused]] float* sums, [[maybe_unused]] const std::uint32_t (&a)[4],
                        [[maybe_unused]] std::uint32_t b0, [[maybe_unused]] std::uint32_t b1) {
  if constexpr (std::is_same_v<T, float16>) {
    KERNELS_MMA("m16n8k16", "f16");
  } else if constexpr (std::is_same_v<T, bfloat16>) {
    KERNELS_MMA("m16n8k16", "bf16");
  } else if constexpr (std::is_same_v<T, float>) {
    KERNELS_MMA("m16n8k8", "tf32");
  } else if constexpr (KERNELS_ARCH >= 890) {
    static_assert(is_e4m3<T>);
    KERNELS_MMA("m16n8k32", "e4m3");
  }
}

template <class T>
KERNELS_DEVICE void mma(std::int32_t* sums, const std::uint32_t (&a)[4], std::uint32_t b0, std::uint32_t b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

#undef KERNELS_MMA

/// mma<float16>, with the sums as pairs of float16.
KERNELS_DEVICE void mma_in_float16(std::uint32_t (&sums)[2], const std::uint32_t (&a)[4], std::uint32_t b0,
                                   std::uint32_t b1) {
  asm volatile("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, %7}, {%0, %1};"
               : "+r"(sums[0]), "+r"(sums[1])
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

}  // namespace kernels::detail::ptx
