// A bitonic sort of one key for each thread of a block. CUB's block sorts take five times the instructions for so few.
#pragma once

#include <cstdint>

#include <kernels/detail/device/grid.cuh>

namespace kernels::detail {

/// Returns the key whose rank is the thread's number. `exchange` is shared memory.
template <int Threads>
KERNELS_DEVICE std::uint32_t sorted_in_block(std::uint32_t key, std::uint32_t (&exchange)[2][Threads]) {
  static_assert((Threads & (Threads - 1)) == 0, "the runs double in length");
  int turn = 0;
#pragma unroll
  for (int run = 2; run <= Threads; run *= 2) {
#pragma unroll
    for (int distance = run / 2; distance > 0; distance /= 2) {
      const int mirror = distance == run / 2 ? run - 1 : distance;
      std::uint32_t other = 0;
      if (mirror < warp_size) {
        other = __shfl_xor_sync(all_lanes, key, mirror);
      } else {
        exchange[turn][thread_index()] = key;
        __syncthreads();
        other = exchange[turn][thread_index() ^ mirror];
        turn ^= 1;
      }
      key = (thread_index() & distance) == 0 ? min(key, other) : max(key, other);
    }
  }
  return key;
}

}  // namespace kernels::detail
