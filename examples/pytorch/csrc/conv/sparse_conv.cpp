// The sparse convolution's operators.
#include <algorithm>
#include <array>
#include <vector>

#include <kernels/sparse_conv.hpp>

#include "../maps/coords.hpp"
#include "../maps/planned_map.hpp"
#include "conv_gradients.hpp"
#include "layer.hpp"

namespace kernels_torch {

/// See map_argument for `private_map` and `window`.
static at::Tensor sparse_conv(const at::Tensor& feats, const at::Tensor& weight, const optional_tensor& bias,
                              const at::Tensor& neighbors, const optional_tensor& plan, std::optional<bool> tf32,
                              bool private_map, at::IntArrayRef window, std::int64_t groups) {
  const operation op("sparse_conv", feats);
  const layer conv(op, feats, weight, tf32, groups);
  op.require_dims("neighbors", neighbors, 2);
  op.require(window.empty() || feats.size(0) == neighbors.size(0), "feats must have a row for each of the map's ",
             neighbors.size(0), ", but has ", feats.size(0));
  const planned_map planned(op, {neighbors, window, conv.is_depthwise(), or_absent(plan), private_map});
  const at::Tensor offsets = rounded(or_absent(bias), feats.scalar_type());
  at::Tensor output = empty_as(feats, {planned.rows(), conv.out_channels()});
  op.with_type("feats", feats, [&]<class T>() {
    auto args = conv.forward<T>(op, planned.taps(), offsets, output);
    args.neighbors = planned.map();
    args.plan = planned.plan();
    conv.run(op, args);
  });
  return output;
}

/// With `float_gradients`, those of the parameters of a 16-bit layer are float.
static tensors sparse_conv_backward(const at::Tensor& d_output, const at::Tensor& feats, const at::Tensor& weight,
                                    const at::Tensor& neighbors, const optional_tensor& plan,
                                    std::array<bool, 3> wanted, std::optional<bool> tf32, bool float_gradients,
                                    bool private_map, at::IntArrayRef window, std::int64_t groups) {
  const operation op("sparse_conv_backward", feats);
  const layer conv(op, feats, weight, tf32, groups);
  op.require_dims("neighbors", neighbors, 2);
  planned_map planned(op, {neighbors, window, conv.is_depthwise(), or_absent(plan), private_map});
  const at::Tensor d_feats = empty_if(wanted[0], feats, feats.sizes());
  at::Tensor d_weight;
  at::Tensor d_bias;
  const auto pass = [&]<class T, class W>() {
    const at::TensorOptions options = feats.options().dtype(dtype_of<W>());
    if (wanted[1]) d_weight = at::empty(weight.sizes(), options);
    if (wanted[2]) d_bias = at::empty({conv.out_channels()}, options);
    auto args = conv.describe<kernels::sparse_conv_backward_args<T, W>, T>(op, planned.rows(), planned.taps());
    const auto slopes = op.rows<const T>("d_output", d_output, {planned.rows(), conv.out_channels()}, 1);
    args.d_output = slopes.data;
    args.d_output_stride = slopes.stride;
    args.neighbors = planned.map();
    args.plan = planned.plan();
    args.d_input = op.packed<T>("d_feats", d_feats, feats.sizes());
    args.d_weight = op.packed<W>("d_weight", d_weight, weight.sizes());
    args.d_bias = op.packed<W>("d_bias", d_bias, {conv.out_channels()});
    if (wanted[0]) planned.route_input_gradient(args);
    planned.run_backward(args, [&](const auto& whole) { conv.run(op, whole); });
  };
  op.with_type("feats", feats, [&]<class T>() {
    if (float_gradients) return pass.template operator()<T, kernels::compute_t<T>>();
    return pass.template operator()<T, T>();
  });
  return present({d_feats, d_weight, d_bias});
}

/// Rounding the weight here, and not before the call, saves autograd a node and the gradient a second rounding.
static at::Tensor sparse_conv_with_gradient(const at::Tensor& feats, const at::Tensor& weight,
                                            const optional_tensor& bias, const at::Tensor& neighbors,
                                            const optional_tensor& plan, std::optional<bool> tf32, bool private_map,
                                            at::IntArrayRef window, std::int64_t groups) {
  static const auto forward = find_operator<conv_signature>("sparse_conv");
  const auto gradients = [](const backward_inputs& in) { return conv_gradients(in, in.d_results[0], 0); };
  const std::array inputs = {feats, weight, or_absent(bias)};
  at::Tensor taps;
  at::Tensor output = untracked("sparse_conv", inputs, [&] {
    taps = rounded(weight, feats.scalar_type());
    return forward.call(feats, taps, bias, neighbors, plan, tf32, private_map, window, groups);
  });
  lead_to("sparse_conv", inputs, gradients, {feats, taps, neighbors, or_absent(plan)},
          with_conv_constants({}, feats, weight, tf32, private_map, window, groups), {output});
  return output;
}

/// A submanifold convolution that holds the map of only a few rows at a time. Each part builds the table again.
static at::Tensor sparse_conv_in_parts(const at::Tensor& feats, const at::Tensor& weight, const optional_tensor& bias,
                                       const at::Tensor& coords, at::IntArrayRef kernel, at::IntArrayRef dilation,
                                       std::optional<bool> tf32) {
  constexpr std::int64_t most_parts = 8;
  constexpr std::int64_t fewest_rows = 1 << 15;
  const operation op("sparse_conv_in_parts", feats);
  const layer conv(op, feats, weight, tf32);
  const cells given(op, "coords", coords);
  const std::int64_t rows = feats.size(0);
  op.require(given.rows() == rows, "coords must have the ", rows, " rows of feats, but has ", given.rows());
  const std::int64_t part_rows = std::min(rows, std::max((rows + most_parts - 1) / most_parts, fewest_rows));
  const at::Tensor neighbors = empty_indices({part_rows, taps_of(op, kernel)}, feats);
  kernels::neighbor_map_args map = {.rows = rows,
                                    .coords = given.data(),
                                    .kernel = given.per_axis("kernel", kernel),
                                    .dilation = given.per_axis("dilation", dilation),
                                    .neighbors = neighbors.mutable_data_ptr<std::int32_t>()};
  const at::Tensor offsets = rounded(or_absent(bias), feats.scalar_type());
  at::Tensor output = empty_as(feats, {rows, conv.out_channels()});
  op.with_type("feats", feats, [&]<class T>() {
    auto args = conv.forward<T>(op, neighbors.size(1), offsets, output);
    args.neighbors = map.neighbors;
    for (std::int64_t start = 0; start < rows; start += part_rows) {
      map.part_start = start;
      args.out_rows = map.part_rows = std::min(part_rows, rows - start);
      op.run(map);
      op.run(args);
      args.output += args.out_rows * conv.out_channels();
    }
  });
  return output;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "sparse_conv",
         "(Tensor feats, Tensor weight, Tensor? bias, Tensor neighbors, Tensor? plan, bool? tf32=None, "
         "bool private_map=False, int[] window=[], int groups=1) -> Tensor",
         sparse_conv);
  define(library, "sparse_conv_backward",
         "(Tensor d_output, Tensor feats, Tensor weight, Tensor neighbors, Tensor? plan, "
         "bool[3] wanted, bool? tf32=None, bool float_gradients=False, bool private_map=False, int[] window=[], "
         "int groups=1) -> Tensor[]",
         sparse_conv_backward);
  define(library, "sparse_conv_in_parts",
         "(Tensor feats, Tensor weight, Tensor? bias, Tensor coords, int[] kernel, int[] dilation, bool? tf32) "
         "-> Tensor",
         sparse_conv_in_parts);
  library.impl("sparse_conv", c10::DispatchKey::Autograd, sparse_conv_with_gradient);
  without_gradient(library, "sparse_conv_backward");
  without_gradient(library, "sparse_conv_in_parts");
}

}  // namespace kernels_torch
