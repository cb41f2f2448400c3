// The rules of the arguments of the calls in 8 bits, for every executor.
#pragma once

#include <cstdint>

#include <kernels/detail/host/codes.hpp>
#include <kernels/sparse_conv/detail/forward/validate.hpp>
#include <kernels/sparse_conv/quantized_args.hpp>

namespace kernels::detail::sparse_conv {

inline bool is_wide_type(tensor_type type) { return type >= tensor_type::float16 && type <= tensor_type::float32; }

inline constexpr const char* must_be_wide = "must be float16, bfloat16 or float";
inline constexpr const char* must_be_codes = "must be int8_t or float8_e4m3";
inline constexpr const char* must_be_as_input = "must have the input's type";

/// Calls use(the pointer to its elements), with `code` for either type of 8 bits.
template <class Void, class Use>
auto with_elements(typed_pointer<Void> array, Use use) {
  const auto as = [&]<class T>() {
    return use(static_cast<std::conditional_t<std::is_const_v<Void>, const T, T>*>(array.data));
  };
  return is_code_type(array.type) ? as.template operator()<code>() : with_element_type(array.type, as);
}

inline checker validate(const quantize_rows_args& args) {
  checker check("quantize_rows");
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.size("channels", args.channels, 0, neighbor_map::max_channels);
  check.stride("input_stride", args.input_stride, args.channels);
  check.stride("codes_stride", args.codes_stride, args.channels);
  check.require(args.input.data == nullptr || is_wide_type(args.input.type), "input", must_be_wide);
  check.require(args.codes.data == nullptr || is_code_type(args.codes.type), "codes", must_be_codes);
  with_elements(args.input,
                [&](auto* data) { check.reads("input", data, {args.rows, args.channels, args.input_stride}); });
  check.reads_optional("code_factor", args.code_factor, {.cols = args.channels});
  check.reads_optional("row_count", args.row_count, {});
  check.writes("codes", static_cast<code*>(args.codes.data), {args.rows, args.channels, args.codes_stride});
  check.writes_optional("not_finite", args.not_finite, {});
  return check;
}

/// The type of a layer's codes. An input of no rows may be null, and then has none.
inline tensor_type code_type_of(const quantized_conv_args& args) { return args.weight.type; }

inline checker validate_shape(const quantized_conv_args& args) {
  checker check("quantized_conv_forward");
  check_layer_shape(check, args);
  check.size("in_channels", args.in_channels, 1);
  check.size("expected_rows", args.expected_rows, 0);
  check.stride("residual_stride", args.residual_stride, args.out_channels);
  check.stride("output_stride", args.output_stride, args.out_channels);
  check.stride("codes_stride", args.codes_stride, args.out_channels);
  check.require(args.input_stride <= UINT32_MAX, "input_stride", "must be below 2^32", errc::unsupported);
  check.require(is_code_type(code_type_of(args)), "weight", must_be_codes);
  if (check.ok() && code_type_of(args) == tensor_type::int8) {
    check.require(args.taps * args.in_channels <= max_int8_products, "taps", "x in_channels must be below 2^17 in int8",
                  errc::unsupported);
  }
  return check;
}

inline checker validate(const quantized_conv_args& args, built_storage::owner reader) {
  checker check = validate_shape(args);
  if (!check.ok()) return check;
  const tensor_type type = code_type_of(args);
  const bool adds_codes = args.residual.data != nullptr && args.residual.type == type;
  check.require(args.input.data == nullptr || args.input.type == type, "input", "must have the weights' type");
  check.require(args.codes.data == nullptr || args.codes.type == type, "codes", must_be_as_input);
  check.require(args.output.data == nullptr || is_wide_type(args.output.type), "output", must_be_wide);
  check.require(args.residual.data == nullptr || adds_codes || is_wide_type(args.residual.type), "residual",
                "must be float16, bfloat16 or float, or have the input's type");
  const bool is_empty = args.out_rows == 0 || args.out_channels == 0;
  check.require(is_empty || args.output.data != nullptr || args.codes.data != nullptr, "output",
                "or codes is required");
  check.require(is_empty || adds_codes || args.residual_scale == nullptr, "residual_scale",
                "needs a residual of codes");
  check.require(is_empty || args.codes.data != nullptr || args.code_factor == nullptr, "code_factor", "needs codes");
  check_map_and_epilogue(check, args, reader);
  check.reads("input", static_cast<const code*>(args.input.data), {args.in_rows, args.in_channels, args.input_stride});
  check.reads("weight", static_cast<const code*>(args.weight.data), {args.out_channels, args.taps * args.in_channels});
  check.reads_optional("residual_scale", args.residual_scale, {.cols = args.out_channels});
  check.reads_optional("code_factor", args.code_factor, {.cols = args.out_channels});
  const auto rows = [&](std::int64_t stride) { return extent{args.out_rows, args.out_channels, stride}; };
  with_elements(args.residual, [&](auto* data) { check.reads_optional("residual", data, rows(args.residual_stride)); });
  with_elements(args.output,
                [&](auto* data) { check.writes_optional("output", data, rows(args.output_stride), {"residual"}); });
  check.writes_optional("codes", static_cast<code*>(args.codes.data), rows(args.codes_stride), {"residual"});
  check.writes_optional("not_finite", args.not_finite, {});
  return check;
}

}  // namespace kernels::detail::sparse_conv
