// The sample norm on the CPU, one group of one sample at a time.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include <kernels/detail/host/reference.hpp>
#include <kernels/neighbor_map/detail/segments/reference.hpp>
#include <kernels/sparse_norm/detail/sample/validate.hpp>

namespace kernels {
namespace detail::sparse_norm {

/// Calls use(where its first channel is in `saved`, the places of its elements in a packed matrix) for each group.
template <class Args, class Use>
void for_each_sample_group(const Args& args, Use use) {
  for (std::int64_t sample = 0; sample < neighbor_map::used_segments(args.segments); ++sample) {
    for (std::int64_t first = 0; first < args.channels; first += args.group_channels) {
      std::vector<std::int64_t> places;
      for (const std::int64_t row : neighbor_map::members_of(args.segments, sample)) {
        for (std::int64_t c = first; c < first + args.group_channels; ++c) places.push_back(row * args.channels + c);
      }
      use(2 * sample * args.channels + first, places);
    }
  }
}

template <class Term>
double mean_over(const std::vector<std::int64_t>& places, Term term) {
  double sum = 0;
  for (const std::int64_t place : places) sum += term(place);
  return places.empty() ? 0 : sum / static_cast<double>(places.size());
}

}  // namespace detail::sparse_norm

template <element T>
status sample_norm_forward(cpu_reference, const sample_norm_forward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t rows = neighbor_map::used_rows(args.segments), channels = args.channels;
  const std::vector<double> x = packed_doubles(args.input, {rows, channels, args.input_stride});
  std::vector<double> y(x.size());
  for_each_sample_group(args, [&](std::int64_t saved, const std::vector<std::int64_t>& places) {
    const double mean = mean_over(places, [&](std::int64_t i) { return x[i]; });
    const double variance = mean_over(places, [&](std::int64_t i) { return (x[i] - mean) * (x[i] - mean); });
    const double scale = 1 / std::sqrt(variance + args.eps);
    std::fill_n(args.saved + saved, args.group_channels, static_cast<compute_t<T>>(mean));
    std::fill_n(args.saved + saved + channels, args.group_channels, static_cast<compute_t<T>>(scale));
    for (const std::int64_t i : places)
      y[i] = (x[i] - mean) * scale * (args.gamma != nullptr ? args.gamma[i % channels] : 1) +
             (args.beta != nullptr ? args.beta[i % channels] : 0);
  });
  store_doubles(y, args.output, {rows, channels, args.output_stride}, false);
  return {};
}

template <element T>
status sample_norm_backward(cpu_reference, const sample_norm_backward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t rows = neighbor_map::used_rows(args.segments), channels = args.channels;
  const std::vector<double> x = packed_doubles(args.input, {rows, channels, args.input_stride});
  const std::vector<double> dy = packed_doubles(args.d_output, {rows, channels, args.d_output_stride});
  std::vector<double> dx(x.size()), d_gamma(channels), d_beta(channels);
  for_each_sample_group(args, [&](std::int64_t saved, const std::vector<std::int64_t>& places) {
    const double scale = args.saved[saved + channels];
    const auto normal = [&](std::int64_t i) { return (x[i] - args.saved[saved]) * scale; };
    const auto d_normal = [&](std::int64_t i) {
      return dy[i] * (args.gamma != nullptr ? args.gamma[i % channels] : 1);
    };
    const double mean = mean_over(places, d_normal);
    const double along = mean_over(places, [&](std::int64_t i) { return d_normal(i) * normal(i); });
    for (const std::int64_t i : places) {
      dx[i] = scale * (d_normal(i) - mean - normal(i) * along);
      d_gamma[i % channels] += dy[i] * normal(i);
      d_beta[i % channels] += dy[i];
    }
  });
  if (args.d_input != nullptr) store_doubles(dx, args.d_input, {rows, channels, args.d_input_stride}, false);
  if (args.d_gamma != nullptr) store_doubles(d_gamma, args.d_gamma, {1, channels}, false);
  if (args.d_beta != nullptr) store_doubles(d_beta, args.d_beta, {1, channels}, false);
  return {};
}

}  // namespace kernels
