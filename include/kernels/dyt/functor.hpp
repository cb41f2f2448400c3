// One element of DyT or Derf, for your own kernels and Thrust as for the library's. T is the type that the result
// will be stored in, and sets the precision.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <kernels/dyt/args.hpp>
#include <kernels/dyt/detail/curves.hpp>

namespace kernels {

template <element T = float, dyt_function Function = dyt_function::tanh>
struct dyt_functor {
  using compute = compute_t<T>;
  compute alpha = 1, shift = 0;

  KERNELS_HOST_DEVICE compute operator()(compute x, compute gamma = 1, compute beta = 0) const {
    return detail::rounded::multiply_add(gamma, detail::dyt::curve_value<T, Function>(alpha, x, shift), beta);
  }
};

/// dx, and one element's terms of the other gradients.
template <class Compute>
struct dyt_gradients {
  Compute dx = 0, dalpha = 0, dgamma = 0, dbeta = 0, dshift = 0;
};

template <element T = float, dyt_function Function = dyt_function::tanh>
struct dyt_backward_functor {
  using compute = compute_t<T>;
  compute alpha = 1, shift = 0;

  KERNELS_HOST_DEVICE dyt_gradients<compute> operator()(compute x, compute dy, compute gamma = 1) const {
    const auto [value, derivative] = detail::dyt::curve_at<T, Function>(alpha, x, shift);
    const compute du = dy * gamma * derivative;
    return {du * alpha, du * x, dy * value, dy, du};
  }
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
