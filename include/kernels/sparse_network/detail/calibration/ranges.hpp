// How large each channel of a tensor gets, and from that, the value that its largest code should stand for.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include <kernels/detail/host/codes.hpp>

namespace kernels::detail::sparse_network {

/// Counts the sizes that are not 0, in four bins to each power of two.
class size_histogram {
 public:
  void add(float value) {
    const float size = std::abs(value);
    largest_ = std::max(largest_, size);
    counts_[std::clamp(static_cast<int>(bit_cast<std::uint32_t>(size) >> dropped_bits) - first_bin, 0, bins - 1)] +=
        size > 0 ? 1 : 0;
  }

  /// 0 if it has seen only zeros. The fewer values it has seen, the more room it leaves for larger ones.
  [[nodiscard]] double range(tensor_type type) const {
    double seen = 0;
    for (const std::int64_t count : counts_) seen += static_cast<double>(count);
    if (seen == 0) return 0;
    // Room costs e4m3 only its smallest values.
    return (type == tensor_type::int8 ? least_error_range() : 2 * largest_) * (1 + 2 / std::sqrt(seen));
  }

 private:
  static constexpr int dropped_bits = 21, bins = 256, first_bin = 4 * (127 - 32);

  static double start_of(int bin) {
    return bit_cast<float>(static_cast<std::uint32_t>(first_bin + bin) << dropped_bits);
  }

  /// Clipping a few large values makes the steps finer for all the others.
  [[nodiscard]] double least_error_range() const {
    const auto error_with = [&](double range) {
      const double step = range / largest_code(tensor_type::int8);
      double error = 0;
      for (int bin = 0; bin < bins; ++bin) {
        const double top = bin + 1 < bins ? std::min<double>(start_of(bin + 1), largest_) : largest_;
        const double clipped = std::max(top - range, 0.0);
        error += static_cast<double>(counts_[bin]) * (step * step / 12 + clipped * clipped);
      }
      return error;
    };
    double best = largest_;
    for (int sixteenths = 15; sixteenths >= 4; --sixteenths) {
      const double range = largest_ * (sixteenths / 16.0);
      if (error_with(range) < error_with(best)) best = range;
    }
    return best;
  }

  std::array<std::int64_t, bins> counts_ = {};
  float largest_ = 0;
};

}  // namespace kernels::detail::sparse_network
