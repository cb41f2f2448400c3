// adam on the CPU: the formulas, in double.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include <kernels/adam/args.hpp>
#include <kernels/adam/detail/compact.hpp>
#include <kernels/adam/detail/stochastic.hpp>
#include <kernels/adam/detail/validate.hpp>

namespace kernels {
namespace detail::adam {

/// The update, before it is multiplied by the learning rate.
inline double reference_direction(const adam_options& options, double t, double m, double v) {
  const double c1 = 1 - std::pow(options.beta1, t);
  const double c2 = 1 - std::pow(options.beta2, t);
  switch (options.form) {
    case adam_form::standard: return (m / c1) / (std::sqrt(v / c2) + options.eps);
    case adam_form::folded_epsilon: return std::sqrt(c2) / c1 * m / (std::sqrt(v) + options.eps);
    case adam_form::uncorrected: break;
  }
  return m / (std::sqrt(v) + options.eps);
}

template <class T, class Grad, class State>
void reference_step(const adam_args<T, Grad, State>& args) {
  const adam_options& options = args.options;
  const adam_scalars& scalars = args.scalars;
  const double base_lr = scalars.lr != nullptr ? *scalars.lr : options.lr;
  const double grad_scale = options.grad_scale * (scalars.grad_scale != nullptr ? *scalars.grad_scale : 1);
  const bool skip = scalars.skip != nullptr && *scalars.skip != 0;
  std::int64_t step = scalars.step != nullptr ? std::int64_t{std::max(*scalars.step, 1)} : std::int64_t{args.step};
  if (args.step_count != nullptr) {
    if (!skip) *args.step_count += 1;
    step = *args.step_count >= 1 ? static_cast<std::int64_t>(std::min(*args.step_count, 0x1p62F)) : 1;
  }
  const rounding_noise noise(args.rounding.seed, step, args.rounding.tensor_id);

  for (std::int64_t i = 0; i < args.count; ++i) {
    const std::int64_t row = i / args.row_width;
    if (args.visible != nullptr && args.visible[row] == 0) continue;
    double g = to_compute(args.grad[i]);
    if (args.zero_grad) const_cast<Grad*>(args.grad)[i] = round_to<Grad>(0.0);
    if (skip || (options.skip_zero_grad && g == 0)) continue;
    if (args.scale_grad_in_place) const_cast<Grad*>(args.grad)[i] = round_to<Grad>(g * grad_scale);

    const auto store = [&]<class Element>(Element* array, double value, noise_field field) {
      if (is_bfloat16<Element> && args.rounding.stochastic) {
        value = dither(static_cast<float>(value), noise.at(args.rounding.first_index + i), field);
      }
      array[i] = round_to<Element>(value);
    };
    const std::int64_t t = args.row_steps != nullptr ? std::max(args.row_steps[row], 1) : step;
    const compact_noise fractions = compact_noise::at(t, args.rounding.first_index + i);
    const double lr = args.lr_scale != nullptr ? base_lr * args.lr_scale[i] : base_lr;
    double p = to_compute(args.param[i]);
    if (args.master != nullptr && rounds_to(args.master[i], args.param[i], args.rounding.stochastic))
      p = args.master[i];
    if (args.correction != nullptr)
      p = split_master{round_to<bfloat16>(p), bit_cast<correction_byte>(args.correction[i])}.value();
    g *= options.maximize ? -grad_scale : grad_scale;
    if (options.weight_decay != 0 && options.decay == adam_decay::l2) g += options.weight_decay * p;
    if (options.decay == adam_decay::decoupled) p *= 1 - lr * options.weight_decay;

    double m = (1 - options.beta1) * g, v = (1 - options.beta2) * g * g;
    if (args.moments != nullptr) {
      const moment_pair old = unpacked(bit_cast<packed_moments>(args.moments[i]));
      m += options.beta1 * old.first;
      v += options.beta2 * old.second;
      args.moments[i] = bit_cast<std::int16_t>(
          packed({static_cast<float>(m), static_cast<float>(v)}, fractions, share_drag(options.beta1)));
    } else {
      m += options.beta1 * to_compute(args.exp_avg[i]);
      v += options.beta2 * to_compute(args.exp_avg_sq[i]);
      store(args.exp_avg, m, noise_field::exp_avg);
      store(args.exp_avg_sq, v, noise_field::exp_avg_sq);
    }
    if (options.amsgrad) {
      v = std::max<double>(v, to_compute(args.max_exp_avg_sq[i]));
      store(args.max_exp_avg_sq, v, noise_field::exp_avg_sq);
    }
    p -= lr * reference_direction(options, static_cast<double>(t), m, v);
    if (args.master != nullptr) p = args.master[i] = static_cast<float>(p);
    if (args.correction != nullptr) {
      const split_master split = split_master::of(static_cast<float>(p), fractions);
      args.correction[i] = bit_cast<std::int8_t>(split.correction);
      p = to_compute(split.param);
    }
    store(args.param, p, noise_field::param);
  }
}

}  // namespace detail::adam

template <element T, element Grad, element State>
status adam_step(cpu_reference, const adam_args<T, Grad, State>& args) {
  using namespace detail::adam;
  if (const auto check = validate(args); !check.ok()) return check.result();
  reference_step(args);
  return {};
}

template <element T, element Grad, element State>
status adam_step_list(cpu_reference, const adam_list_args<T, Grad, State>& args) {
  using namespace detail::adam;
  if (const auto check = validate(args); !check.ok()) return check.result();
  for (std::int64_t i = 0; i < args.count; ++i) reference_step(args.tensors[i]);
  return {};
}

template <element T, element Grad, element State>
status adam_grad_norm(cpu_reference, const adam_grad_norm_args<T, Grad, State>& args) {
  using namespace detail::adam;
  if (const auto check = validate(args); !check.ok()) return check.result();
  double squares = args.other_squares != nullptr ? *args.other_squares : 0;
  for (std::int64_t k = 0; k < args.count; ++k) {
    const auto& tensor = args.tensors[k];
    for (std::int64_t i = 0; i < tensor.count; ++i) {
      if (tensor.visible == nullptr || tensor.visible[i / tensor.row_width] != 0) {
        squares += std::pow(static_cast<double>(to_compute(tensor.grad[i])), 2);
      }
    }
  }
  const double scale = args.grad_scale * (args.scale != nullptr ? *args.scale : 1);
  const double norm = std::abs(scale) * std::sqrt(squares);
  const double clip = args.max_norm > 0 ? std::min(1.0, args.max_norm / (norm + 1e-6)) : 1;
  if (args.squares != nullptr) *args.squares = squares;
  if (args.norm != nullptr) *args.norm = static_cast<float>(norm);
  if (args.clip_scale != nullptr) *args.clip_scale = static_cast<float>(scale * clip);
  if (args.skip != nullptr) *args.skip = std::isfinite(static_cast<float>(norm)) ? 0 : 1;
  return {};
}

inline status adam_advance_steps(cpu_reference, const adam_advance_args& args) {
  using namespace detail::adam;
  if (const auto check = validate(args); !check.ok()) return check.result();
  if (args.skip != nullptr && *args.skip != 0) return {};
  for (std::int64_t row = 0; row < args.rows; ++row) {
    if ((args.visible == nullptr || args.visible[row] != 0) && args.steps[row] < INT32_MAX) ++args.steps[row];
  }
  return {};
}

inline status adam_convert_state(cpu_reference, const adam_convert_args& args) {
  using namespace detail::adam;
  if (const auto check = validate(args); !check.ok()) return check.result();
  for (std::int64_t i = 0; i < args.count; ++i) convert_element(args, i);
  return {};
}

}  // namespace kernels
