// The fused causal convolution's operators.
#include <ATen/ops/zeros_like.h>

#include "sequences.hpp"
#include "token_parts.hpp"

namespace kernels_torch {

/// The inputs that every operator has, but for the state.
struct conv_layer {
  operation op;
  at::TensorList parts;
  part_shapes all;
  at::Tensor weight, bias, document_ids;
  sequence_batch batch;
  bool silu;
  std::int64_t history = 0;

  conv_layer(const char* name, at::TensorList tokens, const at::Tensor& weights, const optional_tensor& biases,
             const optional_tensor& offsets, bool with_silu, const optional_tensor& has_initial_state,
             const optional_tensor& documents, bool tokens_last)
      : op(name, first_of(tokens)),
        parts(tokens),
        all(op, tokens),
        weight(weights),
        bias(or_absent(biases)),
        document_ids(or_absent(documents)),
        batch(op, "parts", all.sequences, offsets, has_initial_state),
        silu(with_silu) {
    op.require_dims("weight", weight, 2);
    op.require(weight.size(1) > 0, "weight must have a width of at least 1");
    history = weight.size(1) - 1;
    all.tokens_last = tokens_last;
  }

  [[nodiscard]] std::array<std::int64_t, 3> state_sizes() const { return {batch.count, all.channels(), history}; }

  /// In the type of the given state, or else of the tokens.
  [[nodiscard]] at::Tensor new_state(const optional_tensor& given) const {
    return at::empty(state_sizes(), parts[0].options().dtype(given.value_or(parts[0]).dtype()));
  }

  template <template <class, class> class Args, class T, class State>
  [[nodiscard]] Args<T, State> describe() const {
    const auto in = all.of<const T>("parts", parts);
    Args<T, State> args = {
        .shape = all.shape(history),
        .q = in.q,
        .k = in.k,
        .v = in.v,
        .silu = silu,
        .strides = in.strides,
        .document_ids = op.indices("document_ids", document_ids, {all.sequences, all.tokens}),
        .layout = all.tokens_last ? kernels::token_layout::tokens_last : kernels::token_layout::channels_last,
        .sequence_strides = in.sequence_strides};
    std::tie(args.weight, args.float_weight) =
        elements_or_floats<const T>(op, "weight", weight, {all.channels(), history + 1});
    std::tie(args.bias, args.float_bias) = elements_or_floats<const T>(op, "bias", bias, {all.channels()});
    batch.describe(op, args);
    return args;
  }

  /// All but the state's fields.
  template <class T, class State>
  [[nodiscard]] kernels::causal_conv_forward_args<T, State> describe_forward(at::TensorList outputs) const {
    auto args = describe<kernels::causal_conv_forward_args, T, State>();
    const auto out = all.of<T>("outputs", outputs);
    args.out_q = out.q;
    args.out_k = out.k;
    args.out_v = out.v;
    args.out_strides = out.strides;
    args.out_sequence_strides = out.sequence_strides;
    return args;
  }
};

/// The outputs, then the new state if that is wanted.
static tensors causal_conv(at::TensorList parts, const at::Tensor& weight, const optional_tensor& bias,
                           const optional_tensor& state, const optional_tensor& offsets, bool silu,
                           const optional_tensor& has_initial_state, const optional_tensor& document_ids,
                           bool tokens_last, bool final_state) {
  const conv_layer layer("causal_conv", parts, weight, bias, offsets, silu, has_initial_state, document_ids,
                         tokens_last);
  const operation& op = layer.op;
  const at::Tensor state_out = final_state ? layer.new_state(state) : at::Tensor();
  tensors results = layer.all.allocate(parts[0]);
  op.with_types("parts[0]", parts[0], state.value_or(parts[0]), [&]<class T, class State>() {
    auto args = layer.describe_forward<T, State>(results);
    args.state_in = op.packed<const State>("state", or_absent(state), layer.state_sizes());
    args.state_out = op.packed<State>("state", state_out, layer.state_sizes());
    op.run(args);
  });
  if (final_state) results.push_back(state_out);
  return results;
}

/// The caller gives the outputs: torch.compile cannot trace an operator that both writes an argument and returns a
/// list.
static void causal_conv_update(at::TensorList parts, const at::Tensor& weight, const optional_tensor& bias,
                               const at::Tensor& state, const optional_tensor& offsets, const optional_tensor& slots,
                               bool silu, at::TensorList outputs, const optional_tensor& write_slots,
                               const optional_tensor& has_initial_state, const optional_tensor& draft_tokens,
                               const optional_tensor& accepted_tokens, const optional_tensor& positions,
                               bool newest_last, bool tokens_last) {
  using order = kernels::conv_state_order;
  const conv_layer layer("causal_conv_update", parts, weight, bias, offsets, silu, has_initial_state, {}, tokens_last);
  const operation& op = layer.op;
  op.require_dims("state", state, 3);
  const auto per_sequence = [&](const char* name, const optional_tensor& tensor) {
    return op.indices(name, or_absent(tensor), {layer.batch.count});
  };
  const auto update = [&]<class T, class State>() {
    auto args = layer.describe_forward<T, State>(outputs);
    const std::int64_t slot_count = slots.has_value() || write_slots.has_value() ? state.size(0) : layer.batch.count;
    const state_pool<State> pool(op, "state", state,
                                 {slot_count, layer.all.channels(), std::max(state.size(2), layer.history)});
    args.state_in = args.state_out = pool.rows.data;
    args.state = pool.conv_format(state, positions.has_value() ? order::circular
                                         : newest_last         ? order::newest_last
                                                               : order::history_then_drafts);
    args.slots = per_sequence("slots", slots);
    args.write_slots = per_sequence("write_slots", write_slots);
    args.draft_tokens = per_sequence("draft_tokens", draft_tokens);
    args.accepted_tokens = per_sequence("accepted_tokens", accepted_tokens);
    args.positions = per_sequence("positions", positions);
    args.mark_slot_conflicts = true;
    op.run(args);
  };
  // A 16-bit pool beside float tokens is too large to widen, and stays as it is.
  if (parts[0].scalar_type() == at::kFloat && state.element_size() == 2) {
    op.with_types("state", state, parts[0], [&]<class State, class T>() { update.operator()<T, State>(); });
  } else {
    op.with_types("parts[0]", parts[0], state, update);
  }
}

/// The wanted ones of the gradients of the parts, the weight, the bias and the state.
static std::vector<at::Tensor> causal_conv_backward(at::TensorList d_outputs, const optional_tensor& d_state_out,
                                                    at::TensorList parts, const at::Tensor& weight,
                                                    const optional_tensor& bias, const optional_tensor& state,
                                                    const optional_tensor& offsets, bool silu,
                                                    std::array<bool, 4> wanted,
                                                    const optional_tensor& has_initial_state,
                                                    const optional_tensor& document_ids, bool tokens_last) {
  const conv_layer layer("causal_conv_backward", parts, weight, bias, offsets, silu, has_initial_state, document_ids,
                         tokens_last);
  const operation& op = layer.op;
  const auto state_sizes = layer.state_sizes();
  std::vector<at::Tensor> gradients = wanted[0] ? layer.all.allocate(parts[0]) : std::vector<at::Tensor>(parts.size());
  const at::Tensor d_weight = empty_if(wanted[1], weight, weight.sizes());
  const at::Tensor d_bias = empty_if(wanted[2], bias.value_or(weight), {layer.all.channels()});
  const at::Tensor d_state = wanted[3] ? layer.new_state(state) : at::Tensor();
  op.with_types("parts[0]", parts[0], state.value_or(parts[0]), [&]<class T, class State>() {
    auto args = layer.describe<kernels::causal_conv_backward_args, T, State>();
    const auto in = layer.all.of<const T>("d_outputs", d_outputs);
    const auto out = layer.all.of<T>("d_parts", gradients);
    args.d_out_q = in.q;
    args.d_out_k = in.k;
    args.d_out_v = in.v;
    args.d_out_strides = in.strides;
    args.d_out_sequence_strides = in.sequence_strides;
    args.d_q = out.q;
    args.d_k = out.k;
    args.d_v = out.v;
    std::tie(args.d_weight, args.d_float_weight) = elements_or_floats<T>(op, "d_weight", d_weight, weight.sizes());
    std::tie(args.d_bias, args.d_float_bias) = elements_or_floats<T>(op, "d_bias", d_bias, {layer.all.channels()});
    args.state_in = op.packed<const State>("state", or_absent(state), state_sizes);
    args.d_state_out = op.packed<const State>("d_state_out", or_absent(d_state_out), state_sizes);
    args.d_state_in = op.packed<State>("d_state", d_state, state_sizes);
    op.run(args);
  });
  gradients.insert(gradients.end(), {d_weight, d_bias, d_state});
  return present(gradients);
}

/// The inputs are the parts, the weight, the bias and the state.
struct causal_conv_state {
  tensors parts;
  at::Tensor weight;
  optional_tensor bias, state, offsets, has_initial_state, document_ids;
  bool silu, tokens_last;

  auto fields() {
    return std::tie(parts, weight, bias, state, offsets, has_initial_state, document_ids, silu, tokens_last);
  }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto backward = find_operator<decltype(causal_conv_backward)>("causal_conv_backward");
    tensors d_outputs;
    for (const at::Tensor& part : parts) {
      const at::Tensor& given = in.d_results[d_outputs.size()];
      d_outputs.push_back(given.defined() ? given : at::zeros_like(part));
    }
    const std::vector<bool> of_parts(in.wanted.begin(), in.wanted.begin() + std::ssize(parts));
    const bool any_part = std::ranges::any_of(of_parts, std::identity());
    const auto [of_weight, of_bias, of_state] = in.wanted_from<3>(parts.size());
    tensors found =
        backward.call(d_outputs, parts.size() < in.d_results.size() ? if_present(in.d_results.back()) : std::nullopt,
                      parts, weight, bias, state, offsets, silu, {any_part, of_weight, of_bias, of_state},
                      has_initial_state, document_ids, tokens_last);
    return any_part ? only_wanted(std::move(found), of_parts) : found;
  }
};

static tensors causal_conv_with_gradient(at::TensorList parts, const at::Tensor& weight, const optional_tensor& bias,
                                         const optional_tensor& state, const optional_tensor& offsets, bool silu,
                                         const optional_tensor& has_initial_state, const optional_tensor& document_ids,
                                         bool tokens_last, bool final_state) {
  static const auto forward = find_operator<decltype(causal_conv)>("causal_conv");
  const tensors inputs = followed_by(parts, {weight, or_absent(bias), or_absent(state)});
  tensors results = untracked("causal_conv", inputs, [&] {
    return forward.call(parts, weight, bias, state, offsets, silu, has_initial_state, document_ids, tokens_last,
                        final_state);
  });
  lead_to(
      "causal_conv", inputs,
      causal_conv_state{parts.vec(), weight, bias, state, offsets, has_initial_state, document_ids, silu, tokens_last},
      results);
  return results;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "causal_conv",
         "(Tensor[] parts, Tensor weight, Tensor? bias, Tensor? state, Tensor? offsets, bool silu, "
         "Tensor? has_initial_state=None, Tensor? document_ids=None, bool tokens_last=False, bool final_state=True) -> "
         "Tensor[]",
         causal_conv, causal_conv_with_gradient);
  define(library, "causal_conv_update",
         "(Tensor[] parts, Tensor weight, Tensor? bias, Tensor(a!) state, Tensor? offsets, Tensor? slots, bool silu, "
         "Tensor(b!)[] outputs, Tensor? write_slots=None, Tensor? has_initial_state=None, Tensor? draft_tokens=None, "
         "Tensor? accepted_tokens=None, Tensor? positions=None, bool newest_last=False, bool tokens_last=False) -> ()",
         causal_conv_update, in_place());
  define(library, "causal_conv_backward",
         "(Tensor[] d_outputs, Tensor? d_state_out, Tensor[] parts, Tensor weight, Tensor? bias, Tensor? state, "
         "Tensor? offsets, bool silu, bool[4] wanted, Tensor? has_initial_state=None, Tensor? document_ids=None, "
         "bool tokens_last=False) -> Tensor[]",
         causal_conv_backward);
}

}  // namespace kernels_torch
