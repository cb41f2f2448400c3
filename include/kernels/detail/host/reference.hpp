// What the CPU references of several operations share: matrices in double, and activations. No kernel uses it.
#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>
#include <vector>

#include <kernels/activation.hpp>
#include <kernels/detail/host/checker.hpp>

namespace kernels::detail {

template <class T>
std::vector<double> packed_doubles(const T* matrix, extent shape) {
  std::vector<double> values(static_cast<std::size_t>(shape.rows * shape.cols));
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    values[i] = to_compute(matrix[i / shape.cols * row_stride(shape.stride, shape.cols) + i % shape.cols]);
  }
  return values;
}

template <class T>
void store_doubles(const std::vector<double>& values, T* matrix, extent shape, bool accumulate) {
  for (std::int64_t i = 0; i < std::ssize(values); ++i) {
    T& target = matrix[i / shape.cols * row_stride(shape.stride, shape.cols) + i % shape.cols];
    target = round_to<T>(values[i] + (accumulate ? to_compute(target) : 0));
  }
}

inline double reference_activation(double x, activation kind, double leaky_slope) {
  switch (kind) {
    case activation::none: break;
    case activation::relu: return x < 0 ? 0 : x;
    case activation::leaky_relu: return x < 0 ? leaky_slope * x : x;
    case activation::silu: return x / (1 + std::exp(-x));
    case activation::gelu: return x * std::erfc(-x / std::numbers::sqrt2) / 2;
  }
  return x;
}

/// `grad` times the activation's derivative at x.
inline double reference_activation_gradient(double grad, double x, activation kind, double leaky_slope) {
  switch (kind) {
    case activation::none: break;
    case activation::relu: return x <= 0 ? 0 : grad;
    case activation::leaky_relu: return x > 0 ? grad : leaky_slope * grad;
    case activation::silu: return grad / (1 + std::exp(-x)) * (1 + x / (1 + std::exp(x)));
    case activation::gelu:
      return grad *
             (std::erfc(-x / std::numbers::sqrt2) / 2 + x * std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi));
  }
  return grad;
}

}  // namespace kernels::detail
