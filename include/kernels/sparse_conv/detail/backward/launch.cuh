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

/// Those that a workspace is sized for: all, if none is given.
template <class T, class W>
wanted_gradients sized_gradients(const sparse_conv_backward_args<T, W>& args) {
  const wanted_gradients given = wanted_by(args);
  return given.input || given.weight || given.bias ? given : wanted_gradients{true, true, true};
}

template <class T, class W>
static void launch_bias_grad(launcher& launch, const sparse_conv_backward_args<T, W>& args, carver memory) {
  const column_sum_layout<format_t<T>> layout(memory, args.out_rows, static_cast<int>(args.out_channels),
                                              launch.device());
  launch_column_sums(launch, layout, as_format(args.d_output), {args.out_rows, args.out_count},
                     row_stride(args.d_output_stride, args.out_channels), as_format(args.d_bias), args.accumulate);
}

/// The kernels of both gradients.
struct backward_choice {
  wanted_gradients wanted;
  layer_choice input;
  weight_grad_choice weight;

  template <class T, class W>
  backward_choice(const sparse_conv_backward_args<T, W>& args, wanted_gradients gradients, const device_traits& device,
                  premises given, sized_for rows = sized_for::these_rows)
      : wanted(gradients),
        input(input_grad_layer(args), device, given, rows, args.first_rows != nullptr),
        weight(args, device, given) {}

  [[nodiscard]] bool can_run() const {
    return (!wanted.input || input.can_run()) && (!wanted.weight || weight.can_run());
  }
};

/// The gradients run one after another, so they share what follows the plan.
struct backward_workspace {
  bool needs_plan;
  plan_source plan;
  std::byte* shared;

  template <class T, class W>
  backward_workspace(carver& memory, const sparse_conv_backward_args<T, W>& args, const backward_choice& chosen,
                     const device_traits& device)
      : needs_plan(chosen.wanted.weight || (chosen.wanted.input && args.symmetric)),
        plan(memory, args.plan, needs_plan ? args.out_rows : integer{0}, args.taps),
        shared(memory.take<std::byte>(static_cast<std::int64_t>(shared_bytes(args, chosen, device)))) {}

  template <class T, class W>
  static std::size_t shared_bytes(const sparse_conv_backward_args<T, W>& args, const backward_choice& chosen,
                                  const device_traits& device) {
    const auto channels = static_cast<int>(args.out_channels);
    return std::max({chosen.wanted.input ? carved_bytes<input_grad_workspace<T>>(args, chosen.input) : 0,
                     chosen.wanted.weight ? carved_bytes<weight_grad_workspace<format_t<T>>>(args, chosen.weight) : 0,
                     chosen.wanted.bias ? carved_bytes<column_sum_layout<T>>(args.out_rows, channels, device) : 0});
  }
};

}  // namespace detail::sparse_conv

template <element T, gradient_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const sparse_conv_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  if (!validate_shape(args).ok()) return 0;
  const wanted_gradients wanted = sized_gradients(args);
  const device_traits device = make_launcher(executor).device();
  if (args.tight_workspace)
    return carved_bytes<backward_workspace>(args, backward_choice(args, wanted, device, {}), device);
  return sized_workspace(args.input_stride > args.in_channels || args.d_output_stride > args.out_channels,
                         [&](premises given) {
                           return carved_bytes<backward_workspace>(
                               args, backward_choice(args, wanted, device, given, sized_for::fewer_rows_too), device);
                         });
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
  const auto [chosen, bytes] = fitting_choice(
      executor.workspace.bytes, [&](premises given) { return backward_choice(args, wanted, device, given); },
      [&](const backward_choice& choice) { return carved_bytes<backward_workspace>(args, choice, device); });
  if (wanted.input) chosen.input.best.check(check);
  if (wanted.weight) {
    check.require(chosen.weight.can_run(), "force_weight_path", cannot_run, errc::unsupported);
    check.require(chosen.weight.config.strips * ceil_div<std::int64_t>(args.out_rows, group_rows) <= INT32_MAX / 4,
                  "d_weight", "has too many columns for so many rows", errc::unsupported);
  }
  check.scratch("workspace", executor.workspace, bytes);
  if (!check.ok()) return check.result();

  carver memory(executor.workspace.data);
  const backward_workspace workspace(memory, args, chosen, device);
  const counted_rows out_rows = {args.out_rows, args.out_count};
  plan_layout plan = workspace.plan.own;
  if (workspace.needs_plan) {
    plan = obtain_plan<0>(launch, workspace.plan, {out_rows, static_cast<int>(args.taps), args.neighbors});
  }
  const carver shared(workspace.shared);
  if (wanted.input) launch_input_grad(launch, args, chosen.input, plan, shared);
  if (wanted.weight) launch_weight_grad(launch, args, chosen.weight, plan, shared);
  if (wanted.bias) launch_bias_grad(launch, args, shared);
  if (launch.ok()) {
    report_kernel(args.launched, wanted.input ? chosen.input.best.config : conv_config{});
    if (args.launched_weight_path != nullptr)
      *args.launched_weight_path = wanted.weight ? chosen.weight.config.path : sparse_conv_path::automatic;
  }
  return launch.result(check.call());
}

}  // namespace kernels
