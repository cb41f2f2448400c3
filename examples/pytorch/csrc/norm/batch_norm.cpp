// The operators of BatchNorm over rows. The forward ones return the result, and the statistics that the gradient needs.
#include "norm.hpp"

namespace kernels_torch {

using normalised_rows = std::tuple<at::Tensor, at::Tensor>;

static norm_tensors over_rows(const operation& op, const at::Tensor& x, const optional_tensor& weight,
                              const optional_tensor& bias) {
  op.require_dims("x", x, 2);
  return {op, x, 1, or_absent(weight), or_absent(bias)};
}

template <class Args>
static at::Tensor ask_for_sums(Args& args, const at::Tensor& x) {
  at::Tensor sums = at::empty({kernels::batch_norm_sums_length(x.size(1))}, x.options().dtype(at::kDouble));
  args.own_sums = sums.mutable_data_ptr<double>();
  return sums;
}

template <class Args>
static void give_sums(Args& args, const operation& op, const optional_tensor& all_sums) {
  if (!all_sums) return;
  op.require_dims("all_sums", *all_sums, 2);
  args.devices = all_sums->size(0);
  args.all_sums = op.packed<const double>(
      "all_sums", *all_sums, {all_sums->size(0), kernels::batch_norm_sums_length<std::int64_t>(args.channels)});
}

/// All of a forward pass but its statistics, which choose.operator()<W>(args) sets.
template <class Choose>
static normalised_rows normalise_rows(const norm_tensors& norm, const optional_tensor& residual,
                                      at::TensorList statistics, double eps, text_view activation, double leaky_slope,
                                      const Choose& choose) {
  const auto& [op, x, first, weight, bias] = norm;
  const at::Tensor y = empty_as(x, x.sizes());
  at::Tensor saved;
  with_norm_types(op, x, {weight, bias, statistics[0], statistics[1]}, [&]<class T, class W>() {
    saved = at::empty({2, x.size(1)}, x.options().dtype(dtype_of<kernels::compute_t<T>>()));
    auto args = norm.describe<kernels::batch_norm_forward_args, T, W>(activation, leaky_slope);
    norm.point_at(args.residual, args.residual_stride, "residual", or_absent(residual));
    args.output = op.packed<T>("y", y, x.sizes());
    args.saved = saved.mutable_data_ptr<kernels::compute_t<T>>();
    args.eps = eps;
    choose.template operator()<W>(args);
    op.run(args);
  });
  return {y, saved};
}

/// Without a `momentum`, the running statistics are the mean of all `batches`.
static normalised_rows batch_norm(const at::Tensor& x, const optional_tensor& weight, const optional_tensor& bias,
                                  const optional_tensor& residual, const optional_tensor& running_mean,
                                  const optional_tensor& running_var, const optional_tensor& batches,
                                  std::optional<double> momentum, double eps, text_view activation, double leaky_slope,
                                  const optional_tensor& all_sums) {
  const operation op("batch_norm", x);
  const std::array running = {or_absent(running_mean), or_absent(running_var)};
  return normalise_rows(over_rows(op, x, weight, bias), residual, running, eps, activation, leaky_slope,
                        [&]<class W>(auto& args) {
                          args.running_mean = op.converted<W>("running_mean", running[0], {x.size(1)});
                          args.running_variance = op.converted<W>("running_var", running[1], {x.size(1)});
                          args.batches = op.data<std::int64_t>("batches", or_absent(batches), {});
                          args.momentum = momentum.value_or(0);
                          args.cumulative = !momentum && batches;
                          give_sums(args, op, all_sums);
                        });
}

static normalised_rows fixed_batch_norm(const at::Tensor& x, const optional_tensor& weight, const optional_tensor& bias,
                                        const optional_tensor& residual, const at::Tensor& mean,
                                        const at::Tensor& variance, double eps, text_view activation,
                                        double leaky_slope) {
  const operation op("fixed_batch_norm", x);
  return normalise_rows(over_rows(op, x, weight, bias), residual, {mean, variance}, eps, activation, leaky_slope,
                        [&]<class W>(auto& args) {
                          args.statistics = kernels::norm_statistics::running;
                          args.running_mean = const_cast<W*>(op.converted<const W>("mean", mean, {x.size(1)}));
                          args.running_variance =
                              const_cast<W*>(op.converted<const W>("variance", variance, {x.size(1)}));
                        });
}

static at::Tensor batch_norm_sums(const at::Tensor& x) {
  const operation op("batch_norm_sums", x);
  const norm_tensors norm = over_rows(op, x, std::nullopt, std::nullopt);
  at::Tensor sums;
  op.with_type("x", x, [&]<class T>() {
    auto args = norm.describe<kernels::batch_norm_forward_args, T, T>("none", 0);
    sums = ask_for_sums(args, x);
    op.run(args);
  });
  return sums;
}

/// With `take_sums`, this device's sums follow the gradients, of which only the parameters' can be wanted. With
/// `all_sums`, only the others can.
static tensors batch_norm_backward(const at::Tensor& dy, const at::Tensor& x, const optional_tensor& weight,
                                   const optional_tensor& bias, const optional_tensor& residual,
                                   const at::Tensor& saved, bool fixed, text_view activation, double leaky_slope,
                                   std::array<bool, 4> wanted, bool take_sums, const optional_tensor& all_sums) {
  const operation op("batch_norm_backward", x);
  const norm_tensors norm = over_rows(op, x, weight, bias);
  op.require(!take_sums || !(wanted[0] || wanted[3]), "take_sums excludes the gradients of x and of the residual");
  op.require(!all_sums || !(wanted[1] || wanted[2]), "all_sums excludes the gradients of weight and bias");
  tensors made;
  with_norm_types(op, x, {norm.weight, norm.bias}, [&]<class T, class W>() {
    auto args = norm.describe<kernels::batch_norm_backward_args, T, W>(activation, leaky_slope);
    made = norm.gradients(args, dy, wanted.data());
    args.d_residual = op.packed<T>("d_residual", made.emplace_back(empty_if(wanted[3], x, x.sizes())), x.sizes());
    norm.point_at(args.residual, args.residual_stride, "residual", or_absent(residual));
    args.saved = op.packed<const kernels::compute_t<T>>("saved", saved, {2, x.size(1)});
    if (fixed) args.statistics = kernels::norm_statistics::running;
    if (take_sums) made.push_back(ask_for_sums(args, x));
    give_sums(args, op, all_sums);
    op.run(args);
  });
  return present(made);
}

/// The inputs are x, weight, bias and the residual.
struct batch_norm_state {
  at::Tensor x;
  optional_tensor weight, bias, residual;
  bool fixed;
  std::string activation;
  double leaky_slope;
  at::Tensor saved = {};

  auto fields() { return std::tie(x, weight, bias, residual, fixed, activation, leaky_slope, saved); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    static const auto backward = find_operator<decltype(batch_norm_backward)>("batch_norm_backward");
    std::array wanted = in.wanted_from<4>();
    const bool passes = !residual && std::exchange(wanted[3], false);
    tensors found = backward.call(in.d_results[0], x, weight, bias, residual, saved, fixed, activation, leaky_slope,
                                  wanted, false, std::nullopt);
    if (passes) found.push_back(in.d_results[0]);
    return found;
  }
};

template <class Forward>
static normalised_rows differentiate_rows(const char* name, batch_norm_state state, const Forward& forward) {
  const std::array inputs = {state.x, or_absent(state.weight), or_absent(state.bias), or_absent(state.residual)};
  const auto [y, saved] = untracked(name, inputs, forward);
  state.saved = saved;
  if (state.activation == "none") state.residual.reset();  // whose gradient is then the result's
  lead_to(name, inputs, std::move(state), {y});
  return {y, saved};
}

static normalised_rows batch_norm_with_gradient(const at::Tensor& x, const optional_tensor& weight,
                                                const optional_tensor& bias, const optional_tensor& residual,
                                                const optional_tensor& running_mean, const optional_tensor& running_var,
                                                const optional_tensor& batches, std::optional<double> momentum,
                                                double eps, text_view activation, double leaky_slope,
                                                const optional_tensor& all_sums) {
  static const auto forward = find_operator<decltype(batch_norm)>("batch_norm");
  TORCH_CHECK_VALUE(
      !all_sums || !torch::autograd::compute_requires_grad(x, weight, bias, residual),
      "batch_norm: with all_sums, the gradient needs the other devices; use kernels_torch.nn.SyncBatchNorm");
  return differentiate_rows("batch_norm", {x, weight, bias, residual, false, std::string(activation), leaky_slope},
                            [&] {
                              return forward.call(x, weight, bias, residual, running_mean, running_var, batches,
                                                  momentum, eps, activation, leaky_slope, all_sums);
                            });
}

static normalised_rows fixed_batch_norm_with_gradient(const at::Tensor& x, const optional_tensor& weight,
                                                      const optional_tensor& bias, const optional_tensor& residual,
                                                      const at::Tensor& mean, const at::Tensor& variance, double eps,
                                                      text_view activation, double leaky_slope) {
  static const auto forward = find_operator<decltype(fixed_batch_norm)>("fixed_batch_norm");
  TORCH_CHECK_VALUE(!torch::autograd::compute_requires_grad(mean, variance),
                    "fixed_batch_norm: mean and variance get no gradient, so must not require one");
  return differentiate_rows(
      "fixed_batch_norm", {x, weight, bias, residual, true, std::string(activation), leaky_slope},
      [&] { return forward.call(x, weight, bias, residual, mean, variance, eps, activation, leaky_slope); });
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(
      library, "batch_norm",
      "(Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor(a!)? running_mean, Tensor(b!)? running_var, "
      "Tensor(c!)? batches, float? momentum, float eps, str activation, float leaky_slope, Tensor? all_sums=None) "
      "-> (Tensor, Tensor)",
      batch_norm, batch_norm_with_gradient);
  define(library, "fixed_batch_norm",
         "(Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor mean, Tensor variance, float eps, "
         "str activation, float leaky_slope) -> (Tensor, Tensor)",
         fixed_batch_norm, fixed_batch_norm_with_gradient);
  define(library, "batch_norm_sums", "(Tensor x) -> Tensor", batch_norm_sums);
  define(library, "batch_norm_backward",
         "(Tensor dy, Tensor x, Tensor? weight, Tensor? bias, Tensor? residual, Tensor saved, bool fixed, "
         "str activation, float leaky_slope, bool[4] wanted, bool take_sums=False, Tensor? all_sums=None) -> Tensor[]",
         batch_norm_backward);
}

}  // namespace kernels_torch
