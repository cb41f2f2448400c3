// Which of sparse_conv's calls kernels::run makes, for each type of arguments.
#pragma once

#include <kernels/run.hpp>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/backward_args.hpp>
#include <kernels/sparse_conv/dense_args.hpp>
#include <kernels/sparse_conv/grouped_args.hpp>
#include <kernels/sparse_conv/pool_args.hpp>

namespace kernels::detail {

static status call_for(by_arguments, const executor auto& on, const sparse_conv_plan_args& args) {
  return build_sparse_conv_plan(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const sparse_conv_forward_args<T...>& args,
                       const auto&... epilogue) {
  return sparse_conv_forward(on, args, epilogue...);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const sparse_conv_backward_args<T...>& args) {
  return sparse_conv_backward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const sparse_conv_epilogue_backward_args<T...>& args) {
  return sparse_conv_epilogue_backward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const grouped_conv_forward_args<T...>& args) {
  return grouped_conv_forward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const grouped_conv_backward_args<T...>& args) {
  return grouped_conv_backward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const fold_batch_norm_args<T...>& args) {
  return fold_batch_norm(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const sparse_pool_forward_args<T...>& args) {
  return sparse_pool_forward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const sparse_pool_backward_args<T...>& args) {
  return sparse_pool_backward(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const sparse_to_dense_args<T...>& args) {
  return sparse_to_dense(on, args);
}

template <class... T>
static status call_for(by_arguments, const executor auto& on, const dense_to_sparse_args<T...>& args) {
  return dense_to_sparse(on, args);
}

}  // namespace kernels::detail
