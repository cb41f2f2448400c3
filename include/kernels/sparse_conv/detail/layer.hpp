// What the choice of a kernel knows of a layer, in the convolution and in its gradients. Plain host code.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <type_traits>

#include <kernels/detail/format.hpp>
#include <kernels/detail/host/device_traits.hpp>
#include <kernels/detail/math.hpp>

namespace kernels::detail::sparse_conv {

struct conv_shape {
  std::int64_t rows = 0;
  int in_channels = 0, out_channels = 0, taps = 0;
  element_format format = element_format::f16;
  bool allow_tf32 = false;
  bool aligned = true;  ///< the rows of input and weight start at multiples of 16 bytes, and are under 4 GiB apart
  std::int64_t expected_rows = 0;  ///< 0 if they are not known
};

/// Whether rows that start from an aligned pointer are whole vectors of 16 bytes, and under 4 GiB apart.
inline bool has_vector_rows(std::int64_t channels, std::int64_t stride, element_format format) {
  return common_alignment({}, {stride, channels}, bytes_of(format)) == vector_bytes &&
         stride <= UINT32_MAX / bytes_of(format);
}

/// A call's shape, from its sizes and strides. `aligned` assumes that its pointers are multiples of 16 bytes: a caller
/// that has looked at them may clear it.
template <class Args>
conv_shape shape_of(const Args& args) {
  constexpr element_format format = format_of<std::remove_cvref_t<decltype(*args.input)>>;
  std::int64_t expected_rows = 0;
  if constexpr (requires { args.expected_rows; }) expected_rows = args.expected_rows;
  return {.rows = args.out_rows,
          .in_channels = static_cast<int>(args.in_channels),
          .out_channels = static_cast<int>(args.out_channels),
          .taps = static_cast<int>(args.taps),
          .format = format,
          .allow_tf32 = args.allow_tf32,
          .aligned = has_vector_rows(args.in_channels, args.input_stride, format),
          .expected_rows = expected_rows};
}

inline bool is_full_float(const conv_shape& shape) { return shape.format == element_format::f32 && !shape.allow_tf32; }

inline bool has_tensor_cores(const conv_shape& shape, const device_traits& device) {
  return shape.format != element_format::f64 && shape.in_channels > 0 && device.instructions >= instruction_set::sm80;
}

/// Whether the tensor cores can take the factors as they are.
inline bool has_mma(const conv_shape& shape, const device_traits& device) {
  return has_tensor_cores(shape, device) && !is_full_float(shape);
}

inline bool has_wgmma(const conv_shape& shape, const device_traits& device) {
  return has_mma(shape, device) && shape.aligned && device.instructions == instruction_set::sm90a;
}

inline constexpr const char* cannot_run = "names a kernel that cannot run this type, shape or alignment in this build";

/// The channel counts that the narrow kernels are compiled for, on either side.
inline constexpr std::array narrow_widths = {16, 32};

/// Of the `widths` that a block can have, the one that covers `channels` most cheaply. Each block gathers its rows
/// again, which costs as much as `gather_columns` more columns.
inline int best_width(std::span<const int> widths, int channels, int gather_columns) {
  const auto cost = [&](int width) { return ceil_div(channels, width) * (width + gather_columns); };
  return *std::min_element(widths.begin(), widths.end(), [&](int a, int b) { return cost(a) < cost(b); });
}

}  // namespace kernels::detail::sparse_conv
