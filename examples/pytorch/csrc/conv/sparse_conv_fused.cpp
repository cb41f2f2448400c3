// The sparse convolution with its epilogue: a norm with fixed statistics, a residual and an activation.
#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/silu.h>

#include <array>
#include <string_view>

#include <kernels/sparse_conv.hpp>

#include "../core/activation.hpp"
#include "../maps/planned_map.hpp"
#include "conv_gradients.hpp"
#include "layer.hpp"

namespace kernels_torch {

constexpr const char* fused_name = "sparse_conv_fused";

/// (x - mean) / sqrt(variance + eps) * scale + shift, of which any step may be absent.
struct channel_norm {
  at::Tensor mean, variance, scale, shift;
  double eps;
  at::Tensor folded;

  channel_norm(const optional_tensor& means, const optional_tensor& variances, const optional_tensor& scales,
               const optional_tensor& shifts, double epsilon)
      : mean(or_absent(means)),
        variance(or_absent(variances)),
        scale(or_absent(scales)),
        shift(or_absent(shifts)),
        eps(epsilon) {
    TORCH_CHECK_VALUE(mean.defined() == variance.defined(), fused_name, ": mean and variance must be given together");
  }

  /// What it multiplies by; absent for 1.
  [[nodiscard]] at::Tensor whole_scale(at::ScalarType type) const {
    if (!mean.defined()) return rounded(scale, type);
    const at::Tensor inverse_deviation = variance.to(type).add(eps).rsqrt();
    return scale.defined() ? inverse_deviation.mul(scale.to(type)) : inverse_deviation;
  }

  /// Gives `args` a scale and a shift that do all of it, in the type that the convolution sums in. This holds them.
  template <class T>
  void fold_into(kernels::sparse_conv_forward_args<T>& args, const operation& op, const at::Tensor& feats) {
    using sum = kernels::compute_t<T>;
    const std::int64_t channels = args.out_channels;
    if (!mean.defined()) {
      scale = rounded(scale, dtype_of<sum>());
      shift = rounded(shift, dtype_of<sum>());
      args.scale = op.packed<const sum>("scale", scale, {channels});
      args.shift = op.packed<const sum>("shift", shift, {channels});
      return;
    }
    folded = at::empty({2, channels}, feats.options().dtype(dtype_of<sum>()));
    sum* results = folded.mutable_data_ptr<sum>();
    const auto fold = [&]<class U>() {
      for (at::Tensor* tensor : {&mean, &variance, &scale, &shift}) *tensor = rounded(*tensor, dtype_of<U>());
      op.run(kernels::fold_batch_norm_args<U>{.channels = channels,
                                              .mean = op.packed<const U>("mean", mean, {channels}),
                                              .variance = op.packed<const U>("variance", variance, {channels}),
                                              .gamma = op.packed<const U>("scale", scale, {channels}),
                                              .beta = op.packed<const U>("shift", shift, {channels}),
                                              .eps = eps,
                                              .scale = results,
                                              .shift = results + channels});
    };
    if (mean.scalar_type() == at::kFloat) {
      fold.template operator()<sum>();
    } else {
      fold.template operator()<T>();
    }
    args.scale = results;
    args.shift = results + channels;
  }
};

/// Without `neighbors`, it is a linear layer: there is one tap, which reads the row itself.
static at::Tensor sparse_conv_fused(const at::Tensor& feats, const at::Tensor& weight, const optional_tensor& bias,
                                    const optional_tensor& neighbors, const optional_tensor& mean,
                                    const optional_tensor& variance, const optional_tensor& scale,
                                    const optional_tensor& shift, double eps, const optional_tensor& residual,
                                    std::string_view activation, double leaky_slope, std::optional<bool> tf32,
                                    at::IntArrayRef window, std::int64_t groups) {
  const operation op(fused_name, feats);
  const layer conv(op, feats, weight, tf32, groups);
  channel_norm norm(mean, variance, scale, shift, eps);
  const at::Tensor offsets = rounded(or_absent(bias), feats.scalar_type());
  const at::Tensor skipped = rounded(or_absent(residual), feats.scalar_type());
  const auto convolve = [&](const auto& planned) {
    at::Tensor output = empty_as(feats, {planned.rows(), conv.out_channels()});
    op.with_type("feats", feats, [&]<class T>() {
      auto args = conv.forward<T>(op, planned.taps(), offsets, output);
      norm.fold_into(args, op, feats);
      const auto added = op.rows<const T>("residual", skipped, output.sizes(), 1);
      args.neighbors = planned.map();
      args.plan = planned.plan();
      args.residual = added.data;
      args.residual_stride = added.stride;
      args.activation = activation_named(fused_name, activation);
      args.leaky_slope = leaky_slope;
      conv.run(op, args);
    });
    return output;
  };
  if (!neighbors) return convolve(identity_plan(op, feats));
  op.require_dims("neighbors", *neighbors, 2);
  return convolve(planned_map(op, {*neighbors, window, conv.is_depthwise()}));
}

static at::Tensor activated(const at::Tensor& x, kernels::activation activation, double leaky_slope) {
  switch (activation) {
    case kernels::activation::relu: return x.relu();
    case kernels::activation::leaky_relu: return at::leaky_relu(x, leaky_slope);
    case kernels::activation::silu: return at::silu(x);
    case kernels::activation::gelu: return at::gelu(x);
    default: return x;
  }
}

/// Returns the gradient of the convolution's sums, and if it is wanted, that of the residual.
static tensors sparse_conv_epilogue_backward(const at::Tensor& d_output, const optional_tensor& output,
                                             const optional_tensor& scale, std::string_view activation,
                                             double leaky_slope, bool wants_residual) {
  const operation op("sparse_conv_epilogue_backward", d_output);
  op.require_dims("d_output", d_output, 2);
  const at::IntArrayRef sizes = d_output.sizes();
  const tensors made = {empty_as(d_output, sizes), empty_if(wants_residual, d_output, sizes)};
  op.with_type("d_output", d_output, [&]<class T>() {
    const auto slopes = op.rows<const T>("d_output", d_output, sizes, 1);
    op.run(kernels::sparse_conv_epilogue_backward_args<T>{
        .rows = sizes[0],
        .channels = sizes[1],
        .d_output = slopes.data,
        .output = op.packed<const T>("output", or_absent(output), sizes),
        .scale = op.packed<const kernels::compute_t<T>>("scale", or_absent(scale), {sizes[1]}),
        .activation = activation_named(op.name(), activation),
        .leaky_slope = leaky_slope,
        .d_sum = op.packed<T>("d_sum", made[0], sizes),
        .d_residual = op.packed<T>("d_residual", made[1], sizes),
        .d_output_stride = slopes.stride});
  });
  return present(made);
}

/// After the convolution's, the node saves the output and the whole scale, each if it is needed. Its last input is the
/// residual.
static tensors fused_gradients(const backward_inputs& in) {
  static const auto backward = find_operator<decltype(sparse_conv_epilogue_backward)>("sparse_conv_epilogue_backward");
  const at::Tensor &output = in.saved[4], &scale = in.saved[5];
  const tensors slopes = output.defined() || scale.defined()
                             ? backward.call(in.d_results[0], if_present(output), if_present(scale),
                                             activation_at(in, 0), number_at(in, 1), scale.defined() && in.wanted[3])
                             : in.d_results;
  tensors found = conv_gradients(in, slopes.front(), 2);
  if (in.wanted[3]) found.push_back(slopes.back());
  return found;
}

/// For a norm that is being trained: its gradients need the convolution's sums, so its steps are PyTorch's own.
static at::Tensor normalised_by_steps(at::Tensor x, const channel_norm& norm, const optional_tensor& residual) {
  x = x.to(at::toOpMathType(x.scalar_type()));
  const auto shaped = [&](const char* name, const at::Tensor& tensor, std::size_t dims) {
    const c10::SymIntArrayRef sizes = x.sym_sizes().slice(2 - dims);
    TORCH_CHECK_VALUE(tensor.sym_sizes() == sizes, fused_name, ": ", name, " must have shape ", sizes, ", but has ",
                      tensor.sym_sizes());
    return tensor.to(x.scalar_type());
  };
  if (norm.mean.defined())
    x = x.sub(shaped("mean", norm.mean, 1)).mul(shaped("variance", norm.variance, 1).add(norm.eps).rsqrt());
  if (norm.scale.defined()) x = x.mul(shaped("scale", norm.scale, 1));
  if (norm.shift.defined()) x = x.add(shaped("shift", norm.shift, 1));
  return residual ? x.add(shaped("residual", *residual, 2)) : x;
}

static at::Tensor sparse_conv_fused_with_gradient(
    const at::Tensor& feats, const at::Tensor& weight, const optional_tensor& bias, const optional_tensor& neighbors,
    const optional_tensor& mean, const optional_tensor& variance, const optional_tensor& scale,
    const optional_tensor& shift, double eps, const optional_tensor& residual, std::string_view activation,
    double leaky_slope, std::optional<bool> tf32, at::IntArrayRef window, std::int64_t groups) {
  static const auto fused = find_operator<decltype(sparse_conv_fused)>(fused_name);
  static const auto convolve = find_operator<conv_signature>("sparse_conv");
  const channel_norm norm(mean, variance, scale, shift, eps);
  const std::array inputs = {feats, weight, or_absent(bias), or_absent(residual)};
  const std::array of_norm = {norm.mean, norm.variance, norm.scale, norm.shift};
  for (const at::Tensor& tensor : of_norm) refuse_forward_mode(fused_name, tensor);
  at::Tensor taps;
  const auto forward = [&](std::string_view function) {
    return untracked(fused_name, inputs, [&] {
      taps = rounded(weight, feats.scalar_type());
      return fused.call(feats, taps, bias, neighbors, mean, variance, scale, shift, eps, residual, function,
                        leaky_slope, tf32, window, groups);
    });
  };
  const bool trains_norm = torch::autograd::compute_requires_grad(at::TensorList(of_norm));
  if (!trains_norm && !torch::autograd::compute_requires_grad(at::TensorList(inputs))) return forward(activation);

  const kernels::activation kind = activation_named(fused_name, activation);
  const at::Tensor map =
      neighbors ? *neighbors : at::arange(feats.sym_size(0), feats.options().dtype(at::kInt)).unsqueeze(1);
  if (trains_norm) {
    const at::Tensor sums = convolve.call(feats, weight, bias, map, std::nullopt, tf32, false, window, groups);
    return activated(normalised_by_steps(sums, norm, residual), kind, leaky_slope).to(feats.scalar_type());
  }
  const bool apart = kernels::needs_pre_activation(kind, leaky_slope);
  const kernels::activation within = apart ? kernels::activation::none : kind;
  const at::Tensor output = forward(apart ? "none" : activation);
  // A detached output notices edits, and makes no cycle with its own node.
  lead_to(
      fused_name, inputs, fused_gradients,
      {feats,
       taps,
       map,
       {},
       within == kernels::activation::none ? at::Tensor() : output.detach(),
       norm.whole_scale(at::toOpMathType(feats.scalar_type()))},
      with_conv_constants({as_constant(within), as_constant(leaky_slope)}, feats, weight, tf32, false, window, groups),
      {output});
  return apart ? activated(output, kind, leaky_slope) : output;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(
      library, fused_name,
      "(Tensor feats, Tensor weight, Tensor? bias, Tensor? neighbors, Tensor? mean, Tensor? variance, Tensor? scale, "
      "Tensor? shift, float eps, Tensor? residual, str activation, float leaky_slope, bool? tf32, int[] window=[], int "
      "groups=1) "
      "-> Tensor",
      sparse_conv_fused);
  define(library, "sparse_conv_epilogue_backward",
         "(Tensor d_output, Tensor? output, Tensor? scale, str activation, float leaky_slope, bool wants_residual) -> "
         "Tensor[]",
         sparse_conv_epilogue_backward);
  without_gradient(library, "sparse_conv_epilogue_backward");
  library.impl(fused_name, c10::DispatchKey::Autograd, sparse_conv_fused_with_gradient);
}

}  // namespace kernels_torch
