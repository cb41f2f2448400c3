// BatchNorm on the CPU: the formulas, in double.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <vector>

#include <kernels/sparse_norm/detail/batch/validate.hpp>
#include <kernels/sparse_norm/detail/reference.hpp>

namespace kernels {
namespace detail::sparse_norm {

/// One or more devices' sums.
struct reference_sums {
  std::int64_t length;
  std::vector<double> values;

  explicit reference_sums(std::int64_t channels, const double* given = nullptr, std::int64_t devices = 1)
      : length(batch_norm_sums_length(channels)), values(static_cast<std::size_t>(length * devices)) {
    if (given != nullptr) std::copy_n(given, values.size(), values.begin());
  }

  /// The sum over the devices of term(rows, first value, second value).
  template <class Term>
  [[nodiscard]] double total(std::int64_t channel, Term term) const {
    double sum = 0;
    for (std::int64_t at = 0; at < std::ssize(values); at += length) {
      sum += term(values[at], values[at + 1 + 2 * channel], values[at + 2 + 2 * channel]);
    }
    return sum;
  }

  [[nodiscard]] double rows() const {
    double sum = 0;
    for (std::int64_t at = 0; at < std::ssize(values); at += length) sum += values[at];
    return sum;
  }
};

inline reference_sums reference_moments(const reference_norm& norm) {
  reference_sums sums(norm.channels);
  const auto rows = sums.values[0] = static_cast<double>(norm.rows);
  const auto mean = [&](std::int64_t i) -> double& { return sums.values[1 + 2 * (i % norm.channels)]; };
  // A second pass finds what the first one's long sum rounded away.
  for (int pass = 0; pass < 2; ++pass) {
    std::vector<double> offsets(norm.gamma.size());
    for (std::int64_t i = 0; i < std::ssize(norm.input); ++i) offsets[i % norm.channels] += norm.input[i] - mean(i);
    for (std::int64_t c = 0; c < norm.channels; ++c) mean(c) += offsets[c] / std::max(rows, 1.0);
  }
  for (std::int64_t i = 0; i < std::ssize(norm.input); ++i) {
    sums.values[2 + 2 * (i % norm.channels)] += std::pow(norm.input[i] - mean(i), 2);
  }
  return sums;
}

/// Sets the batch's mean and variance, and updates the running ones.
template <class T, class W>
void take_up_batch(const batch_norm_forward_args<T, W>& args, const reference_sums& sums, std::span<double> mean,
                   std::span<double> variance) {
  if (args.batches != nullptr) ++*args.batches;
  const double share = args.cumulative ? 1 / static_cast<double>(*args.batches) : args.momentum;
  const auto update = [&](W& running, double value) {
    running = round_to<W>((1 - share) * to_compute(running) + share * value);
  };
  const double rows = sums.rows();
  for (std::int64_t c = 0; c < args.channels; ++c) {
    mean[c] = sums.total(c, [&](double n, double own_mean, double) { return n / std::max(rows, 1.0) * own_mean; });
    const double squares =
        sums.total(c, [&](double n, double own_mean, double own) { return own + n * std::pow(own_mean - mean[c], 2); });
    variance[c] = squares / std::max(rows, 1.0);
    if (args.running_mean != nullptr && rows > 0) update(args.running_mean[c], mean[c]);
    if (args.running_mean != nullptr && rows > 1) update(args.running_variance[c], squares / (rows - 1));
  }
}

}  // namespace detail::sparse_norm

template <element T, norm_parameter_of<T> W>
status batch_norm_forward(cpu_reference, const batch_norm_forward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const reference_norm norm(args);
  if (args.own_sums != nullptr) {
    std::ranges::copy(reference_moments(norm).values, args.own_sums);
    return {};
  }
  auto mean = norm.per_channel(args.running_mean, 0);
  auto variance = norm.per_channel(args.running_variance, 0);
  if (args.all_sums != nullptr) {
    take_up_batch(args, reference_sums(norm.channels, args.all_sums, args.devices), mean, variance);
  } else if (args.statistics == norm_statistics::batch) {
    take_up_batch(args, reference_moments(norm), mean, variance);
  }
  for (std::int64_t c = 0; args.saved != nullptr && c < norm.channels; ++c) {
    args.saved[c] = static_cast<compute_t<T>>(mean[c]);
    args.saved[norm.channels + c] = static_cast<compute_t<T>>(1 / std::sqrt(variance[c] + args.eps));
  }
  auto output = norm.matrix(args.residual, args.residual_stride);
  for (std::int64_t i = 0; i < std::ssize(output); ++i) {
    const std::int64_t c = i % norm.channels;
    output[i] += (norm.input[i] - mean[c]) / std::sqrt(variance[c] + args.eps) * norm.gamma[c] + norm.beta[c];
    output[i] = reference_activation(output[i], args.activation, args.leaky_slope);
  }
  norm.store(output, args.output, args.output_stride);
  return {};
}

template <element T, norm_parameter_of<T> W>
status batch_norm_backward(cpu_reference, const batch_norm_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const reference_norm norm(args);
  const std::int64_t channels = norm.channels;
  const auto residual = norm.matrix(args.residual, args.residual_stride);
  const auto normalised = [&](std::int64_t i) {
    return (norm.input[i] - args.saved[i % channels]) * args.saved[channels + i % channels];
  };
  auto grads = norm.matrix(args.d_output, args.d_output_stride);
  std::vector<double> d_gamma(norm.gamma.size());
  std::vector<double> d_beta(norm.gamma.size());
  for (std::int64_t i = 0; i < std::ssize(grads); ++i) {
    const std::int64_t c = i % channels;
    const double activated = normalised(i) * norm.gamma[c] + norm.beta[c] + residual[i];
    grads[i] = reference_activation_gradient(grads[i], activated, args.activation, args.leaky_slope);
    d_beta[c] += grads[i];
    d_gamma[c] += grads[i] * normalised(i);
  }
  reference_sums sums(channels, args.all_sums, args.devices);
  if (args.all_sums == nullptr) {
    norm.store_parameter_gradients(args, d_gamma, d_beta);
    sums.values[0] = static_cast<double>(norm.rows);
    for (std::int64_t c = 0; c < channels; ++c) {
      sums.values[1 + 2 * c] = d_beta[c];
      sums.values[2 + 2 * c] = d_gamma[c];
    }
  }
  if (args.own_sums != nullptr) {
    std::copy_n(sums.values.begin(), sums.length, args.own_sums);
    return {};
  }
  norm.store(grads, args.d_residual, args.d_residual_stride);
  for (std::int64_t i = 0; i < std::ssize(grads); ++i) {
    const std::int64_t c = i % channels;
    if (args.statistics == norm_statistics::batch) {
      grads[i] -= sums.total(c, [&](double, double of_beta, double of_gamma) {
        return of_beta + normalised(i) * of_gamma;
      }) / sums.rows();
    }
    grads[i] *= norm.gamma[c] * args.saved[channels + c];
  }
  norm.store(grads, args.d_input, args.d_input_stride);
  return {};
}

}  // namespace kernels
