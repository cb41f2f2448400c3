// The rules of sparse_conv_forward's arguments, for every executor.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/sparse_conv/detail/plan/validate.hpp>
#include <kernels/sparse_conv/detail/validate.hpp>

namespace kernels::detail::sparse_conv {

template <class T>
checker validate_shape(const sparse_conv_forward_args<T>& args, const char* call = "sparse_conv_forward") {
  checker check(call);
  check_layer_shape(check, args);
  check.size("expected_rows", args.expected_rows, 0);
  check.stride("output_stride", args.output_stride, args.out_channels);
  check.stride("residual_stride", args.residual_stride, args.out_channels);
  return check;
}

/// What the layer in 8 bits has too.
template <class Args>
void check_map_and_epilogue(checker& check, const Args& args, built_storage::owner reader) {
  check.enumerator("activation", args.activation, activation::gelu);
  check.finite("leaky_slope", args.leaky_slope);
  check_plan(check, "plan", args.plan, {args.out_rows, args.out_count}, args.taps, reader);
  check.reads_optional("out_count", args.out_count, {});
  check.reads_optional("scale", args.scale, {.cols = args.out_channels});
  check.reads_optional("shift", args.shift, {.cols = args.out_channels});
  if (plan_access::is_identity(args.plan)) {
    check.require(args.neighbors == nullptr, "neighbors", "must be null with an identity plan");
  } else {
    check_map(check, args, args.plan != nullptr, reader);
  }
}

template <class T>
void check_arrays(checker& check, const sparse_conv_forward_args<T>& args, built_storage::owner reader,
                  std::int64_t groups = 1) {
  if (!check.ok()) return;
  check.reads("input", args.input, {args.in_rows, args.in_channels, args.input_stride});
  check.reads("weight", args.weight, {args.out_channels, args.taps * args.in_channels / groups});
  check.reads_optional("bias", args.bias, {.cols = args.out_channels});
  check.reads_optional("residual", args.residual, {args.out_rows, args.out_channels, args.residual_stride});
  check_map_and_epilogue(check, args, reader);
  check.writes("output", args.output, {args.out_rows, args.out_channels, args.output_stride}, {"residual"});
  check.writes_optional("pre_activation", args.pre_activation, {args.out_rows, args.out_channels});
}

template <class Epilogue = no_epilogue, class T>
checker validate(const sparse_conv_forward_args<T>& args, built_storage::owner reader) {
  checker check = validate_shape(args);
  check_arrays(check, args, reader);
  check.require(std::is_same_v<Epilogue, no_epilogue> || args.pre_activation == nullptr, "pre_activation",
                "must be null with an epilogue of your own, which gets it if activation is none", errc::unsupported);
  return check;
}

}  // namespace kernels::detail::sparse_conv
