// An element's format: float16, bfloat16, float or double, whatever the caller's name for the type.
#pragma once

#include <type_traits>

#include <kernels/core.hpp>

namespace kernels::detail {

/// Kernels are instantiated per format, so __half and float16 share theirs.
template <class T>
auto* as_format(T* pointer) {
  using format = format_t<std::remove_const_t<T>>;
  return reinterpret_cast<std::conditional_t<std::is_const_v<T>, const format, format>*>(pointer);
}

}  // namespace kernels::detail
