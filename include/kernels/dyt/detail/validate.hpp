// The rules of dyt's arguments, for both executors.
#pragma once

#include <cstdint>

#include <kernels/detail/host/checker.hpp>
#include <kernels/dyt/args.hpp>

namespace kernels::detail::dyt {

inline constexpr std::int64_t max_dyt_width = 1 << 30;

/// The rules that sizing the workspace relies on.
template <class Args>
checker check_dyt_shape(const char* call, const Args& args) {
  checker check(call);
  check.size("rows", args.rows);
  check.size("cols", args.cols, 0, max_dyt_width);
  check.size("inner", args.inner, 0, max_dyt_width);
  if (check.ok()) check.require(args.cols * args.inner <= max_dyt_width, "inner", "x cols must be at most 2^30");
  check.enumerator("function", args.function, dyt_function::erf);
  return check;
}

template <class Args>
extent dyt_matrix(checker& check, const Args& args, const char* stride_name, std::int64_t stride) {
  check.stride(stride_name, stride, args.cols * args.inner);
  return {args.rows, args.cols * args.inner, stride};
}

template <class Args>
void check_dyt_inputs(checker& check, const Args& args) {
  check.require(args.shift == nullptr || args.function == dyt_function::erf, "shift", "needs dyt_function::erf");
  check.reads("x", args.x, dyt_matrix(check, args, "x_stride", args.x_stride));
  check.reads("alpha", args.alpha, {.cols = args.rows > 0 && args.cols * args.inner > 0 ? 1 : 0});
  check.reads_optional("gamma", args.gamma, {.cols = args.cols});
  check.reads_optional("shift", args.shift, {});
}

template <class T, class W>
checker validate(const dyt_forward_args<T, W>& args) {
  checker check = check_dyt_shape("dyt_forward", args);
  if (!check.ok()) return check;
  check_dyt_inputs(check, args);
  check.reads_optional("beta", args.beta, {.cols = args.cols});
  check.reads_optional("residual", args.residual, dyt_matrix(check, args, "residual_stride", args.residual_stride));
  check.writes("y", args.y, dyt_matrix(check, args, "y_stride", args.y_stride), {"x", "residual"});
  check.require(args.sum == nullptr || args.residual != nullptr, "residual", "is required with sum");
  check.writes_optional("sum", args.sum, dyt_matrix(check, args, "sum_stride", args.sum_stride), {"x", "residual"});
  return check;
}

template <class T, class W>
checker validate(const dyt_backward_args<T, W>& args) {
  checker check = check_dyt_shape("dyt_backward", args);
  if (!check.ok()) return check;
  check_dyt_inputs(check, args);
  check.require(args.dshift == nullptr || args.function == dyt_function::erf, "dshift", "needs dyt_function::erf");
  check.reads("dy", args.dy, dyt_matrix(check, args, "dy_stride", args.dy_stride));
  check.require(args.dsum == nullptr || !args.accumulate.dx, "dsum", "must be null with accumulate.dx");
  check.reads_optional("dsum", args.dsum, dyt_matrix(check, args, "dsum_stride", args.dsum_stride));
  check.writes_optional("dx", args.dx, dyt_matrix(check, args, "dx_stride", args.dx_stride), {"x", "dy", "dsum"});
  check.writes_optional("dalpha", args.dalpha, {});
  check.writes_optional("dgamma", args.dgamma, {.cols = args.cols});
  check.writes_optional("dbeta", args.dbeta, {.cols = args.cols});
  check.writes_optional("dshift", args.dshift, {});
  return check;
}

}  // namespace kernels::detail::dyt
