// What the operators of the norms share.
#pragma once

#include <c10/util/accumulate.h>

#include "../core/activation.hpp"

namespace kernels_torch {

/// Calls body.operator()<T, W>(). W is T if every one of `parameters` is, and else the type of sums.
template <class Body>
void with_norm_types(const operation& op, const at::Tensor& x, at::TensorList parameters, const Body& body) {
  const auto fits = [&](const at::Tensor& each) { return !each.defined() || each.scalar_type() == x.scalar_type(); };
  op.with_type("x", x, [&]<class T>() {
    if (std::ranges::all_of(parameters, fits)) return body.template operator()<T, T>();
    return body.template operator()<T, kernels::compute_t<T>>();
  });
}

/// The tensors that every norm has. A row is the dimensions of x from `first` on.
struct norm_tensors {
  const operation& op;
  const at::Tensor& x;
  std::int64_t first;
  at::Tensor weight, bias;

  [[nodiscard]] at::IntArrayRef row_sizes() const { return x.sizes().slice(first); }

  template <class T>
  void point_at(T*& data, kernels::integer& stride, label name, const at::Tensor& like_x) const {
    const auto found = op.rows<T>(name, like_x, x.sizes(), first);
    data = found.data;
    stride = found.stride;
  }

  template <template <class, class> class Args, class T, class W>
  [[nodiscard]] Args<T, W> describe(text_view activation, double leaky_slope) const {
    Args<T, W> args = {.rows = c10::multiply_integers(x.sizes().slice(0, first)),
                       .channels = c10::multiply_integers(row_sizes()),
                       .gamma = op.converted<const W>("weight", weight, row_sizes()),
                       .beta = op.converted<const W>("bias", bias, row_sizes()),
                       .activation = activation_named(op.name(), activation),
                       .leaky_slope = leaky_slope};
    point_at(args.input, args.input_stride, "x", x);
    return args;
  }

  /// Makes the wanted ones of the gradients of x, weight and bias, and has `args` write them.
  template <template <class, class> class Args, class T, class W>
  [[nodiscard]] tensors gradients(Args<T, W>& args, const at::Tensor& dy, const bool* wanted) const {
    const auto of_parameter = [&](bool is_wanted) {
      return is_wanted ? at::empty(row_sizes(), x.options().dtype(dtype_of<W>())) : at::Tensor();
    };
    tensors made = {empty_if(wanted[0], x, x.sizes()), of_parameter(wanted[1]), of_parameter(wanted[2])};
    point_at(args.d_output, args.d_output_stride, "dy", dy);
    args.d_input = op.packed<T>("dx", made[0], x.sizes());
    args.d_gamma = op.packed<W>("d_weight", made[1], row_sizes());
    args.d_beta = op.packed<W>("d_bias", made[2], row_sizes());
    return made;
  }
};

}  // namespace kernels_torch
