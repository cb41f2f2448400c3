// Sums over a warp or a block, in a fixed order. CUB has these, but costs seconds in every file that includes it.
#pragma once

#include <kernels/detail/device/grid.cuh>

namespace kernels::detail {

/// Every lane gets the sum.
template <class T>
KERNELS_DEVICE T warp_sum(T value) {
#pragma unroll
  for (int distance = warp_size / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(all_lanes, value, distance);
  return value;
}

/// The first warp gets the sum. The block is whole warps, and must synchronise between two calls.
template <class T>
KERNELS_DEVICE T block_sum(T value) {
  __shared__ T warp_sums[warp_size];
  value = warp_sum(value);
  if (lane_index() == 0) warp_sums[warp_index()] = value;
  __syncthreads();
  return warp_sum(lane_index() < static_cast<int>(blockDim.x) / warp_size ? warp_sums[lane_index()] : T{0});
}

}  // namespace kernels::detail
