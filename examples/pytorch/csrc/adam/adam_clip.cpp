// The operators that clip gradients by their norm. Between the two, several devices can add up their sums.
#include <ATen/ops/view_as_real.h>
#include <ATen/ops/zeros.h>

#include <map>

#include "../core/autograd.hpp"

namespace kernels_torch {

/// The sum of the squares of gradients that are on one device, in double.
static at::Tensor adam_grad_squares(at::TensorList grads) {
  TORCH_CHECK_VALUE(!grads.empty(), "adam_grad_squares: grads must not be empty");
  const operation op("adam_grad_squares", grads[0]);
  std::map<at::ScalarType, tensors> kinds;
  for (const at::Tensor& grad : grads) {
    const at::Tensor real = grad.is_complex() ? at::view_as_real(grad) : grad;
    kinds[real.scalar_type()].push_back(real.is_non_overlapping_and_dense() ? real : real.contiguous());
  }
  at::Tensor squares = at::zeros({}, grads[0].options().dtype(at::kDouble));
  auto* const total = op.data<double>("squares", squares, {});
  for (const auto& [kind, members] : kinds) {
    op.with_type("grads", members[0], [&]<class T>() {
      std::vector<kernels::adam_args<T>> list;
      list.reserve(members.size());
      for (const at::Tensor& grad : members)
        list.push_back({.count = grad.numel(), .grad = op.data<const T>("grads", grad, grad.sizes())});
      op.run(kernels::adam_grad_norm_args<T>{
          .count = list.size(), .tensors = list.data(), .other_squares = total, .squares = total});
    });
  }
  return squares;
}

/// The norm of the gradients without their `loss_scale`, the factor that unscales and clips them, and whether to skip.
static std::tuple<at::Tensor, at::Tensor, at::Tensor> adam_clip(const at::Tensor& squares,
                                                                const optional_tensor& loss_scale,
                                                                const optional_tensor& found_inf, double max_norm) {
  const operation op("adam_clip", squares);
  const auto scalar = [&](at::ScalarType dtype) { return at::empty({}, squares.options().dtype(dtype)); };
  const at::Tensor norm = scalar(at::kFloat), factor = scalar(at::kFloat), skip = scalar(at::kInt);
  const at::Tensor scale = loss_scale ? loss_scale->to(norm).reshape({}).reciprocal() : at::Tensor();
  op.run(kernels::adam_grad_norm_args<float>{.count = 0,
                                             .max_norm = max_norm,
                                             .scale = op.data<const float>("loss_scale", scale, {}),
                                             .other_squares = op.data<const double>("squares", squares, {}),
                                             .norm = op.data<float>("norm", norm, {}),
                                             .clip_scale = op.data<float>("factor", factor, {}),
                                             .skip = op.data<std::int32_t>("skip", skip, {})});
  if (found_inf) skip.add_(found_inf->to(skip).reshape({}));
  return {norm, factor, skip};
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "adam_grad_squares", "(Tensor[] grads) -> Tensor", adam_grad_squares);
  define(library, "adam_clip",
         "(Tensor squares, Tensor? loss_scale, Tensor? found_inf, float max_norm) -> (Tensor, Tensor, Tensor)",
         adam_clip);
}

}  // namespace kernels_torch
