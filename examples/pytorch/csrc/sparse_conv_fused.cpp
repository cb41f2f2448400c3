// The sparse convolution with its epilogue: a norm with fixed statistics, a residual and an activation.
#include <ATen/OpMathType.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/silu.h>

#include <algorithm>
#include <array>
#include <string_view>

#include <kernels/sparse_conv.hpp>

#include "autograd.hpp"
#include "layer.hpp"
#include "planned_map.hpp"

namespace kernels_torch {

constexpr const char* fused_name = "sparse_conv_fused";

static kernels::activation activation_named(std::string_view name) {
  constexpr std::array<std::string_view, 5> names = {"none", "relu", "leaky_relu", "silu", "gelu"};
  const auto* found = std::ranges::find(names, name);
  TORCH_CHECK_VALUE(found != names.end(), fused_name, ": activation must be one of ", c10::Join(", ", names),
                    ", but is ", name);
  return static_cast<kernels::activation>(found - names.begin());
}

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
                                    at::IntArrayRef window) {
  const operation op(fused_name, feats);
  const layer conv(op, feats, weight, tf32);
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
      args.activation = activation_named(activation);
      args.leaky_slope = leaky_slope;
      op.run(args);
    });
    return output;
  };
  if (!neighbors) return convolve(identity_plan(op, feats));
  op.require_dims("neighbors", *neighbors, 2);
  return convolve(planned_map(op, {*neighbors, window}));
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

/// The epilogue keeps nothing for a gradient. Where one is needed, its steps are PyTorch's own operators.
static at::Tensor sparse_conv_fused_with_gradient(const at::Tensor& feats, const at::Tensor& weight,
                                                  const optional_tensor& bias, const optional_tensor& neighbors,
                                                  const optional_tensor& mean, const optional_tensor& variance,
                                                  const optional_tensor& scale, const optional_tensor& shift,
                                                  double eps, const optional_tensor& residual,
                                                  std::string_view activation, double leaky_slope,
                                                  std::optional<bool> tf32, at::IntArrayRef window) {
  static const auto fused = find_operator<decltype(sparse_conv_fused)>(fused_name);
  static const auto convolve =
      find_operator<at::Tensor(const at::Tensor&, const at::Tensor&, const optional_tensor&, const at::Tensor&,
                               const optional_tensor&, bool, std::optional<bool>, bool, at::IntArrayRef)>(
          "sparse_conv");
  const channel_norm norm(mean, variance, scale, shift, eps);
  const std::array inputs = {feats,         weight,     or_absent(bias), norm.mean,
                             norm.variance, norm.scale, norm.shift,      or_absent(residual)};
  if (!torch::autograd::compute_requires_grad(at::TensorList(inputs))) {
    return untracked(fused_name, inputs, [&] {
      return fused.call(feats, weight, bias, neighbors, mean, variance, scale, shift, eps, residual, activation,
                        leaky_slope, tf32, window);
    });
  }
  const at::Tensor map =
      neighbors ? *neighbors : at::arange(feats.sym_size(0), feats.options().dtype(at::kInt)).unsqueeze(1);
  at::Tensor x = convolve.call(feats, weight, bias, map, std::nullopt, false, tf32, false, window);
  x = x.to(at::toOpMathType(x.scalar_type()));
  const auto shaped = [&](const char* name, const at::Tensor& tensor, std::size_t dims) {
    const c10::SymIntArrayRef sizes = x.sym_sizes().slice(2 - dims);
    TORCH_CHECK_VALUE(tensor.sym_sizes() == sizes, fused_name, ": ", name, " must have shape ", sizes, ", but has ",
                      tensor.sym_sizes());
    return tensor.to(x.scalar_type());
  };
  if (mean) x = x.sub(shaped("mean", *mean, 1)).mul(shaped("variance", norm.variance, 1).add(eps).rsqrt());
  if (scale) x = x.mul(shaped("scale", *scale, 1));
  if (shift) x = x.add(shaped("shift", *shift, 1));
  if (residual) x = x.add(shaped("residual", *residual, 2));
  return activated(x, activation_named(activation), leaky_slope).to(feats.scalar_type());
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(
      library, fused_name,
      "(Tensor feats, Tensor weight, Tensor? bias, Tensor? neighbors, Tensor? mean, Tensor? variance, Tensor? scale, "
      "Tensor? shift, float eps, Tensor? residual, str activation, float leaky_slope, bool? tf32, int[] window=[]) "
      "-> Tensor",
      sparse_conv_fused);
  library.impl(fused_name, c10::DispatchKey::Autograd, sparse_conv_fused_with_gradient);
}

}  // namespace kernels_torch
