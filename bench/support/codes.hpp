// Random layers in 8 bits.
#pragma once

#include <cmath>
#include <string>
#include <vector>

#include <support/scene.hpp>

namespace kernels::support {

inline constexpr double code_deviation = 32;

inline std::string type_name(tensor_type type) { return type == tensor_type::int8 ? "i8" : "f8"; }

inline array<compiled_gpu, std::byte> random_codes(tensor_type type, std::int64_t size) {
  std::vector<std::byte> pattern;
  for (const float value : random_source(size).normal<float>(std::min<std::int64_t>(size, 1'000'003), code_deviation))
    pattern.push_back(std::byte{detail::nearest_code(type, value).bits});
  const array<compiled_gpu, std::byte> codes(static_cast<std::size_t>(size));
  codes.tile(pattern);
  return codes;
}

/// A layer from codes to codes of about the same size, with a bias and ReLU. It lacks its input and its result.
struct coded_layer {
  array<compiled_gpu, std::byte> weight;
  array<compiled_gpu, float> scale, shift;
  quantized_conv_args args;

  coded_layer(tensor_type type, const scene<compiled_gpu>& set, double taps_per_row, int channels, int seed = 0)
      : weight(random_codes(type, set.taps * channels * channels + seed)),
        scale(std::vector(channels, static_cast<float>(std::sqrt(2 / taps_per_row / channels) / code_deviation))),
        shift(random_array<compiled_gpu, float>(channels, 0.1 * code_deviation)),
        args{.in_rows = set.rows,
             .out_rows = set.rows,
             .in_channels = channels,
             .out_channels = channels,
             .taps = set.taps,
             .weight = {weight.data(), type},
             .neighbors = set.neighbors,
             .plan = &set.plan,
             .scale = scale,
             .shift = shift,
             .activation = activation::relu} {}

  [[nodiscard]] std::function<void()> between(const std::byte* input, std::byte* result) {
    args.input = {input, args.weight.type};
    args.codes = {result, args.weight.type};
    return prepare<compiled_gpu>(args);
  }
};

}  // namespace kernels::support
