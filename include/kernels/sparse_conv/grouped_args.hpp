// The arguments of grouped and depthwise convolution. The calls are in sparse_conv.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/sparse_conv/backward_args.hpp>

namespace kernels {

/// Whether a layer has one filter per channel. Its kernels then need the map itself, and no plan.
constexpr bool is_depthwise(std::int64_t groups, std::int64_t in_channels, std::int64_t out_channels) {
  return groups > 1 && groups == in_channels && groups == out_channels;
}

/// For grouped_conv_forward.
template <class T>
struct grouped_conv_forward_args {
  detail::named_fields named_ = detail::named_fields();
  sparse_conv_forward_args<T> layer = {};  ///< its `weight` is [out_channels, taps, in_channels / groups]
  integer groups = {};                     ///< divides both numbers of channels
};

/// For grouped_conv_backward.
template <class T, class W = T>
struct grouped_conv_backward_args {
  detail::named_fields named_ = detail::named_fields();
  sparse_conv_backward_args<T, W> layer =
      {};  ///< `weight` and `d_weight` are [out_channels, taps, in_channels / groups]
  integer groups = {};
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
