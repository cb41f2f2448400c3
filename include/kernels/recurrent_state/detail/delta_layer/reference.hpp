// gated_delta_forward on the CPU: the recurrence in double, one head and one token at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <kernels/recurrent_state/detail/delta_layer/validate.hpp>
#include <kernels/recurrent_state/detail/gated_delta/reference_rule.hpp>
#include <kernels/recurrent_state/detail/slot_conflicts/reference.hpp>

namespace kernels {
namespace detail::recurrent_state {

/// One value head of one sequence.
template <class T, class State>
struct reference_head : reference_sequence {
  const gated_delta_layer<T, State>& layer;
  std::int64_t s, h;
  std::int64_t keys = layer.shape.key_size, values = layer.shape.value_size;
  std::int64_t key_head = h / (layer.shape.value_heads / layer.shape.key_heads);

  reference_head(const gated_delta_layer<T, State>& given, std::int64_t sequence, std::int64_t head)
      : reference_sequence(given, sequence), layer(given), s(sequence), h(head) {}

  /// Where token t has its keys, its values and its gate.
  [[nodiscard]] std::int64_t key_index(std::int64_t stride, std::int64_t t) const {
    return (first + t) * row_stride(stride, layer.shape.key_heads * keys) + key_head * keys;
  }
  [[nodiscard]] std::int64_t value_index(std::int64_t stride, std::int64_t t) const {
    return (first + t) * row_stride(stride, layer.shape.value_heads * values) + h * values;
  }
  [[nodiscard]] std::int64_t gate_index(std::int64_t stride, std::int64_t t) const {
    return (first + t) * row_stride(stride, layer.shape.value_heads) + h;
  }

  [[nodiscard]] line keys_at(const T* rows, std::int64_t stride, std::int64_t t) const {
    return line_at(rows + key_index(stride, t), keys);
  }
  [[nodiscard]] line values_at(const T* rows, std::int64_t stride, std::int64_t t) const {
    return line_at(rows + value_index(stride, t), values);
  }
  [[nodiscard]] double biased_a(std::int64_t t) const {
    return value_of(layer.a, gate_index(layer.a_stride, t)) + value_of(layer.dt_bias, h);
  }
  [[nodiscard]] double log_decay(std::int64_t t) const {
    return layer.a_is_log_decay ? biased_a(t) : reference_log_decay(value_of(layer.a_log, h), biased_a(t));
  }

  [[nodiscard]] reference_token token(std::int64_t t) const {
    const line q = keys_at(layer.q, layer.strides.q, t), k = keys_at(layer.k, layer.strides.k, t);
    const double b = value_of(layer.b, gate_index(layer.b_stride, t));
    return {.q = scaled(layer.normalise ? normalised(q) : q, scale_of(layer)),
            .k = layer.normalise ? normalised(k) : k,
            .v = values_at(layer.v, layer.strides.v, t),
            .decay = line(keys, std::exp(log_decay(t))),
            .beta = layer.beta == delta_beta::given
                        ? b
                        : reference_sigmoid(b) * (layer.beta == delta_beta::twice_sigmoid ? 2 : 1)};
  }

  /// Advances the state by token t, and returns the layer's output.
  line take(line& state, std::int64_t t) const {
    const reference_token next = token(t);
    advance(state, next);
    const line output = output_of(state, next);
    return layer.norm.z == nullptr ? output
                                   : gated_norm(layer.norm, output, values_at(layer.norm.z, layer.norm.z_stride, t));
  }

  [[nodiscard]] bool has_state() const { return entry_or(layer.has_initial_state, s, 1) != 0; }

  [[nodiscard]] line initial_state(std::int64_t slot) const {
    return load_state(layer, has_state() ? layer.state_in : nullptr, slot, h);
  }
};

}  // namespace detail::recurrent_state

template <element T, element State>
status gated_delta_forward(cpu_reference, const gated_delta_forward_args<T, State>& args) {
  using namespace detail::recurrent_state;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const auto& layer = args.layer;
  zero_other_tokens(layer, outputs_of(args));
  for (std::int64_t s = 0; s < layer.shape.sequences; ++s) {
    const std::int64_t slot = entry_or(args.slots, s, s);
    const bool is_padding = slot < 0 || slot >= slot_count(layer);
    for (std::int64_t h = 0; h < layer.shape.value_heads; ++h) {
      const reference_head<T, State> head(layer, s, h);
      line state = is_padding ? line() : head.initial_state(slot);
      for (std::int64_t t = 0; t < head.count; ++t) {
        store_line(args.out + head.value_index(args.out_stride, t),
                   is_padding ? line(head.values) : head.take(state, t));
      }
      if (!is_padding) store_state(layer, args.state_out, slot, h, state);
    }
  }
  mark_slot_conflicts(slots_of(args), layer);
  return {};
}

}  // namespace kernels
