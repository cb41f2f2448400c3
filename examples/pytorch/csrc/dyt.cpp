// The DyT operators.
#include <ATen/ops/empty_like.h>
#include <c10/util/accumulate.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include <kernels/dyt.hpp>

#include "autograd.hpp"

namespace kernels_torch {

/// The fields that both passes have. `dim` is that of the channels.
template <template <class, class> class Args, class T, class W>
static Args<T, W> describe_dyt(const operation& op, const at::Tensor& x, const at::Tensor& alpha,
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

/// Results get the order in memory that x has, such as channels last. Seen in that order they are contiguous, and so
/// is x if it is dense.
struct memory_order {
  at::DimVector dims;  ///< from the outermost; empty if that is their own order
  std::int64_t channel_dim;

  memory_order(const operation& op, const at::Tensor& x, std::int64_t dim)
      : channel_dim(dim < 0 ? dim + x.dim() : dim) {
    op.require(dim >= -x.dim() && dim < x.dim(), "dim is ", dim, ", but x has shape ", x.sizes());
    if (x.is_contiguous()) return;
    const at::Tensor result = at::empty_like(x, x.options().device(at::kMeta));
    dims.resize(x.dim());
    std::iota(dims.begin(), dims.end(), 0);
    std::ranges::stable_sort(dims, std::greater(), [&](std::int64_t i) { return result.stride(i); });
    channel_dim = std::ranges::find(dims, channel_dim) - dims.begin();
  }

  at::Tensor operator()(const at::Tensor& tensor) const {
    return dims.empty() || !tensor.defined() ? tensor : tensor.permute(dims);
  }
};

static at::Tensor dyt(const at::Tensor& x, const at::Tensor& alpha, const optional_tensor& gamma,
                      const optional_tensor& beta, std::int64_t dim) {
  const operation op("dyt", x);
  const memory_order order(op, x, dim);
  const at::Tensor input = order(x);
  at::Tensor y = at::empty_like(x);
  op.with_types("x", x, alpha, [&]<class T, class W>() {
    auto args = describe_dyt<kernels::dyt_forward_args, T, W>(op, input, alpha, gamma, order.channel_dim);
    args.beta = op.packed<const W>("beta", or_absent(beta), {x.size(dim)});
    args.y = op.packed<T>("y", order(y), input.sizes());
    op.run(args);
  });
  return y;
}

static tensors dyt_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& alpha,
                            const optional_tensor& gamma, std::int64_t dim, std::array<bool, 4> wanted) {
  const operation op("dyt_backward", x);
  const memory_order order(op, x, dim);
  const at::Tensor input = order(x);
  op.require(dy.sizes() == x.sizes(), "dy must have shape ", x.sizes(), ", but has ", dy.sizes());
  const at::Tensor dx = wanted[0] ? at::empty_like(x) : at::Tensor();
  const at::Tensor dalpha = empty_if(wanted[1], alpha, alpha.sizes());
  const at::Tensor dgamma = empty_if(wanted[2], alpha, {x.size(dim)});
  const at::Tensor dbeta = empty_if(wanted[3], alpha, {x.size(dim)});
  op.with_types("x", x, alpha, [&]<class T, class W>() {
    auto args = describe_dyt<kernels::dyt_backward_args, T, W>(op, input, alpha, gamma, order.channel_dim);
    const auto slopes = op.rows<const T>("dy", order(dy), input.sizes(), order.channel_dim);
    args.dy = slopes.data;
    args.dy_stride = slopes.stride;
    args.dx = op.packed<T>("dx", order(dx), input.sizes());
    args.dalpha = op.packed<W>("dalpha", dalpha, alpha.sizes());
    args.dgamma = op.packed<W>("dgamma", dgamma, {x.size(dim)});
    args.dbeta = op.packed<W>("dbeta", dbeta, {x.size(dim)});
    op.run(args);
  });
  return present({dx, dalpha, dgamma, dbeta});
}

static at::Tensor dyt_with_gradient(const at::Tensor& x, const at::Tensor& alpha, const optional_tensor& gamma,
                                    const optional_tensor& beta, std::int64_t dim) {
  static const auto forward = find_operator<decltype(dyt)>("dyt");
  static const auto backward = find_operator<decltype(dyt_backward)>("dyt_backward");
  const auto gradients = [](const backward_inputs& in) {
    return backward.call(in.d_results[0], in.saved[0], in.saved[1], if_present(in.saved[2]), in.integer(0),
                         in.wanted_from<4>());
  };
  return differentiate("dyt", {x, alpha, or_absent(gamma), or_absent(beta)}, gradients, {x, alpha, or_absent(gamma)},
                       {dim}, [&] { return tensors{forward.call(x, alpha, gamma, beta, dim)}; })[0];
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "dyt", "(Tensor x, Tensor alpha, Tensor? gamma, Tensor? beta, int dim) -> Tensor", dyt);
  define(library, "dyt_backward",
         "(Tensor dy, Tensor x, Tensor alpha, Tensor? gamma, int dim, bool[4] wanted) -> Tensor[]", dyt_backward);
  library.impl("dyt", c10::DispatchKey::Autograd, dyt_with_gradient);
  without_gradient(library, "dyt_backward");
}

}  // namespace kernels_torch
