#pragma once

#include <kernels/recurrent_state.hpp>
#include <support/calls.hpp>

namespace kernels::support {

template <class T>
struct entry<recurrent_state_forward_args<T>> {
  static status call(const auto& executor, const recurrent_state_forward_args<T>& args) {
    return recurrent_state_forward(executor, args);
  }
};

template <class T, class State>
struct entry<causal_conv_forward_args<T, State>> {
  static status call(const auto& executor, const causal_conv_forward_args<T, State>& args) {
    return causal_conv_forward(executor, args);
  }
};

template <class T>
struct entry<recurrent_state_backward_args<T>> {
  static status call(const auto& executor, const recurrent_state_backward_args<T>& args) {
    return recurrent_state_backward(executor, args);
  }
};

template <class T, class State>
struct entry<causal_conv_backward_args<T, State>> {
  static status call(const auto& executor, const causal_conv_backward_args<T, State>& args) {
    return causal_conv_backward(executor, args);
  }
};

}  // namespace kernels::support
