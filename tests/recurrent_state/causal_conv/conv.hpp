// A causal convolution on the host, and its passes on either executor.
#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include <support/compare.hpp>
#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::support {

/// Tokens are q, k and v side by side. An empty array is absent. The state is updated in place.
template <class T, class State = T>
struct conv {
  recurrent_state_shape shape = {1, 1, 3, 1};
  std::vector<T> x = {}, weight = {}, bias = {}, d_out = {};
  std::vector<State> state = {}, d_state = {};
  bool silu = false;
  conv_state_format format = {};
  std::vector<std::int32_t> offsets = {}, slots = {}, write_slots = {}, drafts = {}, accepted = {};
  std::vector<std::uint8_t> has_state = {};
  int padding = 0, misalign = 0;
  bool zero_other_tokens = false;

  static conv random(random_source& source, const recurrent_state_shape& shape, std::int64_t tokens,
                     std::int64_t state_size) {
    const std::int64_t channels = detail::recurrent_state::channel_count(shape);
    return {.shape = shape,
            .x = source.normal<T>(tokens * channels),
            .weight = source.normal<T>(channels * (shape.history + 1), 0.5),
            .bias = source.normal<T>(channels),
            .d_out = source.normal<T>(tokens * channels),
            .state = source.normal<State>(state_size),
            .d_state = source.normal<State>(state_size),
            .silu = true};
  }
};

template <class Executor, class T>
struct token_matrix {
  array<Executor, T> all;
  std::int64_t channels;
  int padding;
  T *q = nullptr, *k = nullptr, *v = nullptr;
  qkv_strides strides = {channels + padding, channels + padding, channels + padding};

  template <class Host>
  token_matrix(harness<Executor>& on, const Host& host, const std::vector<T>& values)
      : channels(detail::recurrent_state::channel_count(host.shape)), padding(host.padding) {
    all = on.input(padded(values, channels, padding), host.misalign);
    if (values.empty()) return;
    q = all;
    k = q + host.shape.q_dim;
    v = k + host.shape.k_dim;
  }

  [[nodiscard]] std::vector<double> read() const { return doubles(unpadded(all.read(), channels, padding)); }
};

/// Returns the outputs, and leaves the new states in `host`.
template <class Executor, class T, class State>
std::vector<double> forward(conv<T, State>& host) {
  harness<Executor> on;
  const token_matrix x(on, host, host.x);
  const token_matrix out(on, host, poison<T>(host.x.size()));
  const auto state = on.input(host.state, host.misalign);
  on.run(causal_conv_forward_args<T, State>{.shape = host.shape,
                                            .q = x.q,
                                            .k = x.k,
                                            .v = x.v,
                                            .weight = on.input(host.weight),
                                            .bias = on.input(host.bias),
                                            .silu = host.silu,
                                            .out_q = out.q,
                                            .out_k = out.k,
                                            .out_v = out.v,
                                            .strides = x.strides,
                                            .out_strides = out.strides,
                                            .offsets = on.input(host.offsets),
                                            .state_in = state,
                                            .state_out = state,
                                            .state = host.format,
                                            .slots = on.input(host.slots),
                                            .write_slots = on.input(host.write_slots),
                                            .has_initial_state = on.input(host.has_state),
                                            .draft_tokens = on.input(host.drafts),
                                            .accepted_tokens = on.input(host.accepted),
                                            .zero_other_tokens = host.zero_other_tokens});
  host.state = state.read();
  return out.read();
}

/// The gradients of the tokens, the weights, the bias and the initial states.
template <class Executor, class T, class State>
std::array<std::vector<double>, 4> backward(const conv<T, State>& host) {
  harness<Executor> on;
  const token_matrix x(on, host, host.x);
  const token_matrix d_out(on, host, host.d_out);
  const token_matrix dx(on, host, poison<T>(host.x.size()));
  const auto d_weight = on.template output<T>(std::ssize(host.weight));
  const auto d_bias = on.template output<T>(x.channels);
  const auto d_state = on.template output<State>(std::ssize(host.state));
  on.run(causal_conv_backward_args<T, State>{.shape = host.shape,
                                             .q = x.q,
                                             .k = x.k,
                                             .v = x.v,
                                             .weight = on.input(host.weight),
                                             .bias = on.input(host.bias),
                                             .silu = host.silu,
                                             .d_out_q = d_out.q,
                                             .d_out_k = d_out.k,
                                             .d_out_v = d_out.v,
                                             .d_q = dx.q,
                                             .d_k = dx.k,
                                             .d_v = dx.v,
                                             .d_weight = d_weight,
                                             .d_bias = d_bias,
                                             .strides = x.strides,
                                             .d_out_strides = x.strides,
                                             .d_strides = x.strides,
                                             .offsets = on.input(host.offsets),
                                             .state_in = on.input(host.state),
                                             .d_state_out = on.input(host.d_state),
                                             .d_state_in = d_state,
                                             .state = host.format,
                                             .has_initial_state = on.input(host.has_state),
                                             .zero_other_tokens = host.zero_other_tokens});
  return {dx.read(), doubles(d_weight.read()), doubles(d_bias.read()), doubles(d_state.read())};
}

}  // namespace kernels::support
