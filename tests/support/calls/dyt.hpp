#pragma once

#include <kernels/dyt.hpp>
#include <support/calls.hpp>

namespace kernels::support {

template <class T, class W>
struct entry<dyt_forward_args<T, W>> {
  static status call(const auto& executor, const dyt_forward_args<T, W>& args) { return dyt_forward(executor, args); }
};

template <class T, class W>
struct entry<dyt_backward_args<T, W>> {
  static status call(const auto& executor, const dyt_backward_args<T, W>& args) { return dyt_backward(executor, args); }
};

}  // namespace kernels::support
