// One token of the gated delta rule in double, for the references of the step and of whole sequences.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <vector>

#include <kernels/recurrent_state/detail/gated_delta/validate.hpp>
#include <kernels/recurrent_state/detail/reference.hpp>

namespace kernels::detail::recurrent_state {

/// A vector, or a head's state as [values, keys].
using line = std::vector<double>;

template <class T>
line line_at(const T* data, std::int64_t size) {
  line x(size);
  std::transform(data, data + size, x.begin(), [](T value) { return to_compute(value); });
  return x;
}

template <class T>
void store_line(T* data, const line& x) {
  std::transform(x.begin(), x.end(), data, [](double value) { return round_to<T>(value); });
}

/// Of x with as much of y, from `first` on.
inline double dot(const line& x, const line& y, std::int64_t first = 0) {
  return std::inner_product(x.begin(), x.end(), y.begin() + first, 0.0);
}

inline line scaled(line x, double factor) {
  for (double& value : x) value *= factor;
  return x;
}

inline double length_of(const line& x) { return std::sqrt(dot(x, x) + key_eps); }
inline line normalised(const line& x) { return scaled(x, 1 / length_of(x)); }

inline double root_mean_square(const line& x, double eps) {
  return std::sqrt(dot(x, x) / static_cast<double>(x.size()) + eps);
}

template <class T>
double value_of(const float_or<T>& array, std::int64_t index, double absent = 0) {
  return parameter_or(array.elements, array.floats, index, absent);
}

inline double reference_log_decay(double a_log, double biased_a) {
  return -std::exp(a_log) * (std::max(biased_a, 0.0) + std::log1p(std::exp(-std::abs(biased_a))));
}

/// q and k are as the rule takes them, and there is a decay for each key.
struct reference_token {
  line q, k, v, decay;
  double beta;
};

/// What the token adds to each value's row of the decayed state, along k.
inline line deltas_of(const line& state, const reference_token& token) {
  line decayed_k = token.k, deltas = token.v;
  for (std::size_t i = 0; i < decayed_k.size(); ++i) decayed_k[i] *= token.decay[i];
  for (std::int64_t j = 0; j < std::ssize(deltas); ++j)
    deltas[j] = token.beta * (token.v[j] - dot(decayed_k, state, j * std::ssize(token.k)));
  return deltas;
}

/// From the state after the token.
inline line output_of(const line& state, const reference_token& token) {
  line output(token.v.size());
  for (std::int64_t j = 0; j < std::ssize(output); ++j) output[j] = dot(token.q, state, j * std::ssize(token.q));
  return output;
}

inline void advance(line& state, const reference_token& token) {
  const line deltas = deltas_of(state, token);
  const std::size_t keys = token.k.size();
  for (std::size_t j = 0; j < deltas.size(); ++j) {
    for (std::size_t i = 0; i < keys; ++i)
      state[j * keys + i] = state[j * keys + i] * token.decay[i] + deltas[j] * token.k[i];
  }
}

template <class T>
line gated_norm(const gated_delta_norm<T>& norm, line output, const line& z) {
  const double size = root_mean_square(output, norm.eps);
  for (std::int64_t j = 0; j < std::ssize(output); ++j)
    output[j] *=
        value_of(norm.weight, j, 1) / size * reference_sigmoid(z[j]) * (norm.gate == delta_gate::silu ? z[j] : 1);
  return output;
}

/// Where element e of head h's state is in the pool.
template <class Args>
std::int64_t state_index(const Args& args, std::int64_t slot, std::int64_t h, std::int64_t e) {
  const extent pool = delta_states(args);
  const std::int64_t keys = args.shape.key_size, values = args.shape.value_size;
  const bool transposed = args.state_format.layout == delta_state_layout::keys_first;
  return slot * row_stride(pool.stride, pool.cols) + h * values * keys +
         (transposed ? e % keys * values + e / keys : e);
}

/// Zeros, if there is no pool.
template <class Args, class State>
line load_state(const Args& args, const State* pool, std::int64_t slot, std::int64_t h) {
  line state(args.shape.value_size * args.shape.key_size);
  for (std::int64_t e = 0; e < std::ssize(state) && pool != nullptr; ++e)
    state[e] = to_compute(pool[state_index(args, slot, h, e)]);
  return state;
}

template <class Args, class State>
void store_state(const Args& args, State* pool, std::int64_t slot, std::int64_t h, const line& state) {
  for (std::int64_t e = 0; e < std::ssize(state) && pool != nullptr; ++e)
    pool[state_index(args, slot, h, e)] = round_to<State>(state[e]);
}

}  // namespace kernels::detail::recurrent_state
