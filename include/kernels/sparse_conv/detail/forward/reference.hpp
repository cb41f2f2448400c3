// The convolution on the CPU: the formula, in double.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <vector>

#include <kernels/detail/host/reference.hpp>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/forward/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

template <class T, class Epilogue>
void reference_forward(const sparse_conv_forward_args<T>& args, std::int64_t groups, Epilogue epilogue) {
  const std::int64_t in_channels = args.in_channels;
  const std::int64_t group_ins = in_channels / groups;
  const std::int64_t group_outs = args.out_channels / groups;
  const std::int64_t input_stride = row_stride(args.input_stride, in_channels);
  const std::int64_t output_stride = row_stride(args.output_stride, args.out_channels);
  const std::int64_t residual_stride = row_stride(args.residual_stride, args.out_channels);

  std::vector<double> weight(static_cast<std::size_t>(args.out_channels * args.taps * group_ins));
  std::transform(args.weight, args.weight + weight.size(), weight.begin(), to_compute<T>);
  std::vector<double> features(static_cast<std::size_t>(in_channels));
  std::vector<double> sums(static_cast<std::size_t>(args.out_channels));

  const std::int64_t out_rows = counted_rows{args.out_rows, args.out_count}.used();
  for (std::int64_t i = 0; i < out_rows; ++i) {
    std::fill(sums.begin(), sums.end(), 0.0);
    for (std::int64_t t = 0; t < args.taps; ++t) {
      const std::int64_t j = plan_access::is_identity(args.plan) ? i : args.neighbors[i * args.taps + t];
      if (j < 0 || j >= args.in_rows || in_channels == 0) continue;
      std::transform(args.input + j * input_stride, args.input + j * input_stride + in_channels, features.begin(),
                     to_compute<T>);
      for (std::int64_t o = 0; double& sum : sums) {
        const double* own = features.data() + o / group_outs * group_ins;
        sum += std::inner_product(own, own + group_ins, weight.data() + (o++ * args.taps + t) * group_ins, 0.0);
      }
    }
    for (int o = 0; o < args.out_channels; ++o) {
      double value = sums[static_cast<std::size_t>(o)];
      if (args.bias != nullptr) value += to_compute(args.bias[o]);
      if (args.scale != nullptr) value *= args.scale[o];
      if (args.shift != nullptr) value += args.shift[o];
      if (args.residual != nullptr) value += to_compute(args.residual[i * residual_stride + o]);
      if (args.pre_activation != nullptr)
        value = to_compute(args.pre_activation[i * args.out_channels + o] = round_to<T>(value));
      value = reference_activation(value, args.activation, args.leaky_slope);
      if constexpr (!std::is_same_v<Epilogue, no_epilogue>) value = epilogue(static_cast<compute_t<T>>(value), i, o);
      args.output[i * output_stride + o] = round_to<T>(value);
    }
  }
  if (args.launched != nullptr) *args.launched = sparse_conv_kernel{};
}

}  // namespace detail::sparse_conv

template <element T, class Epilogue>
status sparse_conv_forward(cpu_reference, const sparse_conv_forward_args<T>& args, Epilogue epilogue) {
  const auto check = detail::sparse_conv::validate<Epilogue>(args, detail::built_storage::owner::host);
  if (check.ok()) detail::sparse_conv::reference_forward(args, 1, epilogue);
  return check.result();
}

}  // namespace kernels
