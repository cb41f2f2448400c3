// The update of one element: the only statement of the rule that the GPU runs.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cmath>
#include <concepts>
#include <cstdint>

#include <kernels/adam/args.hpp>
#include <kernels/detail/device/rounded.hpp>
#include <kernels/detail/ptx/approximate.hpp>

namespace kernels {

namespace detail::adam {
template <class Compute>
struct row_correction;
struct rough_update;
}  // namespace detail::adam

template <std::floating_point Compute = float>
struct adam_state {
  Compute param = 0, exp_avg = 0, exp_avg_sq = 0;
  Compute max_exp_avg_sq = 0;  ///< only for options.amsgrad
};

/// For your own kernels, Thrust or host loops: it gives the bits of adam_step on the GPU. It does not validate.
template <std::floating_point Compute = float>
class adam_functor {
 public:
  adam_functor() = default;

  /// Derives the constants, in double. Host and device derive the same ones.
  KERNELS_HOST_DEVICE adam_functor(const adam_options& options, std::int64_t step)
      : grad_scale_(static_cast<Compute>(options.maximize ? -options.grad_scale : options.grad_scale)),
        l2_(static_cast<Compute>(options.decay == adam_decay::l2 ? options.weight_decay : 0)),
        shrink_(static_cast<Compute>(options.decay == adam_decay::l2 ? 0 : options.lr * options.weight_decay)),
        weight1_(static_cast<Compute>(1 - options.beta1)),
        weight2_(static_cast<Compute>(1 - options.beta2)),
        eps_(static_cast<Compute>(options.eps)),
        skip_zero_grad_(options.skip_zero_grad),
        amsgrad_(options.amsgrad) {
    correct_bias(options.form, options.lr, 1 - power(options.beta1, step), 1 - power(options.beta2, step));
  }

  /// The same rule under other bias corrections c1 and c2, such as those of a row's own step count.
  template <std::floating_point F>
  KERNELS_HOST_DEVICE void correct_bias(adam_form form, F lr, F c1, F c2) {
    using namespace detail::rounded;
    const F root_c2 = root(c2);
    const F scaled_lr = form == adam_form::folded_epsilon ? multiply(lr, root_c2) : lr;
    step_size_ = static_cast<Compute>(form == adam_form::uncorrected ? lr : divide(scaled_lr, c1));
    root_scale_ = static_cast<Compute>(form == adam_form::standard ? divide(F{1}, root_c2) : 1);
  }

  KERNELS_HOST_DEVICE adam_state<Compute> operator()(adam_state<Compute> state, Compute grad,
                                                     Compute lr_scale = 1) const {
    return skip_zero_grad_ && grad == 0 ? state : updated<false>(state, grad, lr_scale);
  }

 private:
  friend struct detail::adam::row_correction<Compute>;
  friend struct detail::adam::rough_update;

  template <bool Rough>
  [[nodiscard]] KERNELS_HOST_DEVICE adam_state<Compute> updated(adam_state<Compute> state, Compute grad,
                                                                Compute lr_scale) const {
    using namespace detail::rounded;
    auto& [p, m, v, largest_v] = state;
    Compute g = multiply(grad, grad_scale_);
    if (l2_ != 0) g = multiply_add(l2_, p, g);
    // In terms of 1 - beta, which float holds far more exactly than it holds beta.
    m = multiply_add(weight1_, g, multiply_add(-weight1_, m, m));
    v = multiply_add(multiply(weight2_, g), g, multiply_add(-weight2_, v, v));
    if (amsgrad_) largest_v = largest_v >= v ? largest_v : v;
    Compute direction;
    if constexpr (Rough) {
      using namespace detail::ptx;
      direction = multiply(m, approximate_reciprocal(multiply_add(approximate_root(v), root_scale_, eps_)));
    } else {
      direction = divide(m, multiply_add(root(amsgrad_ ? largest_v : v), root_scale_, eps_));
    }
    const Compute decay = shrink_ != 0 ? multiply(shrink_, p) : 0;
    p = multiply_add(-lr_scale, multiply_add(step_size_, direction, decay), p);
    return state;
  }

  /// By squaring, since pow differs between host and device.
  KERNELS_HOST_DEVICE static double power(double base, std::int64_t exponent) {
    double result = 1;
    for (; exponent > 0; exponent /= 2) {
      result = detail::rounded::multiply(result, exponent % 2 == 1 ? base : 1.0);
      base = detail::rounded::multiply(base, base);
    }
    return result;
  }

  // No initialisers, so that a functor can be a __shared__ variable.
  Compute grad_scale_, l2_, shrink_, weight1_, weight2_, eps_, step_size_, root_scale_;
  bool skip_zero_grad_, amsgrad_;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
