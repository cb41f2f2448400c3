// The fused causal convolution's operators.
#include <ATen/ops/zeros_like.h>

#include <algorithm>
#include <array>
#include <vector>

#include <kernels/recurrent_state.hpp>

#include "token_parts.hpp"

namespace kernels_torch {

/// The inputs that every operator has, but for the state.
struct conv_layer {
  operation op;
  at::TensorList parts;
  part_shapes all;
  at::Tensor weight, bias, offsets;
  bool silu;
  std::int64_t sequences = 0, history = 0;

  conv_layer(const char* name, at::TensorList tokens, const at::Tensor& weights, const optional_tensor& biases,
             const optional_tensor& starts, bool with_silu)
      : op(name, first_of(tokens)),
        parts(tokens),
        all(op, tokens),
        weight(weights),
        bias(or_absent(biases)),
        offsets(or_absent(starts)),
        silu(with_silu) {
    op.require_dims("weight", weight, 2);
    op.require(weight.size(1) > 0, "weight must have a width of at least 1");
    history = weight.size(1) - 1;
    sequences = all.sequences;
    if (!offsets.defined()) return;
    op.require(offsets.dim() == 1 && offsets.numel() > 0, "offsets must have shape [sequences + 1]");
    op.require(all.sequences == 1, "parts must have shape [1, all tokens, dim] where offsets is given");
    sequences = offsets.numel() - 1;
    // The kernels need offsets that never fall, which the host cannot check. This makes them so.
    offsets = std::get<0>(op.as_indices("offsets", offsets, {sequences + 1}).cummax(0));
  }

  [[nodiscard]] std::array<std::int64_t, 3> state_sizes() const { return {sequences, all.channels(), history}; }

  /// In the type of the given state, or else of the tokens.
  [[nodiscard]] at::Tensor new_state(const optional_tensor& given) const {
    return at::empty(state_sizes(), parts[0].options().dtype(given.value_or(parts[0]).dtype()));
  }

  template <template <class, class> class Args, class T, class State>
  [[nodiscard]] Args<T, State> describe() const {
    const auto in = all.of<const T>("parts", parts);
    Args<T, State> args = {.shape = all.shape(history),
                           .q = in.q,
                           .k = in.k,
                           .v = in.v,
                           .weight = op.packed<const T>("weight", weight, {all.channels(), history + 1}),
                           .bias = op.packed<const T>("bias", bias, {all.channels()}),
                           .silu = silu,
                           .strides = in.strides,
                           .offsets = op.indices("offsets", offsets, {sequences + 1}),
                           .zero_other_tokens = true};
    args.shape.sequences = sequences;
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
    return args;
  }
};

/// The outputs, then the new state.
static tensors causal_conv(at::TensorList parts, const at::Tensor& weight, const optional_tensor& bias,
                           const optional_tensor& state, const optional_tensor& offsets, bool silu) {
  const conv_layer layer("causal_conv", parts, weight, bias, offsets, silu);
  const operation& op = layer.op;
  const at::Tensor state_out = layer.new_state(state);
  tensors results = layer.all.allocate(parts[0]);
  op.with_types("parts[0]", parts[0], state_out, [&]<class T, class State>() {
    auto args = layer.describe_forward<T, State>(results);
    args.state_in = op.packed<const State>("state", or_absent(state), state_out.sizes());
    args.state_out = op.packed<State>("state", state_out, state_out.sizes());
    op.run(args);
  });
  results.push_back(state_out);
  return results;
}

/// The caller gives the outputs: torch.compile cannot trace an operator that both writes an argument and returns a
/// list.
static void causal_conv_update(at::TensorList parts, const at::Tensor& weight, const optional_tensor& bias,
                               const at::Tensor& state, const optional_tensor& offsets, const optional_tensor& slots,
                               bool silu, at::TensorList outputs) {
  const conv_layer layer("causal_conv_update", parts, weight, bias, offsets, silu);
  const operation& op = layer.op;
  op.require_dims("state", state, 3);
  const auto update = [&]<class T, class State>() {
    auto args = layer.describe_forward<T, State>(outputs);
    auto sizes = layer.state_sizes();
    if (slots.has_value()) sizes[0] = state.size(0);
    op.data<State>("state", state, sizes);
    args.state.slots = sizes[0];
    args.slots = op.indices("slots", or_absent(slots), {layer.sequences});
    const bool history_first = state.stride(1) == 1 && state.stride(2) > 1;
    if (history_first) args.state.layout = kernels::conv_state_layout::history_first;
    const at::Tensor stored = history_first ? state.transpose(1, 2) : state;
    const auto pool = op.rows<State>("state", stored, stored.sizes(), 1);
    args.state_in = args.state_out = pool.data;
    args.state.pitch = pool.stride;
    op.run(args);
  };
  // Beside float weights, tokens are widened to float. A 16-bit pool is too large for that, and stays as it is.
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
                                                    std::array<bool, 4> wanted) {
  const conv_layer layer("causal_conv_backward", parts, weight, bias, offsets, silu);
  const operation& op = layer.op;
  const auto state_sizes = layer.state_sizes();
  std::vector<at::Tensor> gradients = wanted[0] ? layer.all.allocate(parts[0]) : std::vector<at::Tensor>(parts.size());
  const at::Tensor d_weight = empty_if(wanted[1], parts[0], weight.sizes());
  const at::Tensor d_bias = empty_if(wanted[2], parts[0], {layer.all.channels()});
  const at::Tensor d_state = wanted[3] ? layer.new_state(state) : at::Tensor();
  op.with_types("parts[0]", parts[0], state.value_or(parts[0]), [&]<class T, class State>() {
    auto args = layer.describe<kernels::causal_conv_backward_args, T, State>();
    const auto in = layer.all.of<const T>("d_outputs", d_outputs);
    const auto out = layer.all.of<T>("d_parts", gradients);
    args.d_out_q = in.q;
    args.d_out_k = in.k;
    args.d_out_v = in.v;
    args.d_out_strides = in.strides;
    args.d_q = out.q;
    args.d_k = out.k;
    args.d_v = out.v;
    args.d_weight = op.packed<T>("d_weight", d_weight, weight.sizes());
    args.d_bias = op.packed<T>("d_bias", d_bias, {layer.all.channels()});
    args.state_in = op.packed<const State>("state", or_absent(state), state_sizes);
    args.d_state_out = op.packed<const State>("d_state_out", or_absent(d_state_out), state_sizes);
    args.d_state_in = op.packed<State>("d_state", d_state, state_sizes);
    op.run(args);
  });
  gradients.insert(gradients.end(), {d_weight, d_bias, d_state});
  return present(gradients);
}

/// The parts are saved, then the weight, the bias, the state and the offsets.
static tensors conv_gradients(const backward_inputs& in) {
  static const auto backward = find_operator<decltype(causal_conv_backward)>("causal_conv_backward");
  const std::size_t count = in.saved.size() - 4;
  tensors d_outputs(count);
  std::vector<bool> of_parts(count);
  for (std::size_t i = 0; i < count; ++i) {
    d_outputs[i] = in.d_results[i].defined() ? in.d_results[i] : at::zeros_like(in.saved[i]);
    of_parts[i] = in.wanted[i];
  }
  const bool any_part = std::ranges::any_of(of_parts, std::identity());
  const auto [of_weight, of_bias, of_state] = in.wanted_from<3>(count);
  if (!any_part) of_parts.clear();
  return only_wanted(
      backward.call(d_outputs, if_present(in.d_results[count]), at::TensorList(in.saved).slice(0, count),
                    in.saved[count], if_present(in.saved[count + 1]), if_present(in.saved[count + 2]),
                    if_present(in.saved[count + 3]), in.flag(0), {any_part, of_weight, of_bias, of_state}),
      of_parts);
}

static tensors causal_conv_with_gradient(at::TensorList parts, const at::Tensor& weight, const optional_tensor& bias,
                                         const optional_tensor& state, const optional_tensor& offsets, bool silu) {
  static const auto forward = find_operator<decltype(causal_conv)>("causal_conv");
  const tensors saved = followed_by(parts, {weight, or_absent(bias), or_absent(state), or_absent(offsets)});
  return differentiate("causal_conv", at::TensorList(saved).slice(0, saved.size() - 1), conv_gradients, saved,
                       {silu ? 1 : 0}, [&] { return forward.call(parts, weight, bias, state, offsets, silu); });
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "causal_conv",
         "(Tensor[] parts, Tensor weight, Tensor? bias, Tensor? state, Tensor? offsets, bool silu) -> Tensor[]",
         causal_conv);
  define(library, "causal_conv_update",
         "(Tensor[] parts, Tensor weight, Tensor? bias, Tensor(a!) state, Tensor? offsets, Tensor? slots, bool silu, "
         "Tensor(b!)[] outputs) -> ()",
         causal_conv_update);
  define(library, "causal_conv_backward",
         "(Tensor[] d_outputs, Tensor? d_state_out, Tensor[] parts, Tensor weight, Tensor? bias, Tensor? state, "
         "Tensor? offsets, bool silu, bool[4] wanted) -> Tensor[]",
         causal_conv_backward);
  library.impl("causal_conv", c10::DispatchKey::Autograd, causal_conv_with_gradient);
  in_place(library, "causal_conv_update");
  without_gradient(library, "causal_conv_backward");
}

}  // namespace kernels_torch
