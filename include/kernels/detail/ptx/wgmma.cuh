// Warpgroup matrix products, on sm_90a only.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/format.hpp>

namespace kernels::detail::ptx {

inline constexpr int warpgroup_size = 128;

/// A descriptor has a shared address modulo this, in units of 16 bytes, as its lowest bits.
inline constexpr std::uint32_t shared_window = 1U << 18;

/// Describes rows of 128 bytes in the 128-byte swizzle, in groups of 8 rows that are 1024 bytes apart.
KERNELS_DEVICE std::uint64_t swizzled_operand(std::uint32_t address) {
  constexpr std::uint64_t swizzle_128 = std::uint64_t{1} << 62;
  constexpr std::uint64_t group_pitch = std::uint64_t{1024 / 16} << 32;
  return swizzle_128 | group_pitch | address % shared_window / 16;
}

/// Describes rows of 64 bytes in the 64-byte swizzle, where chunk c of row r is in place c ^ (r / 2 % 4).
KERNELS_DEVICE std::uint64_t half_line_operand(std::uint32_t address) {
  constexpr std::uint64_t swizzle_64 = std::uint64_t{2} << 62;
  constexpr std::uint64_t group_pitch = std::uint64_t{512 / 16} << 32;
  return swizzle_64 | group_pitch | address % shared_window / 16;
}

/// Rows of 128 bytes for wgmma_transposed, where a row is one k. Each 64 columns are a panel, `panel_bytes` from the
/// last.
KERNELS_DEVICE std::uint64_t transposed_operand(std::uint32_t address, std::uint32_t panel_bytes) {
  return swizzled_operand(address) | std::uint64_t{panel_bytes / 16} << 16;
}

/// A transposed_operand without a swizzle, in matrices of 8 x 8 that are each 128 adjacent bytes. The two along k are
/// adjacent too.
KERNELS_DEVICE std::uint64_t blocked_operand(std::uint32_t address) {
  return std::uint64_t{256 / 16} << 32 | std::uint64_t{128 / 16} << 16 | address % shared_window / 16;
}

KERNELS_DEVICE void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
KERNELS_DEVICE void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

template <int Pending>
KERNELS_DEVICE void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(Pending) : "memory");
}

/// Keeps the compiler from moving uses of `sums` across a wait, which it does not know to write them.
template <int Count>
KERNELS_DEVICE void pin(float (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+f"(sums[i])::"memory");
}

template <int Count>
KERNELS_DEVICE void pin(std::int32_t (&sums)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) asm volatile("" : "+r"(sums[i])::"memory");
}

/// Has a left factor in its registers before wgmma_begin.
KERNELS_DEVICE void pin(std::uint32_t (&words)[4]) {
  asm volatile("" : "+r"(words[0]), "+r"(words[1]), "+r"(words[2]), "+r"(words[3]));
}

template <int Registers>
KERNELS_DEVICE void release_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Registers));
}

template <int Registers>
KERNELS_DEVICE void acquire_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Registers));
}

// An asm statement must spell out each of its up to 128 accumulators.
// clang-format off
#define KERNELS_NAMES_16 \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15"
#define KERNELS_NAMES_32 KERNELS_NAMES_16 \
  ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define KERNELS_NAMES_48 KERNELS_NAMES_32 \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47"
#define KERNELS_NAMES_64 KERNELS_NAMES_48 \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define KERNELS_NAMES_80 KERNELS_NAMES_64 \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79"
#define KERNELS_NAMES_96 KERNELS_NAMES_80 \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define KERNELS_NAMES_128 KERNELS_NAMES_96 \
  ", %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111" \
  ", %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define KERNELS_FOUR(c, i) c(sums[i]), c(sums[(i) + 1]), c(sums[(i) + 2]), c(sums[(i) + 3])
#define KERNELS_SIXTEEN(c, i) \
  KERNELS_FOUR(c, i), KERNELS_FOUR(c, (i) + 4), KERNELS_FOUR(c, (i) + 8), KERNELS_FOUR(c, (i) + 12)
#define KERNELS_SUMS_16(c) KERNELS_SIXTEEN(c, 0)
#define KERNELS_SUMS_32(c) KERNELS_SUMS_16(c), KERNELS_SIXTEEN(c, 16)
#define KERNELS_SUMS_48(c) KERNELS_SUMS_32(c), KERNELS_SIXTEEN(c, 32)
#define KERNELS_SUMS_64(c) KERNELS_SUMS_48(c), KERNELS_SIXTEEN(c, 48)
#define KERNELS_SUMS_80(c) KERNELS_SUMS_64(c), KERNELS_SIXTEEN(c, 64)
#define KERNELS_SUMS_96(c) KERNELS_SUMS_80(c), KERNELS_SIXTEEN(c, 80)
#define KERNELS_SUMS_128(c) KERNELS_SUMS_96(c), KERNELS_SIXTEEN(c, 96), KERNELS_SIXTEEN(c, 112)

// `form` is the shape and the types, `rest` the operands after the sums, and `c` the sums' constraint.
#define KERNELS_WGMMA_AS(count, c, form, rest)                                               \
  asm volatile("wgmma.mma_async.sync.aligned." form " {" KERNELS_NAMES_##count "}, " rest ";" \
               : KERNELS_SUMS_##count(c) : "l"(a), "l"(b))

#define KERNELS_WGMMA_FROM_REGISTERS(count, c, form, rest)                                   \
  asm volatile("wgmma.mma_async.sync.aligned." form " {" KERNELS_NAMES_##count "}, " rest ";" \
               : KERNELS_SUMS_##count(c) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))

#define KERNELS_WGMMA(count, shape, operands, register_operands)                                                \
  template <class T>                                                                                            \
  KERNELS_DEVICE void wgmma(sum_of<T> (&sums)[count], std::uint64_t a, std::uint64_t b) {                       \
    if constexpr (std::is_same_v<T, float16>) {                                                                 \
      KERNELS_WGMMA_AS(count, "+f", shape "k16.f32.f16.f16", operands ", 1, 1, 1, 0, 0");                       \
    } else if constexpr (std::is_same_v<T, bfloat16>) {                                                         \
      KERNELS_WGMMA_AS(count, "+f", shape "k16.f32.bf16.bf16", operands ", 1, 1, 1, 0, 0");                     \
    } else if constexpr (is_e4m3<T>) {                                                                          \
      KERNELS_WGMMA_AS(count, "+f", shape "k32.f32.e4m3.e4m3", operands ", 1, 1, 1");                           \
    } else {                                                                                                    \
      KERNELS_WGMMA_AS(count, "+r", shape "k32.s32.s8.s8", operands ", 1");                                     \
    }                                                                                                           \
  }                                                                                                             \
  template <class T>                                                                                            \
  KERNELS_DEVICE void wgmma(sum_of<T> (&sums)[count], const std::uint32_t (&a)[4], std::uint64_t b) {           \
    if constexpr (std::is_same_v<T, float16>) {                                                                 \
      KERNELS_WGMMA_FROM_REGISTERS(count, "+f", shape "k16.f32.f16.f16", register_operands ", 1, 1, 1, 0");     \
    } else if constexpr (std::is_same_v<T, bfloat16>) {                                                         \
      KERNELS_WGMMA_FROM_REGISTERS(count, "+f", shape "k16.f32.bf16.bf16", register_operands ", 1, 1, 1, 0");   \
    } else if constexpr (std::is_same_v<T, float>) {                                                            \
      KERNELS_WGMMA_FROM_REGISTERS(count, "+f", shape "k8.f32.tf32.tf32", register_operands ", 1, 1, 1");       \
    } else {                                                                                                    \
      static_assert(std::is_same_v<T, int8_pair>);                                                              \
      KERNELS_WGMMA_FROM_REGISTERS(count, "+r", shape "k32.s32.s8.s8", register_operands ", 1");                \
    }                                                                                                           \
  }

/// wgmma<T>(sums, a, b): sums[64 x N] += a[64 x 32 bytes] * b[N x 32 bytes]^T, with N / 2 sums per thread. Each warp
/// has 16 of the rows, laid out as N / 8 results of mma<T> side by side.
/// `a` is in shared memory, or in registers as for mma, which must not change until it has finished. Floats, which are
/// cut to TF32, must be in registers, and e4m3 in shared memory.
KERNELS_WGMMA(16, "m64n32", "%16, %17", "{%16, %17, %18, %19}, %20")
KERNELS_WGMMA(32, "m64n64", "%32, %33", "{%32, %33, %34, %35}, %36")
KERNELS_WGMMA(48, "m64n96", "%48, %49", "{%48, %49, %50, %51}, %52")
KERNELS_WGMMA(64, "m64n128", "%64, %65", "{%64, %65, %66, %67}, %68")
KERNELS_WGMMA(80, "m64n160", "%80, %81", "{%80, %81, %82, %83}, %84")
KERNELS_WGMMA(96, "m64n192", "%96, %97", "{%96, %97, %98, %99}, %100")
KERNELS_WGMMA(128, "m64n256", "%128, %129", "{%128, %129, %130, %131}, %132")

/// sums[64 x 256] += a[16 x 64]^T * b[16 x 256], for the 16-bit types.
template <class T>
KERNELS_DEVICE void wgmma_transposed(float (&sums)[128], std::uint64_t a, std::uint64_t b) {
  if constexpr (std::is_same_v<T, float16>) {
    KERNELS_WGMMA_AS(128, "+f", "m64n256k16.f32.f16.f16", "%128, %129, 1, 1, 1, 1, 1");
  } else {
    KERNELS_WGMMA_AS(128, "+f", "m64n256k16.f32.bf16.bf16", "%128, %129, 1, 1, 1, 1, 1");
  }
}

/// sums[64 x 64] += a[64 x 16] * b[16 x 64], for the 16-bit types. `b` is a transposed_operand.
template <class T>
KERNELS_DEVICE void wgmma_by_transposed(float (&sums)[32], const std::uint32_t (&a)[4], std::uint64_t b) {
  if constexpr (std::is_same_v<T, float16>) {
    KERNELS_WGMMA_FROM_REGISTERS(32, "+f", "m64n64k16.f32.f16.f16", "{%32, %33, %34, %35}, %36, 1, 1, 1, 1");
  } else {
    KERNELS_WGMMA_FROM_REGISTERS(32, "+f", "m64n64k16.f32.bf16.bf16", "{%32, %33, %34, %35}, %36, 1, 1, 1, 1");
  }
}
// clang-format on

#undef KERNELS_WGMMA
#undef KERNELS_WGMMA_AS
#undef KERNELS_WGMMA_FROM_REGISTERS
#undef KERNELS_FOUR
#undef KERNELS_SIXTEEN
#undef KERNELS_SUMS_16
#undef KERNELS_SUMS_32
#undef KERNELS_SUMS_48
#undef KERNELS_SUMS_64
#undef KERNELS_SUMS_80
#undef KERNELS_SUMS_96
#undef KERNELS_SUMS_128
#undef KERNELS_NAMES_16
#undef KERNELS_NAMES_32
#undef KERNELS_NAMES_48
#undef KERNELS_NAMES_64
#undef KERNELS_NAMES_80
#undef KERNELS_NAMES_96
#undef KERNELS_NAMES_128

}  // namespace kernels::detail::ptx
