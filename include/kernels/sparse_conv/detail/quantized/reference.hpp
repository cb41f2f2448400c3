// The calls in 8 bits on the CPU: the formulas, in double.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>
#include <vector>

#include <kernels/sparse_conv/detail/forward/reference.hpp>
#include <kernels/sparse_conv/detail/quantized/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

inline double value_at(typed_pointer<const void> array, std::int64_t index) {
  return with_elements(array, [&]<class T>(const T* data) -> double {
    if constexpr (std::is_same_v<T, code>) {
      return value_of_code(array.type, data[index]);
    } else {
      return to_compute(data[index]);
    }
  });
}

inline std::vector<double> values_of(typed_pointer<const void> array, extent shape) {
  std::vector<double> values(static_cast<std::size_t>(shape.rows * shape.cols));
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    values[i] = value_at(array, i / shape.cols * row_stride(shape.stride, shape.cols) + i % shape.cols);
  return values;
}

inline void store_saturating(typed_pointer<void> array, std::int64_t index, double value) {
  with_elements(array, [&]<class T>(T* data) {
    if constexpr (std::is_same_v<T, code>) {
      data[index] = nearest_code(array.type, value);
    } else if constexpr (is_16_bit<T>) {
      const double largest = is_bfloat16<T> ? 0x1.fep127 : 65504;
      data[index] = round_to<T>(std::clamp(value, -largest, largest));
    } else {
      data[index] = round_to<T>(value);
    }
  });
}

inline double factor_of(const float* factors, std::int64_t channel) {
  return factors != nullptr ? factors[channel] : 1;
}

}  // namespace detail::sparse_conv

inline status quantize_rows(cpu_reference, const quantize_rows_args& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  const checker check = validate(args);
  if (!check.ok()) return check.result();
  for (std::int64_t i = 0; i < counted_rows{args.rows, args.row_count}.used(); ++i) {
    for (std::int64_t c = 0; c < args.channels; ++c) {
      const double value = value_at(args.input, i * row_stride(args.input_stride, args.channels) + c);
      if (!is_finite(value) && args.not_finite != nullptr) *args.not_finite = 1;
      store_saturating(args.codes, i * row_stride(args.codes_stride, args.channels) + c,
                       value * factor_of(args.code_factor, c));
    }
  }
  return {};
}

inline status quantized_conv_forward(cpu_reference, const quantized_conv_args& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  const checker check = validate(args, built_storage::owner::host);
  if (!check.ok()) return check.result();
  const std::int64_t outs = args.out_channels, rows = counted_rows{args.out_rows, args.out_count}.used();
  const std::vector<double> input = values_of(args.input, {args.in_rows, args.in_channels, args.input_stride});
  const std::vector<double> weight = values_of(args.weight, {outs, args.taps * args.in_channels});
  std::vector<double> sums(static_cast<std::size_t>(rows * outs));
  reference_forward(sparse_conv_forward_args<double>{.in_rows = args.in_rows,
                                                     .out_rows = rows,
                                                     .in_channels = args.in_channels,
                                                     .out_channels = outs,
                                                     .taps = args.taps,
                                                     .input = input.data(),
                                                     .weight = weight.data(),
                                                     .neighbors = args.neighbors,
                                                     .output = sums.data(),
                                                     .plan = args.plan,
                                                     .launched = args.launched},
                    1, no_epilogue{});
  for (std::int64_t i = 0; i < rows * outs; ++i) {
    const std::int64_t o = i % outs;
    const auto place = [&](std::int64_t stride) { return i / outs * row_stride(stride, outs) + o; };
    double value = sums[i] * factor_of(args.scale, o) + (args.shift != nullptr ? args.shift[o] : 0);
    if (args.residual.data != nullptr) {
      const double added = value_at(args.residual, place(args.residual_stride));
      if (!is_finite(added) && is_wide_type(args.residual.type) && args.not_finite != nullptr) *args.not_finite = 1;
      value += added * factor_of(args.residual_scale, o);
    }
    value = reference_activation(value, args.activation, args.leaky_slope);
    if (args.output.data != nullptr) store_saturating(args.output, place(args.output_stride), value);
    if (args.codes.data != nullptr)
      store_saturating(args.codes, place(args.codes_stride), value * factor_of(args.code_factor, o));
  }
  return {};
}

}  // namespace kernels
