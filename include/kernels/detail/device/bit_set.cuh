// A word as a set of up to 32 numbers.
#pragma once

#include <cstdint>

#include <kernels/detail/device/grid.cuh>

namespace kernels::detail {

/// Removes the lowest member and returns it, or -1 if there is none.
KERNELS_DEVICE int take_lowest(std::uint32_t& bits) {
  const int lowest = __ffs(static_cast<int>(bits)) - 1;
  bits &= bits - 1;
  return lowest;
}

/// The lowest `count` of the bits that are set.
KERNELS_DEVICE std::uint32_t lowest_bits(std::uint32_t bits, int count) {
  std::uint32_t rest = bits;
  for (; count > 0; --count) rest &= rest - 1;
  return bits ^ rest;
}

/// The union of the sets of each `lanes` adjacent lanes.
KERNELS_DEVICE std::uint32_t united(std::uint32_t bits, int lanes) {
  for (int distance = 1; distance < lanes; distance *= 2) bits |= __shfl_xor_sync(all_lanes, bits, distance);
  return bits;
}

}  // namespace kernels::detail
