// From a value that is known at run time to the code that was compiled for it.
#pragma once

#include <cstddef>
#include <type_traits>

namespace kernels::detail {

/// Calls `use` with `value` as a std::integral_constant, if it is among the first `Count` of the array `Values`.
template <const auto& Values, std::size_t Count = Values.size(), class Use>
static void with_constant(int value, Use use) {
  if constexpr (Count > 0) {
    if (value == Values[Count - 1]) use(std::integral_constant<int, Values[Count - 1]>{});
    with_constant<Values, Count - 1>(value, use);
  }
}

}  // namespace kernels::detail
