// The Adam operators.
#include <string>
#include <vector>

#include <kernels/adam.hpp>

#include "binding.hpp"

namespace kernels_torch {

/// Like operation::with_types, but moments are never float16.
template <class Body>
static void with_adam_types(const operation& op, const at::Tensor& param, const at::Tensor& exp_avg, const Body& body) {
  op.with_types("param", param, exp_avg, [&]<class T, class State>() {
    body.template operator()<T, std::conditional_t<std::is_same_v<State, kernels::float16>, float, State>>();
  });
}

/// The update is elementwise, so any dense layout will do, such as channels-last, if every tensor has it.
template <class T>
static T* laid_out_as(const operation& op, const at::Tensor& param, const std::string& name, const at::Tensor& tensor) {
  T* data = op.data<T>(name, tensor, param.sizes());
  if (data == nullptr) return nullptr;
  op.require(tensor.is_non_overlapping_and_dense(), name, " must be dense, but has strides ", tensor.strides());
  for (std::int64_t dim = 0; dim < param.dim(); ++dim) {
    op.require(param.size(dim) == 1 || tensor.stride(dim) == param.stride(dim), name,
               " must have the strides of param, ", param.strides(), ", but has ", tensor.strides());
  }
  return data;
}

template <class T, class State>
static kernels::adam_args<T, T, State> describe(const operation& op, const std::string& index, const at::Tensor& param,
                                                const at::Tensor& grad, const at::Tensor& exp_avg,
                                                const at::Tensor& exp_avg_sq) {
  return {.count = param.numel(),
          .param = laid_out_as<T>(op, param, "param" + index, param),
          .grad = laid_out_as<const T>(op, param, "grad" + index, grad),
          .exp_avg = laid_out_as<State>(op, param, "exp_avg" + index, exp_avg),
          .exp_avg_sq = laid_out_as<State>(op, param, "exp_avg_sq" + index, exp_avg_sq)};
}

static void adam_upd(const at::Tensor& param, const at::Tensor& grad, const at::Tensor& exp_avg,
                     const at::Tensor& exp_avg_sq, const optional_tensor& perlr, std::int64_t step, double beta1,
                     double beta2, double lr, double eps, bool skip_zero_grad) {
  const operation op("adam_upd", param);
  with_adam_types(op, param, exp_avg, [&]<class T, class State>() {
    auto args = describe<T, State>(op, "", param, grad, exp_avg, exp_avg_sq);
    args.step = step;
    args.options = kernels::adam_options{.lr = lr,
                                         .beta1 = beta1,
                                         .beta2 = beta2,
                                         .eps = eps,
                                         .form = kernels::adam_form::folded_epsilon,
                                         .skip_zero_grad = skip_zero_grad};
    args.lr_scale = laid_out_as<const kernels::compute_t<T>>(op, param, "perlr", or_absent(perlr));
    op.run(args);
  });
}

/// Adds 1 to `step`, and takes that step.
static void adam_step(at::TensorList param, at::TensorList grad, at::TensorList exp_avg, at::TensorList exp_avg_sq,
                      at::TensorList max_exp_avg_sq, const at::Tensor& step, const optional_tensor& lr_tensor,
                      double lr, double beta1, double beta2, double eps, double weight_decay, bool decoupled,
                      bool maximize) {
  const operation op("adam_step", param.empty() ? step : param[0]);
  const bool amsgrad = !max_exp_avg_sq.empty();
  op.require(grad.size() == param.size(), "grad must be as long as param");
  op.require(exp_avg.size() == param.size(), "exp_avg must be as long as param");
  op.require(exp_avg_sq.size() == param.size(), "exp_avg_sq must be as long as param");
  op.require(!amsgrad || max_exp_avg_sq.size() == param.size(), "max_exp_avg_sq must be empty, or as long as param");
  if (param.empty()) return;

  const kernels::adam_options options = {.lr = lr,
                                         .beta1 = beta1,
                                         .beta2 = beta2,
                                         .eps = eps,
                                         .weight_decay = weight_decay,
                                         .decay = decoupled ? kernels::adam_decay::decoupled : kernels::adam_decay::l2,
                                         .amsgrad = amsgrad,
                                         .maximize = maximize};
  auto* const count = op.data<std::int32_t>("step", step, {});
  const kernels::adam_scalars scalars = {.step = count, .lr = op.data<const float>("lr", or_absent(lr_tensor), {})};
  with_adam_types(op, param[0], exp_avg[0], [&]<class T, class State>() {
    std::vector<kernels::adam_args<T, T, State>> tensors;
    tensors.reserve(param.size());
    for (std::size_t i = 0; i < param.size(); ++i) {
      const std::string index = "[" + std::to_string(i) + "]";
      auto& args = tensors.emplace_back(describe<T, State>(op, index, param[i], grad[i], exp_avg[i], exp_avg_sq[i]));
      args.options = options;
      args.scalars = scalars;
      if (amsgrad) args.max_exp_avg_sq = laid_out_as<State>(op, param[i], "max_exp_avg_sq" + index, max_exp_avg_sq[i]);
    }
    op.run(kernels::adam_advance_args{.rows = 1, .steps = count});
    try {
      op.run(kernels::adam_list_args<T, T, State>{.count = tensors.size(), .tensors = tensors.data()});
    } catch (const c10::ValueError&) {
      step.sub_(1);  // a refused step does not count
      throw;
    }
  });
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "adam_upd",
         "(Tensor(a!) param, Tensor grad, Tensor(b!) exp_avg, Tensor(c!) exp_avg_sq, Tensor? perlr, SymInt step, "
         "float beta1, float beta2, float lr, float eps, bool skip_zero_grad) -> ()",
         adam_upd);
  define(library, "adam_step",
         "(Tensor(a!)[] param, Tensor[] grad, Tensor(b!)[] exp_avg, Tensor(c!)[] exp_avg_sq, "
         "Tensor(d!)[] max_exp_avg_sq, Tensor(e!) step, Tensor? lr_tensor, "
         " float lr, float beta1, float beta2, float eps, "
         "float weight_decay, bool decoupled, bool maximize) -> ()",
         adam_step);
}

}  // namespace kernels_torch
