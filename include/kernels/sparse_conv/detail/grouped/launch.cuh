// Grouped convolution on the GPU: checks the call, and passes it to the depthwise kernels or to bundles.
#pragma once

#include <algorithm>
#include <cstddef>

#include <kernels/sparse_conv/detail/depthwise/launch.cuh>
#include <kernels/sparse_conv/detail/grouped/bundles.cuh>

namespace kernels {
namespace detail::sparse_conv {

/// Which of d_input and d_weight the depthwise kernels compute. A map without a transpose leaves d_input to a bundle.
template <class T, class W>
wanted_gradients depthwise_share(const grouped_conv_backward_args<T, W>& args) {
  return {is_depthwise(args) && !args.layer.repeated_inputs, is_depthwise(args), false};
}

template <class T, class W>
grouped_conv_backward_args<T, W> left_to_bundles(grouped_conv_backward_args<T, W> args) {
  const wanted_gradients taken = depthwise_share(args);
  if (taken.input) args.layer.d_input = nullptr;
  if (taken.weight) args.layer.d_weight = nullptr;
  return args;
}

}  // namespace detail::sparse_conv

template <element T>
static std::size_t workspace_bytes(const gpu& executor, const grouped_conv_forward_args<T>& args) {
  using namespace detail::sparse_conv;
  if (!validate_shape(args).ok()) return 0;
  return is_depthwise(args) ? detail::carved_bytes<depthwise_weights<T>>(args.layer) : bundle_bytes(executor, args);
}

template <element T, gradient_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const grouped_conv_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  if (!validate_shape(args).ok()) return 0;
  const auto& layer = args.layer;
  const wanted_gradients wanted = sized_gradients(layer);
  const wanted_gradients taken = depthwise_share(args);
  const wanted_gradients left = {wanted.input && !taken.input, wanted.weight && !taken.weight, false};
  const device_traits device = make_launcher(executor).device();
  const auto channels = static_cast<int>(layer.out_channels);
  return std::max({wanted.input && taken.input ? carved_bytes<depthwise_input_workspace<T>>(layer) : 0,
                   wanted.weight && taken.weight ? carved_bytes<depthwise_sums<T>>(layer, device) : 0,
                   left.input || left.weight ? bundle_bytes(executor, left_to_bundles(args), left) : 0,
                   wanted.bias ? carved_bytes<column_sum_layout<T>>(layer.out_rows, channels, device) : 0});
}

template <element T>
static status grouped_conv_forward(const gpu& executor, const grouped_conv_forward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate_grouped(args, built_storage::owner::device);
  if (check.ok()) check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  const auto layer = up_to_pre_activation(args.layer);
  if (is_depthwise(args)) {
    launch_depthwise_forward(launch, layer, carver(executor.workspace.data));
    report_kernel(layer.launched, {});
  } else {
    const status outcome =
        run_bundles(launch, executor, grouped_conv_forward_args<T>{.layer = layer, .groups = args.groups});
    if (!outcome.ok()) return outcome;
  }
  launch_activation(launch, args.layer);
  return launch.result(check.call());
}

template <element T, gradient_of<T> W>
static status grouped_conv_backward(const gpu& executor, const grouped_conv_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate_grouped(args, built_storage::owner::device);
  if (check.ok()) check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  // Bundles go first, since they can still refuse a forced kernel.
  const auto& layer = args.layer;
  const auto left = left_to_bundles(args);
  if (left.layer.d_input != nullptr || left.layer.d_weight != nullptr) {
    if (const status outcome = run_bundles(launch, executor, left); !outcome.ok()) return outcome;
  } else {
    report_kernel(layer.launched, {});
    if (layer.launched_weight_path != nullptr) *layer.launched_weight_path = sparse_conv_path::automatic;
  }
  const carver memory(executor.workspace.data);
  if (layer.d_input != left.layer.d_input) launch_depthwise_input_grad(launch, layer, memory);
  if (layer.d_weight != left.layer.d_weight) launch_depthwise_weight_grad(launch, layer, memory);
  if (layer.d_bias != nullptr) launch_bias_grad(launch, layer, memory);
  return launch.result(check.call());
}

}  // namespace kernels
