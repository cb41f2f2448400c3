#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include <dyt/layer.hpp>

namespace kernels::support {

/// The largest distance, in units in the last place of the expected value. NaN must meet NaN.
template <class T>
double largest_ulps(const std::vector<double>& actual, const std::vector<double>& expected) {
  constexpr int least_exponent = std::is_same_v<T, float16> ? -14 : -126;
  double largest = 0;
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] == expected[i] || (std::isnan(actual[i]) && std::isnan(expected[i]))) continue;
    const double ulps =
        std::abs(actual[i] - expected[i]) / std::ldexp(epsilon<T>, std::max(std::ilogb(expected[i]), least_exponent));
    largest = std::isnan(ulps) ? INFINITY : std::max(largest, ulps);
  }
  return largest;
}

/// A million floats of both signs, evenly spread in their bits from 1e-30 to `most`, and as many from 0 to `most`.
inline dyt_layer<float> float_sweep(dyt_function function) {
  constexpr int count = 1 << 20;
  const double most = function == dyt_function::tanh ? 50 : 12;  // where the slope is still a normal float
  dyt_layer<float> host = {.dy = std::vector(std::size_t{2} * count, 1.0F), .alpha = {0.7F}, .function = function};
  for (int i = 0; i < count; ++i) {
    const double share = static_cast<double>(i) / count;
    host.x.push_back(static_cast<float>((i % 2 == 0 ? most : -most) * std::pow(1e-30 / most, share)));
    host.x.push_back(static_cast<float>(most * share));
  }
  return host;
}

inline void require_float_accuracy(const std::vector<double>& y, const std::vector<double>& dx,
                                   const dyt_layer<float>& host) {
  const dyt_results expected = results_of<cpu_reference>(host);
  CHECK(largest_ulps<float>(y, expected.y) <= 4);
  CHECK(largest_ulps<float>(dx, expected.dx) <= 16);
}

}  // namespace kernels::support
