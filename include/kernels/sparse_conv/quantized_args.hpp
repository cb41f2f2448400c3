// The arguments of the convolution in 8 bits. The calls are in sparse_conv.hpp.
//
// A *code* is an int8 or a float8_e4m3. It stands for its own value times a scale, which the caller chooses.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/sparse_conv/args.hpp>
#include <kernels/tensor_type.hpp>

namespace kernels {

/// The most taps x in_channels of an int8 layer. Its sums then fit an int32.
inline constexpr std::int64_t max_int8_products = (1 << 17) - 1;

/// For quantize_rows.
struct quantize_rows_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, channels = {};
  typed_pointer<const void> input = {};        ///< [rows, channels] of float16, bfloat16 or float
  const float* code_factor = nullptr;          ///< optional [channels]: the reciprocals of the codes' scales
  typed_pointer<void> codes = {};              ///< [rows, channels]
  integer input_stride = 0, codes_stride = 0;  ///< elements from one row to the next; 0 is packed
  const std::int32_t* row_count = nullptr;
  std::int32_t* not_finite = nullptr;  ///< optional [1]: set to 1 if an input is not finite, and else left as it is
};

/// For quantized_conv_forward. The fields without a comment are those of sparse_conv_forward_args.
struct quantized_conv_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {}, out_rows = {}, in_channels = {}, out_channels = {}, taps = {};
  typed_pointer<const void> input = {};   ///< [in_rows, in_channels] of codes
  typed_pointer<const void> weight = {};  ///< [out_channels, taps, in_channels] of the input's type
  const std::int32_t* neighbors = nullptr;
  const sparse_conv_plan* plan = nullptr;
  const float *scale = nullptr, *shift = nullptr;  ///< optional [out_channels]
  /// Optional [out_rows, out_channels] of float16, bfloat16, float or the input's type.
  typed_pointer<const void> residual = {};
  const float* residual_scale = nullptr;  ///< optional [out_channels]; only for a residual of codes
  kernels::activation activation = kernels::activation::none;
  double leaky_slope = 0.01;

  // Give either result, or both.

  typed_pointer<void> output = {};     ///< [out_rows, out_channels] of float16, bfloat16 or float
  typed_pointer<void> codes = {};      ///< [out_rows, out_channels] of the input's type
  const float* code_factor = nullptr;  ///< optional [out_channels]: the reciprocals of the scales of `codes`

  integer input_stride = 0, residual_stride = 0, output_stride = 0, codes_stride = 0;
  sparse_conv_kernel force = {};  ///< wgmma, mma, or for int8 a path over halos
  sparse_conv_kernel* launched = nullptr;
  const std::int32_t* out_count = nullptr;
  integer expected_rows = 0;
  bool tight_workspace = false;
  /// Optional [1]: set to 1 if a residual of 16 or 32 bits is not finite, and else left as it is.
  std::int32_t* not_finite = nullptr;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
