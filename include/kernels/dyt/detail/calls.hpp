// Which of dyt's calls kernels::run makes, for each type of arguments.
#pragma once

#include <kernels/dyt/args.hpp>
#include <kernels/run.hpp>

namespace kernels::detail {

template <class... T>
static status call_for(by_arguments, const executor auto& on, const dyt_forward_args<T...>& args) {
  return dyt_forward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const dyt_backward_args<T...>& args) {
  return dyt_backward(on, args);
}

}  // namespace kernels::detail
