// The Adam operators.
#include <ATen/ops/view_as_real.h>

#include <deque>
#include <map>
#include <span>

#include "adam_tensors.hpp"

namespace kernels_torch {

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

/// The library checks a list for overlaps, which takes longer per tensor the longer it is. So a long one goes in parts.
/// Tensors that do overlap, such as a parameter that is listed twice, are stepped one after another, as in PyTorch.
template <class T, class Grad, class State>
static kernels::status step_in_parts(const operation& op, std::span<const kernels::adam_args<T, Grad, State>> list) {
  constexpr std::size_t longest = 1000;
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
/// are divided by `loss_scale`, in place, and nothing changes if `found_inf` is not 0. `clip_scale`, from adam_clip,
/// replaces that factor. `master` is empty, or has a tensor for each 16-bit parameter. `rounding_keys` is empty, or has
/// each parameter's tensor_id and first_index.
static void adamw(at::TensorList param, at::TensorList grad, at::TensorList exp_avg, at::TensorList exp_avg_sq,
                  at::TensorList max_exp_avg_sq, at::TensorList master, at::TensorList step,
                  const optional_tensor& lr_tensor, const optional_tensor& loss_scale, const optional_tensor& found_inf,
                  const optional_tensor& clip_scale, double lr, double beta1, double beta2, double eps,
                  double weight_decay, bool decoupled, bool maximize, bool stochastic, std::int64_t seed,
                  at::IntArrayRef rounding_keys) {
  if (param.empty()) return;
  const operation whole("AdamW", param[0]);
  whole.require(step.size() == param.size(), "step must be as long as param");
  std::deque<at::Tensor> views;
  auto all = zipped(whole, param, grad, exp_avg, exp_avg_sq, max_exp_avg_sq, views);
  whole.require(rounding_keys.empty() || rounding_keys.size() == 2 * param.size(),
                "rounding_keys must be empty, or twice as long as param");
  if (!master.empty()) {
    const auto is_narrow = [](const at::Tensor& tensor) { return tensor.element_size() == 2; };
    whole.require(std::ranges::count_if(param, is_narrow) == std::ssize(master),
                  "master must have a tensor for each 16-bit param");
    for (std::size_t i = 0, next = 0; i < param.size(); ++i)
      all[i].master = is_narrow(param[i]) ? &master[next++] : &absent;
  }
  const kernels::adam_options options = {.lr = lr,
                                         .beta1 = beta1,
                                         .beta2 = beta2,
                                         .eps = eps,
                                         .weight_decay = weight_decay,
                                         .decay = decoupled ? kernels::adam_decay::decoupled : kernels::adam_decay::l2,
                                         .amsgrad = !max_exp_avg_sq.empty(),
                                         .maximize = maximize};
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
    const at::Tensor factor = clip_scale   ? scalar(clip_scale, at::kFloat)
                              : loss_scale ? scalar(loss_scale, at::kFloat).reciprocal()
                                           : at::Tensor();
    const kernels::adam_scalars scalars = {.lr = op.data<const float>("lr", rate, {}),
                                           .grad_scale = op.data<const float>("loss_scale", factor, {}),
                                           .skip = op.data<const std::int32_t>("found_inf", skip, {})};
    members[0]->with_types(op, [&]<class T, class Grad, class State>() {
      std::vector<kernels::adam_args<T, Grad, State>> list;
      list.reserve(members.size());
      for (const adam_tensors* own : members) {
        auto& args = list.emplace_back(own->describe<T, Grad, State>(op, loss_scale.has_value()));
        const at::Tensor& count = step[own->index];
        args.options = options;
        args.scalars = scalars;
        if (!rounding_keys.empty()) {
          args.rounding = kernels::adam_rounding{.stochastic = stochastic && std::is_same_v<T, kernels::bfloat16>,
                                                 .seed = static_cast<std::uint64_t>(seed),
                                                 .tensor_id = rounding_keys[2 * own->index],
                                                 .first_index = rounding_keys[2 * own->index + 1]};
        }
        args.step_count =
            op.data<float>({"step", own->index}, count, count.numel() == 1 ? count.sizes() : at::IntArrayRef());
      }
      op.finish(step_in_parts<T, Grad, State>(op, list));
    });
  }
}

/// Steps the visible rows. With `row_steps` it advances their counts, and corrects the bias by them. It advances `step`
/// too.
static void selective_adam(const at::Tensor& param, const at::Tensor& grad, const at::Tensor& exp_avg,
                           const at::Tensor& exp_avg_sq, const optional_tensor& step, const optional_tensor& row_steps,
                           const at::Tensor& visible, double lr, double beta1, double beta2, double eps) {
  const operation op("SelectiveAdam", param);
  op.require(param.dim() > 0, "param must have rows");
  const std::int64_t rows = param.size(0);
  const adam_tensors own = {
      .param = param, .grad = grad, .exp_avg = exp_avg, .exp_avg_sq = exp_avg_sq, .by_rows = true};
  own.refuse_half_moments();
  own.with_types(op, [&]<class T, class Grad, class State>() {
    auto args = own.describe<T, Grad, State>(op);
    auto* const counts = op.packed<std::int32_t>("row_steps", or_absent(row_steps), {rows});
    args.step = 1;
    args.options =
        kernels::adam_options{.lr = lr,
                              .beta1 = beta1,
                              .beta2 = beta2,
                              .eps = eps,
                              .form = row_steps ? kernels::adam_form::standard : kernels::adam_form::uncorrected};
    args.visible = reinterpret_cast<const std::uint8_t*>(op.packed<const bool>("visibility", visible, {rows}));
    if (param.numel() == 0) return;
    args.row_width = param.numel() / rows;
    args.row_steps = counts;
    if (counts != nullptr) {
      // A step of no elements checks the options, so that a refused one does not count.
      auto nothing = args;
      nothing.count = 0;
      kernels::status outcome = op.attempt(nothing);
      if (outcome.ok())
        outcome = op.attempt(kernels::adam_advance_args{.rows = rows, .steps = counts, .visible = args.visible});
      if (!outcome.ok()) op.finish(outcome);
    }
    args.step_count = op.data<float>("step", or_absent(step), {});
    op.run(args);
  });
}

/// Writes `moments` and `correction` from the floats, or those from them. Each of the two sets may be absent.
static void adam_convert_state(const at::Tensor& param, const optional_tensor& exp_avg,
                               const optional_tensor& exp_avg_sq, const optional_tensor& moments,
                               const optional_tensor& master, const optional_tensor& correction, bool packs) {
  const operation op("adam_convert_state", param);
  const auto array = [&]<class E>(E*& pointer, const char* name, const optional_tensor& tensor) {
    pointer = std::is_integral_v<E> == packs
                  ? op.converted<E>(name, or_absent(tensor), param.sizes())
                  : const_cast<E*>(op.converted<const E>(name, or_absent(tensor), param.sizes()));
  };
  kernels::adam_convert_args args = {
      .count = param.numel(),
      .to = packs ? kernels::adam_storage::compact : kernels::adam_storage::floats,
      .param = op.packed<const kernels::bfloat16>("param", master ? param : absent, param.sizes())};
  array(args.exp_avg, "exp_avg", exp_avg);
  array(args.exp_avg_sq, "exp_avg_sq", exp_avg_sq);
  array(args.moments, "moments", as_codes(or_absent(moments)));
  array(args.master, "master", master);
  array(args.correction, "correction", correction);
  op.run(args);
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "adam_upd",
         "(Tensor(a!) param, Tensor grad, Tensor(b!) exp_avg, Tensor(c!) exp_avg_sq, Tensor? perlr, SymInt step, "
         "float beta1, float beta2, float lr, float eps, bool skip_zero_grad) -> ()",
         adam_upd, in_place());
  define(library, "adamw",
         "(Tensor(a!)[] param, Tensor(b!)[] grad, Tensor(c!)[] exp_avg, Tensor(d!)[] exp_avg_sq, "
         "Tensor(e!)[] max_exp_avg_sq, Tensor(f!)[] master, Tensor(g!)[] step, Tensor? lr_tensor, Tensor? loss_scale, "
         "Tensor? found_inf, Tensor? clip_scale, float lr, float beta1, float beta2, float eps, float weight_decay, "
         "bool decoupled, bool maximize, bool stochastic, int seed, int[] rounding_keys) -> ()",
         adamw,
         torch::CppFunction::makeFallthrough());  // it is called under no_grad, with too many tensors to look through
  define(library, "adam_convert_state",
         "(Tensor param, Tensor(a!)? exp_avg, Tensor(b!)? exp_avg_sq, Tensor(c!)? moments, Tensor(d!)? master, "
         "Tensor(e!)? correction, bool packs) -> ()",
         adam_convert_state, in_place());
  define(library, "selective_adam",
         "(Tensor(a!) param, Tensor grad, Tensor(b!) exp_avg, Tensor(c!) exp_avg_sq, Tensor(d!)? step, Tensor(e!)? "
         "row_steps, "
         "Tensor visible, float lr, float beta1, float beta2, float eps) -> ()",
         selective_adam, in_place());
}

}  // namespace kernels_torch
