// The convolution's node in the autograd graph.
#pragma once

#include <ATen/OpMathType.h>
#include <ATen/ops/gelu.h>
#include <ATen/ops/leaky_relu.h>
#include <ATen/ops/silu.h>

#include "../core/activation.hpp"
#include "../maps/used_map.hpp"
#include "layer.hpp"

namespace kernels_torch {

/// The inputs are the features, the weight, the bias and the residual.
struct conv_state {
  at::Tensor feats, weight;
  map_argument map;
  std::optional<bool> tf32;
  std::int64_t groups;
  bool float_gradients;
  optional_tensor output, scale;  ///< each only if the epilogue's gradient needs it
  std::string activation;
  double leaky_slope;

  auto fields() {
    return std::tie(feats, weight, map, tf32, groups, float_gradients, output, scale, activation, leaky_slope);
  }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto of_epilogue =
        find_operator<tensors(const at::Tensor&, const optional_tensor&, const optional_tensor&, text_view, double,
                              bool)>("sparse_conv_epilogue_backward");
    static const auto of_sums = find_operator<tensors(
        const at::Tensor&, const at::Tensor&, const at::Tensor&, const optional_tensor&, const optional_tensor&,
        at::IntArrayRef, std::optional<bool>, std::int64_t, std::array<bool, 3>, bool)>("sparse_conv_backward");
    const bool of_residual = in.wanted[3];
    const tensors d = output || scale ? of_epilogue.call(in.d_results[0], output, scale, activation, leaky_slope,
                                                         scale && of_residual)
                                      : in.d_results;
    tensors found = of_sums.call(d.front(), feats, weight, map.source, map.handle, map.recipe, tf32, groups,
                                 in.wanted_from<3>(), float_gradients);
    if (of_residual) found.push_back(d.back());
    return found;
  }
};

inline at::Tensor activated(const at::Tensor& x, kernels::activation activation, double leaky_slope) {
  switch (activation) {
    case kernels::activation::relu: return x.relu();
    case kernels::activation::leaky_relu: return at::leaky_relu(x, leaky_slope);
    case kernels::activation::silu: return at::silu(x);
    case kernels::activation::gelu: return at::gelu(x);
    default: return x;
  }
}

/// Rounding the weight here, and not before the call, saves autograd a node and the gradient a second rounding.
inline at::Tensor sparse_conv_with_gradient(const at::Tensor& feats, const at::Tensor& weight,
                                            const optional_tensor& bias, const optional_tensor& source,
                                            const optional_tensor& handle, at::IntArrayRef recipe,
                                            std::optional<bool> tf32, std::int64_t groups, const optional_tensor& mean,
                                            const optional_tensor& variance, const optional_tensor& scale,
                                            const optional_tensor& shift, double eps, const optional_tensor& residual,
                                            text_view activation, double leaky_slope) {
  constexpr const char* name = "sparse_conv";
  static const auto convolve = find_operator<decltype(sparse_conv_with_gradient)>(name);
  static const auto fold =
      find_operator<at::Tensor(const at::Tensor&, const at::Tensor&, const at::Tensor&, const optional_tensor&,
                               const optional_tensor&, double)>("fold_batch_norm");
  const kernels::activation kind = activation_named(name, activation);
  for (const optional_tensor* tensor : {&mean, &variance, &scale, &shift})
    refuse_forward_mode(name, or_absent(*tensor));
  if (torch::autograd::compute_requires_grad(mean, variance, scale, shift)) {
    // The norm's gradients need the convolution's sums, so its steps are PyTorch's own.
    TORCH_CHECK_VALUE(mean.has_value() == variance.has_value(), name, ": mean and variance must be given together");
    at::Tensor x =
        convolve.call(feats, weight, bias, source, handle, recipe, tf32, groups, {}, {}, {}, {}, 0, {}, "none", 0)
            .to(at::toOpMathType(feats.scalar_type()));
    const auto shaped = [&](const char* label, const at::Tensor& tensor, std::size_t dims) {
      const c10::SymIntArrayRef sizes = x.sym_sizes().slice(2 - dims);
      TORCH_CHECK_VALUE(tensor.sym_sizes() == sizes, name, ": ", label, " must have shape ", sizes, ", but has ",
                        tensor.sym_sizes());
      return tensor.to(x.scalar_type());
    };
    if (mean && variance) x = x.sub(shaped("mean", *mean, 1)).mul(shaped("variance", *variance, 1).add(eps).rsqrt());
    if (scale) x = x.mul(shaped("scale", *scale, 1));
    if (shift) x = x.add(shaped("shift", *shift, 1));
    if (residual) x = x.add(shaped("residual", *residual, 2));
    return activated(x, kind, leaky_slope).to(feats.scalar_type());
  }

  const std::array inputs = {feats, weight, or_absent(bias), or_absent(residual)};
  const bool trains = torch::autograd::compute_requires_grad(at::TensorList(inputs));
  const bool apart = trains && kernels::needs_pre_activation(kind, leaky_slope);
  const text_view within = apart ? "none" : activation;
  at::Tensor taps;
  at::Tensor output = untracked(name, inputs, [&] {
    taps = rounded_weight(weight, feats.scalar_type());
    return convolve.call(feats, taps, bias, source, handle, recipe, tf32, groups, mean, variance, scale, shift, eps,
                         residual, within, leaky_slope);
  });
  if (!trains) return output;
  // A detached output notices edits, and makes no cycle with its own node.
  lead_to(name, inputs,
          conv_state{.feats = feats,
                     .weight = taps,
                     .map = {source, handle, recipe.vec()},
                     .tf32 = tf32,
                     .groups = groups,
                     .float_gradients = feats.element_size() == 2 && weight.element_size() > 2,
                     .output = if_present(within == "none" ? at::Tensor() : output.detach()),
                     .scale = mean && variance ? fold.call(output, *mean, *variance, scale, shift, eps)[0] : scale,
                     .activation = std::string(within),
                     .leaky_slope = leaky_slope},
          {output});
  return apart ? activated(output, kind, leaky_slope) : output;
}

}  // namespace kernels_torch
