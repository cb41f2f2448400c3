// Where the entries of the convolution's states are.
#pragma once

#include <array>
#include <cstdint>

#include <kernels/recurrent_state/conv_args.hpp>
#include <kernels/recurrent_state/detail/parts.hpp>

namespace kernels::detail::recurrent_state {

/// A conv_state_format with its defaults filled in.
struct state_pool {
  std::int64_t slots, length, pitch, channel_step, entry_step;
  conv_state_order order;

  state_pool(const conv_state_format& format, const recurrent_state_shape& shape)
      : slots(format.slots == integer::unset ? shape.sequences : format.slots),
        length(format.length == integer::unset ? shape.history : format.length),
        pitch(row_stride(format.pitch, length * channel_count(shape))),
        channel_step(format.layout == conv_state_layout::channels_first ? length : 1),
        entry_step(format.layout == conv_state_layout::channels_first ? 1 : channel_count(shape)),
        order(format.order) {}

  [[nodiscard]] KERNELS_HOST_DEVICE bool has(std::int64_t slot) const { return slot >= 0 && slot < slots; }

  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t index(std::int64_t slot, int c, std::int64_t entry = 0) const {
    return slot * pitch + c * channel_step + entry * entry_step;
  }
};

/// The rules of a format, under the name that the call gives it. Returns the extent of the pool.
inline extent check_state_format(checker& check, const conv_state_format& format, const recurrent_state_shape& shape,
                                 const std::array<const char*, 4>& names) {
  const auto [layout, order, length, pitch] = names;
  check.enumerator(layout, format.layout, conv_state_layout::history_first);
  check.enumerator(order, format.order, conv_state_order::circular);
  if (format.length != integer::unset) check.size(length, format.length, shape.history, 1 << 21);
  if (!check.ok()) return {};
  const state_pool pool(format, shape);
  const extent states = {pool.slots, pool.length * channel_count(shape), format.pitch};
  check.stride(pitch, states.stride, states.cols);
  return states;
}

}  // namespace kernels::detail::recurrent_state
