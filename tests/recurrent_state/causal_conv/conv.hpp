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
  std::vector<float> float_weight = {}, float_bias = {};
  std::vector<std::int32_t> positions = {}, documents = {};
  token_layout layout = token_layout::channels_last;
  bool channels_outermost = false;  ///< with tokens last, as [channels, sequences, tokens]
  bool mark_slot_conflicts = false;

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

/// Stores tokens in the host's layout, with its padding after each row or line.
template <class Executor, class T>
struct token_matrix {
  array<Executor, T> all;
  std::int64_t channels, sequences, tokens, line;
  int padding;
  bool tokens_last, channels_outermost;
  T *q = nullptr, *k = nullptr, *v = nullptr;
  qkv_strides strides = {}, sequence_strides = {};

  template <class Host>
  token_matrix(harness<Executor>& on, const Host& host, const std::vector<T>& values)
      : channels(detail::recurrent_state::channel_count(host.shape)),
        sequences(host.offsets.empty() ? std::int64_t{host.shape.sequences} : 1),
        tokens(host.shape.tokens),
        line(host.layout == token_layout::tokens_last ? tokens : channels),
        padding(host.padding),
        tokens_last(host.layout == token_layout::tokens_last),
        channels_outermost(host.channels_outermost) {
    std::vector<T> stored(values.size());
    for (std::size_t i = 0; i < values.size(); ++i) stored[place_of(static_cast<std::int64_t>(i))] = values[i];
    all = on.input(padded(stored, line, padding), host.misalign);
    if (values.empty()) return;
    const std::int64_t pitch = line + padding;
    const std::int64_t stride = tokens_last && channels_outermost ? sequences * pitch : pitch;
    const std::int64_t sequence_stride = !tokens_last ? 0 : channels_outermost ? pitch : channels * pitch;
    strides = {stride, stride, stride};
    sequence_strides = {sequence_stride, sequence_stride, sequence_stride};
    q = all;
    k = q + host.shape.q_dim * (tokens_last ? stride : 1);
    v = k + host.shape.k_dim * (tokens_last ? stride : 1);
  }

  /// Where element i of [all tokens, channels] is stored, but for the padding.
  [[nodiscard]] std::int64_t place_of(std::int64_t i) const {
    if (!tokens_last) return i;
    const std::int64_t s = i / channels / tokens, c = i % channels;
    return (channels_outermost ? c * sequences + s : s * channels + c) * tokens + i / channels % tokens;
  }

  [[nodiscard]] std::vector<double> read() const {
    const std::vector<T> stored = unpadded(all.read(), line, padding);
    std::vector<double> values(stored.size());
    for (std::size_t i = 0; i < values.size(); ++i)
      values[i] = to_compute(stored[place_of(static_cast<std::int64_t>(i))]);
    return values;
  }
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
                                            .zero_other_tokens = host.zero_other_tokens,
                                            .float_weight = on.input(host.float_weight),
                                            .float_bias = on.input(host.float_bias),
                                            .positions = on.input(host.positions),
                                            .document_ids = on.input(host.documents),
                                            .layout = host.layout,
                                            .sequence_strides = x.sequence_strides,
                                            .out_sequence_strides = out.sequence_strides,
                                            .mark_slot_conflicts = host.mark_slot_conflicts});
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
  const auto d_bias = on.template output<T>(host.float_bias.empty() ? x.channels : 0);
  const auto d_float_weight = on.template output<float>(std::ssize(host.float_weight));
  const auto d_float_bias = on.template output<float>(std::ssize(host.float_bias));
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
                                             .zero_other_tokens = host.zero_other_tokens,
                                             .float_weight = on.input(host.float_weight),
                                             .float_bias = on.input(host.float_bias),
                                             .d_float_weight = d_float_weight,
                                             .d_float_bias = d_float_bias,
                                             .document_ids = on.input(host.documents),
                                             .layout = host.layout,
                                             .sequence_strides = x.sequence_strides,
                                             .d_out_sequence_strides = x.sequence_strides,
                                             .d_sequence_strides = x.sequence_strides});
  return {dx.read(), host.float_weight.empty() ? doubles(d_weight.read()) : doubles(d_float_weight.read()),
          host.float_bias.empty() ? doubles(d_bias.read()) : doubles(d_float_bias.read()), doubles(d_state.read())};
}

}  // namespace kernels::support
