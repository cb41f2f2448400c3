// The operators of LayerNorm and RMSNorm.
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
                             std::int64_t dims, bool rms, double eps, text_view activation, double leaky_slope) {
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
                                   text_view activation, double leaky_slope, std::array<bool, 3> wanted) {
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

struct layer_norm_state {
  at::Tensor x;
  optional_tensor weight, bias;
  std::int64_t dims;
  bool rms;
  double eps;
  std::string activation;
  double leaky_slope;

  auto fields() { return std::tie(x, weight, bias, dims, rms, eps, activation, leaky_slope); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto backward = find_operator<decltype(layer_norm_backward)>("layer_norm_backward");
    return backward.call(in.d_results[0], x, weight, bias, dims, rms, eps, activation, leaky_slope,
                         in.wanted_from<3>());
  }
};

static at::Tensor layer_norm_with_gradient(const at::Tensor& x, const optional_tensor& weight,
                                           const optional_tensor& bias, std::int64_t dims, bool rms, double eps,
                                           text_view activation, double leaky_slope) {
  static const auto forward = find_operator<decltype(layer_norm)>("layer_norm");
  const std::array inputs = {x, or_absent(weight), or_absent(bias)};
  at::Tensor y = untracked("layer_norm", inputs,
                           [&] { return forward.call(x, weight, bias, dims, rms, eps, activation, leaky_slope); });
  lead_to("layer_norm", inputs, layer_norm_state{x, weight, bias, dims, rms, eps, std::string(activation), leaky_slope},
          {y});
  return y;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "layer_norm",
         "(Tensor x, Tensor? weight, Tensor? bias, int dims, bool rms, float eps, str activation, float leaky_slope) "
         "-> Tensor",
         layer_norm, layer_norm_with_gradient);
  define(library, "layer_norm_backward",
         "(Tensor dy, Tensor x, Tensor? weight, Tensor? bias, int dims, bool rms, float eps, str activation, "
         "float leaky_slope, bool[3] wanted) -> Tensor[]",
         layer_norm_backward);
}

}  // namespace kernels_torch
