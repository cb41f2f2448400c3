// The operator of a Gated DeltaNet layer's step.
#include "../core/autograd.hpp"
#include "sequences.hpp"

namespace kernels_torch {

template <class T>
static kernels::float_or<T> parameter(const operation& op, const char* name, const optional_tensor& tensor,
                                      at::IntArrayRef sizes) {
  const auto [elements, floats] = elements_or_floats<const T>(op, name, or_absent(tensor), sizes);
  return floats != nullptr ? kernels::float_or<T>(floats) : elements;
}

template <class T>
static kernels::gated_delta_conv<T> delta_conv(const operation& op, const optional_tensor& weight,
                                               const optional_tensor& bias, const optional_tensor& state,
                                               std::int64_t slots, std::int64_t channels) {
  op.require(weight.has_value() == state.has_value() && (weight.has_value() || !bias.has_value()),
             "conv_weight and conv_state must be given together, and conv_bias only with them");
  if (!weight.has_value() || !state.has_value()) return {};
  op.require_dims("conv_weight", *weight, 2);
  op.require(weight->size(1) > 0, "conv_weight must have a width of at least 1");
  op.require_dims("conv_state", *state, 3);
  const std::int64_t history = weight->size(1) - 1;
  const state_pool<T> pool(op, "conv_state", *state, {slots, channels, std::max(state->size(2), history)});
  return {.weight = parameter<T>(op, "conv_weight", weight, {channels, history + 1}),
          .bias = parameter<T>(op, "conv_bias", bias, {channels}),
          .history = history,
          .state = pool.rows.data,
          .format = pool.conv_format(*state, kernels::conv_state_order::newest_last)};
}

static void gated_delta_step(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v, const at::Tensor& a,
                             const at::Tensor& b, const at::Tensor& a_log, const optional_tensor& dt_bias,
                             const at::Tensor& state, const optional_tensor& conv_weight,
                             const optional_tensor& conv_bias, const optional_tensor& conv_state,
                             const optional_tensor& z, const optional_tensor& norm_weight, double eps,
                             bool sigmoid_gate, const optional_tensor& offsets, const optional_tensor& slots,
                             const optional_tensor& has_initial_state, const at::Tensor& out) {
  const operation op("gated_delta_step", q);
  op.require_dims("q", q, 4);
  op.require_dims("v", v, 4);
  op.require_dims("state", state, 4);
  const sequence_batch batch(op, "q", q.size(0), offsets, has_initial_state);
  const std::int64_t heads = v.size(2), keys = q.size(3), values = v.size(3);
  const std::int64_t slot_count = slots.has_value() ? state.size(0) : batch.count;
  const bool per_channel = a.dim() == 4;
  op.with_types("q", q, state, [&]<class T, class State>() {
    const auto tokens = [&]<class U = const T>(const char* name, const at::Tensor& tensor,
                                               std::vector<std::int64_t> sizes) {
      sizes.insert(sizes.begin(), {q.size(0), q.size(1)});
      return op.rows<U>(name, tensor, sizes, 2);
    };
    const auto q_rows = tokens("q", q, {q.size(2), keys}), k_rows = tokens("k", k, {q.size(2), keys});
    const auto v_rows = tokens("v", v, {heads, values}), z_rows = tokens("z", or_absent(z), {heads, values});
    const auto a_rows = per_channel ? tokens("a", a, {heads, keys}) : tokens("a", a, {heads});
    const auto b_rows = tokens("b", b, {heads});
    const auto out_rows = tokens.template operator()<T>("out", out, {heads, values});
    const state_pool<State> pool(op, "state", state, {slot_count, heads, values, keys});
    kernels::gated_delta_args<T, State> args = {
        .shape =
            {.tokens = q.size(1), .key_heads = q.size(2), .value_heads = heads, .key_size = keys, .value_size = values},
        .q = q_rows.data,
        .k = k_rows.data,
        .v = v_rows.data,
        .strides = {q_rows.stride, k_rows.stride, v_rows.stride},
        .a = a_rows.data,
        .b = b_rows.data,
        .a_stride = a_rows.stride,
        .b_stride = b_rows.stride,
        .a_log = parameter<T>(op, "a_log", a_log, {heads}),
        .dt_bias = parameter<T>(op, "dt_bias", dt_bias, {per_channel ? heads * keys : heads}),
        .decay = per_channel ? kernels::delta_decay::per_channel : kernels::delta_decay::per_head,
        .conv =
            delta_conv<T>(op, conv_weight, conv_bias, conv_state, slot_count, 2 * q.size(2) * keys + heads * values),
        .norm = {.z = z_rows.data,
                 .z_stride = z_rows.stride,
                 .weight = parameter<T>(op, "norm_weight", norm_weight, {values}),
                 .eps = eps,
                 .gate = sigmoid_gate ? kernels::delta_gate::sigmoid : kernels::delta_gate::silu},
        .state = pool.rows.data,
        .state_format = {.layout = pool.transposed ? kernels::delta_state_layout::keys_first
                                                   : kernels::delta_state_layout::values_first,
                         .slots = slot_count,
                         .pitch = pool.rows.stride},
        .out = out_rows.data,
        .out_stride = out_rows.stride,
        .slots = op.indices("slots", or_absent(slots), {batch.count}),
        .mark_slot_conflicts = true};
    batch.describe(op, args);
    op.run(args);
  });
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "gated_delta_step",
         "(Tensor q, Tensor k, Tensor v, Tensor a, Tensor b, Tensor a_log, Tensor? dt_bias, Tensor(a!) state, "
         "Tensor? conv_weight, Tensor? conv_bias, Tensor(b!)? conv_state, Tensor? z, Tensor? norm_weight, float eps, "
         "bool sigmoid_gate, Tensor? offsets, Tensor? slots, Tensor? has_initial_state, Tensor(c!) out) -> ()",
         gated_delta_step, in_place());
}

}  // namespace kernels_torch
