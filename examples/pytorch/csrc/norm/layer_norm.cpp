// The operators of LayerNorm and RMSNorm.
#include <array>
#include <cstdint>
#include <string_view>

#include "norm.hpp"

namespace kernels_torch {

static norm_tensors over_last(const operation& op, const at::Tensor& x, std::int64_t dims,
                              const optional_tensor& weight, const optional_tensor& bias) {
  op.require(dims >= 1 && dims <= x.dim(), "dims is ", dims, ", but x has shape ", x.sizes());
  return {op, x, x.dim() - dims, or_absent(weight), or_absent(bias)};
}

template <class Args>
static void run_layer_norm(const operation& op, Args& args, bool rms, double eps) {
  args.kind = rms ? kernels::layer_norm_kind::rms : kernels::layer_norm_kind::layer;
  args.eps = eps;
  op.run(args);
}

/// Over the last `dims` dimensions.
static at::Tensor layer_norm(const at::Tensor& x, const optional_tensor& weight, const optional_tensor& bias,
                             std::int64_t dims, bool rms, double eps, std::string_view activation, double leaky_slope) {
  const operation op("layer_norm", x);
  const norm_tensors norm = over_last(op, x, dims, weight, bias);
  at::Tensor y = empty_as(x, x.sizes());
  with_norm_types(op, x, {norm.weight, norm.bias}, [&]<class T, class W>() {
    auto args = norm.describe<kernels::layer_norm_forward_args, T, W>(activation, leaky_slope);
    args.output = op.packed<T>("y", y, x.sizes());
    run_layer_norm(op, args, rms, eps);
  });
  return y;
}

static tensors layer_norm_backward(const at::Tensor& dy, const at::Tensor& x, const optional_tensor& weight,
                                   const optional_tensor& bias, std::int64_t dims, bool rms, double eps,
                                   std::string_view activation, double leaky_slope, std::array<bool, 3> wanted) {
  const operation op("layer_norm_backward", x);
  const norm_tensors norm = over_last(op, x, dims, weight, bias);
  tensors made;
  with_norm_types(op, x, {norm.weight, norm.bias}, [&]<class T, class W>() {
    auto args = norm.describe<kernels::layer_norm_backward_args, T, W>(activation, leaky_slope);
    made = norm.gradients(args, dy, wanted.data());
    run_layer_norm(op, args, rms, eps);
  });
  return present(made);
}

static at::Tensor layer_norm_with_gradient(const at::Tensor& x, const optional_tensor& weight,
                                           const optional_tensor& bias, std::int64_t dims, bool rms, double eps,
                                           std::string_view activation, double leaky_slope) {
  static const auto forward = find_operator<decltype(layer_norm)>("layer_norm");
  static const auto backward = find_operator<decltype(layer_norm_backward)>("layer_norm_backward");
  const auto gradients = [](const backward_inputs& in) {
    return backward.call(in.d_results[0], in.saved[0], if_present(in.saved[1]), if_present(in.saved[2]), in.integer(0),
                         in.flag(1), number_at(in, 2), activation_at(in, 3), number_at(in, 4), in.wanted_from<3>());
  };
  const std::array inputs = {x, or_absent(weight), or_absent(bias)};
  return differentiate(
      "layer_norm", inputs, gradients, inputs,
      {dims, rms, as_constant(eps), as_constant(activation_named("layer_norm", activation)), as_constant(leaky_slope)},
      [&] { return tensors{forward.call(x, weight, bias, dims, rms, eps, activation, leaky_slope)}; })[0];
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "layer_norm",
         "(Tensor x, Tensor? weight, Tensor? bias, int dims, bool rms, float eps, str activation, float leaky_slope) "
         "-> Tensor",
         layer_norm);
  define(library, "layer_norm_backward",
         "(Tensor dy, Tensor x, Tensor? weight, Tensor? bias, int dims, bool rms, float eps, str activation, "
         "float leaky_slope, bool[3] wanted) -> Tensor[]",
         layer_norm_backward);
  library.impl("layer_norm", c10::DispatchKey::Autograd, layer_norm_with_gradient);
  without_gradient(library, "layer_norm_backward");
}

}  // namespace kernels_torch
