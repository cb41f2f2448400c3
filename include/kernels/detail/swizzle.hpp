// How the tensor-core kernels lay rows out in shared memory.
#pragma once

#include <kernels/detail/portability.hpp>

namespace kernels::detail {

/// The tensor-core kernels take this many bytes of each row per step: one line of the 128-byte swizzle.
inline constexpr int step_bytes = 128;

/// Where a 16-byte chunk of a row is in that swizzle.
KERNELS_HOST_DEVICE inline int swizzled_offset(int row, int chunk) { return row * step_bytes + (chunk ^ row % 8) * 16; }

}  // namespace kernels::detail
