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

template <class Array>
bool is_given(const Array& parameter) {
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
std::int64_t record_size(const Args& args) {
  return delta_draft_elements(args.shape, args.decay) / args.shape.value_heads;
}

template <class Args>
bool has_drafts(const Args& args) {
  return args.draft_tokens != nullptr || args.accepted_tokens != nullptr;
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
          .draft_tokens = args.draft_tokens,
          .accepted_tokens = args.accepted_tokens,
          .float_weight = args.conv.weight.floats,
          .float_bias = args.conv.bias.floats};
}

template <class T, class State>
auto outputs_of(const gated_delta_args<T, State>& args) {
  return one_part(args.out, args.shape.value_heads * args.shape.value_size, args.out_stride);
}

template <class T>
void check_rows(checker& check, const char* name, T* data, const char* stride_name, extent rows) {
  check.stride(stride_name, rows.stride, rows.cols);
  check_array(check, name, data, rows);
}

template <class Array>
void check_parameter(checker& check, const char* name, const Array& parameter, extent shape, bool required = false) {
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
  if (has_drafts(args)) {
    check.require(conv.format.order == conv_state_order::history_then_drafts, "conv.format.order",
                  "must be history_then_drafts with draft tokens");
    check.require(conv.format.length == conv.history + args.drafts.most, "conv.format.length",
                  "must be conv.history + drafts.most with draft tokens");
  }
  check_parameter(check, "conv.weight", conv.weight, {channel_count(layer.shape), conv.history + 1});
  check_parameter(check, "conv.bias", conv.bias, {.cols = channel_count(layer.shape)});
  check.writes("conv.state", conv.state, states);
}

template <class Args>
void check_delta_shape(checker& check, const Args& args, bool has_slots) {
  const gated_delta_shape& shape = args.shape;
  check.size("shape.sequences", shape.sequences, 0, INT32_MAX - 1);
  check.size("shape.tokens", shape.tokens, 0, INT32_MAX);
  check.size("shape.key_heads", shape.key_heads, 1, 1 << 20);
  check.size("shape.value_heads", shape.value_heads, 1, 1 << 20);
  check.size("shape.key_size", shape.key_size, 1, largest_head);
  check.size("shape.value_size", shape.value_size, 1, largest_head);
  check.enumerator("state_format.layout", args.state_format.layout, delta_state_layout::keys_first);
  if (has_slots || args.state_format.slots != integer::unset)
    check.size("state_format.slots", args.state_format.slots, 0, INT32_MAX);
  if (!check.ok()) return;
  check.require(shape.value_heads % shape.key_heads == 0, "shape.value_heads", "must be a multiple of shape.key_heads");
  check.require(has_slots || slot_count(args) >= shape.sequences, "state_format.slots", "must cover the sequences");
}

template <class Args>
void check_delta_norm(checker& check, const Args& args) {
  const auto& norm = args.norm;
  const extent rows = {total_tokens(args), args.shape.value_heads * args.shape.value_size, norm.z_stride};
  check.require(norm.z != nullptr || !is_given(norm.weight) || rows.rows == 0, "norm.z",
                "is required with norm.weight");
  if (norm.z != nullptr) check_rows(check, "norm.z", norm.z, "norm.z_stride", rows);
  check_parameter(check, "norm.weight", norm.weight, {.cols = args.shape.value_size});
  check.not_negative("norm.eps", norm.eps);
  check.enumerator("norm.gate", norm.gate, delta_gate::sigmoid);
}

template <class T, class State>
void check_drafts(checker& check, const gated_delta_args<T, State>& args) {
  if (!has_drafts(args)) return;
  check.size("drafts.most", args.drafts.most, 1, 1 << 20);
  if (!check.ok()) return;
  check.writes("drafts.records", args.drafts.records,
               {slot_count(args), args.drafts.most * delta_draft_elements(args.shape, args.decay)});
  check.reads_optional("draft_tokens", args.draft_tokens, {.cols = args.shape.sequences});
  check.reads_optional("accepted_tokens", args.accepted_tokens, {.cols = args.shape.sequences});
}

template <class T, class State>
checker validate(const gated_delta_args<T, State>& args) {
  const gated_delta_shape& shape = args.shape;
  checker check("gated_delta_step");
  check_delta_shape(check, args, args.slots != nullptr);
  check.enumerator("decay", args.decay, delta_decay::per_channel);
  if (!check.ok()) return check;

  const std::int64_t tokens = total_tokens(args);
  check_parts<const T>(check, convolution_of(args).shape, tokens, {"q", "k", "v"}, {args.q, args.k, args.v}, "strides",
                       args.strides);
  check_rows(check, "a", args.a, "a_stride", {tokens, decay_count(args), args.a_stride});
  check_rows(check, "b", args.b, "b_stride", {tokens, shape.value_heads, args.b_stride});
  check_parameter(check, "a_log", args.a_log, {.cols = shape.value_heads}, true);
  check_parameter(check, "dt_bias", args.dt_bias, {.cols = decay_count(args)});
  check_drafts(check, args);
  check_delta_conv(check, args);
  check_delta_norm(check, args);
  check.reads_optional("offsets", args.offsets, {.cols = shape.sequences + 1});
  check.reads_optional("slots", args.slots, {.cols = shape.sequences});
  check.reads_optional("has_initial_state", args.has_initial_state, {.cols = shape.sequences});
  check_rows(check, "state", args.state, "state_format.pitch", delta_states(args));
  check_rows(check, "out", args.out, "out_stride", {tokens, shape.value_heads * shape.value_size, args.out_stride});
  return check;
}

}  // namespace kernels::detail::recurrent_state
