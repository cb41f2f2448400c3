// How gated_delta_step shares a key head among blocks. Plain host code.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/detail/host/device_traits.hpp>
#include <kernels/detail/math.hpp>
#include <kernels/recurrent_state/gated_delta_args.hpp>

namespace kernels::detail::recurrent_state {

inline constexpr int largest_cluster = 8;

/// The head size of the published models. Keys up to this size have a kernel, and larger ones another.
inline constexpr int usual_head = 128;

/// Value heads share their key head's convolution state, so a key head is one cluster of blocks. Its value heads are
/// dealt to `owners`, and each is cut into `splits` ranges of values if the device has room.
struct delta_partition {
  int owners = 1, splits = 1, values_of_split;

  /// A warp holds `unit` values of a state at a time. The device can place a cluster of `fitting_blocks`.
  delta_partition(const gated_delta_shape& shape, int unit, const device_traits& device, int fitting_blocks,
                  bool may_split = true) {
    const std::int64_t clusters = shape.sequences * shape.key_heads;
    const int most_blocks = std::clamp(fitting_blocks, 1, largest_cluster);
    owners = most_blocks;
    while (shape.value_heads / shape.key_heads % owners != 0) --owners;
    while (may_split && 2 * blocks() <= most_blocks && 2 * blocks() * clusters <= device.multiprocessors &&
           2 * splits * unit <= shape.value_size)
      splits *= 2;
    values_of_split = round_up(ceil_div(static_cast<int>(shape.value_size), splits), unit);
  }

  [[nodiscard]] KERNELS_HOST_DEVICE int blocks() const { return owners * splits; }
};

}  // namespace kernels::detail::recurrent_state
