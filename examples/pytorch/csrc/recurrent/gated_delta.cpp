// The operator of a Gated DeltaNet layer's step.
#include "../core/autograd.hpp"
#include "delta_tensors.hpp"

namespace kernels_torch {

template <class T>
static kernels::gated_delta_conv<T> delta_conv(const operation& op, const optional_tensor& weight,
                                               const optional_tensor& bias, const optional_tensor& state,
                                               std::int64_t slots, std::int64_t channels, bool has_drafts) {
  op.require(weight.has_value() == state.has_value() && (weight.has_value() || !bias.has_value()),
             "conv_weight and conv_state must be given together, and conv_bias only with them");
  if (!weight.has_value() || !state.has_value()) return {};
  op.require_dims("conv_weight", *weight, 2);
  op.require(weight->size(1) > 0, "conv_weight must have a width of at least 1");
  op.require_dims("conv_state", *state, 3);
  const std::int64_t history = weight->size(1) - 1;
  const state_pool<T> pool(op, "conv_state", *state, {slots, channels, std::max(state->size(2), history)});
  using enum kernels::conv_state_order;
  return {.weight = parameter<const T>(op, "conv_weight", *weight, {channels, history + 1}),
          .bias = parameter<const T>(op, "conv_bias", or_absent(bias), {channels}),
          .history = history,
          .state = pool.rows.data,
          .format = pool.conv_format(*state, has_drafts ? history_then_drafts : newest_last)};
}

static void gated_delta_step(const at::Tensor& q, const at::Tensor& k, const at::Tensor& v, const at::Tensor& a,
                             const at::Tensor& b, const at::Tensor& a_log, const optional_tensor& dt_bias,
                             const at::Tensor& state, const optional_tensor& conv_weight,
                             const optional_tensor& conv_bias, const optional_tensor& conv_state,
                             const optional_tensor& z, const optional_tensor& norm_weight, double eps,
                             bool sigmoid_gate, const optional_tensor& offsets, const optional_tensor& slots,
                             const optional_tensor& has_initial_state, const optional_tensor& draft_records,
                             const optional_tensor& draft_tokens, const optional_tensor& accepted_tokens,
                             const at::Tensor& out) {
  const operation op("gated_delta_step", q);
  const delta_tokens tokens(op, q, v);
  op.require_dims("state", state, 4);
  op.require(draft_records.has_value() || !(draft_tokens.has_value() || accepted_tokens.has_value()),
             "draft_tokens and accepted_tokens need draft_records");
  const sequence_batch batch(op, "q", tokens.rows, offsets, has_initial_state);
  const std::int64_t heads = tokens.heads, keys = tokens.keys;
  const std::int64_t slot_count = slots.has_value() ? state.size(0) : batch.count;
  const bool per_channel = a.dim() == 4;
  op.with_types("q", q, state, [&]<class T, class State>() {
    kernels::gated_delta_args<T, State> args = {.mark_slot_conflicts = true};
    tokens.describe<T>(args, q, k, v, z, norm_weight, eps, sigmoid_gate);
    const auto a_rows = per_channel ? tokens.of<const T>("a", a, {heads, keys}) : tokens.of<const T>("a", a, {heads});
    const auto b_rows = tokens.of<const T>("b", b, {heads});
    const auto out_rows = tokens.of_values<T>("out", out);
    std::tie(args.a, args.b, args.out) = std::tuple(a_rows.data, b_rows.data, out_rows.data);
    std::tie(args.a_stride, args.b_stride, args.out_stride) = std::tuple(a_rows.stride, b_rows.stride, out_rows.stride);
    std::tie(args.state, args.state_format) = tokens.pool<State>(state, slot_count);
    args.a_log = parameter<const T>(op, "a_log", a_log, {heads});
    args.dt_bias = parameter<const T>(op, "dt_bias", or_absent(dt_bias), {per_channel ? heads * keys : heads});
    args.decay = per_channel ? kernels::delta_decay::per_channel : kernels::delta_decay::per_head;
    args.conv = delta_conv<T>(op, conv_weight, conv_bias, conv_state, slot_count,
                              2 * tokens.key_heads * keys + heads * tokens.values, draft_records.has_value());
    args.slots = op.indices("slots", or_absent(slots), {batch.count});
    args.draft_tokens = op.indices("draft_tokens", or_absent(draft_tokens), {batch.count});
    args.accepted_tokens = op.indices("accepted_tokens", or_absent(accepted_tokens), {batch.count});
    if (draft_records.has_value()) {
      op.require_dims("draft_records", *draft_records, 4);
      const std::int64_t most = draft_records->size(2);
      const std::int64_t size =
          kernels::delta_draft_elements(args.shape, args.decay) / std::max<std::int64_t>(heads, 1);
      args.drafts = {
          .records = op.packed<kernels::compute_t<T>>("draft_records", *draft_records, {slot_count, heads, most, size}),
          .most = most};
    }
    batch.describe(op, args);
    op.run(args);
  });
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "gated_delta_step",
         "(Tensor q, Tensor k, Tensor v, Tensor a, Tensor b, Tensor a_log, Tensor? dt_bias, Tensor(a!) state, "
         "Tensor? conv_weight, Tensor? conv_bias, Tensor(b!)? conv_state, Tensor? z, Tensor? norm_weight, float eps, "
         "bool sigmoid_gate, Tensor? offsets, Tensor? slots, Tensor? has_initial_state, "
         "Tensor(c!)? draft_records, Tensor? draft_tokens, Tensor? accepted_tokens, Tensor(d!) out) -> ()",
         gated_delta_step, in_place());
}

}  // namespace kernels_torch
