// The convolution in 8 bits on the GPU. Its kernels are the ordinary layer's, which take each two codes as one element.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/sparse_conv/detail/forward/launch.cuh>
#include <kernels/sparse_conv/detail/quantized/devices.hpp>
#include <kernels/sparse_conv/detail/quantized/epilogue.cuh>
#include <kernels/sparse_conv/detail/quantized/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

/// The input and the weights, as copies if their rows are not whole vectors.
struct coded_factors {
  int channels;
  padded_rows<code> input, weight;

  /// With `misaligned`, a column slice is taken to be so.
  coded_factors(carver& memory, const quantized_conv_args& args, bool misaligned = false)
      : channels(round_up(static_cast<int>(args.in_channels), vector_bytes)),
        input(copy(memory, args, args.input, args.in_rows, args.input_stride,
                   misaligned && args.input_stride > args.in_channels)),
        weight(copy(memory, args, args.weight, args.out_channels * args.taps, 0, false)) {}

  template <class Pair>
  [[nodiscard]] sparse_conv_forward_args<Pair> layer(const quantized_conv_args& args) const {
    return {.in_rows = args.in_rows,
            .out_rows = args.out_rows,
            .in_channels = channels / 2,
            .out_channels = args.out_channels,
            .taps = args.taps,
            .input = reinterpret_cast<const Pair*>(input.data()),
            .weight = reinterpret_cast<const Pair*>(weight.data()),
            .neighbors = args.neighbors,
            .plan = args.plan,
            .input_stride = input.stride() / 2,
            .force = args.force,
            .out_count = args.out_count,
            .expected_rows = args.expected_rows};
  }

 private:
  padded_rows<code> copy(carver& memory, const quantized_conv_args& args, typed_pointer<const void> matrix,
                         std::int64_t rows, std::int64_t stride, bool misaligned) const {
    const auto* data = static_cast<const code*>(matrix.data);
    const bool in_place = row_alignment(data, args.in_channels, stride, {.misaligned = misaligned}) == vector_bytes;
    return {memory, data, stride, {rows}, args.in_channels, in_place ? 0 : channels};
  }
};

template <class Pair>
struct quantized_workspace {
  coded_factors factors;
  sparse_conv_forward_args<Pair> layer;
  layer_choice chosen;
  conv_workspace<Pair> rest;

  quantized_workspace(carver& memory, const quantized_conv_args& args, const device_traits& device, premises given,
                      sized_for rows = sized_for::these_rows)
      : factors(memory, args, given.misaligned),
        layer(factors.layer<Pair>(args)),
        chosen(layer, device, {.halos = given.halos}, rows),
        rest(memory, layer, chosen) {}
};

template <class Pair>
conv_output<Pair, no_epilogue> make_coded_output(const quantized_conv_args& args, float* partial_sums) {
  const auto stride = [&](std::int64_t given) { return row_stride(given, args.out_channels); };
  const auto has_runs = [&](auto matrix, std::int64_t given) {
    return matrix.data == nullptr || with_elements(matrix, [&](auto* data) {
             const int run = std::min<int>(8 * sizeof(*data), vector_bytes);
             return common_alignment({data}, {stride(given)}, sizeof(*data)) >= run;
           });
  };
  const bool aligned =
      has_runs(args.output, args.output_stride) && has_runs(args.codes, args.codes_stride) &&
      has_runs(args.residual, args.residual_stride) &&
      common_alignment({args.scale, args.shift, args.residual_scale, args.code_factor}, {}, 1) == vector_bytes;
  return {.output = args.output.data != nullptr ? args.output : nullptr,
          .codes = static_cast<code*>(args.codes.data),
          .residual = args.residual.data != nullptr ? args.residual : nullptr,
          .scale = args.scale,
          .shift = args.shift,
          .residual_scale = args.residual_scale,
          .code_factor = args.code_factor,
          .partial_sums = partial_sums,
          .not_finite = args.not_finite,
          .output_stride = stride(args.output_stride),
          .codes_stride = stride(args.codes_stride),
          .residual_stride = stride(args.residual_stride),
          .channels = static_cast<int>(args.out_channels),
          .aligned = aligned,
          .activation = args.activation,
          .leaky_slope = static_cast<float>(args.leaky_slope)};
}

template <class Pair>
std::size_t quantized_bytes(const quantized_conv_args& args, const device_traits& device) {
  if (args.tight_workspace) return carved_bytes<quantized_workspace<Pair>>(args, device, premises{});
  return sized_workspace(true, [&](premises given) {
    return carved_bytes<quantized_workspace<Pair>>(args, device, given, sized_for::fewer_rows_too);
  });
}

template <class Pair>
static void run_quantized(launcher& launch, checker& check, const quantized_conv_args& args, buffer given) {
  carver sizes;
  quantized_workspace<Pair>(sizes, args, launch.device(), {}).chosen.best.check(check);
  check.scratch("workspace", given, sizes.bytes());
  if (!check.ok()) return;
  carver memory(given.data);
  const quantized_workspace<Pair> own(memory, args, launch.device(), {});
  if (args.out_rows > 0 && args.out_channels > 0) {
    launch_padding(launch, own.factors.input, own.factors.weight);
    launch_layer(launch, own.layer, own.chosen, own.rest,
                 [&](float* partial_sums) { return make_coded_output<Pair>(args, partial_sums); });
  }
  if (launch.ok()) report_kernel(args.launched, own.chosen.best.config);
}

}  // namespace detail::sparse_conv

template <int Lazy>
static std::size_t workspace_bytes(const gpu& executor, const quantized_conv_args& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  if (!validate_shape(args).ok()) return 0;
  const device_traits device = make_launcher<Lazy>(executor).device();
  return code_type_of(args) == tensor_type::int8 ? quantized_bytes<int8_pair>(args, device)
                                                 : quantized_bytes<e4m3_pair>(args, device);
}

template <int Lazy>
static status quantized_conv_forward(const gpu& executor, const quantized_conv_args& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  checker check = validate(args, built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto launch = make_launcher<Lazy>(executor);
  if (!launch.ok()) return launch.result(check.call());
  check_format(check, "weight", code_type_of(args), launch.device());
  // Through Lazy, so that only a file that makes this call compiles its kernels.
  using int8 = std::conditional_t<Lazy == 0, int8_pair, void>;
  using e4m3 = std::conditional_t<Lazy == 0, e4m3_pair, void>;
  (code_type_of(args) == tensor_type::int8 ? run_quantized<int8> : run_quantized<e4m3>)(launch, check, args,
                                                                                        executor.workspace);
  return check.ok() ? launch.result(check.call()) : check.result();
}

}  // namespace kernels
