// The state update's operators.
#include <ATen/ops/zeros.h>

#include "token_parts.hpp"

namespace kernels_torch {

static std::tuple<at::Tensor, at::Tensor> recurrent_state(at::TensorList parts, const at::Tensor& state) {
  const operation op("recurrent_state", first_of(parts));
  const part_shapes all(op, parts);
  op.require_dims("state", state, 3);
  const std::int64_t history = state.size(2);
  const at::Tensor conv_x = empty_as(parts[0], {all.sequences, all.channels(), history + all.tokens});
  const at::Tensor state_out = empty_as(parts[0], {all.sequences, all.channels(), history});
  op.with_type("parts[0]", parts[0], [&]<class T>() {
    const auto in = all.of<const T>("parts", parts);
    op.run(kernels::recurrent_state_forward_args<T>{.shape = all.shape(history),
                                                    .state_in = op.packed<const T>("state", state, state_out.sizes()),
                                                    .q = in.q,
                                                    .k = in.k,
                                                    .v = in.v,
                                                    .conv_x = op.packed<T>("conv_x", conv_x, conv_x.sizes()),
                                                    .state_out = op.packed<T>("state", state_out, state_out.sizes()),
                                                    .strides = in.strides});
  });
  return {conv_x, state_out};
}

/// The parts' gradients, then the state's.
static std::vector<at::Tensor> recurrent_state_backward(const at::Tensor& d_conv_x, const at::Tensor& d_state_out,
                                                        at::IntArrayRef dims) {
  const operation op("recurrent_state_backward", d_conv_x);
  op.require_dims("d_conv_x", d_conv_x, 3);
  op.require_dims("d_state_out", d_state_out, 3);
  const std::int64_t history = d_state_out.size(2);
  op.require(d_conv_x.size(2) >= history, "d_conv_x must be at least as long as d_state_out");
  const part_shapes all(op, d_conv_x.size(0), d_conv_x.size(2) - history, dims);
  std::vector<at::Tensor> gradients = all.allocate(d_conv_x);
  const at::Tensor d_state = empty_as(d_conv_x, {all.sequences, all.channels(), history});
  op.with_type("d_conv_x", d_conv_x, [&]<class T>() {
    const auto out = all.of<T>("d_parts", gradients);
    op.run(kernels::recurrent_state_backward_args<T>{
        .shape = all.shape(history),
        .d_conv_x = op.packed<const T>("d_conv_x", d_conv_x, {all.sequences, all.channels(), history + all.tokens}),
        .d_state_out = op.packed<const T>("d_state_out", d_state_out, d_state.sizes()),
        .d_state_in = op.packed<T>("d_state", d_state, d_state.sizes()),
        .d_q = out.q,
        .d_k = out.k,
        .d_v = out.v});
  });
  gradients.push_back(d_state);
  return gradients;
}

struct window_state {
  c10::SymInt history, tokens;
  std::vector<c10::SymInt> dims;  ///< each part's channels

  auto fields() { return std::tie(history, tokens, dims); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto backward =
        find_operator<tensors(const at::Tensor&, const at::Tensor&, c10::SymIntArrayRef)>("recurrent_state_backward");
    const at::Tensor& some = in.d_results[in.d_results[0].defined() ? 0 : 1];
    const auto or_zeros = [&](const at::Tensor& d, const c10::SymInt& length) {
      return d.defined() ? d : at::zeros_symint({some.sym_size(0), some.sym_size(1), length}, some.options());
    };
    return only_wanted(
        backward.call(or_zeros(in.d_results[0], history + tokens), or_zeros(in.d_results[1], history), dims),
        in.wanted);
  }
};

static std::tuple<at::Tensor, at::Tensor> recurrent_state_with_gradient(at::TensorList parts, const at::Tensor& state) {
  static const auto forward = find_operator<decltype(recurrent_state)>("recurrent_state");
  const tensors inputs = followed_by(parts, {state});
  const auto [conv_x, state_out] = untracked("recurrent_state", inputs, [&] { return forward.call(parts, state); });
  window_state sizes = {state.sym_size(2), parts[0].sym_size(1), {}};
  for (const at::Tensor& part : parts) sizes.dims.push_back(part.sym_size(2));
  lead_to("recurrent_state", inputs, sizes, {conv_x, state_out});
  return {conv_x, state_out};
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "recurrent_state", "(Tensor[] parts, Tensor state) -> (Tensor, Tensor)", recurrent_state,
         recurrent_state_with_gradient);
  define(library, "recurrent_state_backward", "(Tensor d_conv_x, Tensor d_state_out, SymInt[] dims) -> Tensor[]",
         recurrent_state_backward);
}

}  // namespace kernels_torch
