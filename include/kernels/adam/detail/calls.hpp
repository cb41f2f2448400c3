// Which of adam's calls kernels::run makes, for each type of arguments.
#pragma once

#include <kernels/adam/args.hpp>
#include <kernels/run.hpp>

namespace kernels::detail {

template <class... T>
static status call_for(by_arguments, const executor auto& on, const adam_args<T...>& args) {
  return adam_step(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const adam_list_args<T...>& args) {
  return adam_step_list(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const adam_grad_norm_args<T...>& args) {
  return adam_grad_norm(on, args);
}

static status call_for(by_arguments, const executor auto& on, const adam_advance_args& args) {
  return adam_advance_steps(on, args);
}

}  // namespace kernels::detail
