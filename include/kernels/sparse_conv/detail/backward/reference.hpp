// Sparse convolution's gradients on the CPU: every pair of the map adds its terms, in double. Nothing is transposed.
#pragma once

#include <cstdint>
#include <vector>

#include <kernels/detail/host/reference.hpp>
#include <kernels/sparse_conv/detail/backward/validate.hpp>
#include <kernels/sparse_conv/detail/reference_map.hpp>

namespace kernels {

template <element T, gradient_of<T> W>
status sparse_conv_backward(cpu_reference, const sparse_conv_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate(args, built_storage::owner::host);
  if (!check.ok()) return check.result();
  const reference_map map(args);
  if (args.d_input != nullptr && !args.repeated_inputs) {
    map.check_transposable(check, args.symmetric, args.first_rows);
    if (args.first_rows != nullptr) map.check_repeats(check, args);
  }
  if (!check.ok()) return check.result();

  const std::int64_t ins = args.in_channels;
  const std::int64_t outs = args.out_channels;
  const extent weights = {outs, map.taps * ins};
  const auto d_output = packed_doubles(args.d_output, {map.out_rows, outs, args.d_output_stride});
  if (args.d_input != nullptr) {
    const auto weight = packed_doubles(args.weight, weights);
    std::vector<double> sums(static_cast<std::size_t>(map.in_rows * ins));
    map.for_each_pair([&](std::int64_t i, std::int64_t t, std::int64_t j) {
      for (std::int64_t o = 0; o < outs; ++o) {
        const double slope = d_output[i * outs + o];
        for (std::int64_t c = 0; c < ins; ++c) sums[j * ins + c] += weight[(o * map.taps + t) * ins + c] * slope;
      }
    });
    store_doubles(sums, args.d_input, {map.in_rows, ins, args.d_input_stride}, args.accumulate_input);
  }
  if (args.d_weight != nullptr) {
    const auto input = packed_doubles(args.input, {map.in_rows, ins, args.input_stride});
    std::vector<double> sums(static_cast<std::size_t>(weights.rows * weights.cols));
    map.for_each_pair([&](std::int64_t i, std::int64_t t, std::int64_t j) {
      for (std::int64_t o = 0; o < outs; ++o) {
        const double slope = d_output[i * outs + o];
        for (std::int64_t c = 0; c < ins; ++c) sums[(o * map.taps + t) * ins + c] += input[j * ins + c] * slope;
      }
    });
    store_doubles(sums, args.d_weight, weights, args.accumulate);
  }
  if (args.d_bias != nullptr) {
    std::vector<double> sums(static_cast<std::size_t>(outs));
    for (std::int64_t i = 0; i < std::ssize(d_output); ++i) sums[i % outs] += d_output[i];
    store_doubles(sums, args.d_bias, {.cols = outs}, args.accumulate);
  }
  if (args.launched != nullptr) *args.launched = sparse_conv_kernel{};
  if (args.launched_weight_path != nullptr) *args.launched_weight_path = sparse_conv_path::automatic;
  return {};
}

}  // namespace kernels
