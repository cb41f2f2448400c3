// Values of 8 bits on the host. `type` is tensor_type::int8 or tensor_type::float8_e4m3.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>

#include <kernels/tensor_type.hpp>

namespace kernels::detail {

KERNELS_HOST_DEVICE constexpr bool is_code_type(tensor_type type) {
  return type == tensor_type::int8 || type == tensor_type::float8_e4m3;
}

inline double largest_code(tensor_type type) { return type == tensor_type::int8 ? 127 : 448; }

inline bool is_nan_code(tensor_type type, code value) { return type != tensor_type::int8 && value.bits % 128 == 127; }

inline double value_of_code(tensor_type type, code value) {
  if (type == tensor_type::int8) return static_cast<std::int8_t>(value.bits);
  const int exponent = value.bits / 8 % 16, fraction = value.bits % 8;
  if (is_nan_code(type, value)) return std::numeric_limits<double>::quiet_NaN();
  const double size = std::ldexp(exponent == 0 ? 2 * fraction : 8 + fraction, exponent - 10);
  return value.bits < 128 ? size : -size;
}

/// To nearest, ties to even, and saturating. int8 has 0 for a NaN.
inline code nearest_code(tensor_type type, double value) {
  if (type == tensor_type::int8) {
    const double whole = std::isnan(value) ? 0 : std::nearbyint(std::clamp(value, -128.0, 127.0));
    return {static_cast<std::uint8_t>(static_cast<int>(whole))};
  }
  if (std::isnan(value)) return {0x7f};
  const double size = std::min(std::abs(value), largest_code(type));
  const int exponent = std::ilogb(std::max(size, 0x1p-6));
  const auto steps = static_cast<int>(std::nearbyint(std::ldexp(size, 3 - exponent)));
  return {static_cast<std::uint8_t>((std::signbit(value) ? 128 : 0) + 8 * (exponent + 6) + steps)};
}

}  // namespace kernels::detail
