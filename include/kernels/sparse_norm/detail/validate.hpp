// The rules that every norm shares.
#pragma once

#include <cstdint>

#include <kernels/detail/host/checker.hpp>
#include <kernels/sparse_norm/args.hpp>

namespace kernels::detail::sparse_norm {

inline constexpr std::int64_t max_rows = INT32_MAX, max_channels = 1 << 20;

template <class Args>
bool has_valid_sizes(const Args& args) {
  return args.rows >= 0 && args.rows <= max_rows && args.channels >= 0 && args.channels <= max_channels;
}

template <class Args>
checker validate_norm(const char* call, const Args& args) {
  checker check(call);
  check.size("rows", args.rows, 0, max_rows);
  check.size("channels", args.channels, 0, max_channels);
  check.enumerator("activation", args.activation, activation::gelu);
  check.finite("leaky_slope", args.leaky_slope);
  if constexpr (requires { args.eps; }) check.not_negative("eps", args.eps);
  check.stride("input_stride", args.input_stride, args.channels);
  check.reads_optional("row_count", args.row_count, {});
  check.reads("input", args.input, {args.rows, args.channels, args.input_stride});
  check.reads_optional("gamma", args.gamma, {.cols = args.channels});
  check.reads_optional("beta", args.beta, {.cols = args.channels});
  return check;
}

template <class Args>
void check_gradients(checker& check, const Args& args) {
  check.stride("d_output_stride", args.d_output_stride, args.channels);
  check.stride("d_input_stride", args.d_input_stride, args.channels);
  check.reads("d_output", args.d_output, {args.rows, args.channels, args.d_output_stride});
  check.writes_optional("d_input", args.d_input, {args.rows, args.channels, args.d_input_stride}, {"d_output"});
  check.writes_optional("d_gamma", args.d_gamma, {.cols = args.channels});
  check.writes_optional("d_beta", args.d_beta, {.cols = args.channels});
}

}  // namespace kernels::detail::sparse_norm
