// Sparse convolution's gradients on the CPU: every pair of the map adds its terms, in double. Nothing is transposed.
#pragma once

#include <cstdint>
#include <numeric>
#include <vector>

#include <kernels/detail/host/reference.hpp>
#include <kernels/sparse_conv/detail/backward/validate.hpp>
#include <kernels/sparse_conv/detail/reference_map.hpp>

namespace kernels {
namespace detail::sparse_conv {

template <class T, class W>
std::vector<double> untransposed_weight(const sparse_conv_backward_args<T, W>& args) {
  std::vector<double> weight;
  for (std::int64_t o = 0; o < args.out_channels; ++o) {
    for (std::int64_t t = 0; t < args.taps; ++t) {
      const std::int64_t tap = args.symmetric ? args.taps - 1 - t : t;
      for (std::int64_t c = 0; c < args.in_channels; ++c)
        weight.push_back(to_compute(args.transposed_weight[(c * args.taps + tap) * args.out_channels + o]));
    }
  }
  return weight;
}

/// Writes nothing if the map breaks a rule.
template <class T, class W>
void reference_backward(checker& check, const sparse_conv_backward_args<T, W>& args, std::int64_t groups) {
  reference_map map(args);
  std::vector<std::int32_t> identity(static_cast<std::size_t>(args.neighbors == nullptr ? map.out_rows : 0));
  std::iota(identity.begin(), identity.end(), 0);
  if (args.neighbors == nullptr) map.neighbors = identity.data();
  if (args.d_input != nullptr && !args.repeated_inputs) {
    map.check_transposable(check, args.symmetric, args.first_rows);
    if (args.first_rows != nullptr) map.check_repeats(check, args);
  }
  if (!check.ok()) return;

  const std::int64_t ins = args.in_channels;
  const std::int64_t outs = args.out_channels;
  const std::int64_t group_ins = ins / groups;
  const auto first_input = [&](std::int64_t o) { return o / (outs / groups) * group_ins; };
  const extent weights = {outs, map.taps * group_ins};
  const auto d_output = packed_doubles(args.d_output, {map.out_rows, outs, args.d_output_stride});
  if (args.d_input != nullptr) {
    const auto weight =
        args.transposed_weight != nullptr ? untransposed_weight(args) : packed_doubles(args.weight, weights);
    std::vector<double> sums(static_cast<std::size_t>(map.in_rows * ins));
    map.for_each_pair([&](std::int64_t i, std::int64_t t, std::int64_t j) {
      for (std::int64_t o = 0; o < outs; ++o) {
        const double grad = d_output[i * outs + o];
        double* own = sums.data() + j * ins + first_input(o);
        for (std::int64_t c = 0; c < group_ins; ++c) own[c] += weight[(o * map.taps + t) * group_ins + c] * grad;
      }
    });
    store_doubles(sums, args.d_input, {map.in_rows, ins, args.d_input_stride}, args.accumulate_input);
  }
  if (args.d_weight != nullptr) {
    const auto input = packed_doubles(args.input, {map.in_rows, ins, args.input_stride});
    std::vector<double> sums(static_cast<std::size_t>(weights.rows * weights.cols));
    map.for_each_pair([&](std::int64_t i, std::int64_t t, std::int64_t j) {
      for (std::int64_t o = 0; o < outs; ++o) {
        const double grad = d_output[i * outs + o];
        const double* own = input.data() + j * ins + first_input(o);
        for (std::int64_t c = 0; c < group_ins; ++c) sums[(o * map.taps + t) * group_ins + c] += own[c] * grad;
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
}

}  // namespace detail::sparse_conv

template <element T, gradient_of<T> W>
status sparse_conv_backward(cpu_reference, const sparse_conv_backward_args<T, W>& args) {
  auto check = detail::sparse_conv::validate(args, detail::built_storage::owner::host);
  if (check.ok()) detail::sparse_conv::reference_backward(check, args, 1);
  return check.result();
}

}  // namespace kernels
