// What the operators of the gated delta rule share: its tokens, its norm and its pool of states.
#pragma once

#include "sequences.hpp"

namespace kernels_torch {

/// A float_or, or with a T that is not const a written_float_or.
template <class T>
using float_or =
    std::conditional_t<std::is_const_v<T>, kernels::float_or<std::remove_const_t<T>>, kernels::written_float_or<T>>;

template <class T>
float_or<T> parameter(const operation& op, const char* name, const at::Tensor& tensor, at::IntArrayRef sizes) {
  const auto [elements, floats] = elements_or_floats<T>(op, name, tensor, sizes);
  return floats != nullptr ? float_or<T>(floats) : elements;
}

/// The sizes that q and v give to a call.
struct delta_tokens {
  const operation& op;
  std::int64_t rows = 0, length = 0, key_heads = 0, heads = 0, keys = 0, values = 0;

  delta_tokens(const operation& call, const at::Tensor& q, const at::Tensor& v) : op(call) {
    op.require_dims("q", q, 4);
    op.require_dims("v", v, 4);
    std::tie(rows, length, key_heads, keys) = std::tuple(q.size(0), q.size(1), q.size(2), q.size(3));
    std::tie(heads, values) = std::tuple(v.size(2), v.size(3));
  }

  /// Without the sequences.
  [[nodiscard]] kernels::gated_delta_shape shape() const {
    return {.tokens = length, .key_heads = key_heads, .value_heads = heads, .key_size = keys, .value_size = values};
  }

  /// `sizes` are those of one token.
  template <class T>
  strided_rows<T> of(const char* name, const at::Tensor& tensor, std::vector<std::int64_t> sizes) const {
    sizes.insert(sizes.begin(), {rows, length});
    return op.rows<T>(name, tensor, sizes, 2);
  }

  template <class T>
  strided_rows<T> of_keys(const char* name, const at::Tensor& tensor) const {
    return of<T>(name, tensor, {key_heads, keys});
  }

  template <class T>
  strided_rows<T> of_values(const char* name, const at::Tensor& tensor) const {
    return of<T>(name, tensor, {heads, values});
  }

  /// Sets the fields that a step's arguments and a gated_delta_layer have in common.
  template <class T, class Args>
  void describe(Args& args, const at::Tensor& q, const at::Tensor& k, const at::Tensor& v, const optional_tensor& z,
                const optional_tensor& norm_weight, double eps, bool sigmoid_gate) const {
    const auto q_rows = of_keys<const T>("q", q), k_rows = of_keys<const T>("k", k);
    const auto v_rows = of_values<const T>("v", v), z_rows = of_values<const T>("z", or_absent(z));
    args.shape = shape();
    std::tie(args.q, args.k, args.v) = std::tuple(q_rows.data, k_rows.data, v_rows.data);
    args.strides = {q_rows.stride, k_rows.stride, v_rows.stride};
    args.norm = {.z = z_rows.data,
                 .z_stride = z_rows.stride,
                 .weight = parameter<const T>(op, "norm_weight", or_absent(norm_weight), {values}),
                 .eps = eps,
                 .gate = sigmoid_gate ? kernels::delta_gate::sigmoid : kernels::delta_gate::silu};
  }

  /// A pool of [slots, heads, values, keys] that is updated in place.
  template <class State>
  std::pair<State*, kernels::delta_state_format> pool(const at::Tensor& state, std::int64_t slots) const {
    const state_pool<State> found(op, "state", state, {slots, heads, values, keys});
    using enum kernels::delta_state_layout;
    return {found.rows.data,
            {.layout = found.transposed ? keys_first : values_first, .slots = slots, .pitch = found.rows.stride}};
  }
};

}  // namespace kernels_torch
