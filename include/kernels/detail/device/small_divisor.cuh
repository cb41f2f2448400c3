// Division by a number that is known only at run time, in two instructions.
#pragma once

#include <kernels/detail/math.hpp>

namespace kernels::detail {

/// Exact where the dividend times the divisor is below 2^24.
struct small_divisor {
  int divisor;
  unsigned inverse = divisor > 0 ? ceil_div(1U << 24, divisor) : 0;

  KERNELS_DEVICE int quotient(int value) const {
    return static_cast<int>(__umulhi(static_cast<unsigned>(value) << 8, inverse));
  }
};

}  // namespace kernels::detail
