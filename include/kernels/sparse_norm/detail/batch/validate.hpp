// The rules of BatchNorm's arguments, for both executors.
#pragma once

#include <kernels/sparse_norm/detail/validate.hpp>

namespace kernels::detail::sparse_norm {

template <class Args>
checker validate_batch_norm(const char* call, const Args& args) {
  constexpr int max_devices = 1 << 20;
  checker check = validate_norm(call, args);
  check.enumerator("statistics", args.statistics, norm_statistics::running);
  check.size("devices", args.devices, 1, max_devices);
  check.stride("residual_stride", args.residual_stride, args.channels);
  if (!check.ok()) return check;
  check.reads_optional("residual", args.residual, {args.rows, args.channels, args.residual_stride});
  const bool of_batch = args.statistics == norm_statistics::batch;
  check.require(of_batch || args.own_sums == nullptr, "own_sums", "is only for batch statistics");
  check.require(of_batch || args.all_sums == nullptr, "all_sums", "is only for batch statistics");
  check.require(args.own_sums == nullptr || args.all_sums == nullptr, "own_sums", "must be null if all_sums is given");
  check.require(args.devices == 1 || args.own_sums != nullptr || args.all_sums != nullptr, "devices",
                "needs own_sums or all_sums");
  const auto length = batch_norm_sums_length<std::int64_t>(args.channels);
  check.writes_optional("own_sums", args.own_sums, {.cols = length});
  check.reads_optional("all_sums", args.all_sums, {args.devices, length});
  return check;
}

template <class T, class W>
checker validate(const batch_norm_forward_args<T, W>& args) {
  checker check = validate_batch_norm("batch_norm_forward", args);
  check.finite("momentum", args.momentum);
  check.require(!args.cumulative || args.batches != nullptr, "cumulative", "needs batches");
  check.stride("output_stride", args.output_stride, args.channels);
  if (args.own_sums != nullptr) return check;
  if (args.statistics == norm_statistics::running) {
    check.reads("running_mean", args.running_mean, {.cols = args.channels});
    check.reads("running_variance", args.running_variance, {.cols = args.channels});
  } else if (args.running_mean != nullptr || args.running_variance != nullptr) {
    check.writes("running_mean", args.running_mean, {.cols = args.channels});
    check.writes("running_variance", args.running_variance, {.cols = args.channels});
  }
  check.writes_optional("batches", args.batches, {});
  check.writes_optional("saved", args.saved, {2, args.channels});
  check.writes("output", args.output, {args.rows, args.channels, args.output_stride}, {"input", "residual"});
  return check;
}

template <class T, class W>
checker validate(const batch_norm_backward_args<T, W>& args) {
  checker check = validate_batch_norm("batch_norm_backward", args);
  check.reads("saved", args.saved, {2, args.channels});
  check_gradients(check, args);
  check.stride("d_residual_stride", args.d_residual_stride, args.channels);
  check.writes_optional("d_residual", args.d_residual, {args.rows, args.channels, args.d_residual_stride},
                        {"d_output"});
  return check;
}

}  // namespace kernels::detail::sparse_norm
