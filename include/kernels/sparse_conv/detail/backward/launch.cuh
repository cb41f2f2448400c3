// sparse_conv_backward on the GPU: checks the call, and runs each wanted gradient in turn, in one workspace.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/device/column_sums.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/sparse_conv/detail/backward/validate.hpp>
#include <kernels/sparse_conv/detail/input_grad/launch.cuh>
#include <kernels/sparse_conv/detail/weight_grad/launch.cuh>

namespace kernels {
namespace detail::sparse_conv {

struct wanted_gradients {
  bool input, weight, bias;
};

template <class T, class W>
wanted_gradients wanted_by(const sparse_conv_backward_args<T, W>& args) {
  return {args.d_input != nullptr, args.d_weight != nullptr, args.d_bias != nullptr};
}

/// Chooses the weight gradient's kernel. `pointers_aligned` says whether the factors that wgmma would read in place
/// start at multiples of 16 bytes.
template <class T, class W>
weight_grad_config weight_config(const sparse_conv_backward_args<T, W>& args, const device_traits& device,
                                 bool pointers_aligned) {
  conv_shape shape = shape_of(args);
  shape.aligned = pointers_aligned;
  return choose_weight_grad(shape, device, args.force_weight_path);
}

/// The gradients run one after another, so they share what follows the plan. Its size is the same whatever the
/// alignment of the pointers.
struct backward_workspace {
  bool needs_plan;
  plan_source plan;
  std::byte* shared;

  template <class T, class W>
  backward_workspace(carver& memory, const sparse_conv_backward_args<T, W>& args, wanted_gradients wanted,
                     const device_traits& device, sized_for rows = sized_for::these_rows)
      : needs_plan(wanted.weight || (wanted.input && args.symmetric)),
        plan(memory, args.plan, needs_plan ? args.out_rows : integer{0}, args.taps),
        shared(memory.take<std::byte>(static_cast<std::int64_t>(shared_bytes(args, wanted, device, rows)))) {}

  template <class T, class W>
  static std::size_t shared_bytes(const sparse_conv_backward_args<T, W>& args, wanted_gradients wanted,
                                  const device_traits& device, sized_for rows) {
    const auto for_weight = [&](bool aligned) {
      return carved_bytes<weight_grad_workspace<T>>(args, weight_config(args, device, aligned));
    };
    const auto channels = static_cast<int>(args.out_channels);
    return std::max({wanted.input ? carved_bytes<input_grad_workspace<T>>(args, device, rows) : 0,
                     wanted.weight ? std::max(for_weight(true), for_weight(false)) : 0,
                     wanted.bias ? carved_bytes<column_sum_layout<T>>(args.out_rows, channels, device) : 0});
  }
};

}  // namespace detail::sparse_conv

template <element T, gradient_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const sparse_conv_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  if (!validate_shape(args).ok()) return 0;
  wanted_gradients wanted = wanted_by(args);
  if (!wanted.input && !wanted.weight && !wanted.bias) wanted = wanted_gradients{true, true, true};
  return carved_bytes<backward_workspace>(args, wanted, make_launcher(executor).device(), sized_for::fewer_rows_too);
}

template <element T, gradient_of<T> W>
static status sparse_conv_backward(const gpu& executor, const sparse_conv_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate(args, built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  const device_traits& device = launch.device();
  const wanted_gradients wanted = wanted_by(args);
  conv_config for_input;
  weight_grad_config for_weight;
  if (wanted.input) for_input = checked_config(check, input_grad_layer(args), device);
  if (wanted.weight) {
    const copied_factors copied(args);
    for_weight = weight_config(args, device,
                               (copied.input || is_aligned(args.input, vector_bytes)) &&
                                   (copied.d_output || is_aligned(args.d_output, vector_bytes)));
    check.require(for_weight.path != sparse_conv_path::automatic, "force_weight_path", cannot_run, errc::unsupported);
    check.require(for_weight.strips * ceil_div<std::int64_t>(args.out_rows, group_rows) <= INT32_MAX / 4, "d_weight",
                  "has too many columns for so many rows", errc::unsupported);
  }
  check.scratch("workspace", executor.workspace, carved_bytes<backward_workspace>(args, wanted, device));
  if (!check.ok()) return check.result();

  carver memory(executor.workspace.data);
  const backward_workspace workspace(memory, args, wanted, device);
  const counted_rows out_rows = {args.out_rows, args.out_count};
  plan_layout plan = workspace.plan.own;
  if (workspace.needs_plan) {
    plan = obtain_plan<0>(launch, workspace.plan, {out_rows, static_cast<int>(args.taps), args.neighbors});
  }
  carver shared(workspace.shared);
  if (wanted.input) launch_input_grad(launch, args, for_input, plan, shared);
  if (wanted.weight) launch_weight_grad(launch, args, for_weight, plan, shared);
  if (wanted.bias) {
    const column_sum_layout<format_t<T>> layout(shared, args.out_rows, static_cast<int>(args.out_channels), device);
    launch_column_sums(launch, layout, as_format(args.d_output), out_rows,
                       row_stride(args.d_output_stride, args.out_channels), as_format(args.d_bias), args.accumulate);
  }
  if (launch.ok()) {
    report_kernel(args.launched, for_input);
    if (args.launched_weight_path != nullptr) *args.launched_weight_path = for_weight.path;
  }
  return launch.result(check.call());
}

}  // namespace kernels
