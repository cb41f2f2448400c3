// dyt on the CPU: the formulas, in double.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include <kernels/dyt/args.hpp>
#include <kernels/dyt/detail/validate.hpp>

namespace kernels {
namespace detail::dyt {

inline double reference_curve(dyt_function function, double u) {
  return function == dyt_function::tanh ? std::tanh(u) : std::erf(u);
}

inline double reference_derivative(dyt_function function, double u) {
  return function == dyt_function::tanh ? std::pow(std::cosh(u), -2) : 2 * std::numbers::inv_sqrtpi * std::exp(-u * u);
}

template <class W>
double value_or(const W* array, std::int64_t index, double absent) {
  return array != nullptr ? to_compute(array[index]) : absent;
}

template <class Element>
void reference_store(Element* array, std::int64_t index, long double sum, bool accumulate) {
  const auto value = static_cast<double>(sum);
  if (array != nullptr) array[index] = round_to<Element>(accumulate ? to_compute(array[index]) + value : value);
}

}  // namespace detail::dyt

template <element T, detail::dyt::dyt_parameter<T> W>
status dyt_forward(cpu_reference, const dyt_forward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::dyt;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t width = args.cols * args.inner;
  for (std::int64_t r = 0; width > 0 && r < args.rows; ++r) {
    for (std::int64_t i = 0; i < width; ++i) {
      const std::int64_t c = i / args.inner;
      T x = args.x[r * row_stride(args.x_stride, width) + i];
      if (args.residual != nullptr)
        x = round_to<T>(to_compute(x) + to_compute(args.residual[r * row_stride(args.residual_stride, width) + i]));
      if (args.sum != nullptr) args.sum[r * row_stride(args.sum_stride, width) + i] = x;
      const double u = double{to_compute(*args.alpha)} * to_compute(x) + value_or(args.shift, 0, 0);
      const double y = value_or(args.gamma, c, 1) * reference_curve(args.function, u) + value_or(args.beta, c, 0);
      args.y[r * row_stride(args.y_stride, width) + i] = round_to<T>(y);
    }
  }
  return {};
}

template <element T, detail::dyt::dyt_parameter<T> W>
status dyt_backward(cpu_reference, const dyt_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::dyt;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t width = args.cols * args.inner;
  // A plain sum in double would be less accurate than the GPU's tree.
  long double dalpha = 0;
  long double dshift = 0;
  for (std::int64_t c = 0; c < args.cols; ++c) {
    long double dgamma = 0;
    long double dbeta = 0;
    for (std::int64_t r = 0; args.inner > 0 && r < args.rows; ++r) {
      for (std::int64_t i = c * args.inner; i < (c + 1) * args.inner; ++i) {
        const double alpha = to_compute(*args.alpha);
        const double x = to_compute(args.x[r * row_stride(args.x_stride, width) + i]);
        const double dy = to_compute(args.dy[r * row_stride(args.dy_stride, width) + i]);
        const double u = alpha * x + value_or(args.shift, 0, 0);
        const double du = dy * value_or(args.gamma, c, 1) * reference_derivative(args.function, u);
        const double dsum = value_or(args.dsum, r * row_stride(args.dsum_stride, width) + i, -0.0);
        reference_store(args.dx, r * row_stride(args.dx_stride, width) + i, du * alpha + dsum, args.accumulate.dx);
        dalpha += du * x;
        dshift += du;
        dgamma += dy * reference_curve(args.function, u);
        dbeta += dy;
      }
    }
    reference_store(args.dgamma, c, dgamma, args.accumulate.dgamma);
    reference_store(args.dbeta, c, dbeta, args.accumulate.dbeta);
  }
  reference_store(args.dalpha, 0, dalpha, args.accumulate.dalpha);
  reference_store(args.dshift, 0, dshift, args.accumulate.dshift);
  return {};
}

}  // namespace kernels
