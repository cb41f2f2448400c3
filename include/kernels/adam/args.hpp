// The arguments of adam.hpp's calls.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/core.hpp>

namespace kernels {

enum class adam_form {
  standard,        ///< p -= lr (m / c1) / (sqrt(v / c2) + eps)
  folded_epsilon,  ///< p -= lr sqrt(c2) / c1 m / (sqrt(v) + eps)
  uncorrected,     ///< p -= lr m / (sqrt(v) + eps)
};

enum class adam_decay {
  decoupled,  ///< p -= lr weight_decay p, beside the step
  l2,         ///< g += weight_decay p
};

struct adam_options {
  detail::named_fields named_ = detail::named_fields();
  double lr = 1e-3, beta1 = 0.9, beta2 = 0.999, eps = 1e-8, weight_decay = 0;
  adam_form form = adam_form::standard;
  adam_decay decay = adam_decay::decoupled;
  bool skip_zero_grad = false;  ///< where grad == 0, param and the moments stay as they are
  bool amsgrad = false;         ///< the step divides by the largest v so far
  bool maximize = false;        ///< negates the gradient
  double grad_scale = 1;        ///< multiplies the gradient

  bool operator==(const adam_options&) const = default;
};

/// Optional values, each [1], that are read from the executor's memory when the call runs: a graph can then be
/// replayed with new ones. They cannot be validated.
struct adam_scalars {
  detail::named_fields named_ = detail::named_fields();
  const std::int32_t* step = nullptr;  ///< replaces `step`; below 1 counts as 1
  const float* lr = nullptr;           ///< replaces options.lr
  const float* grad_scale = nullptr;   ///< multiplies options.grad_scale
  const std::int32_t* skip = nullptr;  ///< if not 0, nothing is updated; zero_grad still applies

  bool operator==(const adam_scalars&) const = default;
};

/// Rounds every bfloat16 result, moments too, up or down with the probability that makes it unbiased. The choice
/// depends on the seed, the step, tensor_id and first_index + i, and on nothing else.
struct adam_rounding {
  detail::named_fields named_ = detail::named_fields();
  bool stochastic = false;
  std::uint64_t seed = 0;
  integer tensor_id = {};   ///< required if stochastic: a number of your choice, different for each tensor
  integer first_index = 0;  ///< where this shard starts in the whole tensor
};

/// For adam_step, and each tensor of a list.
template <class T, class Grad = T, class State = compute_t<T>>
struct adam_args {
  detail::named_fields named_ = detail::named_fields();
  integer count = {};
  T* param = nullptr;
  const Grad* grad = nullptr;
  State* exp_avg = nullptr;  ///< m; float16 is refused, since v underflows in it
  State* exp_avg_sq = nullptr;
  integer step = {};  ///< from 1; required unless scalars.step or step_count is given
  adam_options options = {};
  const compute_t<T>* lr_scale = nullptr;  ///< optional [count]: multiplies lr

  State* max_exp_avg_sq = nullptr;  ///< [count], if and only if options.amsgrad
  /// Optional [count], for 16-bit T: it is updated, and param is its rounded copy. Where param is not, because it has
  /// been written since, the step starts from param.
  float* master = nullptr;

  integer row_width = 1;                    ///< divides count
  const std::uint8_t* visible = nullptr;    ///< optional [count / row_width]: a row with 0 is not touched at all
  const std::int32_t* row_steps = nullptr;  ///< optional [count / row_width]: each row's own t; below 1 counts as 1

  bool zero_grad = false;  ///< clears grad after reading it, in visible rows; grad must then be writable
  adam_scalars scalars = {};
  adam_rounding rounding = {};

  /// Optional [1]: the steps that this tensor has taken, as PyTorch keeps them. Unless the step is skipped, the call
  /// adds 1 to it, and uses the result in place of `step`. Tensors with counts of their own still share a launch.
  float* step_count = nullptr;
  /// Writes grad * grad_scale back to grad, unless the step is skipped; grad must then be writable.
  bool scale_grad_in_place = false;

  /// Optional [count], in place of exp_avg and exp_avg_sq: both, in 8 bits each on average. It starts as zeros, and
  /// State is float. Its rounding depends on rounding.first_index + i, and on t, which must count the steps in every
  /// form.
  std::int16_t* moments = nullptr;
  /// Optional [count], for bfloat16 T, in place of master: 8 more bits of each parameter, from zeros. It is rounded in
  /// the same way.
  std::int8_t* correction = nullptr;
};

/// For adam_step_list.
template <class T, class Grad = T, class State = compute_t<T>>
struct adam_list_args {
  detail::named_fields named_ = detail::named_fields();
  integer count = {};
  const adam_args<T, Grad, State>* tensors = nullptr;  ///< [count], on the host; not needed after the call returns
};

/// For adam_grad_norm.
template <class T, class Grad = T, class State = compute_t<T>>
struct adam_grad_norm_args {
  detail::named_fields named_ = detail::named_fields();
  integer count = {};
  const adam_args<T, Grad, State>* tensors = nullptr;  ///< [count], on the host
  double max_norm = 0;                                 ///< 0: no clipping
  double grad_scale = 1;                               ///< such as 1 / the loss scale
  const float* scale = nullptr;                        ///< optional [1]: the same, in memory
  const double* other_squares = nullptr;               ///< optional [1]: `squares` of other lists or devices
  float* norm = nullptr;                               ///< optional [1], like all the outputs
  float* clip_scale = nullptr;
  std::int32_t* skip = nullptr;
  double* squares = nullptr;  ///< what is under the root; may be other_squares
};

/// For adam_advance_steps.
struct adam_advance_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};
  std::int32_t* steps = nullptr;          ///< [rows]
  const std::uint8_t* visible = nullptr;  ///< optional [rows]
  const std::int32_t* skip = nullptr;     ///< optional [1]
};

enum class adam_storage { compact, floats };

/// For adam_convert_state. Each array is [count]. Give the moments' three, the master's three, or all six.
struct adam_convert_args {
  detail::named_fields named_ = detail::named_fields();
  integer count = {};
  adam_storage to = adam_storage::compact;  ///< the form that is written
  float *exp_avg = nullptr, *exp_avg_sq = nullptr;
  std::int16_t* moments = nullptr;
  const bfloat16* param = nullptr;
  float* master = nullptr;
  std::int8_t* correction = nullptr;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
