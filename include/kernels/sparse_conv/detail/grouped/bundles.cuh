// Groups that are not depthwise, as calls of the ordinary convolution.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/sparse_conv/detail/backward/launch.cuh>
#include <kernels/sparse_conv/detail/grouped/diagonal.cuh>
#include <kernels/sparse_conv/detail/grouped/validate.hpp>

namespace kernels::detail::sparse_conv {

template <class T>
T* offset_by(T* optional, std::int64_t offset) {
  return optional == nullptr ? nullptr : optional + offset;
}

template <class Layer>
void narrow_to_bundle(Layer& layer, const bundling& shape, int index) {
  layer.input_stride = row_stride(layer.input_stride, layer.in_channels);
  layer.input = offset_by(layer.input, index * shape.ins());
  layer.weight = offset_by(layer.weight, index * shape.weights());
  layer.in_channels = shape.ins();
  layer.out_channels = shape.outs();
}

/// The call for one bundle, of a layer that has the bundles' weights.
template <class T>
sparse_conv_forward_args<T> bundle_of(sparse_conv_forward_args<T> layer, const bundling& shape, int index) {
  const std::int64_t first = index * shape.outs();
  layer.output_stride = row_stride(layer.output_stride, layer.out_channels);
  layer.residual_stride = row_stride(layer.residual_stride, layer.out_channels);
  layer.output = offset_by(layer.output, first);
  layer.residual = offset_by(layer.residual, first);
  layer.bias = offset_by(layer.bias, first);
  layer.scale = offset_by(layer.scale, first);
  layer.shift = offset_by(layer.shift, first);
  narrow_to_bundle(layer, shape, index);
  return layer;
}

/// The same. It leaves d_bias out, and its d_weight is the bundle's part of `sums`.
template <class T, class W>
auto bundle_of(const sparse_conv_backward_args<T, W>& whole, const bundling& shape, int index, compute_t<T>* sums) {
  auto layer = bit_cast<sparse_conv_backward_args<T, compute_t<T>>>(whole);
  layer.d_output_stride = row_stride(layer.d_output_stride, layer.out_channels);
  layer.d_input_stride = row_stride(layer.d_input_stride, layer.in_channels);
  layer.d_output = offset_by(layer.d_output, index * shape.outs());
  layer.d_input = offset_by(layer.d_input, index * shape.ins());
  layer.d_weight = offset_by(sums, index * shape.weights());
  layer.d_bias = nullptr;
  layer.accumulate = false;
  narrow_to_bundle(layer, shape, index);
  return layer;
}

template <class T>
bool has_plans(const sparse_conv_forward_args<T>& layer) {
  return layer.plan != nullptr;
}

template <class T, class W>
bool has_plans(const sparse_conv_backward_args<T, W>& layer) {
  return layer.plan != nullptr && (layer.d_input == nullptr || layer.symmetric || layer.transposed_plan != nullptr);
}

template <class T>
struct bundle_workspace {
  T* weights;
  compute_t<T>* weight_sums;
  buffer rest;

  bundle_workspace(carver& memory, const bundling& shape, wanted_gradients wanted, std::size_t layer_bytes)
      : weights(memory.take<T>(wanted.input && shape.groups > 1 ? shape.bundles * shape.weights() : 0)),
        weight_sums(memory.take<compute_t<T>>(wanted.weight ? shape.bundles * shape.weights() : 0)),
        rest{memory.take<std::byte>(static_cast<std::int64_t>(layer_bytes)), layer_bytes} {}
};

template <class T>
static const T* bundled_weights(launcher& launch, const bundling& shape, const T* grouped, T* room) {
  if (shape.groups == 1) return grouped;
  const std::int64_t rows = shape.bundles * shape.outs() * shape.taps;
  launch(spread_groups<format_t<T>>, launch.looping_over(rows * warp_size), shape, rows, as_format(grouped),
         as_format(room));
  return room;
}

template <class T>
static bundle_workspace<T> carve_bundles(carver& memory, const gpu& executor, const sparse_conv_forward_args<T>& layer,
                                         const bundling& shape, wanted_gradients = {}) {
  return {memory, shape, {true, false, false}, workspace_bytes(executor, bundle_of(layer, shape, 0))};
}

template <class T, class W>
static bundle_workspace<T> carve_bundles(carver& memory, const gpu& executor,
                                         const sparse_conv_backward_args<T, W>& layer, const bundling& shape,
                                         wanted_gradients wanted) {
  // The size depends only on which gradients are not null.
  auto first = bundle_of(layer, shape, 0, reinterpret_cast<compute_t<T>*>(layer.d_weight));
  return {memory, shape, wanted, workspace_bytes(executor, first)};
}

/// It suffices for fewer rows too, which may get fewer bundles.
template <class Args>
static std::size_t bundle_bytes(const gpu& executor, const Args& args, wanted_gradients wanted = {}) {
  std::size_t most = 0;
  for_each_bundling(args, has_plans(args.layer), [&](const bundling& shape) {
    carver memory;
    carve_bundles(memory, executor, args.layer, shape, wanted);
    most = std::max(most, memory.bytes());
  });
  return most;
}

template <class T>
static status run_bundles(launcher& launch, const gpu& executor, grouped_conv_forward_args<T> args) {
  const bundling shape = best_bundling(args, has_plans(args.layer));
  carver memory(executor.workspace.data);
  const auto workspace = carve_bundles(memory, executor, args.layer, shape);
  args.layer.weight = bundled_weights(launch, shape, args.layer.weight, workspace.weights);
  status outcome;
  for (int i = 0; i < shape.bundles && outcome.ok(); ++i)
    outcome = sparse_conv_forward(gpu{executor.stream, workspace.rest}, bundle_of(args.layer, shape, i));
  return outcome;
}

/// d_input and d_weight.
template <class T, class W>
static status run_bundles(launcher& launch, const gpu& executor, grouped_conv_backward_args<T, W> args) {
  auto& layer = args.layer;
  const wanted_gradients wanted = wanted_by(layer);
  const bundling shape = best_bundling(args, has_plans(layer));
  carver memory(executor.workspace.data);
  const auto workspace = carve_bundles(memory, executor, layer, shape, wanted);
  if (wanted.input) layer.weight = bundled_weights(launch, shape, layer.weight, workspace.weights);
  status outcome;
  for (int i = 0; i < shape.bundles && outcome.ok(); ++i) {
    outcome = sparse_conv_backward(gpu{executor.stream, workspace.rest},
                                   bundle_of(layer, shape, i, wanted.weight ? workspace.weight_sums : nullptr));
  }
  if (outcome.ok() && wanted.weight) {
    const std::int64_t rows = layer.out_channels * layer.taps;
    launch(collect_groups<format_t<W>>, launch.looping_over(rows * shape.group_ins), shape, rows, workspace.weight_sums,
           as_format(layer.d_weight), layer.accumulate);
  }
  return outcome;
}

}  // namespace kernels::detail::sparse_conv
