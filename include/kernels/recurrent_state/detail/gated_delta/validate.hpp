// The rules of gated_delta_step's arguments, for every executor.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/state_pool.hpp>
#include <kernels/recurrent_state/detail/validate.hpp>
#include <kernels/recurrent_state/gated_delta_args.hpp>

namespace kernels::detail::recurrent_state {

inline constexpr int largest_head = 256;

/// Added to the sums of squares that normalise q and k.
inline constexpr double key_eps = 1e-6;

template <class T>
bool is_given(const float_or<T>& parameter) {
  return parameter.elements != nullptr || parameter.floats != nullptr;
}

template <class Args>
std::int64_t slot_count(const Args& args) {
  return args.state_format.slots == integer::unset ? args.shape.sequences : args.state_format.slots;
}

template <class Args>
std::int64_t decay_count(const Args& args) {
  return args.shape.value_heads * (args.decay == delta_decay::per_channel ? std::int64_t{args.shape.key_size} : 1);
}

template <class Args>
extent delta_states(const Args& args) {
  return {slot_count(args), args.shape.value_heads * args.shape.value_size * args.shape.key_size,
          args.state_format.pitch};
}

/// The step's convolution, without outputs. It also describes the tokens and the slots of a step that has none.
template <class T, class State>
causal_conv_forward_args<T> convolution_of(const gated_delta_args<T, State>& args) {
  const gated_delta_shape& shape = args.shape;
  const std::int64_t keys = shape.key_heads * shape.key_size;
  const bool convolves = is_given(args.conv.weight);
  conv_state_format format = convolves ? args.conv.format : conv_state_format{};
  format.slots = slot_count(args);
  return {.shape = {shape.sequences, shape.tokens, convolves ? args.conv.history : integer(0), keys, keys,
                    shape.value_heads * shape.value_size},
          .q = args.q,
          .k = args.k,
          .v = args.v,
          .weight = args.conv.weight.elements,
          .bias = args.conv.bias.elements,
          .silu = true,
          .strides = args.strides,
          .offsets = args.offsets,
          .state_in = args.conv.state,
          .state_out = args.conv.state,
          .state = format,
          .slots = args.slots,
          .has_initial_state = args.has_initial_state,
          .float_weight = args.conv.weight.floats,
          .float_bias = args.conv.bias.floats};
}

template <class T, class State>
auto outputs_of(const gated_delta_args<T, State>& args) {
  const recurrent_state_shape one_part = {.q_dim = args.shape.value_heads * args.shape.value_size};
  return parts_of<format_t<T>>(one_part, as_format(args.out), nullptr, nullptr, {args.out_stride});
}

template <class T>
void check_parameter(checker& check, const char* name, const float_or<T>& parameter, extent shape,
                     bool required = false) {
  check_one_of(check, {name, name}, parameter.elements, parameter.floats, shape, required);
}

template <class T, class State>
void check_delta_conv(checker& check, const gated_delta_args<T, State>& args) {
  const gated_delta_conv<T>& conv = args.conv;
  if (!is_given(conv.weight)) {
    check.require(conv.state == nullptr && !is_given(conv.bias), "conv.weight", "is required with its state or bias");
    return;
  }
  check.size("conv.history", conv.history, 0, 1 << 20);
  check.require(conv.format.slots == integer::unset || conv.format.slots == slot_count(args), "conv.format.slots",
                "must be those of state_format");
  check.require(conv.format.order != conv_state_order::circular, "conv.format.order", "must not be circular",
                errc::unsupported);
  const auto layer = convolution_of(args);
  const extent states =
      check_state_format(check, layer.state, layer.shape,
                         {"conv.format.layout", "conv.format.order", "conv.format.length", "conv.format.pitch"});
  if (!check.ok()) return;
  check_parameter(check, "conv.weight", conv.weight, {channel_count(layer.shape), conv.history + 1});
  check_parameter(check, "conv.bias", conv.bias, {.cols = channel_count(layer.shape)});
  check.writes("conv.state", conv.state, states);
}

template <class T, class State>
checker validate(const gated_delta_args<T, State>& args) {
  const gated_delta_shape& shape = args.shape;
  checker check("gated_delta_step");
  check.size("shape.sequences", shape.sequences, 0, INT32_MAX - 1);
  check.size("shape.tokens", shape.tokens, 0, INT32_MAX);
  check.size("shape.key_heads", shape.key_heads, 1, 1 << 20);
  check.size("shape.value_heads", shape.value_heads, 1, 1 << 20);
  check.size("shape.key_size", shape.key_size, 1, largest_head);
  check.size("shape.value_size", shape.value_size, 1, largest_head);
  check.enumerator("decay", args.decay, delta_decay::per_channel);
  check.enumerator("state_format.layout", args.state_format.layout, delta_state_layout::keys_first);
  if (args.slots != nullptr || args.state_format.slots != integer::unset)
    check.size("state_format.slots", args.state_format.slots, 0, INT32_MAX);
  if (!check.ok()) return check;
  check.require(shape.value_heads % shape.key_heads == 0, "shape.value_heads", "must be a multiple of shape.key_heads");
  check.require(args.slots != nullptr || slot_count(args) >= shape.sequences, "state_format.slots",
                "must cover the sequences");

  const std::int64_t tokens = total_tokens(args);
  const std::int64_t values = shape.value_heads * shape.value_size;
  const auto check_rows = [&](const char* name, auto* data, const char* stride_name, extent rows) {
    check.stride(stride_name, rows.stride, rows.cols);
    check_array(check, name, data, rows);
  };
  check_parts<const T>(check, convolution_of(args).shape, tokens, {"q", "k", "v"}, {args.q, args.k, args.v}, "strides",
                       args.strides);
  check_rows("a", args.a, "a_stride", {tokens, decay_count(args), args.a_stride});
  check_rows("b", args.b, "b_stride", {tokens, shape.value_heads, args.b_stride});
  check_parameter(check, "a_log", args.a_log, {.cols = shape.value_heads}, true);
  check_parameter(check, "dt_bias", args.dt_bias, {.cols = decay_count(args)});
  check_delta_conv(check, args);
  check.require(args.norm.z != nullptr || !is_given(args.norm.weight) || tokens == 0, "norm.z",
                "is required with norm.weight");
  if (args.norm.z != nullptr) check_rows("norm.z", args.norm.z, "norm.z_stride", {tokens, values, args.norm.z_stride});
  check_parameter(check, "norm.weight", args.norm.weight, {.cols = shape.value_size});
  check.not_negative("norm.eps", args.norm.eps);
  check.enumerator("norm.gate", args.norm.gate, delta_gate::sigmoid);
  check.reads_optional("offsets", args.offsets, {.cols = shape.sequences + 1});
  check.reads_optional("slots", args.slots, {.cols = shape.sequences});
  check.reads_optional("has_initial_state", args.has_initial_state, {.cols = shape.sequences});
  check_rows("state", args.state, "state_format.pitch", delta_states(args));
  check_rows("out", args.out, "out_stride", {tokens, values, args.out_stride});
  return check;
}

}  // namespace kernels::detail::recurrent_state
