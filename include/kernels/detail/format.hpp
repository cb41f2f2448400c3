// An element's format: float16, bfloat16, float or double, whatever the caller's name for the type.
#pragma once

#include <type_traits>

#include <kernels/core.hpp>

namespace kernels::detail {

/// A format as a value. Kernels are chosen by it, and not by sizeof: formats of one size need not share instructions.
enum class element_format { f16, bf16, f32, f64 };

template <class T>
inline constexpr element_format format_of = std::is_same_v<format_t<T>, float16>    ? element_format::f16
                                            : std::is_same_v<format_t<T>, bfloat16> ? element_format::bf16
                                            : std::is_same_v<format_t<T>, float>    ? element_format::f32
                                                                                    : element_format::f64;

KERNELS_HOST_DEVICE constexpr bool is_16_bit_format(element_format format) {
  return format == element_format::f16 || format == element_format::bf16;
}

constexpr int bytes_of(element_format format) {
  return is_16_bit_format(format) ? 2 : format == element_format::f32 ? 4 : 8;
}

template <class T>
inline constexpr bool is_16_bit = is_16_bit_format(format_of<T>);
template <class T>
inline constexpr bool is_bfloat16 = format_of<T> == element_format::bf16;
template <class T>
inline constexpr bool is_float = format_of<T> == element_format::f32;
template <class T>
inline constexpr bool is_double = format_of<T> == element_format::f64;

/// Kernels are instantiated per format, so __half and float16 share theirs.
template <class T>
auto* as_format(T* pointer) {
  using format = format_t<std::remove_const_t<T>>;
  return reinterpret_cast<std::conditional_t<std::is_const_v<T>, const format, format>*>(pointer);
}

}  // namespace kernels::detail
