// The causal convolution on the CPU: it builds each window, and convolves it in double.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include <kernels/recurrent_state/detail/causal_conv/validate.hpp>
#include <kernels/recurrent_state/detail/reference.hpp>
#include <kernels/recurrent_state/detail/slot_conflicts/reference.hpp>

namespace kernels {
namespace detail::recurrent_state {

/// One channel of one sequence.
template <class Args>
struct reference_window : reference_sequence {
  const Args& args;
  std::int64_t s;
  int c;
  std::vector<double> values;  ///< the entries taken from the state, oldest first, and then the tokens

  reference_window(const Args& call, std::int64_t sequence, int channel)
      : reference_sequence(call, sequence), args(call), s(sequence), c(channel) {}

  /// Entries wrap around the end of the state.
  void load(std::int64_t slot, std::int64_t first_entry, std::int64_t entries) {
    const state_pool pool(args.state, args.shape);
    const bool has_state = args.state_in != nullptr && entry_or(args.has_initial_state, s, 1) != 0;
    for (std::int64_t h = 0; h < entries; ++h)
      values.push_back(has_state ? to_compute(args.state_in[pool.index(slot, c, (first_entry + h) % pool.length)]) : 0);
    const auto x = line_of(inputs_in(args));
    for (std::int64_t t = 0; t < count; ++t) values.push_back(to_compute(x[t]));
  }

  [[nodiscard]] auto line_of(const auto& arrays) const { return arrays.parts(args).channel(c, s, first); }

  [[nodiscard]] double weight(std::int64_t j) const {
    return parameter_or(args.weight, args.float_weight, c * (args.shape.history + 1) + j);
  }

  [[nodiscard]] bool is_padding(std::int64_t t) const { return entry_or(args.document_ids, first + t, 0) < 0; }

  /// Calls use(tap, its index in `values`) for the taps that count in token t's sum.
  void each_tap(std::int64_t t, const auto& use) const {
    for (std::int64_t j = 0; j <= args.shape.history; ++j) {
      const std::int64_t token = t + j - args.shape.history;
      if (token < 0 || entry_or(args.document_ids, first + token, 0) == entry_or(args.document_ids, first + t, 0))
        use(j, std::ssize(values) - count + token);
    }
  }

  [[nodiscard]] double sum(std::int64_t t) const {
    double z = parameter_or(args.bias, args.float_bias, c);
    each_tap(t, [&](std::int64_t j, std::int64_t at) { z += weight(j) * values[at]; });
    return z;
  }

  [[nodiscard]] double output(std::int64_t t) const {
    if (is_padding(t)) return 0;
    const double z = sum(t);
    return args.silu ? z * reference_sigmoid(z) : z;
  }
};

/// Returns the outputs of one channel of a sequence that has a slot, and writes its new state.
template <class T, class State>
std::vector<double> reference_convolve(const causal_conv_forward_args<T, State>& args, std::int64_t s, int c) {
  const state_pool pool(args.state, args.shape);
  const std::int64_t slot = entry_or(args.slots, s, s);
  const std::int64_t room = pool.length - args.shape.history;
  reference_window window(args, s, c);
  std::int64_t kept = pool.length;
  std::int64_t oldest = 0;  // where the new state's first entry goes
  if (pool.order == conv_state_order::history_then_drafts) {
    window.load(slot, std::clamp<std::int64_t>(entry_or(args.accepted_tokens, s, 0), 0, room), args.shape.history);
    kept = args.shape.history +
           std::clamp<std::int64_t>(entry_or(args.draft_tokens, s, 0), 0, std::min(room, window.count));
  } else if (pool.order == conv_state_order::circular && pool.length > 0) {
    const std::int64_t next = args.positions[s] % pool.length + pool.length;
    window.load(slot, next, pool.length);
    oldest = next + window.count;
  } else {
    window.load(slot, 0, pool.length);
  }
  const std::int64_t write_slot = entry_or(args.write_slots, s, slot);
  for (std::int64_t h = 0; args.state_out != nullptr && pool.has(write_slot) && h < kept; ++h) {
    args.state_out[pool.index(write_slot, c, (oldest + h) % pool.length)] =
        round_to<State>(window.values[std::ssize(window.values) - kept + h]);
  }
  std::vector<double> outputs(window.count);
  for (std::int64_t t = 0; t < window.count; ++t) outputs[t] = window.output(t);
  return outputs;
}

template <class T>
void store_parameter(T* elements, float* floats, std::int64_t index, double value) {
  if (elements != nullptr) elements[index] = round_to<T>(value);
  if (floats != nullptr) floats[index] = static_cast<float>(value);
}

}  // namespace detail::recurrent_state

template <element T, element State>
status causal_conv_forward(cpu_reference, const causal_conv_forward_args<T, State>& args) {
  using namespace detail::recurrent_state;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const auto out = outputs_in(args).parts(args);
  zero_other_tokens(args, out);
  for (std::int64_t s = 0; s < args.shape.sequences; ++s) {
    const reference_sequence tokens(args, s);
    const bool has_slot = state_pool(args.state, args.shape).has(entry_or(args.slots, s, s));
    for (int c = 0; c < channel_count(args.shape); ++c) {
      const auto outputs = has_slot ? reference_convolve(args, s, c) : std::vector<double>(tokens.count);
      for (std::int64_t t = 0; t < tokens.count; ++t)
        out.channel(c, s, tokens.first)[t] = round_to<format_t<T>>(outputs[t]);
    }
  }
  mark_slot_conflicts(slots_of(args), args);
  return {};
}

template <element T, element State>
status causal_conv_backward(cpu_reference, const causal_conv_backward_args<T, State>& args) {
  using namespace detail::recurrent_state;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const state_pool pool(args.state, args.shape);
  const std::int64_t history = args.shape.history;
  if (wants_input_gradient(args)) zero_other_tokens(args, input_gradients_in(args).parts(args));
  for (int c = 0; c < channel_count(args.shape); ++c) {
    std::vector<double> d_weight(history + 1);
    double d_bias = 0;
    for (std::int64_t s = 0; s < args.shape.sequences; ++s) {
      reference_window window(args, s, c);
      window.load(s, 0, history);
      const auto d_out = window.line_of(output_gradients_in(args));
      std::vector<double> d_window(window.values.size());
      for (std::int64_t t = 0; t < window.count; ++t) {
        if (window.is_padding(t)) continue;
        const double z = window.sum(t);
        const double derivative = args.silu ? reference_sigmoid(z) * (1 + z * (1 - reference_sigmoid(z))) : 1;
        const double dz = to_compute(d_out[t]) * derivative;
        d_bias += dz;
        window.each_tap(t, [&](std::int64_t j, std::int64_t at) {
          d_weight[j] += dz * window.values[at];
          d_window[at] += dz * window.weight(j);
        });
      }
      for (std::int64_t h = 0; args.d_state_out != nullptr && h < history; ++h)
        d_window[window.count + h] += to_compute(args.d_state_out[pool.index(s, c, h)]);
      const bool has_state = entry_or(args.has_initial_state, s, 1) != 0;
      for (std::int64_t h = 0; args.d_state_in != nullptr && h < history; ++h)
        args.d_state_in[pool.index(s, c, h)] = round_to<State>(has_state ? d_window[h] : 0);
      if (!wants_input_gradient(args)) continue;
      const auto dx = window.line_of(input_gradients_in(args));
      for (std::int64_t t = 0; t < window.count; ++t) dx[t] = round_to<format_t<T>>(d_window[history + t]);
    }
    for (std::int64_t j = 0; j <= history; ++j)
      store_parameter(args.d_weight, args.d_float_weight, c * (history + 1) + j, d_weight[j]);
    store_parameter(args.d_bias, args.d_float_bias, c, d_bias);
  }
  return {};
}

}  // namespace kernels
