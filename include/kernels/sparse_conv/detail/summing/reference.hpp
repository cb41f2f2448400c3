// summing_conv_forward on the CPU: the convolution, and then the mean and the squared deviations of each column.
#pragma once

#include <cstdint>

#include <kernels/sparse_conv/detail/forward/reference.hpp>
#include <kernels/sparse_conv/detail/summing/validate.hpp>

namespace kernels {

template <element T>
status summing_conv_forward(cpu_reference, const summing_conv_args<T>& args) {
  using namespace detail;
  const auto& layer = args.layer;
  if (const auto check = sparse_conv::validate(args, 1, built_storage::owner::host); !check.ok()) return check.result();
  sparse_conv::reference_forward(layer, 1, no_epilogue{});
  const std::int64_t rows = counted_rows{layer.out_rows, layer.out_count}.used(), channels = layer.out_channels;
  const auto values = packed_doubles(layer.output, {rows, channels, layer.output_stride});
  args.sums[0] = static_cast<double>(rows);
  for (std::int64_t c = 0; c < channels; ++c) {
    double sum = 0, squares = 0;
    for (std::int64_t i = 0; i < rows; ++i) sum += values[i * channels + c];
    const double mean = rows > 0 ? sum / static_cast<double>(rows) : 0;
    for (std::int64_t i = 0; i < rows; ++i) squares += std::pow(values[i * channels + c] - mean, 2);
    args.sums[1 + 2 * c] = mean;
    args.sums[2 + 2 * c] = squares;
  }
  return {};
}

}  // namespace kernels
