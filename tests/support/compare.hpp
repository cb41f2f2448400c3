// Comparing arrays of elements.
#pragma once

#include <algorithm>
#include <catch2/catch_test_macros.hpp>
#include <cmath>
#include <cstddef>
#include <limits>
#include <type_traits>
#include <vector>

#include <kernels/core.hpp>

namespace kernels::support {

/// The distance from 1 to the next value.
template <class T>
inline constexpr double epsilon =
    std::is_same_v<format_t<T>, float16>    ? 0x1p-10
    : std::is_same_v<format_t<T>, bfloat16> ? 0x1p-7
                                            : std::numeric_limits<compute_t<T>>::epsilon();

template <class T>
std::vector<T> elements(const std::vector<double>& values) {
  std::vector<T> result(values.size());
  std::transform(values.begin(), values.end(), result.begin(), round_to<T, double>);
  return result;
}

template <class T>
std::vector<double> doubles(const std::vector<T>& values) {
  std::vector<double> result(values.size());
  std::transform(values.begin(), values.end(), result.begin(), to_compute<T>);
  return result;
}

/// Requires |actual - expected| <= absolute + relative * |expected| everywhere. A NaN never passes.
inline void require_close(const std::vector<double>& actual, const std::vector<double>& expected, double relative,
                          double absolute) {
  REQUIRE(actual.size() == expected.size());
  const auto close = [&](double a, double e) { return a == e || std::abs(a - e) <= absolute + relative * std::abs(e); };
  const auto [a, e] = std::mismatch(actual.begin(), actual.end(), expected.begin(), close);
  if (a != actual.end())
    FAIL("element " << a - actual.begin() << " of " << actual.size() << " is " << *a << ", not " << *e);
}

}  // namespace kernels::support
