// Pooling on the CPU, pair by pair, in double.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <kernels/detail/host/reference.hpp>
#include <kernels/sparse_conv/detail/pool/validate.hpp>
#include <kernels/sparse_conv/detail/reference_map.hpp>

namespace kernels {
namespace detail::sparse_conv {

inline std::vector<double> neighbor_counts(const reference_map& map) {
  std::vector<double> counts(static_cast<std::size_t>(map.out_rows));
  map.for_each_pair([&](std::int64_t i, std::int64_t, std::int64_t) { ++counts[i]; });
  return counts;
}

}  // namespace detail::sparse_conv

template <element T>
status sparse_pool_forward(cpu_reference, const sparse_pool_forward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const reference_map map(args);
  const std::int64_t channels = args.channels;
  const auto input = packed_doubles(args.input, {map.in_rows, channels, args.input_stride});
  const auto counts = neighbor_counts(map);
  std::vector<double> output(static_cast<std::size_t>(map.out_rows * channels));
  std::vector<std::int32_t> chosen(output.size(), -1);
  map.for_each_pair([&](std::int64_t i, std::int64_t t, std::int64_t j) {
    for (std::int64_t c = 0; c < channels; ++c) {
      const double value = input[j * channels + c];
      double& result = output[i * channels + c];
      if (args.kind == pooling::average) {
        result += value / counts[i];
      } else if (chosen[i * channels + c] < 0 || value > result || (std::isnan(value) && !std::isnan(result))) {
        result = value;
        chosen[i * channels + c] = static_cast<std::int32_t>(t);
      }
    }
  });
  store_doubles(output, args.output, {map.out_rows, channels, args.output_stride}, false);
  if (args.chosen_taps != nullptr) std::ranges::copy(chosen, args.chosen_taps);
  return {};
}

template <element T>
status sparse_pool_backward(cpu_reference, const sparse_pool_backward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate(args);
  if (!check.ok()) return check.result();
  const reference_map map(args);
  map.check_transposable(check, false, args.first_rows);
  if (!check.ok()) return check.result();

  const std::int64_t channels = args.channels;
  const auto d_output = packed_doubles(args.d_output, {map.out_rows, channels, args.d_output_stride});
  const auto counts = neighbor_counts(map);
  std::vector<double> d_input(static_cast<std::size_t>(map.in_rows * channels));
  map.for_each_pair([&](std::int64_t i, std::int64_t t, std::int64_t j) {
    for (std::int64_t c = 0; c < channels; ++c) {
      if (args.kind == pooling::average) {
        d_input[j * channels + c] += d_output[i * channels + c] / counts[i];
      } else if (shares_ties(args)
                     ? to_compute(args.input[j * channels + c]) == to_compute(args.output[i * channels + c])
                     : args.chosen_taps[i * channels + c] == t) {
        d_input[j * channels + c] += d_output[i * channels + c];
      }
    }
  });
  store_doubles(d_input, args.d_input, {map.in_rows, channels, args.d_input_stride}, false);
  return {};
}

}  // namespace kernels
