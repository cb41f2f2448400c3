// The Adam operators.
#include <ATen/ops/empty_like.h>
#include <ATen/ops/view_as_real.h>

#include <algorithm>
#include <deque>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include <kernels/adam.hpp>

#include "autograd.hpp"

namespace kernels_torch {

static const at::Tensor absent;

/// A parameter and what goes with it. `largest` and `rates` may be absent.
struct adam_tensors {
  const at::Tensor &param, &grad, &exp_avg, &exp_avg_sq, &largest = absent, &rates = absent;
  std::int64_t index = -1;  ///< in a list

  void refuse_half_moments() const {
    for (const auto& [name, moment] :
         {std::pair{"exp_avg", &exp_avg}, {"exp_avg_sq", &exp_avg_sq}, {"max_exp_avg_sq", &largest}}) {
      TORCH_CHECK_TYPE(!moment->defined() || moment->scalar_type() != at::kHalf, "Adam: ", label(name, index),
                       " must be Float, since it underflows in Half");
    }
  }

  /// Calls body.operator()<T, Grad, State>(), with the kernel's types that are nearest to the tensors' own.
  template <class Body>
  void with_types(const operation& op, const Body& body) const {
    op.with_types({"param", index}, param, grad, [&]<class T, class Grad>() {
      if constexpr (std::is_same_v<T, kernels::bfloat16>) {
        if (exp_avg.scalar_type() == at::kBFloat16) return body.template operator()<T, T, T>();
      }
      body.template operator()<T, Grad, kernels::compute_t<T>>();
    });
  }

  /// The update is elementwise, so any dense layout will do, such as channels-last. A tensor that lacks the parameter's
  /// layout, or the kernel's type, goes through a copy.
  template <class T, class Grad, class State>
  kernels::adam_args<T, Grad, State> describe(const operation& op, bool writes_grad = false) const {
    const at::Tensor dense = param.is_non_overlapping_and_dense() ? at::Tensor() : at::empty_like(param);
    const at::Tensor& layout = dense.defined() ? dense : param;
    const auto pointer = [&]<class E>(const char* name, const at::Tensor& tensor) -> E* {
      if (!tensor.defined()) return nullptr;
      constexpr at::ScalarType dtype = dtype_of<std::remove_const_t<E>>();
      const bool fits = tensor.scalar_type() == dtype &&
                        (tensor.strides() == layout.strides() || (tensor.is_contiguous() && layout.is_contiguous()));
      return fits ? op.data<E>({name, index}, tensor, layout.sizes())
                  : op.through<E>(at::empty_like(layout, dtype), {name, index}, tensor);
    };
    return {.count = param.numel(),
            .param = pointer.template operator()<T>("param", param),
            .grad = writes_grad ? pointer.template operator()<Grad>("grad", grad)
                                : pointer.template operator()<const Grad>("grad", grad),
            .exp_avg = pointer.template operator()<State>("exp_avg", exp_avg),
            .exp_avg_sq = pointer.template operator()<State>("exp_avg_sq", exp_avg_sq),
            .lr_scale = pointer.template operator()<const kernels::compute_t<T>>("perlr", rates),
            .max_exp_avg_sq = pointer.template operator()<State>("max_exp_avg_sq", largest),
            .scale_grad_in_place = writes_grad};
  }
};

/// A complex tensor is stepped as pairs of real numbers, through a view that is kept in `views`.
static std::vector<adam_tensors> zipped(const operation& op, at::TensorList param, at::TensorList grad,
                                        at::TensorList exp_avg, at::TensorList exp_avg_sq, at::TensorList largest,
                                        std::deque<at::Tensor>& views) {
  op.require(grad.size() == param.size(), "grad must be as long as param");
  op.require(exp_avg.size() == param.size(), "exp_avg must be as long as param");
  op.require(exp_avg_sq.size() == param.size(), "exp_avg_sq must be as long as param");
  op.require(largest.empty() || largest.size() == param.size(), "max_exp_avg_sq must be empty, or as long as param");
  const auto real = [&](const at::Tensor& tensor) -> const at::Tensor& {
    return tensor.is_complex() ? views.emplace_back(at::view_as_real(tensor)) : tensor;
  };
  std::vector<adam_tensors> all;
  all.reserve(param.size());
  for (std::size_t i = 0; i < param.size(); ++i) {
    all.push_back({real(param[i]), real(grad[i]), real(exp_avg[i]), real(exp_avg_sq[i]),
                   largest.empty() ? absent : real(largest[i]), absent, std::ssize(all)});
    all.back().refuse_half_moments();
  }
  return all;
}

static kernels::adam_options adamw_options(double lr, double beta1, double beta2, double eps, double weight_decay,
                                           bool decoupled, bool amsgrad, bool maximize) {
  return {.lr = lr,
          .beta1 = beta1,
          .beta2 = beta2,
          .eps = eps,
          .weight_decay = weight_decay,
          .decay = decoupled ? kernels::adam_decay::decoupled : kernels::adam_decay::l2,
          .amsgrad = amsgrad,
          .maximize = maximize};
}

static void adam_upd(const at::Tensor& param, const at::Tensor& grad, const at::Tensor& exp_avg,
                     const at::Tensor& exp_avg_sq, const optional_tensor& perlr, std::int64_t step, double beta1,
                     double beta2, double lr, double eps, bool skip_zero_grad) {
  const operation op("adam_upd", param);
  const adam_tensors own = {param, grad, exp_avg, exp_avg_sq, absent, perlr ? *perlr : absent};
  own.refuse_half_moments();
  own.with_types(op, [&]<class T, class Grad, class State>() {
    auto args = own.describe<T, Grad, State>(op);
    args.step = step;
    args.options = kernels::adam_options{.lr = lr,
                                         .beta1 = beta1,
                                         .beta2 = beta2,
                                         .eps = eps,
                                         .form = kernels::adam_form::folded_epsilon,
                                         .skip_zero_grad = skip_zero_grad};
    op.run(args);
  });
}

/// Adds 1 to `step`, which the tensors share, and takes that step.
static void adam_step(at::TensorList param, at::TensorList grad, at::TensorList exp_avg, at::TensorList exp_avg_sq,
                      at::TensorList max_exp_avg_sq, const at::Tensor& step, const optional_tensor& lr_tensor,
                      double lr, double beta1, double beta2, double eps, double weight_decay, bool decoupled,
                      bool maximize) {
  const operation op("adam_step", param.empty() ? step : param[0]);
  std::deque<at::Tensor> views;
  const auto all = zipped(op, param, grad, exp_avg, exp_avg_sq, max_exp_avg_sq, views);
  if (all.empty()) return;
  const auto options = adamw_options(lr, beta1, beta2, eps, weight_decay, decoupled, !max_exp_avg_sq.empty(), maximize);
  auto* const count = op.data<std::int32_t>("step", step, {});
  const kernels::adam_scalars scalars = {.step = count, .lr = op.data<const float>("lr", or_absent(lr_tensor), {})};
  all[0].with_types(op, [&]<class T, class Grad, class State>() {
    std::vector<kernels::adam_args<T, Grad, State>> list;
    for (const adam_tensors& own : all) {
      TORCH_CHECK_TYPE(own.param.dtype() == all[0].param.dtype(), "adam_step: ", label("param", own.index),
                       " must have the type of the first");
      list.push_back(own.describe<T, Grad, State>(op));
      list.back().options = options;
      list.back().scalars = scalars;
    }
    const auto advanced = op.attempt(kernels::adam_advance_args{.rows = 1, .steps = count});
    const auto outcome =
        advanced.ok()
            ? op.attempt(kernels::adam_list_args<T, Grad, State>{.count = list.size(), .tensors = list.data()})
            : advanced;
    if (advanced.ok() && !outcome.ok()) step.sub_(1);  // a refused step does not count
    op.finish(outcome);
  });
}

/// The library checks a list for overlaps, which takes longer per tensor the longer it is. So a long one goes in parts.
/// Tensors that do overlap, such as a parameter that is listed twice, are stepped one after another, as in PyTorch.
template <class T, class Grad, class State>
static kernels::status step_in_parts(const operation& op, std::span<const kernels::adam_args<T, Grad, State>> list) {
  constexpr std::size_t longest = 1080;
  for (std::size_t first = 0; first < list.size(); first += longest) {
    const auto part = list.subspan(first, std::min(longest, list.size() - first));
    const auto outcome =
        op.attempt(kernels::adam_list_args<T, Grad, State>{.count = part.size(), .tensors = part.data()});
    if (outcome.code() == kernels::errc::cuda_error) return outcome;
    for (std::size_t i = 0; i < part.size() && !outcome.ok(); ++i) {
      if (const auto alone = op.attempt(part[i]); !alone.ok()) return alone;
    }
  }
  return {};
}

/// One step of torch.optim.AdamW, for parameters of any devices and types, each with its own float count. The gradients
/// are divided by `loss_scale`, in place, and nothing changes if `found_inf` is not 0.
static void adamw(at::TensorList param, at::TensorList grad, at::TensorList exp_avg, at::TensorList exp_avg_sq,
                  at::TensorList max_exp_avg_sq, at::TensorList step, const optional_tensor& lr_tensor,
                  const optional_tensor& loss_scale, const optional_tensor& found_inf, double lr, double beta1,
                  double beta2, double eps, double weight_decay, bool decoupled, bool maximize) {
  if (param.empty()) return;
  const operation whole("AdamW", param[0]);
  whole.require(step.size() == param.size(), "step must be as long as param");
  std::deque<at::Tensor> views;
  const auto all = zipped(whole, param, grad, exp_avg, exp_avg_sq, max_exp_avg_sq, views);
  const auto options = adamw_options(lr, beta1, beta2, eps, weight_decay, decoupled, !max_exp_avg_sq.empty(), maximize);
  std::map<std::tuple<int, at::ScalarType, at::ScalarType, at::ScalarType>, std::vector<const adam_tensors*>> kinds;
  for (const adam_tensors& own : all) {
    kinds[{own.param.get_device(), own.param.scalar_type(), own.grad.scalar_type(), own.exp_avg.scalar_type()}]
        .push_back(&own);
  }

  for (const auto& [kind, members] : kinds) {
    const operation op("AdamW", members[0]->param);
    const auto scalar = [&](const optional_tensor& value, at::ScalarType dtype) {
      return value ? value->to(members[0]->param.device(), dtype).reshape({}) : at::Tensor();
    };
    const at::Tensor rate = scalar(lr_tensor, at::kFloat), skip = scalar(found_inf, at::kInt);
    const at::Tensor factor = loss_scale ? scalar(loss_scale, at::kFloat).reciprocal() : at::Tensor();
    const kernels::adam_scalars scalars = {.lr = op.data<const float>("lr", rate, {}),
                                           .grad_scale = op.data<const float>("loss_scale", factor, {}),
                                           .skip = op.data<const std::int32_t>("found_inf", skip, {})};
    members[0]->with_types(op, [&]<class T, class Grad, class State>() {
      std::vector<kernels::adam_args<T, Grad, State>> list;
      list.reserve(members.size());
      for (const adam_tensors* own : members) {
        auto& args = list.emplace_back(own->describe<T, Grad, State>(op, factor.defined()));
        const at::Tensor& count = step[own->index];
        args.options = options;
        args.scalars = scalars;
        args.step_count =
            op.data<float>({"step", own->index}, count, count.numel() == 1 ? count.sizes() : at::IntArrayRef());
      }
      op.finish(step_in_parts<T, Grad, State>(op, list));
    });
  }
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
  define(library, "adamw",
         "(Tensor(a!)[] param, Tensor(b!)[] grad, Tensor(c!)[] exp_avg, Tensor(d!)[] exp_avg_sq, "
         "Tensor(e!)[] max_exp_avg_sq, Tensor(f!)[] step, Tensor? lr_tensor, Tensor? loss_scale, Tensor? found_inf, "
         "float lr, float beta1, float beta2, float eps, float weight_decay, bool decoupled, bool maximize) -> ()",
         adamw);
  in_place(library, "adam_upd");
  in_place(library, "adam_step");
  // AdamW calls this one under no_grad, and with too many tensors to look through.
  library.impl("adamw", torch::dispatch(c10::DispatchKey::Autograd, torch::CppFunction::makeFallthrough()));
}

}  // namespace kernels_torch
