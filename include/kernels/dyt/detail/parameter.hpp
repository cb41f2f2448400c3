// The types that DyT's parameters may have.
#pragma once

#include <concepts>

namespace kernels::detail::dyt {

/// The type of x, or float.
template <class W, class T>
concept dyt_parameter = std::same_as<W, T> || std::same_as<W, float>;

}  // namespace kernels::detail::dyt
