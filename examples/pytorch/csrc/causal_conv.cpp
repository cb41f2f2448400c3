// The fused causal convolution's operators.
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
  }

  [[nodiscard]] std::array<std::int64_t, 3> state_sizes() const { return {sequences, all.channels(), history}; }

  template <template <class, class> class Args, class T>
  [[nodiscard]] Args<T, T> describe() const {
    const auto in = all.of<const T>("parts", parts);
    Args<T, T> args = {.shape = all.shape(history),
                       .q = in.q,
                       .k = in.k,
                       .v = in.v,
                       .weight = op.packed<const T>("weight", weight, {all.channels(), history + 1}),
                       .bias = op.packed<const T>("bias", bias, {all.channels()}),
                       .silu = silu,
                       .strides = in.strides,
                       .offsets = op.packed<const std::int32_t>("offsets", offsets, {sequences + 1})};
    args.shape.sequences = sequences;
    return args;
  }

  /// `add_state` fills in the state's fields.
  template <class AddState>
  void forward(at::TensorList outputs, const AddState& add_state) const {
    op.with_type("parts[0]", parts[0], [&]<class T>() {
      auto args = describe<kernels::causal_conv_forward_args, T>();
      const auto out = all.of<T>("outputs", outputs);
      args.out_q = out.q;
      args.out_k = out.k;
      args.out_v = out.v;
      args.out_strides = out.strides;
      add_state(args);
      op.run(args);
    });
  }
};

/// The outputs, then the new state.
static std::vector<at::Tensor> causal_conv(at::TensorList parts, const at::Tensor& weight, const optional_tensor& bias,
                                           const optional_tensor& state, const optional_tensor& offsets, bool silu) {
  const conv_layer layer("causal_conv", parts, weight, bias, offsets, silu);
  const at::Tensor state_out = empty_as(parts[0], layer.state_sizes());
  std::vector<at::Tensor> results = layer.all.allocate(parts[0]);
  layer.forward(results, [&]<class T>(kernels::causal_conv_forward_args<T>& args) {
    args.state_in = layer.op.packed<const T>("state", or_absent(state), state_out.sizes());
    args.state_out = layer.op.packed<T>("state", state_out, state_out.sizes());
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
  layer.forward(outputs, [&]<class T>(kernels::causal_conv_forward_args<T>& args) {
    auto sizes = layer.state_sizes();
    if (slots.has_value()) sizes[0] = state.size(0);
    args.state_in = args.state_out = op.data<T>("state", state, sizes);
    args.state.slots = sizes[0];
    args.slots = op.packed<const std::int32_t>("slots", or_absent(slots), {layer.sequences});
    const bool history_first = state.stride(1) == 1 && state.stride(2) > 1;
    if (history_first) args.state.layout = kernels::conv_state_layout::history_first;
    const at::Tensor stored = history_first ? state.transpose(1, 2) : state;
    args.state.pitch = op.rows<const T>("state", stored, stored.sizes(), 1).stride;
  });
}

/// The wanted ones of the gradients of the parts, the weight, the bias and the state.
static std::vector<at::Tensor> causal_conv_backward(at::TensorList d_outputs, const at::Tensor& d_state_out,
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
  const at::Tensor d_state = empty_if(wanted[3], parts[0], state_sizes);
  op.with_type("parts[0]", parts[0], [&]<class T>() {
    auto args = layer.describe<kernels::causal_conv_backward_args, T>();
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
    args.state_in = op.packed<const T>("state", or_absent(state), state_sizes);
    args.d_state_out = op.packed<const T>("d_state_out", d_state_out, state_sizes);
    args.d_state_in = op.packed<T>("d_state", d_state, state_sizes);
    op.run(args);
  });
  gradients.insert(gradients.end(), {d_weight, d_bias, d_state});
  return present(gradients);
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
         "(Tensor[] d_outputs, Tensor d_state_out, Tensor[] parts, Tensor weight, Tensor? bias, Tensor? state, "
         "Tensor? offsets, bool silu, bool[4] wanted) -> Tensor[]",
         causal_conv_backward);
}

}  // namespace kernels_torch
