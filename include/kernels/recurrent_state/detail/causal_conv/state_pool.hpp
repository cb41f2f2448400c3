// Where the entries of the convolution's states are.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/conv_args.hpp>
#include <kernels/recurrent_state/detail/parts.hpp>

namespace kernels::detail::recurrent_state {

/// A conv_state_format with its defaults filled in.
struct state_pool {
  std::int64_t slots, length, pitch, channel_step, entry_step;

  state_pool(const conv_state_format& format, const recurrent_state_shape& shape)
      : slots(format.slots == integer::unset ? shape.sequences : format.slots),
        length(format.length == integer::unset ? shape.history : format.length),
        pitch(row_stride(format.pitch, length * channel_count(shape))),
        channel_step(format.layout == conv_state_layout::channels_first ? length : 1),
        entry_step(format.layout == conv_state_layout::channels_first ? 1 : channel_count(shape)) {}

  [[nodiscard]] KERNELS_HOST_DEVICE bool has(std::int64_t slot) const { return slot >= 0 && slot < slots; }

  template <class State>
  KERNELS_HOST_DEVICE channel_view<State> channel(State* data, std::int64_t slot, int c) const {
    return {data + slot * pitch + c * channel_step, entry_step};
  }
};

}  // namespace kernels::detail::recurrent_state
