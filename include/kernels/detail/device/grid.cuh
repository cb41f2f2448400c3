// A thread's place in its grid, and the grid's order after the kernel before it.
#pragma once

#include <cstdint>

#include <kernels/detail/math.hpp>

#if KERNELS_ARCH != 0 && KERNELS_ARCH < 750
#error "kernels needs sm_75 or later. Name your GPU's architecture, such as -arch=sm_90a: nvcc 12 defaults to sm_52."
#endif

namespace kernels::detail {

/// Every kernel calls this before it touches global memory. From sm_90 on, a kernel is launched while the one
/// before it in the stream still runs, which hides the gap between them; here it waits for that one to finish.
/// Only then may the next kernel start, which so finds all the work before this one done.
KERNELS_DEVICE void await_previous_kernel() {
#if KERNELS_ARCH >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

KERNELS_DEVICE int thread_index() { return static_cast<int>(threadIdx.x); }
KERNELS_DEVICE int block_index() { return static_cast<int>(blockIdx.x); }
KERNELS_DEVICE int block_count() { return static_cast<int>(gridDim.x); }
KERNELS_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }
KERNELS_DEVICE int warp_index() { return static_cast<int>(threadIdx.x / warp_size); }
KERNELS_DEVICE std::int64_t grid_thread_index() { return std::int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }
KERNELS_DEVICE std::int64_t grid_thread_count() { return std::int64_t{gridDim.x} * blockDim.x; }

}  // namespace kernels::detail
