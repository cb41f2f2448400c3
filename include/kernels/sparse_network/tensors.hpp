// Named tensors in host memory, from which a network takes its weights.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include <kernels/tensor_type.hpp>

namespace kernels {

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
