// The sparse convolution's operators.
#include <ATen/ops/arange.h>

#include "with_gradient.hpp"

namespace kernels_torch {

/// [2, channels]: the scale and the shift that stand for a BatchNorm of `output`, in the type of its sums.
static at::Tensor fold_batch_norm(const at::Tensor& output, const at::Tensor& mean, const at::Tensor& variance,
                                  const optional_tensor& scale, const optional_tensor& shift, double eps) {
  const operation op("sparse_conv", output);
  const std::int64_t channels = output.size(1);
  at::Tensor folded;
  op.with_types("feats", output, mean, [&]<class T, class U>() {
    folded = allocate({2, channels}, output.options().dtype(dtype_of<kernels::compute_t<T>>()));
    auto* results = folded.mutable_data_ptr<kernels::compute_t<T>>();
    op.run(kernels::fold_batch_norm_args<U>{.channels = channels,
                                            .mean = op.converted<const U>("mean", mean, {channels}),
                                            .variance = op.converted<const U>("variance", variance, {channels}),
                                            .gamma = op.converted<const U>("scale", or_absent(scale), {channels}),
                                            .beta = op.converted<const U>("shift", or_absent(shift), {channels}),
                                            .eps = eps,
                                            .scale = results,
                                            .shift = results + channels});
  });
  return folded;
}

/// See map_argument for `source`, `handle` and `recipe`. The arguments from `mean` on are the epilogue's.
static at::Tensor sparse_conv(const at::Tensor& feats, const at::Tensor& weight, const optional_tensor& bias,
                              const optional_tensor& source, const optional_tensor& handle, at::IntArrayRef recipe,
                              std::optional<bool> tf32, std::int64_t groups, const optional_tensor& mean,
                              const optional_tensor& variance, const optional_tensor& scale,
                              const optional_tensor& shift, double eps, const optional_tensor& residual,
                              text_view activation, double leaky_slope) {
  const operation op("sparse_conv", feats);
  const layer conv(op, feats, weight, tf32, groups);
  op.require(mean.has_value() == variance.has_value(), "mean and variance must be given together");
  const used_map map(op, {source, handle, recipe.vec()}, feats.size(0), feats, {.by_rows = conv.is_depthwise()});
  const at::Tensor skipped = rounded(or_absent(residual), feats.scalar_type());
  at::Tensor output = empty_as(feats, {map.links.out.rows, conv.out_channels()});
  const at::Tensor folded =
      mean && variance ? fold_batch_norm(output, *mean, *variance, scale, shift, eps) : at::Tensor();
  op.with_type("feats", feats, [&]<class T>() {
    using sum = const kernels::compute_t<T>;
    auto args = conv.forward<T>(op, map.links.taps, or_absent(bias), output);
    const auto added = op.rows<const T>("residual", skipped, output.sizes(), 1);
    args.neighbors = map.links.neighbors;
    args.plan = map.plan();
    args.scale = mean ? folded.const_data_ptr<sum>() : op.converted<sum>("scale", or_absent(scale), {output.size(1)});
    args.shift = mean ? args.scale + output.size(1) : op.converted<sum>("shift", or_absent(shift), {output.size(1)});
    args.residual = added.data;
    args.residual_stride = added.stride;
    args.activation = activation_named(op.name(), activation);
    args.leaky_slope = leaky_slope;
    conv.run(op, args);
  });
  return output;
}

/// With `float_gradients`, those of the parameters of a 16-bit layer are float.
static tensors sparse_conv_backward(const at::Tensor& d_output, const at::Tensor& feats, const at::Tensor& weight,
                                    const optional_tensor& source, const optional_tensor& handle,
                                    at::IntArrayRef recipe, std::optional<bool> tf32, std::int64_t groups,
                                    std::array<bool, 3> wanted, bool float_gradients) {
  const operation op("sparse_conv_backward", feats);
  const layer conv(op, feats, weight, tf32, groups);
  // Gradients take no identity plan, so a linear layer gets an array too.
  const map_argument given = {
      source ? *source : at::arange(feats.size(0), feats.options().dtype(at::kInt)).unsqueeze(1), handle, recipe.vec()};
  const used_map map(op, given, feats.size(0), feats, {.by_rows = conv.is_depthwise(), .input_gradient = wanted[0]});
  const at::Tensor d_feats = empty_if(wanted[0], feats, feats.sizes());
  at::Tensor d_weight, d_bias;
  const auto pass = [&]<class T, class W>() {
    const at::TensorOptions options = feats.options().dtype(dtype_of<W>());
    if (wanted[1]) d_weight = allocate(weight.sizes(), options);
    if (wanted[2]) d_bias = allocate({conv.out_channels()}, options);
    auto args = conv.describe<kernels::sparse_conv_backward_args<T, W>, T>(op, map.links.out.rows, map.links.taps);
    const auto d_rows = op.rows<const T>("d_output", d_output, {map.links.out.rows, conv.out_channels()}, 1);
    args.d_output = d_rows.data;
    args.d_output_stride = d_rows.stride;
    args.d_input = op.packed<T>("d_feats", d_feats, feats.sizes());
    args.d_weight = op.packed<W>("d_weight", d_weight, weight.sizes());
    args.d_bias = op.packed<W>("d_bias", d_bias, {conv.out_channels()});
    map.run_backward(args, [&](const auto& whole) { conv.run(op, whole); });
  };
  op.with_type("feats", feats, [&]<class T>() {
    if (float_gradients) return pass.template operator()<T, kernels::compute_t<T>>();
    return pass.template operator()<T, T>();
  });
  return present({d_feats, d_weight, d_bias});
}

/// Returns the gradient of the convolution's sums, and if it is wanted, that of the residual.
static tensors sparse_conv_epilogue_backward(const at::Tensor& d_output, const optional_tensor& output,
                                             const optional_tensor& scale, text_view activation, double leaky_slope,
                                             bool wants_residual) {
  const operation op("sparse_conv_epilogue_backward", d_output);
  op.require_dims("d_output", d_output, 2);
  const at::IntArrayRef sizes = d_output.sizes();
  const tensors made = {empty_as(d_output, sizes), empty_if(wants_residual, d_output, sizes)};
  op.with_type("d_output", d_output, [&]<class T>() {
    const auto d_rows = op.rows<const T>("d_output", d_output, sizes, 1);
    op.run(kernels::sparse_conv_epilogue_backward_args<T>{
        .rows = sizes[0],
        .channels = sizes[1],
        .d_output = d_rows.data,
        .output = op.packed<const T>("output", or_absent(output), sizes),
        .scale = op.converted<const kernels::compute_t<T>>("scale", or_absent(scale), {sizes[1]}),
        .activation = activation_named(op.name(), activation),
        .leaky_slope = leaky_slope,
        .d_sum = op.packed<T>("d_sum", made[0], sizes),
        .d_residual = op.packed<T>("d_residual", made[1], sizes),
        .d_output_stride = d_rows.stride});
  });
  return present(made);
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
  at::Tensor output = empty_as(feats, {rows, conv.out_channels()});
  op.with_type("feats", feats, [&]<class T>() {
    auto args = conv.forward<T>(op, neighbors.size(1), or_absent(bias), output);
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
         "(Tensor feats, Tensor weight, Tensor? bias, Tensor? source, Tensor? handle, int[] recipe, bool? tf32, "
         "int groups, Tensor? mean=None, Tensor? variance=None, Tensor? scale=None, Tensor? shift=None, float eps=0., "
         "Tensor? residual=None, str activation='none', float leaky_slope=0.) -> Tensor",
         sparse_conv, sparse_conv_with_gradient);
  define(library, "fold_batch_norm",
         "(Tensor output, Tensor mean, Tensor variance, Tensor? scale, Tensor? shift, float eps) -> Tensor",
         fold_batch_norm);
  define(library, "sparse_conv_backward",
         "(Tensor d_output, Tensor feats, Tensor weight, Tensor? source, Tensor? handle, int[] recipe, bool? tf32, "
         "int groups, bool[3] wanted, bool float_gradients) -> Tensor[]",
         sparse_conv_backward);
  define(library, "sparse_conv_epilogue_backward",
         "(Tensor d_output, Tensor? output, Tensor? scale, str activation, float leaky_slope, bool wants_residual) -> "
         "Tensor[]",
         sparse_conv_epilogue_backward);
  define(library, "sparse_conv_in_parts",
         "(Tensor feats, Tensor weight, Tensor? bias, Tensor coords, int[] kernel, int[] dilation, bool? tf32) "
         "-> Tensor",
         sparse_conv_in_parts);
}

}  // namespace kernels_torch
