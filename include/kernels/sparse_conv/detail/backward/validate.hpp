// The rules of sparse_conv_backward's arguments, for both executors.
#pragma once

#include <kernels/sparse_conv/backward_args.hpp>
#include <kernels/sparse_conv/detail/plan/validate.hpp>
#include <kernels/sparse_conv/detail/validate.hpp>
#include <kernels/sparse_conv/detail/weight_grad/lists.hpp>

namespace kernels::detail::sparse_conv {

template <class T, class W>
checker validate_shape(const sparse_conv_backward_args<T, W>& args, const char* call = "sparse_conv_backward") {
  checker check(call);
  check_layer_shape(check, args);
  if (check.ok())
    check.require(args.taps * args.out_channels <= max_products, "taps", "x out_channels must be at most 2^30");
  check.size("expected_rows", args.expected_rows, 0);
  check.stride("d_output_stride", args.d_output_stride, args.out_channels);
  check.stride("d_input_stride", args.d_input_stride, args.in_channels);
  check.enumerator("force_weight_path", args.force_weight_path, sparse_conv_path::halo_mma);
  check.require(!args.symmetric || args.in_rows == args.out_rows, "symmetric", "needs in_rows equal to out_rows");
  if (check.ok() && args.repeated_inputs) {
    check.require(args.out_rows * args.taps <= INT32_MAX, "repeated_inputs", "needs a map of fewer than 2^31 entries");
  }
  check.require(args.first_rows == nullptr || args.out_rows <= max_sparse_rows / 2, "first_rows",
                "needs fewer than 2^30 rows");
  return check;
}

template <class T, class W>
void check_arrays(checker& check, const sparse_conv_backward_args<T, W>& args, built_storage::owner reader,
                  std::int64_t groups = 1) {
  if (!check.ok()) return;
  check.require(!args.symmetric || args.in_count == args.out_count, "symmetric", "needs in_count to be out_count");
  check.require(!args.symmetric || args.transposed_plan == nullptr, "transposed_plan", "must be null if symmetric");
  check.require(!args.repeated_inputs || (!args.symmetric && args.transposed_plan == nullptr), "repeated_inputs",
                "excludes symmetric and transposed_plan");
  check.require(!args.repeated_inputs || args.first_rows == nullptr, "repeated_inputs", "excludes first_rows");
  if (args.first_rows != nullptr) {
    check.reads("first_rows", args.first_rows, {args.out_rows});
    check.reads("repeats", args.repeats, {args.out_rows});
    check.reads("repeat_count", args.repeat_count, {});
  }
  check_plan(check, "plan", args.plan, {args.out_rows, args.out_count}, args.taps, reader);
  check_plan(check, "transposed_plan", args.transposed_plan, {args.in_rows, args.in_count}, args.taps, reader);
  neighbor_map::check_counts(check, args);
  const extent weights = {args.out_channels, args.taps * args.in_channels / groups};
  if (args.d_weight != nullptr) check.reads("input", args.input, {args.in_rows, args.in_channels, args.input_stride});
  if (args.transposed_weight != nullptr) {
    check.require(args.weight == nullptr && groups == 1, "transposed_weight", "excludes weight and groups");
    check.require(!args.repeated_inputs, "transposed_weight", "excludes repeated_inputs", errc::unsupported);
    check.reads("transposed_weight", args.transposed_weight, weights);
  } else if (args.d_input != nullptr) {
    check.reads("weight", args.weight, weights);
  }
  check.reads("d_output", args.d_output, {args.out_rows, args.out_channels, args.d_output_stride});
  const bool has_transpose = args.d_input == nullptr || args.symmetric || args.transposed_plan != nullptr;
  if (plan_access::is_identity(args.plan)) {
    check.require(args.neighbors == nullptr, "neighbors", "must be null with an identity plan");
    check.require(args.first_rows == nullptr, "first_rows", "must be null with an identity plan");
    check.require(args.symmetric || args.d_input == nullptr, "symmetric", "must be set with an identity plan");
  } else {
    check_map(check, args, args.plan != nullptr && has_transpose, reader);
  }
  check.writes_optional("d_input", args.d_input, {args.in_rows, args.in_channels, args.d_input_stride});
  check.writes_optional("d_weight", args.d_weight, weights);
  if (args.schedule != nullptr) {
    check.require(args.plan != nullptr, "schedule", "needs plan");
    check.scratch("schedule", schedule_access::storage(*args.schedule),
                  weight_grad_schedule::bytes(args.out_rows, args.taps, args.in_channels));
  }
  check.writes_optional("d_bias", args.d_bias, {.cols = args.out_channels});
}

template <class T, class W>
checker validate(const sparse_conv_backward_args<T, W>& args, built_storage::owner reader) {
  checker check = validate_shape(args);
  check_arrays(check, args, reader);
  return check;
}

}  // namespace kernels::detail::sparse_conv
