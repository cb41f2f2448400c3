// The rules of adam's arguments, for both executors.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include <kernels/adam/args.hpp>
#include <kernels/adam/detail/compact.hpp>
#include <kernels/detail/format.hpp>
#include <kernels/detail/host/checker.hpp>
#include <kernels/detail/host/list_checker.hpp>

namespace kernels::detail::adam {

inline constexpr std::int64_t max_adam_count = std::int64_t{1} << 40;

template <class State>
inline constexpr bool holds_moments = !std::is_same_v<format_t<State>, float16>;

template <class T, class State>
inline constexpr bool takes_compact_moments = is_float<compute_t<T>> && is_float<State>;

inline void check_options(checker& check, const adam_options& options) {
  check.not_negative("options.lr", options.lr);
  for (const auto& [name, beta] :
       {std::pair{"options.beta1", options.beta1}, std::pair{"options.beta2", options.beta2}}) {
    check.require(beta >= 0 && beta < 1, name, "must be in [0, 1)");
    check.finite(name, beta);
  }
  check.not_negative("options.eps", options.eps);
  check.not_negative("options.weight_decay", options.weight_decay);
  check.enumerator("options.form", options.form, adam_form::uncorrected);
  check.enumerator("options.decay", options.decay, adam_decay::l2);
  check.finite("options.grad_scale", options.grad_scale);
}

template <class Args>
void check_row_width(checker& check, const Args& args) {
  check.size("count", args.count, 0, max_adam_count);
  check.size("row_width", args.row_width, 1, INT32_MAX);
  if (check.ok()) check.require(args.count % args.row_width == 0, "row_width", "must divide count");
}

/// Tells `arrays`, a checker or the like, what the norm reads of a tensor.
template <class Args>
void list_gradient(auto& arrays, const Args& args) {
  arrays.reads("grad", args.grad, {.cols = args.count});
  arrays.reads_optional("visible", args.visible, {.cols = args.count / args.row_width});
}

/// Likewise, what a step reads and writes.
template <class T, class Grad, class State>
void list_arrays(auto& arrays, const adam_args<T, Grad, State>& args) {
  const extent elements = {.cols = args.count};
  const extent rows = {.cols = args.count / args.row_width};
  if (args.zero_grad || args.scale_grad_in_place) {
    arrays.writes("grad", args.grad, elements);
  } else {
    arrays.reads("grad", args.grad, elements);
  }
  arrays.writes("param", args.param, elements);
  if (args.moments != nullptr) {
    arrays.writes("moments", args.moments, elements);
  } else {
    arrays.writes("exp_avg", args.exp_avg, elements);
    arrays.writes("exp_avg_sq", args.exp_avg_sq, elements);
  }
  if (args.options.amsgrad) arrays.writes("max_exp_avg_sq", args.max_exp_avg_sq, elements);
  arrays.writes_optional("master", args.master, elements);
  arrays.writes_optional("correction", args.correction, elements);
  arrays.writes_optional("step_count", args.step_count, {});
  arrays.reads_optional("lr_scale", args.lr_scale, elements);
  arrays.reads_optional("visible", args.visible, rows);
  arrays.reads_optional("row_steps", args.row_steps, rows);
  arrays.reads_optional("scalars.step", args.scalars.step, {});
  arrays.reads_optional("scalars.lr", args.scalars.lr, {});
  arrays.reads_optional("scalars.grad_scale", args.scalars.grad_scale, {});
  arrays.reads_optional("scalars.skip", args.scalars.skip, {});
}

template <class T, class Grad, class State>
void check_compact_state(checker& check, const adam_args<T, Grad, State>& args) {
  if (args.moments != nullptr) {
    check.require(takes_compact_moments<T, State>, "moments",
                  "needs a State of float, and parameters that are not double");
    check.require(args.exp_avg == nullptr && args.exp_avg_sq == nullptr, "moments", "excludes exp_avg and exp_avg_sq");
    check.require(!args.options.amsgrad, "moments", "excludes options.amsgrad");
    check.require(args.options.beta1 <= most_compact_beta1, "options.beta1", "must be at most 0.99 for 8-bit moments");
    check.require(args.options.beta2 <= most_compact_beta2, "options.beta2",
                  "must be at most 0.9999 for 8-bit moments");
  }
  if (args.correction != nullptr) {
    check.require(is_bfloat16<T>, "correction", "is only for bf16 parameters");
    check.require(args.master == nullptr, "correction", "excludes master");
  }
}

template <class T, class Grad, class State>
void check_tensor(checker& check, const adam_args<T, Grad, State>& args) {
  check.require(holds_moments<State>, "exp_avg", "must not be fp16, in which the moments underflow");
  check_row_width(check, args);
  if (args.scalars.step == nullptr && args.step_count == nullptr) check.size("step", args.step, 1);
  check.require(args.scalars.step == nullptr || args.step_count == nullptr, "step_count", "excludes scalars.step");
  check.require(!args.zero_grad || !args.scale_grad_in_place, "scale_grad_in_place", "excludes zero_grad");
  check_options(check, args.options);
  check.require(args.options.amsgrad || args.max_exp_avg_sq == nullptr, "max_exp_avg_sq", "needs options.amsgrad");
  check.require(is_16_bit<T> || args.master == nullptr, "master", "is only for 16-bit parameters");
  if (args.rounding.stochastic) {
    check.require(is_bfloat16<T> || is_bfloat16<State>, "rounding.stochastic", "needs bf16 parameters or moments");
    check.size("rounding.tensor_id", args.rounding.tensor_id);
  }
  check.size("rounding.first_index", args.rounding.first_index, 0, INT64_MAX - max_adam_count);
  check_compact_state(check, args);
  if (check.ok()) list_arrays(check, args);
}

template <class T, class Grad, class State>
checker validate(const adam_args<T, Grad, State>& args) {
  checker check("adam_step");
  check_tensor(check, args);
  return check;
}

template <class ListArgs>
void check_list(checker& check, const ListArgs& args) {
  check.size("count", args.count, 0, INT32_MAX);
  check.require(args.count <= 0 || args.tensors != nullptr, "tensors", "must not be null");
}

template <class T, class Grad, class State>
checker validate(const adam_list_args<T, Grad, State>& args) {
  checker check("adam_step_list");
  check_list(check, args);
  for (std::int64_t i = 0; check.ok() && i < args.count; ++i) {
    check.item("tensors", i, [&] { check_tensor(check, args.tensors[i]); });
  }
  check_items_apart(check, "tensors", args.count,
                    [&](auto& arrays, std::int64_t i) { list_arrays(arrays, args.tensors[i]); });
  return check;
}

/// The rules that sizing the workspace relies on.
template <class T, class Grad, class State>
checker validate_shape(const adam_grad_norm_args<T, Grad, State>& args) {
  checker check("adam_grad_norm");
  check_list(check, args);
  for (std::int64_t i = 0; check.ok() && i < args.count; ++i) {
    check.item("tensors", i, [&] { check_row_width(check, args.tensors[i]); });
  }
  return check;
}

template <class T, class Grad, class State>
checker validate(const adam_grad_norm_args<T, Grad, State>& args, buffer workspace = {}, std::size_t needed = 0) {
  checker check = validate_shape(args);
  check.not_negative("max_norm", args.max_norm);
  check.finite("grad_scale", args.grad_scale);
  check.reads_optional("scale", args.scale, {});
  check.reads_optional("other_squares", args.other_squares, {});
  check.writes_optional("norm", args.norm, {});
  check.writes_optional("clip_scale", args.clip_scale, {});
  check.writes_optional("skip", args.skip, {});
  check.writes_optional("squares", args.squares, {}, {"other_squares"});
  check.scratch("workspace", workspace, needed);
  for (std::int64_t i = 0; check.ok() && i < args.count; ++i) {
    check.item("tensors", i, [&] { list_gradient(check, args.tensors[i]); });
  }
  return check;
}

inline checker validate(const adam_advance_args& args) {
  checker check("adam_advance_steps");
  check.size("rows", args.rows, 0, max_adam_count);
  check.reads_optional("visible", args.visible, {.cols = args.rows});
  check.reads_optional("skip", args.skip, {});
  check.writes("steps", args.steps, {.cols = args.rows});
  return check;
}

inline checker validate(const adam_convert_args& args) {
  checker check("adam_convert_state");
  check.size("count", args.count, 0, max_adam_count);
  check.enumerator("to", args.to, adam_storage::floats);
  const auto array = [&](const char* name, auto* data, adam_storage form) {
    form == args.to ? check.writes(name, data, {.cols = args.count}) : check.reads(name, data, {.cols = args.count});
  };
  if (args.exp_avg != nullptr || args.exp_avg_sq != nullptr || args.moments != nullptr) {
    array("exp_avg", args.exp_avg, adam_storage::floats);
    array("exp_avg_sq", args.exp_avg_sq, adam_storage::floats);
    array("moments", args.moments, adam_storage::compact);
  }
  if (args.master != nullptr || args.correction != nullptr) {
    check.reads("param", args.param, {.cols = args.count});
    array("master", args.master, adam_storage::floats);
    array("correction", args.correction, adam_storage::compact);
  }
  return check;
}

}  // namespace kernels::detail::adam
