// What the causal convolution's and the delta rule's operators share: a batch, a pool of states, and parameters.
#pragma once

#include "../core/binding.hpp"

namespace kernels_torch {

/// The sequences of tokens that are [rows, tokens, ...], which with offsets are a single row.
struct sequence_batch {
  std::int64_t count;
  at::Tensor offsets, has_state;

  sequence_batch(const operation& op, const char* tokens_name, std::int64_t rows, const optional_tensor& starts,
                 const optional_tensor& has_initial_state)
      : count(rows) {
    if (starts.has_value()) {
      op.require(starts->dim() == 1 && starts->numel() > 0, "offsets must have shape [sequences + 1]");
      op.require(rows == 1, tokens_name, " must have shape [1, all tokens, ...] where offsets is given");
      count = starts->numel() - 1;
      // The kernels need offsets that never fall, which the host cannot check. This makes them so.
      offsets = std::get<0>(op.as_indices("offsets", *starts, {count + 1}).cummax(0));
    }
    if (has_initial_state.has_value())
      has_state =
          at::isIntegralType(has_initial_state->scalar_type(), false) ? has_initial_state->ne(0) : *has_initial_state;
  }

  template <class Args>
  void describe(const operation& op, Args& args) const {
    args.shape.sequences = count;
    args.offsets = op.indices("offsets", offsets, {count + 1});
    args.has_initial_state =
        reinterpret_cast<const std::uint8_t*>(op.packed<const bool>("has_initial_state", has_state, {count}));
    args.zero_other_tokens = true;
  }
};

/// A pool of states that is updated in place, and may be stored with its last two dimensions swapped.
template <class State>
struct state_pool {
  bool transposed;
  strided_rows<State> rows;

  state_pool(const operation& op, const char* name, const at::Tensor& state, at::IntArrayRef sizes)
      : transposed(state.stride(-2) == 1 && state.stride(-1) > 1) {
    op.data<State>(name, state, sizes);
    const at::Tensor stored = transposed ? state.transpose(-1, -2) : state;
    rows = op.rows<State>(name, stored, stored.sizes(), 1);
  }

  /// For [slots, channels, length].
  [[nodiscard]] kernels::conv_state_format conv_format(const at::Tensor& state, kernels::conv_state_order order) const {
    return {
        .layout = transposed ? kernels::conv_state_layout::history_first : kernels::conv_state_layout::channels_first,
        .slots = state.size(0),
        .length = state.size(2),
        .pitch = rows.stride,
        .order = order};
  }
};

/// A packed tensor as one of two pointers: to float if it has that type, and else to T.
template <class T, class Float = std::conditional_t<std::is_const_v<T>, const float, float>>
std::pair<T*, Float*> elements_or_floats(const operation& op, const char* name, const at::Tensor& tensor,
                                         at::IntArrayRef sizes) {
  if (!std::is_same_v<T, Float> && tensor.defined() && tensor.scalar_type() == at::kFloat)
    return {nullptr, op.packed<Float>(name, tensor, sizes)};
  return {op.converted<T>(name, tensor, sizes), nullptr};
}

}  // namespace kernels_torch
