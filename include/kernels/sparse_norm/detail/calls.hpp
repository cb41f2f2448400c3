// Which of sparse_norm's calls kernels::run makes, for each type of arguments.
#pragma once

#include <kernels/run.hpp>
#include <kernels/sparse_norm/args.hpp>

namespace kernels::detail {

template <class... T>
static status call_for(by_arguments, const executor auto& on, const batch_norm_forward_args<T...>& args) {
  return batch_norm_forward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const batch_norm_backward_args<T...>& args) {
  return batch_norm_backward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const layer_norm_forward_args<T...>& args) {
  return layer_norm_forward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const layer_norm_backward_args<T...>& args) {
  return layer_norm_backward(on, args);
}

}  // namespace kernels::detail
