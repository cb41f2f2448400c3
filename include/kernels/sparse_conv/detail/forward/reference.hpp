// sparse_conv on the CPU: the formula, in double. Its plan only records the shape.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numbers>
#include <numeric>
#include <vector>

#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/validate.hpp>

namespace kernels {
namespace detail {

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

}  // namespace detail

inline std::size_t plan_bytes(cpu_reference, const sparse_conv_plan_args&) { return 0; }
inline std::size_t workspace_bytes(cpu_reference, const sparse_conv_plan_args&) { return 0; }

template <element T>
std::size_t workspace_bytes(cpu_reference, const sparse_conv_forward_args<T>&) {
  return 0;
}

inline status build_sparse_conv_plan(cpu_reference, const sparse_conv_plan_args& args) {
  if (const auto check = detail::validate(args, 0); !check.ok()) return check.result();
  *args.plan = detail::plan_access::make(args, {.built_on = detail::built_storage::owner::host});
  return {};
}

template <element T, class Epilogue = no_epilogue>
status sparse_conv_forward(cpu_reference, const sparse_conv_forward_args<T>& args, Epilogue epilogue = {}) {
  if (const auto check = detail::validate(args, detail::built_storage::owner::host); !check.ok()) return check.result();
  const std::int64_t in_channels = args.in_channels;
  const std::int64_t input_stride = detail::row_stride(args.input_stride, in_channels);
  const std::int64_t output_stride = detail::row_stride(args.output_stride, args.out_channels);
  const std::int64_t residual_stride = detail::row_stride(args.residual_stride, args.out_channels);

  std::vector<double> weight(static_cast<std::size_t>(args.out_channels * args.taps * in_channels));
  std::transform(args.weight, args.weight + weight.size(), weight.begin(), to_compute<T>);
  std::vector<double> features(static_cast<std::size_t>(in_channels));
  std::vector<double> sums(static_cast<std::size_t>(args.out_channels));

  const std::int64_t out_rows = detail::counted_rows{args.out_rows, args.out_count}.used();
  for (std::int64_t i = 0; i < out_rows; ++i) {
    std::fill(sums.begin(), sums.end(), 0.0);
    for (std::int64_t t = 0; t < args.taps; ++t) {
      const std::int64_t j = args.neighbors[i * args.taps + t];
      if (j < 0 || j >= args.in_rows || in_channels == 0) continue;
      std::transform(args.input + j * input_stride, args.input + j * input_stride + in_channels, features.begin(),
                     to_compute<T>);
      for (std::int64_t o = 0; double& sum : sums) {
        sum += std::inner_product(features.begin(), features.end(), weight.data() + (o++ * args.taps + t) * in_channels,
                                  0.0);
      }
    }
    for (int o = 0; o < args.out_channels; ++o) {
      double value = sums[static_cast<std::size_t>(o)];
      if (args.bias != nullptr) value += to_compute(args.bias[o]);
      if (args.scale != nullptr) value *= args.scale[o];
      if (args.shift != nullptr) value += args.shift[o];
      if (args.residual != nullptr) value += to_compute(args.residual[i * residual_stride + o]);
      value = detail::reference_activation(value, args.activation, args.leaky_slope);
      if constexpr (!std::is_same_v<Epilogue, no_epilogue>) value = epilogue(static_cast<compute_t<T>>(value), i, o);
      args.output[i * output_stride + o] = round_to<T>(value);
    }
  }
  if (args.launched != nullptr) *args.launched = sparse_conv_kernel{};
  return {};
}

}  // namespace kernels
