// What the choice of a kernel knows of a layer, in the convolution and in its gradients. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>

#include <kernels/detail/host/checker.hpp>
#include <kernels/detail/math.hpp>

namespace kernels::detail::sparse_conv {

struct conv_shape {
  std::int64_t rows = 0;
  int in_channels = 0, out_channels = 0, taps = 0;
  int element_bytes = 2;
  bool tensor_cores = true;  ///< whether the element type, and the caller, allow them
  bool aligned = true;       ///< whether the rows of input and weight are, to 16 bytes, and under 4 GiB apart
};

/// The shape if the pointers are aligned.
template <class Args>
conv_shape shape_of(const Args& args) {
  constexpr std::int64_t bytes = sizeof(*args.input);
  return {.rows = args.out_rows,
          .in_channels = static_cast<int>(args.in_channels),
          .out_channels = static_cast<int>(args.out_channels),
          .taps = static_cast<int>(args.taps),
          .element_bytes = bytes,
          .tensor_cores = bytes == 2 || (bytes == 4 && args.allow_tf32),
          .aligned = common_alignment({}, {args.input_stride, args.in_channels}, bytes) == vector_bytes &&
                     args.input_stride <= UINT32_MAX / bytes};
}

inline constexpr const char* cannot_run = "names a kernel that cannot run this type, shape or alignment in this build";

/// Each block gathers the input again, which costs about as much as 48 more columns.
inline int best_width(std::span<const int> widths, int out_channels) {
  const auto cost = [&](int width) { return ceil_div(out_channels, width) * (width + 48); };
  return *std::min_element(widths.begin(), widths.end(), [&](int a, int b) { return cost(a) < cost(b); });
}

}  // namespace kernels::detail::sparse_conv
