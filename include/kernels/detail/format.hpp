// An element's format, whatever the caller's name for the type.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/core.hpp>

namespace kernels::detail {

/// A format as a value. Kernels are chosen by it, and not by sizeof: formats of one size need not share instructions.
/// Users' types have one of the first four.
enum class element_format { f16, bf16, f32, f64, code, int8_pair, e4m3_pair };

/// A value of 8 bits, where its format does not matter.
struct code {
  std::uint8_t bits;
};

/// Two adjacent codes. The tensor cores take them in the same places as one value of 16 bits, so they move as that
/// does.
template <element_format Format>
struct code_pair {
  std::uint16_t bits;
};

using int8_pair = code_pair<element_format::int8_pair>;
using e4m3_pair = code_pair<element_format::e4m3_pair>;

}  // namespace kernels::detail

template <>
struct kernels::element_traits<kernels::detail::code> {
  using format = detail::code;
};

template <kernels::detail::element_format Format>
struct kernels::element_traits<kernels::detail::code_pair<Format>> {
  using format = detail::code_pair<Format>;
};

namespace kernels::detail {

/// It does not compile for a type that is none of these.
template <class Format>
constexpr element_format named_format() {
  if constexpr (std::is_same_v<Format, float16>) {
    return element_format::f16;
  } else if constexpr (std::is_same_v<Format, bfloat16>) {
    return element_format::bf16;
  } else if constexpr (std::is_floating_point_v<Format>) {
    return sizeof(Format) == sizeof(float) ? element_format::f32 : element_format::f64;
  } else if constexpr (std::is_same_v<Format, code>) {
    return element_format::code;
  } else {
    static_assert(std::is_same_v<Format, int8_pair> || std::is_same_v<Format, e4m3_pair>,
                  "an element's format must be float16, bfloat16, float or double");
    return std::is_same_v<Format, int8_pair> ? element_format::int8_pair : element_format::e4m3_pair;
  }
}

template <class T>
inline constexpr element_format format_of = named_format<format_t<T>>();

KERNELS_HOST_DEVICE constexpr bool is_16_bit_format(element_format format) {
  return format == element_format::f16 || format == element_format::bf16;
}

KERNELS_HOST_DEVICE constexpr bool is_pair_format(element_format format) {
  return format == element_format::int8_pair || format == element_format::e4m3_pair;
}

constexpr int bytes_of(element_format format) {
  if (is_16_bit_format(format) || is_pair_format(format)) return 2;
  return format == element_format::code ? 1 : format == element_format::f32 ? 4 : 8;
}

template <class T>
inline constexpr bool is_16_bit = is_16_bit_format(format_of<T>);
template <class T>
inline constexpr bool is_bfloat16 = format_of<T> == element_format::bf16;
template <class T>
inline constexpr bool is_float = format_of<T> == element_format::f32;
template <class T>
inline constexpr bool is_double = format_of<T> == element_format::f64;
template <class T>
inline constexpr bool is_pair = is_pair_format(format_of<T>);
template <class T>
inline constexpr bool is_e4m3 = format_of<T> == element_format::e4m3_pair;

/// What the tensor cores sum products of T in.
template <class T>
using sum_of = std::conditional_t<format_of<T> == element_format::int8_pair, std::int32_t, float>;

/// Kernels are instantiated per format, so __half and float16 share theirs.
template <class T>
auto* as_format(T* pointer) {
  using format = format_t<std::remove_const_t<T>>;
  return reinterpret_cast<std::conditional_t<std::is_const_v<T>, const format, format>*>(pointer);
}

}  // namespace kernels::detail
