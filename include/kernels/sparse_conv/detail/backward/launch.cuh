// Sparse convolution's gradients on the GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/device/column_sums.cuh>
#include <kernels/neighbor_map/detail/strided/visits.cuh>
#include <kernels/sparse_conv/detail/backward/validate.hpp>
#include <kernels/sparse_conv/detail/forward/launch.cuh>
#include <kernels/sparse_conv/detail/input_grad/transpose_weights.cuh>
#include <kernels/sparse_conv/detail/weight_grad/launch.cuh>

namespace kernels {
namespace detail {

struct wanted_gradients {
  bool input, weight, bias;
};

template <class T, class W>
wanted_gradients wanted_by(const sparse_conv_backward_args<T, W>& args) {
  return {args.d_input != nullptr, args.d_weight != nullptr, args.d_bias != nullptr};
}

/// The convolution that gives d_input, but for its weights.
template <class T, class W>
sparse_conv_forward_args<T> input_grad_layer(const sparse_conv_backward_args<T, W>& args) {
  return {.in_rows = args.out_rows,
          .out_rows = args.in_rows,
          .in_channels = args.out_channels,
          .out_channels = args.in_channels,
          .taps = args.taps,
          .input = args.d_output,
          .output = args.d_input,
          .allow_tf32 = args.allow_tf32,
          .input_stride = args.d_output_stride,
          .output_stride = args.d_input_stride,
          .residual = args.accumulate_input ? args.d_input : nullptr,
          .residual_stride = args.d_input_stride,
          .force = args.force};
}

/// With `aligned`, the configuration if the pointers are.
template <class T, class W>
weight_grad_config weight_config(const sparse_conv_backward_args<T, W>& args, const device_traits& device,
                                 bool aligned) {
  conv_shape shape = shape_of(args);
  shape.aligned = aligned && shape.aligned && shape_of(input_grad_layer(args)).aligned;
  return choose_weight_grad(shape, device, args.force_weight_path);
}

template <class T>
struct input_grad_workspace {
  format_t<T>* weight;
  compute_t<T>* partial_sums;
  std::int32_t* transposed_map;
  plan_source plan;

  template <class Args>
  input_grad_workspace(carver& memory, const Args& args, const device_traits& device)
      : weight(memory.take<format_t<T>>(args.out_channels * args.taps * args.in_channels)),
        partial_sums(
            memory.take<compute_t<T>>(most_partial_sums(shape_of(input_grad_layer(args)), device, args.force))),
        transposed_map(memory.take<std::int32_t>(
            args.symmetric || args.transposed_plan != nullptr ? 0 : args.in_rows * args.taps)),
        plan(memory, args.transposed_plan, args.symmetric ? integer{0} : args.in_rows, args.taps) {}
};

/// The gradients run one after another, so they share what follows the plan. Its size is the same whatever the
/// alignment of the pointers.
struct backward_workspace {
  bool needs_plan;
  plan_source plan;
  std::byte* shared;

  template <class T, class W>
  backward_workspace(carver& memory, const sparse_conv_backward_args<T, W>& args, wanted_gradients wanted,
                     const device_traits& device)
      : needs_plan(wanted.weight || (wanted.input && args.symmetric)),
        plan(memory, args.plan, needs_plan ? args.out_rows : integer{0}, args.taps),
        shared(memory.take<std::byte>(static_cast<std::int64_t>(shared_bytes(args, wanted, device)))) {}

  template <class T, class W>
  static std::size_t shared_bytes(const sparse_conv_backward_args<T, W>& args, wanted_gradients wanted,
                                  const device_traits& device) {
    const auto for_weight = [&](bool aligned) {
      return carved_bytes<weight_grad_workspace<T>>(weight_config(args, device, aligned), args.out_rows);
    };
    const auto channels = static_cast<int>(args.out_channels);
    return std::max({wanted.input ? carved_bytes<input_grad_workspace<T>>(args, device) : 0,
                     wanted.weight ? std::max(for_weight(true), for_weight(false)) : 0,
                     wanted.bias ? carved_bytes<bias_grad_layout<T>>(args.out_rows, channels, device) : 0});
  }
};

template <class T, class W>
static void launch_input_grad(launcher& launch, const sparse_conv_backward_args<T, W>& args, const conv_config& config,
                              plan_layout plan, carver memory) {
  if (args.in_rows == 0 || args.in_channels == 0) return;
  const input_grad_workspace<T> workspace(memory, args, launch.device());
  const auto taps = static_cast<int>(args.taps);
  if (!args.symmetric) {
    const counted_rows in_rows = {args.in_rows, args.in_count};
    if (args.transposed_plan == nullptr) {
      transpose_map<0>(launch,
                       {in_rows, {args.out_rows, args.out_count}, taps, args.neighbors, workspace.transposed_map});
    }
    plan = obtain_plan<0>(launch, workspace.plan, {in_rows, taps, workspace.transposed_map});
  }
  launch_weight_transpose(launch, as_format(args.weight), workspace.weight, static_cast<int>(args.out_channels), taps,
                          static_cast<int>(args.in_channels), args.symmetric);
  sparse_conv_forward_args<T> layer = input_grad_layer(args);
  layer.weight = reinterpret_cast<const T*>(workspace.weight);
  convolve(launch, layer, config, plan, workspace.partial_sums, no_epilogue{});
}

}  // namespace detail

/// For the current device. Of the pointers, it matters only which plans and gradients are given; with no gradient, it
/// is enough for all three.
template <element T, gradient_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const sparse_conv_backward_args<T, W>& args) {
  if (!detail::validate_shape(args).ok()) return 0;
  detail::wanted_gradients wanted = detail::wanted_by(args);
  if (!wanted.input && !wanted.weight && !wanted.bias) wanted = detail::wanted_gradients{true, true, true};
  return detail::carved_bytes<detail::backward_workspace>(args, wanted, detail::make_launcher(executor).device());
}

template <element T, gradient_of<T> W = T>
static status sparse_conv_backward(const gpu& executor, const sparse_conv_backward_args<T, W>& args) {
  auto check = detail::validate(args, detail::built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto launch = detail::make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  const detail::device_traits& device = launch.device();
  const detail::wanted_gradients wanted = detail::wanted_by(args);
  detail::conv_config for_input;
  detail::weight_grad_config for_weight;
  if (wanted.input) for_input = detail::checked_config(check, detail::input_grad_layer(args), device);
  if (wanted.weight) {
    const auto aligned = [](const T* data) { return detail::is_aligned(data, detail::vector_bytes); };
    for_weight = detail::weight_config(args, device, aligned(args.input) && aligned(args.d_output));
    check.require(for_weight.path != sparse_conv_path::automatic, "force_weight_path", detail::cannot_run,
                  errc::unsupported);
    check.require(
        for_weight.strips * detail::ceil_div<std::int64_t>(args.out_rows, detail::group_rows) <= INT32_MAX / 4,
        "d_weight", "has too many columns for so many rows", errc::unsupported);
  }
  check.scratch("workspace", executor.workspace,
                detail::carved_bytes<detail::backward_workspace>(args, wanted, device));
  if (!check.ok()) return check.result();

  detail::carver memory(executor.workspace.data);
  const detail::backward_workspace workspace(memory, args, wanted, device);
  const detail::counted_rows out_rows = {args.out_rows, args.out_count};
  detail::plan_layout plan = workspace.plan.own;
  if (workspace.needs_plan) {
    plan = detail::obtain_plan<0>(launch, workspace.plan, {out_rows, static_cast<int>(args.taps), args.neighbors});
  }
  detail::carver shared(workspace.shared);
  if (wanted.input) detail::launch_input_grad(launch, args, for_input, plan, shared);
  if (wanted.weight) detail::launch_weight_grad(launch, args, for_weight, plan, shared);
  if (wanted.bias) {
    const detail::bias_grad_layout<format_t<T>> layout(shared, args.out_rows, static_cast<int>(args.out_channels),
                                                       device);
    detail::launch_bias_grad(launch, layout, detail::as_format(args.d_output), out_rows,
                             detail::row_stride(args.d_output_stride, args.out_channels),
                             detail::as_format(args.d_bias), args.accumulate);
  }
  if (launch.ok()) {
    detail::report_kernel(args.launched, for_input);
    if (args.launched_weight_path != nullptr) *args.launched_weight_path = for_weight.path;
  }
  return launch.result(check.call());
}

}  // namespace kernels
