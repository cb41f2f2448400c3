#pragma once

#include <kernels/sparse_conv.hpp>
#include <support/calls.hpp>
#include <support/calls/neighbor_map.hpp>

namespace kernels::support {

template <>
struct entry<sparse_conv_plan_args> {
  static status call(const auto& executor, const sparse_conv_plan_args& args) {
    return build_sparse_conv_plan(executor, args);
  }
  static std::size_t storage(const auto& executor, const sparse_conv_plan_args& args) {
    return plan_bytes(executor, args);
  }
};

template <class T>
struct entry<sparse_conv_forward_args<T>> {
  static status call(const auto& executor, const sparse_conv_forward_args<T>& args) {
    return sparse_conv_forward(executor, args);
  }
};

template <class T, class W>
struct entry<sparse_conv_backward_args<T, W>> {
  static status call(const auto& executor, const sparse_conv_backward_args<T, W>& args) {
    return sparse_conv_backward(executor, args);
  }
};

template <class T>
struct entry<sparse_pool_forward_args<T>> {
  static status call(const auto& executor, const sparse_pool_forward_args<T>& args) {
    return sparse_pool_forward(executor, args);
  }
};

template <class T>
struct entry<sparse_pool_backward_args<T>> {
  static status call(const auto& executor, const sparse_pool_backward_args<T>& args) {
    return sparse_pool_backward(executor, args);
  }
};

template <class T>
struct entry<sparse_to_dense_args<T>> {
  static status call(const auto& executor, const sparse_to_dense_args<T>& args) {
    return sparse_to_dense(executor, args);
  }
};

template <class T>
struct entry<dense_to_sparse_args<T>> {
  static status call(const auto& executor, const dense_to_sparse_args<T>& args) {
    return dense_to_sparse(executor, args);
  }
};

}  // namespace kernels::support
