// The DyT operators.
#include <c10/util/accumulate.h>

#include <array>
#include <vector>

#include <kernels/dyt.hpp>

#include "binding.hpp"

namespace kernels_torch {

/// The fields that both passes have. `dim` is that of the channels.
template <template <class, class> class Args, class T, class W>
static Args<T, W> describe(const operation& op, const at::Tensor& x, const at::Tensor& alpha,
                           const optional_tensor& gamma, std::int64_t dim) {
  op.require(alpha.numel() == 1, "alpha must have one element, but has shape ", alpha.sizes());
  const auto input = op.rows<const T>("x", x, x.sizes(), dim);
  return {.rows = c10::multiply_integers(x.sizes().slice(0, dim)),
          .cols = x.size(dim),
          .x = input.data,
          .alpha = op.data<const W>("alpha", alpha, alpha.sizes()),
          .gamma = op.packed<const W>("gamma", or_absent(gamma), {x.size(dim)}),
          .x_stride = input.stride,
          .inner = c10::multiply_integers(x.sizes().slice(dim + 1))};
}

static std::int64_t channel_dim(const operation& op, const at::Tensor& x, std::int64_t dim) {
  op.require(dim >= -x.dim() && dim < x.dim(), "dim is ", dim, ", but x has shape ", x.sizes());
  return dim < 0 ? dim + x.dim() : dim;
}

static at::Tensor dyt(const at::Tensor& x, const at::Tensor& alpha, const optional_tensor& gamma,
                      const optional_tensor& beta, std::int64_t dim) {
  const operation op("dyt", x);
  dim = channel_dim(op, x, dim);
  at::Tensor y = empty_as(x, x.sizes());
  op.with_types("x", x, alpha, [&]<class T, class W>() {
    auto args = describe<kernels::dyt_forward_args, T, W>(op, x, alpha, gamma, dim);
    args.beta = op.packed<const W>("beta", or_absent(beta), {x.size(dim)});
    args.y = op.packed<T>("y", y, x.sizes());
    op.run(args);
  });
  return y;
}

static std::vector<at::Tensor> dyt_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& alpha,
                                            const optional_tensor& gamma, std::int64_t dim,
                                            std::array<bool, 4> wanted) {
  const operation op("dyt_backward", x);
  dim = channel_dim(op, x, dim);
  const at::Tensor dx = empty_if(wanted[0], x, x.sizes());
  const at::Tensor dalpha = empty_if(wanted[1], alpha, alpha.sizes());
  const at::Tensor dgamma = empty_if(wanted[2], alpha, {x.size(dim)});
  const at::Tensor dbeta = empty_if(wanted[3], alpha, {x.size(dim)});
  op.with_types("x", x, alpha, [&]<class T, class W>() {
    auto args = describe<kernels::dyt_backward_args, T, W>(op, x, alpha, gamma, dim);
    args.dy = op.packed<const T>("dy", dy, x.sizes());
    args.dx = op.packed<T>("dx", dx, x.sizes());
    args.dalpha = op.packed<W>("dalpha", dalpha, alpha.sizes());
    args.dgamma = op.packed<W>("dgamma", dgamma, {x.size(dim)});
    args.dbeta = op.packed<W>("dbeta", dbeta, {x.size(dim)});
    op.run(args);
  });
  return present({dx, dalpha, dgamma, dbeta});
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "dyt", "(Tensor x, Tensor alpha, Tensor? gamma, Tensor? beta, int dim) -> Tensor", dyt);
  define(library, "dyt_backward",
         "(Tensor dy, Tensor x, Tensor alpha, Tensor? gamma, int dim, bool[4] wanted) -> Tensor[]", dyt_backward);
}

}  // namespace kernels_torch
