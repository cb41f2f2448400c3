// Element types as values, for the calls and files that learn them at run time. Needs no CUDA Toolkit.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <kernels/core.hpp>
#include <kernels/detail/format.hpp>

struct __nv_fp8_e4m3;  // NOLINT(*-identifier*)

namespace kernels {

/// A sign, 4 bits of exponent and 3 of fraction. Its largest value is 448, and it has a NaN but no infinity.
struct float8_e4m3 {
  std::uint8_t bits;
};

enum class tensor_type { float16, bfloat16, float32, float64, int32, int64, int8, float8_e4m3, other };

template <element T>
inline constexpr tensor_type tensor_type_of = static_cast<tensor_type>(detail::format_of<T>);

/// Calls body.operator()<T>() with the element type of a tensor_type from float16 to float64, and returns its result.
template <class Body>
auto with_element_type(tensor_type type, const Body& body) {
  if (type == tensor_type::float16) return body.template operator()<float16>();
  if (type == tensor_type::bfloat16) return body.template operator()<bfloat16>();
  if (type == tensor_type::float32) return body.template operator()<float>();
  return body.template operator()<double>();
}

/// A pointer that keeps the type of its elements. It converts from a pointer to any element type, to int8_t, or to
/// float8_e4m3 or CUDA's __nv_fp8_e4m3. `Void` is void or const void.
template <class Void>
struct typed_pointer {
  Void* data = nullptr;
  tensor_type type = tensor_type::other;

  typed_pointer() = default;
  typed_pointer(std::nullptr_t) {}
  typed_pointer(Void* first, tensor_type elements) : data(first), type(elements) {}

  template <class T, class Plain = std::remove_const_t<T>>
    requires std::is_convertible_v<T*, Void*>
  typed_pointer(T* first) : data(first) {
    if constexpr (std::is_same_v<Plain, std::int8_t>) {
      type = tensor_type::int8;
    } else if constexpr (std::is_same_v<Plain, float8_e4m3> || std::is_same_v<Plain, __nv_fp8_e4m3>) {
      type = tensor_type::float8_e4m3;
    } else {
      type = tensor_type_of<Plain>;
    }
  }
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
