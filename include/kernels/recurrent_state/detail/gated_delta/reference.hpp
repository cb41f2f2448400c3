// gated_delta_step on the CPU: the formulas in double, one head and one token at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <kernels/recurrent_state/detail/causal_conv/reference.hpp>
#include <kernels/recurrent_state/detail/gated_delta/reference_rule.hpp>

namespace kernels {
namespace detail::recurrent_state {

/// One sequence that has a slot.
template <class T, class State>
struct reference_delta : reference_sequence {
  const gated_delta_args<T, State>& args;
  std::int64_t s, slot = entry_or(args.slots, s, s);
  std::int64_t keys = args.shape.key_size, values = args.shape.value_size;
  bool has_state = entry_or(args.has_initial_state, s, 1) != 0;
  std::vector<line> channels;  ///< q, k and v over the tokens, after any convolution

  reference_delta(const gated_delta_args<T, State>& call, std::int64_t sequence)
      : reference_sequence(call, sequence), args(call), s(sequence) {
    const auto conv = convolution_of(args);
    for (int c = 0; c < channel_count(conv.shape); ++c) {
      reference_window plain(conv, s, c);
      plain.load(0, 0, 0);
      channels.push_back(is_given(args.conv.weight) ? reference_convolve(conv, s, c) : plain.values);
    }
  }

  [[nodiscard]] const T* row(const T* rows, std::int64_t stride, std::int64_t columns, std::int64_t t) const {
    return rows + (first + t) * row_stride(stride, columns);
  }

  [[nodiscard]] line channels_from(std::int64_t channel, std::int64_t size, std::int64_t t) const {
    line x(size);
    for (std::int64_t i = 0; i < size; ++i) x[i] = channels[channel + i][t];
    return x;
  }

  [[nodiscard]] reference_token token(std::int64_t h, std::int64_t t) const {
    const std::int64_t key_heads = args.shape.key_heads, key_head = h / (args.shape.value_heads / key_heads);
    line decay(keys);
    for (std::int64_t i = 0; i < keys; ++i) {
      const std::int64_t own = args.decay == delta_decay::per_channel ? h * keys + i : h;
      const double a = to_compute(row(args.a, args.a_stride, decay_count(args), t)[own]);
      decay[i] = std::exp(reference_log_decay(value_of(args.a_log, h), a + value_of(args.dt_bias, own)));
    }
    return {.q = scaled(normalised(channels_from(key_head * keys, keys, t)), 1 / std::sqrt(static_cast<double>(keys))),
            .k = normalised(channels_from((key_heads + key_head) * keys, keys, t)),
            .v = channels_from(2 * key_heads * keys + h * values, values, t),
            .decay = decay,
            .beta = reference_sigmoid(to_compute(row(args.b, args.b_stride, args.shape.value_heads, t)[h]))};
  }

  /// What a token does to the state: k, each value's change, and the decays. Any token could have been a draft, and
  /// must give the same bits then, so each goes through a record.
  [[nodiscard]] std::vector<compute_t<T>> record_of(const line& state, const reference_token& token) const {
    line all = token.k;
    for (const double delta : deltas_of(state, token)) all.push_back(delta);
    all.insert(all.end(), token.decay.begin(), token.decay.end());
    return {all.begin(), all.begin() + record_size(args)};
  }

  /// A float state is rounded after each token, as it would be between calls.
  void apply(const compute_t<T>* record, line& state) const {
    for (std::int64_t j = 0; j < values; ++j) {
      for (std::int64_t i = 0; i < keys; ++i) {
        const double decay = record[keys + values + (args.decay == delta_decay::per_channel ? i : 0)];
        const double delta = record[keys + j];
        state[j * keys + i] = static_cast<compute_t<State>>(state[j * keys + i] * decay + delta * record[i]);
      }
    }
  }

  [[nodiscard]] compute_t<T>* kept_record(std::int64_t h, std::int64_t draft) const {
    return args.drafts.records + ((slot * args.shape.value_heads + h) * args.drafts.most + draft) * record_size(args);
  }

  void run_head(std::int64_t h) const {
    const std::int64_t columns = args.shape.value_heads * values, most = args.drafts.most;
    line state = load_state(args, has_state ? args.state : nullptr, slot, h);
    for (std::int64_t i = 0; has_state && i < std::min(entry_or(args.accepted_tokens, s, 0), most); ++i)
      apply(kept_record(h, i), state);
    const std::int64_t certain =
        count - std::max<std::int64_t>(std::min({entry_or(args.draft_tokens, s, 0), most, count}), 0);
    for (std::int64_t t = 0; t < count; ++t) {
      if (t == certain) store_state(args, args.state, slot, h, state);
      const reference_token next = token(h, t);
      const auto record = record_of(state, next);
      if (t >= certain) std::ranges::copy(record, kept_record(h, t - certain));
      apply(record.data(), state);
      line output = output_of(state, next);
      if (args.norm.z != nullptr) {
        const T* z = row(args.norm.z, args.norm.z_stride, columns, t) + h * values;
        output = gated_norm(args.norm, output, line_at(z, values));
      }
      store_line(args.out + (first + t) * row_stride(args.out_stride, columns) + h * values, output);
    }
    if (certain == count) store_state(args, args.state, slot, h, state);
  }
};

}  // namespace detail::recurrent_state

template <element T, element State>
status gated_delta_step(cpu_reference, const gated_delta_args<T, State>& args) {
  using namespace detail::recurrent_state;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const auto out = outputs_of(args);
  zero_other_tokens(args, out);
  for (std::int64_t s = 0; s < args.shape.sequences; ++s) {
    if (const std::int64_t slot = entry_or(args.slots, s, s); slot >= 0 && slot < slot_count(args)) {
      const reference_delta<T, State> sequence(args, s);
      for (std::int64_t h = 0; h < args.shape.value_heads; ++h) sequence.run_head(h);
      continue;
    }
    const reference_sequence padding(args, s);
    for (std::int64_t t = 0; t < padding.count; ++t)
      std::fill_n(&out.channel(0)[padding.first + t], out.of[0].dim, format_t<T>{});
  }
  mark_slot_conflicts(slots_of(args), args);
  return {};
}

}  // namespace kernels
