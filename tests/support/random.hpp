// Seeded random data.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

#include <kernels/core.hpp>

namespace kernels::support {

class random_source {
 public:
  explicit random_source(std::uint64_t seed) : engine_(seed) {}

  /// Both ends included.
  int between(int least, int most) { return std::uniform_int_distribution<int>(least, most)(engine_); }
  bool chance(double probability) { return std::bernoulli_distribution(probability)(engine_); }

  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int>(choices.size()) - 1)];
  }

  template <class T>
  std::vector<T> normal(std::int64_t count, double deviation = 1) {
    std::normal_distribution<double> distribution(0, deviation);
    std::vector<T> values(static_cast<std::size_t>(count));
    for (T& value : values) value = round_to<T>(distribution(engine_));
    return values;
  }

  std::mt19937_64& engine() { return engine_; }

 private:
  std::mt19937_64 engine_;
};

}  // namespace kernels::support
