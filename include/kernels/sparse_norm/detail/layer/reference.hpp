// LayerNorm and RMSNorm on the CPU: the formulas, in double.
#pragma once

#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

#include <kernels/sparse_norm/detail/layer/validate.hpp>
#include <kernels/sparse_norm/detail/reference.hpp>

namespace kernels {
namespace detail::sparse_norm {

/// Normalises a row in place, and returns sqrt(variance + eps).
inline double normalise(std::span<double> row, layer_norm_kind kind, double eps) {
  const auto length = static_cast<double>(row.size());
  const double mean = kind == layer_norm_kind::rms ? 0 : std::accumulate(row.begin(), row.end(), 0.0) / length;
  for (double& value : row) value -= mean;
  const double deviation = std::sqrt(std::inner_product(row.begin(), row.end(), row.begin(), 0.0) / length + eps);
  for (double& value : row) value /= deviation;
  return deviation;
}

}  // namespace detail::sparse_norm

template <element T, norm_parameter_of<T> W>
status layer_norm_forward(cpu_reference, const layer_norm_forward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  if (const auto check = validate(args); !check.ok()) return check.result();
  reference_norm norm(args);
  for (std::int64_t start = 0; start < std::ssize(norm.input); start += norm.channels) {
    const auto row = std::span(norm.input).subspan(start, norm.channels);
    normalise(row, args.kind, args.eps);
    for (std::int64_t c = 0; c < norm.channels; ++c) {
      row[c] = reference_activation(row[c] * norm.gamma[c] + norm.beta[c], args.activation, args.leaky_slope);
    }
  }
  norm.store(norm.input, args.output, args.output_stride);
  return {};
}

template <element T, norm_parameter_of<T> W>
status layer_norm_backward(cpu_reference, const layer_norm_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  if (const auto check = validate(args); !check.ok()) return check.result();
  reference_norm norm(args);
  auto all_grads = norm.matrix(args.d_output, args.d_output_stride);
  std::vector<double> d_gamma(norm.gamma.size());
  std::vector<double> d_beta(norm.gamma.size());
  for (std::int64_t start = 0; start < std::ssize(norm.input); start += norm.channels) {
    const auto row = std::span(norm.input).subspan(start, norm.channels);
    const auto grads = std::span(all_grads).subspan(start, norm.channels);
    const double deviation = normalise(row, args.kind, args.eps);
    double through_mean = 0;
    double through_variance = 0;
    for (std::int64_t c = 0; c < norm.channels; ++c) {
      const double activated = row[c] * norm.gamma[c] + norm.beta[c];
      const double grad = reference_activation_gradient(grads[c], activated, args.activation, args.leaky_slope);
      d_beta[c] += grad;
      d_gamma[c] += grad * row[c];
      grads[c] = grad * norm.gamma[c];
      if (args.kind == layer_norm_kind::layer) through_mean += grads[c];
      through_variance += grads[c] * row[c];
    }
    for (std::int64_t c = 0; c < norm.channels; ++c) {
      grads[c] -= (through_mean + row[c] * through_variance) / static_cast<double>(norm.channels);
      grads[c] /= deviation;
    }
  }
  norm.store(all_grads, args.d_input, args.d_input_stride);
  norm.store_parameter_gradients(args, d_gamma, d_beta);
  return {};
}

}  // namespace kernels
