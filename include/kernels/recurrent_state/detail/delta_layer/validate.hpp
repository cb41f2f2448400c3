// The rules of gated_delta_forward's and gated_delta_backward's arguments, for every executor.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include <kernels/recurrent_state/delta_layer_args.hpp>
#include <kernels/recurrent_state/detail/gated_delta/validate.hpp>

namespace kernels::detail::recurrent_state {

/// The columns of q, k and v.
inline recurrent_state_shape columns_of(const gated_delta_shape& shape) {
  const std::int64_t keys = shape.key_heads * shape.key_size;
  return {.q_dim = keys, .k_dim = keys, .v_dim = shape.value_heads * shape.value_size};
}

template <class Layer>
double scale_of(const Layer& layer) {
  return layer.scale.value_or(1 / std::sqrt(static_cast<double>(layer.shape.key_size)));
}

template <class Gates>
void check_gates(checker& check, const char* name, const Gates& gates, const char* stride_name, extent rows) {
  check.stride(stride_name, rows.stride, rows.cols);
  check_parameter(check, name, gates, rows, true);
}

template <class T, class State>
checker validate_shape(const char* call, const gated_delta_layer<T, State>& layer, bool has_slots = false) {
  static_assert(std::is_same_v<format_t<State>, format_t<T>> || is_float<State>, "a state is of type T or float");
  checker check(call);
  check_delta_shape(check, layer, has_slots);
  return check;
}

template <class T, class State>
void check_layer(checker& check, const gated_delta_layer<T, State>& layer) {
  const gated_delta_shape& shape = layer.shape;
  const std::int64_t tokens = total_tokens(layer);
  check_parts<const T>(check, columns_of(shape), tokens, {"q", "k", "v"}, {layer.q, layer.k, layer.v}, "strides",
                       layer.strides);
  check_gates(check, "a", layer.a, "a_stride", {tokens, shape.value_heads, layer.a_stride});
  check_gates(check, "b", layer.b, "b_stride", {tokens, shape.value_heads, layer.b_stride});
  check.require(!layer.a_is_log_decay || !is_given(layer.a_log), "a_log", "must be null if a_is_log_decay");
  check.require(!layer.a_is_log_decay || !is_given(layer.dt_bias), "dt_bias", "must be null if a_is_log_decay");
  check_parameter(check, "a_log", layer.a_log, {.cols = shape.value_heads}, !layer.a_is_log_decay);
  check_parameter(check, "dt_bias", layer.dt_bias, {.cols = shape.value_heads});
  check.enumerator("beta", layer.beta, delta_beta::given);
  check.finite("scale", scale_of(layer));
  check_delta_norm(check, layer);
  check.stride("state_format.pitch", layer.state_format.pitch, delta_states(layer).cols);
  check.reads_optional("state_in", layer.state_in, delta_states(layer));
  check.reads_optional("offsets", layer.offsets, {.cols = shape.sequences + 1});
  check.reads_optional("has_initial_state", layer.has_initial_state, {.cols = shape.sequences});
}

template <class T, class State>
checker validate(const gated_delta_forward_args<T, State>& args) {
  const auto& layer = args.layer;
  checker check = validate_shape("gated_delta_forward", layer, args.slots != nullptr);
  if (!check.ok()) return check;
  check_layer(check, layer);
  check.reads_optional("slots", args.slots, {.cols = layer.shape.sequences});
  check_rows(check, "out", args.out, "out_stride",
             {total_tokens(layer), columns_of(layer.shape).v_dim, args.out_stride});
  check.writes_optional("state_out", args.state_out, delta_states(layer), {"state_in"});
  return check;
}

/// The workspace has up to a state for every token, and its size must not overflow.
template <class T, class State>
checker validate_backward_shape(const gated_delta_backward_args<T, State>& args) {
  const gated_delta_shape& shape = args.layer.shape;
  checker check = validate_shape("gated_delta_backward", args.layer);
  constexpr std::int64_t most_rows = std::int64_t{1} << 40;
  if (check.ok()) {
    check.require(total_tokens(args.layer) + shape.sequences <= most_rows / shape.value_heads, "shape.tokens",
                  "is too large: the workspace's size overflows");
  }
  return check;
}

template <class T, class State>
checker validate(const gated_delta_backward_args<T, State>& args) {
  const auto& layer = args.layer;
  checker check = validate_backward_shape(args);
  if (!check.ok()) return check;
  check_layer(check, layer);
  const std::int64_t tokens = total_tokens(layer), heads = layer.shape.value_heads;
  const recurrent_state_shape columns = columns_of(layer.shape);
  check_rows(check, "d_out", args.d_out, "d_out_stride", {tokens, columns.v_dim, args.d_out_stride});
  check.reads_optional("d_state_out", args.d_state_out, delta_states(layer));
  check_parts<T>(check, columns, tokens, {"d_q", "d_k", "d_v"}, {args.d_q, args.d_k, args.d_v}, "d_strides",
                 args.d_strides);
  check_gates(check, "d_a", args.d_a, "d_a_stride", {tokens, heads, args.d_a_stride});
  check_gates(check, "d_b", args.d_b, "d_b_stride", {tokens, heads, args.d_b_stride});
  const auto check_gradient = [&](const char* name, const auto& gradient, const auto& parameter, std::int64_t size) {
    check.require(!is_given(gradient) || is_given(parameter), name, "must be null without its parameter");
    check_parameter(check, name, gradient, {.cols = size});
  };
  check_gradient("d_a_log", args.d_a_log, layer.a_log, heads);
  check_gradient("d_dt_bias", args.d_dt_bias, layer.dt_bias, heads);
  check_gradient("d_norm_weight", args.d_norm_weight, layer.norm.weight, layer.shape.value_size);
  if (args.d_z != nullptr) {
    check.require(layer.norm.z != nullptr, "d_z", "must be null without norm.z");
    check_rows(check, "d_z", args.d_z, "d_z_stride", {tokens, columns.v_dim, args.d_z_stride});
  }
  check.writes_optional("d_state_in", args.d_state_in, delta_states(layer));
  return check;
}

/// Calls use(token_parts) for each array of the tokens' gradients.
template <class T, class State, class Use>
void each_token_gradient(const gated_delta_backward_args<T, State>& args, Use use) {
  const gated_delta_shape& shape = args.layer.shape;
  const auto one = [&](auto* data, std::int64_t columns, std::int64_t stride) {
    if (data != nullptr) use(one_part(data, columns, stride));
  };
  use(parts_of(columns_of(shape), as_format(args.d_q), as_format(args.d_k), as_format(args.d_v), args.d_strides));
  one(args.d_a.elements, shape.value_heads, args.d_a_stride);
  one(args.d_a.floats, shape.value_heads, args.d_a_stride);
  one(args.d_b.elements, shape.value_heads, args.d_b_stride);
  one(args.d_b.floats, shape.value_heads, args.d_b_stride);
  one(args.d_z, columns_of(shape).v_dim, args.d_z_stride);
}

template <class T, class State>
auto outputs_of(const gated_delta_forward_args<T, State>& args) {
  return one_part(args.out, columns_of(args.layer.shape).v_dim, args.out_stride);
}

}  // namespace kernels::detail::recurrent_state
