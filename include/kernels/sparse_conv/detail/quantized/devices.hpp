// Which devices multiply which codes. Plain host code.
#pragma once

#include <kernels/detail/host/checker.hpp>
#include <kernels/detail/host/device_traits.hpp>
#include <kernels/tensor_type.hpp>

namespace kernels::detail::sparse_conv {

inline void check_format(checker& check, const char* name, tensor_type type, const device_traits& device) {
  check.require(type != tensor_type::int8 || device.instructions.mma, name,
                "is int8, which needs a GPU of sm_80 or later, and code that was compiled for one", errc::unsupported);
  check.require(type != tensor_type::float8_e4m3 || device.instructions.e4m3, name,
                "is fp8, which needs a GPU of sm_89 or later, and code that was compiled for one", errc::unsupported);
}

}  // namespace kernels::detail::sparse_conv
