// The causal convolution on the CPU: it builds each window, and convolves it in double.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <kernels/recurrent_state/detail/causal_conv/validate.hpp>

namespace kernels {
namespace detail::recurrent_state {

/// One channel of one sequence.
template <class Args>
struct reference_window {
  const Args& args;
  int c;
  std::int64_t first, count;  ///< tokens
  std::vector<double> values;

  reference_window(const Args& call, std::int64_t s, int channel) : args(call), c(channel) {
    const auto offset = [&](std::int64_t i) {
      return args.offsets == nullptr ? i * args.shape.tokens
                                     : std::clamp<std::int64_t>(args.offsets[i], 0, args.shape.tokens);
    };
    first = offset(s);
    count = std::max<std::int64_t>(offset(s + 1) - first, 0);
  }

  void load(bool has_state, std::int64_t slot, std::int64_t first_entry) {
    const auto x = parts_of(args.shape, args.q, args.k, args.v, args.strides);
    const state_pool pool(args.state, args.shape);
    for (std::int64_t h = 0; h < args.shape.history; ++h) {
      values.push_back(has_state && args.state_in != nullptr
                           ? to_compute(pool.channel(args.state_in, slot, c)[first_entry + h])
                           : 0);
    }
    for (std::int64_t t = 0; t < count; ++t) values.push_back(to_compute(x.channel(c)[first + t]));
  }

  [[nodiscard]] double weight(std::int64_t j) const {
    return to_compute(args.weight[c * (args.shape.history + 1) + j]);
  }

  [[nodiscard]] double sum(std::int64_t t) const {
    double z = args.bias != nullptr ? to_compute(args.bias[c]) : 0;
    for (std::int64_t j = 0; j <= args.shape.history; ++j) z += weight(j) * values[t + j];
    return z;
  }
};

inline double reference_sigmoid(double z) { return 1 / (1 + std::exp(-z)); }

template <class Entry>
std::int64_t entry_or(const Entry* array, std::int64_t index, std::int64_t absent) {
  return array != nullptr ? array[index] : absent;
}

template <class Args, class T>
void zero_other_tokens(const Args& args, const token_parts<T>& parts) {
  if (!args.zero_other_tokens || args.offsets == nullptr) return;
  for (std::int64_t t = 0; t < args.shape.tokens; ++t) {
    if (t >= args.offsets[0] && t < args.offsets[args.shape.sequences]) continue;
    for (int c = 0; c < channel_count(args.shape); ++c) parts.channel(c)[t] = round_to<T>(0.0);
  }
}

}  // namespace detail::recurrent_state

template <element T, element State>
status causal_conv_forward(cpu_reference, const causal_conv_forward_args<T, State>& args) {
  using namespace detail::recurrent_state;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const auto out = parts_of(args.shape, args.out_q, args.out_k, args.out_v, args.out_strides);
  const state_pool pool(args.state, args.shape);
  zero_other_tokens(args, out);
  const std::int64_t room = pool.length - args.shape.history;
  for (std::int64_t s = 0; s < args.shape.sequences; ++s) {
    const std::int64_t slot = entry_or(args.slots, s, s);
    const std::int64_t write_slot = entry_or(args.write_slots, s, slot);
    for (int c = 0; c < channel_count(args.shape); ++c) {
      reference_window window(args, s, c);
      if (!pool.has(slot)) {
        for (std::int64_t t = 0; t < window.count; ++t) out.channel(c)[window.first + t] = round_to<T>(0.0);
        continue;
      }
      window.load(entry_or(args.has_initial_state, s, 1) != 0, slot,
                  std::clamp<std::int64_t>(entry_or(args.accepted_tokens, s, 0), 0, room));
      for (std::int64_t t = 0; t < window.count; ++t) {
        const double z = window.sum(t);
        out.channel(c)[window.first + t] = round_to<T>(args.silu ? z * reference_sigmoid(z) : z);
      }
      if (args.state_out == nullptr || !pool.has(write_slot)) continue;
      const std::int64_t drafts =
          std::clamp<std::int64_t>(entry_or(args.draft_tokens, s, 0), 0, std::min(room, window.count));
      for (std::int64_t h = 0; h < args.shape.history + drafts; ++h) {
        pool.channel(args.state_out, write_slot, c)[h] = round_to<State>(window.values[window.count - drafts + h]);
      }
    }
  }
  return {};
}

template <element T, element State>
status causal_conv_backward(cpu_reference, const causal_conv_backward_args<T, State>& args) {
  using namespace detail::recurrent_state;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const auto d_out = parts_of(args.shape, args.d_out_q, args.d_out_k, args.d_out_v, args.d_out_strides);
  const auto dx = parts_of(args.shape, args.d_q, args.d_k, args.d_v, args.d_strides);
  const state_pool pool(args.state, args.shape);
  const std::int64_t history = args.shape.history;
  if (wants_input_gradient(args)) zero_other_tokens(args, dx);
  for (int c = 0; c < channel_count(args.shape); ++c) {
    std::vector<double> d_weight(history + 1);
    double d_bias = 0;
    for (std::int64_t s = 0; s < args.shape.sequences; ++s) {
      const bool has_state = entry_or(args.has_initial_state, s, 1) != 0;
      reference_window window(args, s, c);
      window.load(has_state, s, 0);
      std::vector<double> d_window(window.values.size());
      for (std::int64_t t = 0; t < window.count; ++t) {
        const double z = window.sum(t);
        const double slope = args.silu ? reference_sigmoid(z) * (1 + z * (1 - reference_sigmoid(z))) : 1;
        const double dz = to_compute(d_out.channel(c)[window.first + t]) * slope;
        d_bias += dz;
        for (std::int64_t j = 0; j <= history; ++j) {
          d_weight[j] += dz * window.values[t + j];
          d_window[t + j] += dz * window.weight(j);
        }
      }
      for (std::int64_t h = 0; args.d_state_out != nullptr && h < history; ++h) {
        d_window[window.count + h] += to_compute(pool.channel(args.d_state_out, s, c)[h]);
      }
      for (std::int64_t h = 0; args.d_state_in != nullptr && h < history; ++h) {
        pool.channel(args.d_state_in, s, c)[h] = round_to<State>(has_state ? d_window[h] : 0);
      }
      for (std::int64_t t = 0; wants_input_gradient(args) && t < window.count; ++t) {
        dx.channel(c)[window.first + t] = round_to<T>(d_window[history + t]);
      }
    }
    if (args.d_weight != nullptr)
      std::ranges::transform(d_weight, args.d_weight + c * (history + 1), round_to<T, double>);
    if (args.d_bias != nullptr) args.d_bias[c] = round_to<T>(d_bias);
  }
  return {};
}

}  // namespace kernels
