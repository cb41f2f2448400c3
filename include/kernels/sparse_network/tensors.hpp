// Named tensors in host memory, from which a network takes its weights.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <kernels/core.hpp>
#include <kernels/detail/format.hpp>

namespace kernels {

enum class tensor_type { float16, bfloat16, float32, float64, int32, int64, other };

template <element T>
inline constexpr tensor_type tensor_type_of = static_cast<tensor_type>(detail::format_of<T>);

/// Calls body.operator()<T>() with the element type of a floating-point tensor_type, and returns its result.
template <class Body>
auto with_element_type(tensor_type type, const Body& body) {
  if (type == tensor_type::float16) return body.template operator()<float16>();
  if (type == tensor_type::bfloat16) return body.template operator()<bfloat16>();
  if (type == tensor_type::float32) return body.template operator()<float>();
  return body.template operator()<double>();
}

struct named_tensor {
  std::string name;
  tensor_type type = tensor_type::float32;
  std::vector<std::int64_t> shape = {};
  const void* data = nullptr;  ///< on the host; packed, row-major, at any alignment
};

/// The order of a convolution's weights. A grid of fewer axes has as many kernel sizes.
enum class weight_layout {
  native,   ///< [out, kx, ky, kz, in]
  spconv,   ///< the same, but a layer of one tap and no stride is stored in that shape and used as [in, out]
  pytorch,  ///< [out, in, kx, ky, kz]; for a transposed or an inverse layer, [in, out, kx, ky, kz]
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
