// gated_delta_backward on the CPU: the chain rule in double, from a sequence's last token to its first.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <kernels/recurrent_state/detail/delta_layer/reference.hpp>

namespace kernels {
namespace detail::recurrent_state {

template <class T>
void store_value(const written_float_or<T>& array, std::int64_t index, double value) {
  if (array.elements != nullptr) array.elements[index] = round_to<T>(value);
  if (array.floats != nullptr) array.floats[index] = static_cast<float>(value);
}

/// The gradient of x, from that of x / length, where length^2 is `share` of the sum of x^2, plus a constant.
inline line before_dividing(const line& x, line d, double length, double share) {
  const double along = share * dot(x, d) / (length * length);
  for (std::size_t i = 0; i < x.size(); ++i) d[i] = (d[i] - x[i] * along) / length;
  return d;
}

template <class T, class State>
struct reference_backward {
  using head = reference_head<T, State>;

  /// The states of so many tokens are held at a time.
  static constexpr std::int64_t stretch = 128;

  const gated_delta_backward_args<T, State>& args;
  const gated_delta_layer<T, State>& layer = args.layer;
  line d_a_log = line(layer.shape.value_heads), d_dt_bias = d_a_log, d_norm_weight = line(layer.shape.value_size);
  std::vector<line> d_q = {}, d_k = {};  ///< for each token, summed over a key head's value heads

  /// The gradient of the rule's output.
  line before_norm(const head& own, std::int64_t t, const line& output) {
    line d = own.values_at(args.d_out, args.d_out_stride, t);
    if (layer.norm.z == nullptr) return d;
    const line z = own.values_at(layer.norm.z, layer.norm.z_stride, t);
    const double size = root_mean_square(output, layer.norm.eps);
    line d_z(z.size());
    for (std::int64_t j = 0; j < own.values; ++j) {
      const bool silu = layer.norm.gate == delta_gate::silu;
      const double sigmoid = reference_sigmoid(z[j]), gate = silu ? z[j] * sigmoid : sigmoid;
      const double weight = value_of(layer.norm.weight, j, 1);
      d_z[j] = d[j] * weight * output[j] / size * (gate * (1 - sigmoid) + (silu ? sigmoid : 0));
      d_norm_weight[j] += d[j] * output[j] / size * gate;
      d[j] *= weight * gate;
    }
    if (args.d_z != nullptr) store_line(args.d_z + own.value_index(args.d_z_stride, t), d_z);
    return before_dividing(output, d, size, 1 / static_cast<double>(own.values));
  }

  void store_gates(const head& own, std::int64_t t, double d_log_decay, double d_beta, double beta) {
    double d_a = d_log_decay;
    if (!layer.a_is_log_decay) {
      d_a *= -std::exp(value_of(layer.a_log, own.h)) * reference_sigmoid(own.biased_a(t));
      d_a_log[own.h] += d_log_decay * own.log_decay(t);
      d_dt_bias[own.h] += d_a;
    }
    if (layer.beta != delta_beta::given) d_beta *= beta * (1 - beta / (layer.beta == delta_beta::sigmoid ? 1 : 2));
    store_value(args.d_a, own.gate_index(args.d_a_stride, t), d_a);
    store_value(args.d_b, own.gate_index(args.d_b_stride, t), d_beta);
  }

  /// Takes `d_state` from after token t to before it.
  void undo(const head& own, std::int64_t t, const line& before, line& d_state) {
    const reference_token token = own.token(t);
    const line decayed = scaled(before, token.decay[0]);
    line after = before, d_v(own.values);
    advance(after, token);
    const line d_output = before_norm(own, t, output_of(after, token));
    double d_beta = 0;
    for (std::int64_t j = 0; j < own.values; ++j) {
      const std::int64_t row = j * own.keys;
      for (std::int64_t i = 0; i < own.keys; ++i) {
        d_q[t][i] += d_output[j] * after[row + i];
        d_state[row + i] += d_output[j] * token.q[i];
      }
      const double residual = token.v[j] - dot(token.k, decayed, row), d_delta = dot(token.k, d_state, row);
      d_beta += d_delta * residual;
      d_v[j] = token.beta * d_delta;
      for (std::int64_t i = 0; i < own.keys; ++i) {
        d_k[t][i] += d_state[row + i] * token.beta * residual - d_v[j] * decayed[row + i];
        d_state[row + i] -= d_v[j] * token.k[i];
      }
    }
    store_line(args.d_v + own.value_index(args.d_strides.v, t), d_v);
    store_gates(own, t, dot(d_state, decayed), d_beta, token.beta);
    d_state = scaled(d_state, token.decay[0]);
  }

  /// The states before every `step`-th token from `begin` to `end`.
  static std::vector<line> states(const head& own, line state, std::int64_t begin, std::int64_t end,
                                  std::int64_t step) {
    std::vector<line> kept;
    for (std::int64_t t = begin; t < end; ++t) {
      if ((t - begin) % step == 0) kept.push_back(state);
      advance(state, own.token(t));
    }
    return kept;
  }

  void run_head(const head& own) {
    line d_state = load_state(layer, args.d_state_out, own.s, own.h);
    const std::vector<line> starts = states(own, own.initial_state(own.s), 0, own.count, stretch);
    for (std::int64_t part = std::ssize(starts) - 1; part >= 0; --part) {
      const std::int64_t begin = part * stretch, end = std::min(begin + stretch, own.count);
      const std::vector<line> before = states(own, starts[part], begin, end, 1);
      for (std::int64_t t = end - 1; t >= begin; --t) undo(own, t, before[t - begin], d_state);
    }
    store_state(layer, args.d_state_in, own.s, own.h, own.has_state() ? d_state : line(d_state.size()));
  }

  void run_key_head(std::int64_t s, std::int64_t key_head) {
    const std::int64_t group = layer.shape.value_heads / layer.shape.key_heads;
    const head own(layer, s, key_head * group);
    d_q = d_k = std::vector<line>(own.count, line(own.keys));
    for (std::int64_t h = own.h; h < own.h + group; ++h) run_head(head(layer, s, h));
    const auto store = [&](T* target, const line& x, const line& d) {
      store_line(target, layer.normalise ? before_dividing(x, d, length_of(x), 1) : d);
    };
    for (std::int64_t t = 0; t < own.count; ++t) {
      store(args.d_q + own.key_index(args.d_strides.q, t), own.keys_at(layer.q, layer.strides.q, t),
            scaled(d_q[t], scale_of(layer)));
      store(args.d_k + own.key_index(args.d_strides.k, t), own.keys_at(layer.k, layer.strides.k, t), d_k[t]);
    }
  }
};

}  // namespace detail::recurrent_state

template <element T, element State>
status gated_delta_backward(cpu_reference, const gated_delta_backward_args<T, State>& args) {
  using namespace detail::recurrent_state;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const gated_delta_shape& shape = args.layer.shape;
  each_token_gradient(args, [&](const auto& parts) { zero_other_tokens(args.layer, parts); });
  reference_backward<T, State> pass = {args};
  for (std::int64_t s = 0; s < shape.sequences; ++s) {
    for (std::int64_t key_head = 0; key_head < shape.key_heads; ++key_head) pass.run_key_head(s, key_head);
  }
  for (std::int64_t h = 0; h < shape.value_heads; ++h) {
    store_value(args.d_a_log, h, pass.d_a_log[h]);
    store_value(args.d_dt_bias, h, pass.d_dt_bias[h]);
  }
  for (std::int64_t j = 0; j < shape.value_size; ++j) store_value(args.d_norm_weight, j, pass.d_norm_weight[j]);
  return {};
}

}  // namespace kernels
