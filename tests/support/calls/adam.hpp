#pragma once

#include <kernels/adam.hpp>
#include <support/calls.hpp>

namespace kernels::support {

template <class T, class Grad, class State>
struct entry<adam_args<T, Grad, State>> {
  static status call(const auto& executor, const adam_args<T, Grad, State>& args) { return adam_step(executor, args); }
};

template <class T, class Grad, class State>
struct entry<adam_list_args<T, Grad, State>> {
  static status call(const auto& executor, const adam_list_args<T, Grad, State>& args) {
    return adam_step_list(executor, args);
  }
};

template <class T, class Grad, class State>
struct entry<adam_grad_norm_args<T, Grad, State>> {
  static status call(const auto& executor, const adam_grad_norm_args<T, Grad, State>& args) {
    return adam_grad_norm(executor, args);
  }
};

template <>
struct entry<adam_advance_args> {
  static status call(const auto& executor, const adam_advance_args& args) { return adam_advance_steps(executor, args); }
};

}  // namespace kernels::support
