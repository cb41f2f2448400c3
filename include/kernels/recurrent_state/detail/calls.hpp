// Which of recurrent_state's calls kernels::run makes, for each type of arguments.
#pragma once

#include <kernels/recurrent_state/args.hpp>
#include <kernels/recurrent_state/conv_args.hpp>
#include <kernels/recurrent_state/gated_delta_args.hpp>
#include <kernels/run.hpp>

namespace kernels::detail {

template <class... T>
static status call_for(by_arguments, const executor auto& on, const recurrent_state_forward_args<T...>& args) {
  return recurrent_state_forward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const recurrent_state_backward_args<T...>& args) {
  return recurrent_state_backward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const causal_conv_forward_args<T...>& args) {
  return causal_conv_forward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const causal_conv_backward_args<T...>& args) {
  return causal_conv_backward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const gated_delta_args<T...>& args) {
  return gated_delta_step(on, args);
}

}  // namespace kernels::detail
