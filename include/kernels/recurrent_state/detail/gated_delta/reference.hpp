// gated_delta_step on the CPU: the formulas in double, one head and one token at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include <kernels/recurrent_state/detail/causal_conv/reference.hpp>
#include <kernels/recurrent_state/detail/gated_delta/validate.hpp>

namespace kernels {
namespace detail::recurrent_state {

inline double sum_of_squares(const std::vector<double>& x) {
  return std::inner_product(x.begin(), x.end(), x.begin(), 0.0);
}

/// One sequence that has a slot.
template <class T, class State>
struct reference_delta : reference_sequence {
  const gated_delta_args<T, State>& args;
  std::int64_t s;
  std::int64_t keys = args.shape.key_size, values = args.shape.value_size;
  std::vector<std::vector<double>> channels;  ///< q, k and v over the tokens, after any convolution

  reference_delta(const gated_delta_args<T, State>& call, std::int64_t sequence)
      : reference_sequence(call, sequence), args(call), s(sequence) {
    const auto conv = convolution_of(args);
    for (int c = 0; c < channel_count(conv.shape); ++c) {
      reference_window plain(conv, s, c);
      plain.load(0, 0, 0);
      channels.push_back(is_given(args.conv.weight) ? reference_convolve(conv, s, c) : plain.values);
    }
  }

  static double at(const float_or<T>& parameter, std::int64_t index, double absent = 0) {
    return parameter_or(parameter.elements, parameter.floats, index, absent);
  }

  [[nodiscard]] double at(const T* rows, std::int64_t stride, std::int64_t columns, std::int64_t t,
                          std::int64_t column) const {
    return to_compute(rows[(first + t) * row_stride(stride, columns) + column]);
  }

  /// Head h of q, or of k if the heads are counted on from q's.
  [[nodiscard]] std::vector<double> normalised(std::int64_t h, std::int64_t t) const {
    std::vector<double> x(keys);
    for (std::int64_t i = 0; i < keys; ++i) x[i] = channels[h * keys + i][t];
    const double length = std::sqrt(sum_of_squares(x) + key_eps);
    for (double& value : x) value /= length;
    return x;
  }

  /// Advances value head h's state, which is [values, keys], by token t. Returns the rule's output.
  std::vector<double> advance(std::vector<double>& state, std::int64_t h, std::int64_t t) const {
    const std::int64_t key_head = h / (args.shape.value_heads / args.shape.key_heads);
    const std::vector<double> q = normalised(key_head, t);
    const std::vector<double> k = normalised(args.shape.key_heads + key_head, t);
    for (std::int64_t i = 0; i < keys; ++i) {
      const std::int64_t own = args.decay == delta_decay::per_channel ? h * keys + i : h;
      const double x = at(args.a, args.a_stride, decay_count(args), t, own) + at(args.dt_bias, own);
      const double softplus = std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x)));
      const double decay = std::exp(-std::exp(at(args.a_log, h)) * softplus);
      for (std::int64_t j = 0; j < values; ++j) state[j * keys + i] *= decay;
    }
    const double beta = reference_sigmoid(at(args.b, args.b_stride, args.shape.value_heads, t, h));
    std::vector<double> output(values);
    for (std::int64_t j = 0; j < values; ++j) {
      double* row = &state[j * keys];
      const double v = channels[2 * args.shape.key_heads * keys + h * values + j][t];
      const double delta = beta * (v - std::inner_product(k.begin(), k.end(), row, 0.0));
      for (std::int64_t i = 0; i < keys; ++i) row[i] += delta * k[i];
      output[j] = std::inner_product(q.begin(), q.end(), row, 0.0) / std::sqrt(static_cast<double>(keys));
    }
    return output;
  }

  void apply_norm(std::vector<double>& output, std::int64_t h, std::int64_t t) const {
    const double size = std::sqrt(sum_of_squares(output) / static_cast<double>(values) + args.norm.eps);
    for (std::int64_t j = 0; j < values; ++j) {
      const double z = at(args.norm.z, args.norm.z_stride, args.shape.value_heads * values, t, h * values + j);
      output[j] *=
          at(args.norm.weight, j, 1) / size * reference_sigmoid(z) * (args.norm.gate == delta_gate::silu ? z : 1);
    }
  }

  void run_head(std::int64_t h) const {
    const extent pool = delta_states(args);
    const auto stored = [&](std::int64_t e) -> State& {
      const bool transposed = args.state_format.layout == delta_state_layout::keys_first;
      return args.state[entry_or(args.slots, s, s) * row_stride(pool.stride, pool.cols) + h * values * keys +
                        (transposed ? e % keys * values + e / keys : e)];
    };
    std::vector<double> state(values * keys);
    for (std::int64_t e = 0; e < values * keys && entry_or(args.has_initial_state, s, 1) != 0; ++e)
      state[e] = to_compute(stored(e));
    const auto out = outputs_of(args);
    for (std::int64_t t = 0; t < count; ++t) {
      std::vector<double> output = advance(state, h, t);
      if (args.norm.z != nullptr) apply_norm(output, h, t);
      for (std::int64_t j = 0; j < values; ++j)
        out.channel(static_cast<int>(h * values + j))[first + t] = round_to<format_t<T>>(output[j]);
      // A float state is rounded after each token, as it would be between calls.
      for (double& value : state) value = static_cast<compute_t<State>>(value);
    }
    for (std::int64_t e = 0; e < values * keys; ++e) stored(e) = round_to<State>(state[e]);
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
  mark_slot_conflicts(args);
  return {};
}

}  // namespace kernels
