// What every family shares: status, sizes, executors and element types. Needs no CUDA Toolkit.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <array>
#include <bit>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <limits>
#include <type_traits>

#include <kernels/detail/portability.hpp>

// The CUDA Toolkit's own types, declared so that this header need not include it.
struct CUstream_st;
struct __half;         // NOLINT(*-identifier*)
struct __nv_bfloat16;  // NOLINT(*-identifier*)

namespace kernels {

namespace detail {

/// Writes `parts` into zeroed `text`, as far as they fit before its last byte.
template <std::size_t Size>
constexpr void join(std::array<char, Size>& text, std::initializer_list<const char*> parts) {
  std::size_t length = 0;
  for (const char* part : parts) {
    for (; *part != '\0' && length + 1 < Size; ++part) text[length++] = *part;
  }
}

}  // namespace detail

enum class errc { ok, invalid_argument, workspace_too_small, unsupported, cuda_error };

/// The outcome of a call. Trivially copyable; it owns its text.
class [[nodiscard]] status {
 public:
  constexpr status() = default;

  /// A failure whose message is the concatenation of `parts`. Text that does not fit is cut.
  constexpr status(errc code, const char* argument, std::initializer_list<const char*> parts, int cuda_error = 0)
      : code_(code), cuda_error_(cuda_error) {
    detail::join(argument_, {argument});
    detail::join(message_, parts);
  }

  [[nodiscard]] constexpr bool ok() const { return code_ == errc::ok; }
  [[nodiscard]] constexpr errc code() const { return code_; }
  /// The field at fault, such as "kernel" or "workspace"; empty if there is none.
  [[nodiscard]] constexpr const char* argument() const { return argument_.data(); }
  /// "call: argument rule", or "ok".
  [[nodiscard]] constexpr const char* message() const { return ok() ? "ok" : message_.data(); }
  /// The cudaError_t behind errc::cuda_error, else 0.
  [[nodiscard]] constexpr int cuda_error() const { return cuda_error_; }

 private:
  errc code_ = errc::ok;
  int cuda_error_ = 0;
  std::array<char, 48> argument_{};
  std::array<char, 168> message_{};
};

/// A size: takes any integer type without a cast and gives int64_t. Left unset, validation refuses it.
class integer {
 public:
  static constexpr std::int64_t unset = std::numeric_limits<std::int64_t>::min();

  constexpr integer() = default;

  /// Values above the range of int64_t saturate, so that they are refused as too large.
  template <std::integral I>
  KERNELS_HOST_DEVICE constexpr integer(I value) : value_(static_cast<std::int64_t>(value)) {
    if (std::is_unsigned_v<I> && value_ < 0) value_ = INT64_MAX;
  }

  KERNELS_HOST_DEVICE constexpr operator std::int64_t() const { return value_; }

 private:
  std::int64_t value_ = unset;
};

/// Bytes that the caller owns. Any alignment will do.
struct buffer {
  void* data = nullptr;
  std::size_t bytes = 0;
};

/// Runs a call on the current device, on `stream`, with device pointers.
struct gpu {
  CUstream_st* stream = nullptr;  ///< a cudaStream_t
  buffer workspace = {};          ///< at least workspace_bytes(executor, args); its contents do not matter
};

/// Runs a call as the textbook formula, in double, on one thread, with host pointers.
struct cpu_reference {};

/// Runs the calls that have a tuned CPU version, with host pointers and without allocating. Large inputs are cut into
/// tasks, which go to `parallel_for` if it is set, else to OpenMP if it is enabled, else run in turn.
struct cpu {
  using task = void (*)(const void* work, std::int64_t index);
  /// Must call run(work, i) once for each i below `count`, on any threads, and return when all are done.
  void (*parallel_for)(void* context, std::int64_t count, task run, const void* work) = nullptr;
  void* context = nullptr;
};

/// IEEE 754 binary16.
struct float16 {
  std::uint16_t bits;
};

/// The upper half of an IEEE 754 binary32.
struct bfloat16 {
  std::uint16_t bits;
};

/// Specialise this to admit an element type whose bits are those of float, double, float16 or bfloat16:
///   template <> struct kernels::element_traits<my_half> { using format = kernels::float16; };
template <class T>
struct element_traits {};

template <class T>
  requires std::same_as<T, float> || std::same_as<T, double> || std::same_as<T, float16> || std::same_as<T, bfloat16>
struct element_traits<T> {
  using format = T;
};

template <>
struct element_traits<__half> {
  using format = float16;
};

template <>
struct element_traits<__nv_bfloat16> {
  using format = bfloat16;
};

template <class T>
using format_t = typename element_traits<T>::format;

template <class T>
concept element = sizeof(T) == sizeof(format_t<T>);

/// The type of sums: double for double, else float.
template <class T>
using compute_t = std::conditional_t<std::is_same_v<format_t<T>, double>, double, float>;

namespace detail {

/// As a struct's first member, makes positional initialisation a compile error, so that the struct can grow.
struct named_fields {
  explicit named_fields() = default;
  constexpr bool operator==(const named_fields&) const = default;
};

template <class To, class From>
KERNELS_HOST_DEVICE To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), static_cast<const void*>(&from), sizeof(To));
  return to;
}

/// Rounds to the 16-bit format that has `FractionBits` bits after the point.
template <int FractionBits>
KERNELS_HOST_DEVICE std::uint16_t round_in_software(double value) {
  constexpr int bias = (1 << (14 - FractionBits)) - 1;
  constexpr std::uint64_t one = 1;
  constexpr std::uint64_t infinity = (0x7fffU >> FractionBits) << FractionBits;
  const auto bits = bit_cast<std::uint64_t>(value);
  const std::uint64_t sign = (bits >> 48) & 0x8000U;
  const std::uint64_t fraction = bits & ((one << 52) - 1);
  const int exponent = static_cast<int>((bits >> 52) & 0x7ffU) - 1023;
  if (exponent == 1024 && fraction != 0) return 0x7fff;
  if (exponent > bias) return static_cast<std::uint16_t>(sign | infinity);

  // A subnormal result keeps fewer bits. A carry out of the fraction raises the exponent, up to infinity.
  const int kept_exponent = exponent < 1 - bias ? 1 - bias : exponent;
  const int dropped = 52 - FractionBits + kept_exponent - exponent;
  if (dropped > 53) return static_cast<std::uint16_t>(sign);
  const std::uint64_t significand = fraction | (one << 52);
  const std::uint64_t rounded = (significand + (one << (dropped - 1)) - 1 + ((significand >> dropped) & 1)) >> dropped;
  return static_cast<std::uint16_t>(sign |
                                    ((static_cast<std::uint64_t>(kept_exponent + bias - 1) << FractionBits) + rounded));
}

KERNELS_HOST_DEVICE inline float widen(float value) { return value; }
KERNELS_HOST_DEVICE inline double widen(double value) { return value; }
KERNELS_HOST_DEVICE inline float widen(bfloat16 value) { return bit_cast<float>(std::uint32_t{value.bits} << 16); }

KERNELS_HOST_DEVICE inline float widen(float16 value) {
#if KERNELS_ARCH
  float wide;
  asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(value.bits));
  return wide;
#else
  const std::uint32_t magnitude = value.bits & 0x7fffU;
  float wide = static_cast<float>(magnitude) * 0x1p-24F;
  if (magnitude >= 0x400U) wide = bit_cast<float>((magnitude << 13) + ((magnitude >= 0x7c00U ? 224U : 112U) << 23));
  return value.bits == magnitude ? wide : -wide;
#endif
}

template <class Format, class F>
KERNELS_HOST_DEVICE Format narrow(F value) {
  if constexpr (std::is_floating_point_v<Format>) {
    return static_cast<Format>(value);
  } else if constexpr (KERNELS_ARCH > 0 && std::is_same_v<F, float> && std::is_same_v<Format, float16>) {
    Format rounded{};
#if KERNELS_ARCH
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
#endif
    return rounded;
  } else if constexpr (KERNELS_ARCH >= 800 && std::is_same_v<F, float>) {
    Format rounded{};
#if KERNELS_ARCH >= 800
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(rounded.bits) : "f"(value));
#endif
    return rounded;
  } else {
    return {round_in_software<(std::is_same_v<Format, float16> ? 10 : 7)>(static_cast<double>(value))};
  }
}

}  // namespace detail

/// The exact value of an element.
template <element T>
KERNELS_HOST_DEVICE compute_t<T> to_compute(T value) {
  return detail::widen(detail::bit_cast<format_t<T>>(value));
}

/// Rounds a float or a double to an element: once, to nearest, ties to even.
template <element T, std::floating_point F>
KERNELS_HOST_DEVICE T round_to(F value) {
  return detail::bit_cast<T>(detail::narrow<format_t<T>>(value));
}

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
