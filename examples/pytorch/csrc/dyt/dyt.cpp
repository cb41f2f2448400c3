// The DyT operators.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/zeros_like.h>
#include <c10/util/accumulate.h>

#include <numeric>

#include "../core/autograd.hpp"

namespace kernels_torch {

/// The fields that both passes have. `dim` is that of the channels.
template <template <class, class> class Args, class T, class W>
static Args<T, W> describe_dyt(const operation& op, const at::Tensor& x, const at::Tensor& alpha,
                               const optional_tensor& gamma, std::int64_t dim, const optional_tensor& shift, bool erf) {
  op.require(!shift || shift->numel() == 1, "shift must have one element");
  op.require(alpha.numel() == 1, "alpha must have one element, but has shape ", alpha.sizes());
  const auto input = op.rows<const T>("x", x, x.sizes(), dim);
  return {.rows = c10::multiply_integers(x.sizes().slice(0, dim)),
          .cols = x.size(dim),
          .x = input.data,
          .alpha = op.data<const W>("alpha", alpha, alpha.sizes()),
          .gamma = op.packed<const W>("gamma", or_absent(gamma), {x.size(dim)}),
          .x_stride = input.stride,
          .inner = c10::multiply_integers(x.sizes().slice(dim + 1)),
          .function = erf ? kernels::dyt_function::erf : kernels::dyt_function::tanh,
          .shift = shift ? op.data<const W>("shift", *shift, shift->sizes()) : nullptr};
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

/// Returns y, and with a residual, the sum that it is of.
static tensors dyt(const at::Tensor& x, const optional_tensor& term_to_add, const at::Tensor& alpha,
                   const optional_tensor& gamma, const optional_tensor& beta, std::int64_t dim,
                   const optional_tensor& shift, bool erf) {
  const operation op(term_to_add ? "dyt_residual" : "dyt", x);
  const at::Tensor residual = or_absent(term_to_add);
  const memory_order order(op, x, dim);
  const at::Tensor input = order(x);
  op.require(!residual.defined() || residual.sizes() == x.sizes(), "residual must have the shape of x, ", x.sizes());
  const at::Tensor y = at::empty_like(x), sum = residual.defined() ? at::empty_like(x) : at::Tensor();
  op.with_types("x", x, alpha, [&]<class T, class W>() {
    auto args = describe_dyt<kernels::dyt_forward_args, T, W>(op, input, alpha, gamma, order.channel_dim, shift, erf);
    const auto term = op.rows<const T>("residual", order(residual), input.sizes(), order.channel_dim);
    args.beta = op.packed<const W>("beta", or_absent(beta), {x.size(dim)});
    args.y = op.packed<T>("y", order(y), input.sizes());
    args.residual = term.data;
    args.residual_stride = term.stride;
    args.sum = op.packed<T>("sum", order(sum), input.sizes());
    op.run(args);
  });
  return present({y, sum});
}

/// The wanted ones of the gradients of x, alpha, gamma, beta and the shift. `dsum` is added to the first.
static tensors dyt_backward(const at::Tensor& dy, const at::Tensor& x, const at::Tensor& alpha,
                            const optional_tensor& gamma, std::int64_t dim, std::array<bool, 4> wanted,
                            const optional_tensor& shift, bool erf, bool wants_shift, const optional_tensor& dsum) {
  const operation op("dyt_backward", x);
  const memory_order order(op, x, dim);
  const at::Tensor input = order(x);
  op.require(dy.sizes() == x.sizes(), "dy must have shape ", x.sizes(), ", but has ", dy.sizes());
  op.require(!dsum || dsum->sizes() == x.sizes(), "dsum must have shape ", x.sizes());
  const at::Tensor dx = wanted[0] ? at::empty_like(x) : at::Tensor();
  const at::Tensor dalpha = empty_if(wanted[1], alpha, alpha.sizes());
  const at::Tensor dgamma = empty_if(wanted[2], alpha, {x.size(dim)});
  const at::Tensor dbeta = empty_if(wanted[3], alpha, {x.size(dim)});
  const at::IntArrayRef shift_sizes = shift ? shift->sizes() : at::IntArrayRef();
  const at::Tensor dshift = empty_if(wants_shift, alpha, shift_sizes);
  op.with_types("x", x, alpha, [&]<class T, class W>() {
    auto args = describe_dyt<kernels::dyt_backward_args, T, W>(op, input, alpha, gamma, order.channel_dim, shift, erf);
    const auto grads = op.rows<const T>("dy", order(dy), input.sizes(), order.channel_dim);
    const auto addend = op.rows<const T>("dsum", order(or_absent(dsum)), input.sizes(), order.channel_dim);
    args.dy = grads.data;
    args.dy_stride = grads.stride;
    args.dsum = addend.data;
    args.dsum_stride = addend.stride;
    args.dx = op.packed<T>("dx", order(dx), input.sizes());
    args.dalpha = op.packed<W>("dalpha", dalpha, alpha.sizes());
    args.dgamma = op.packed<W>("dgamma", dgamma, {x.size(dim)});
    args.dbeta = op.packed<W>("dbeta", dbeta, {x.size(dim)});
    args.dshift = op.packed<W>("dshift", dshift, shift_sizes);
    op.run(args);
  });
  return present({dx, dalpha, dgamma, dbeta, dshift});
}

/// The inputs are x, the residual, alpha, gamma, beta and the shift.
struct dyt_state {
  at::Tensor input, alpha;  ///< `input` is x, or the sum
  optional_tensor gamma, shift;
  std::int64_t dim;
  bool erf;

  auto fields() { return std::tie(input, alpha, gamma, shift, dim, erf); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto backward = find_operator<decltype(dyt_backward)>("dyt_backward");
    const auto [of_x, of_residual, of_alpha, of_gamma, of_beta, of_shift] = in.wanted_from<6>();
    tensors found = backward.call(in.d_results[0].defined() ? in.d_results[0] : at::zeros_like(input), input, alpha,
                                  gamma, dim, {of_x || of_residual, of_alpha, of_gamma, of_beta}, shift, erf, of_shift,
                                  in.d_results.size() > 1 ? if_present(in.d_results[1]) : std::nullopt);
    if (of_x && of_residual) found.insert(found.begin(), at::Tensor(found[0]));
    return found;
  }
};

static tensors dyt_with_gradient(const at::Tensor& x, const optional_tensor& residual, const at::Tensor& alpha,
                                 const optional_tensor& gamma, const optional_tensor& beta, std::int64_t dim,
                                 const optional_tensor& shift, bool erf) {
  static const auto forward = find_operator<decltype(dyt)>("dyt");
  const std::array inputs = {x, or_absent(residual), alpha, or_absent(gamma), or_absent(beta), or_absent(shift)};
  tensors results =
      untracked("dyt", inputs, [&] { return forward.call(x, residual, alpha, gamma, beta, dim, shift, erf); });
  // A detached sum makes no cycle with its own node.
  lead_to("dyt", inputs, dyt_state{residual ? results[1].detach() : x, alpha, gamma, shift, dim, erf}, results);
  return results;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "dyt",
         "(Tensor x, Tensor? residual, Tensor alpha, Tensor? gamma, Tensor? beta, int dim, Tensor? shift, bool erf) -> "
         "Tensor[]",
         dyt, dyt_with_gradient);
  define(library, "dyt_backward",
         "(Tensor dy, Tensor x, Tensor alpha, Tensor? gamma, int dim, bool[4] wanted, Tensor? shift, bool erf, "
         "bool wants_shift, Tensor? dsum) -> Tensor[]",
         dyt_backward);
}

}  // namespace kernels_torch
