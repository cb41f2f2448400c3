// What the kernels of a step share: its description, and the update of one run of elements.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include <kernels/adam/detail/compact.hpp>
#include <kernels/adam/detail/stochastic.hpp>
#include <kernels/adam/detail/validate.hpp>
#include <kernels/adam/detail/walk.cuh>
#include <kernels/adam/functor.hpp>
#include <kernels/detail/format.hpp>

namespace kernels::detail::adam {

/// Blocks are small, since one busy warp keeps its whole block on the multiprocessor.
inline constexpr int step_threads = 128;

/// What tensors of a list usually have in common.
struct step_settings {
  adam_options options;
  adam_scalars scalars;
  std::int64_t step;
  std::uint64_t seed;
  bool stochastic, zero_grad, scale_grad_in_place;

  bool operator==(const step_settings&) const = default;
};

template <class Compute>
struct step_group {
  step_settings settings;
  adam_functor<Compute> functor;  ///< unless scalars in memory change it
  Compute log_beta1, log_beta2;   ///< for per-row steps
  float drag;                     ///< of compact moments
};

/// A `Dense` tensor has every element updated, and none of the optional arrays. With a State of packed_moments,
/// `exp_avg` holds both.
template <class T, class Grad, class State, bool Dense>
struct step_tensor {
  using compute = compute_t<T>;
  static constexpr int width = vector_bytes / static_cast<int>(std::max({sizeof(T), sizeof(Grad), sizeof(State)}));
  static constexpr bool compact = std::is_same_v<State, packed_moments>;
  /// Compact moments take so many instructions that a dense thread's start must be spread over more of them.
  static constexpr int runs = Dense ? (compact ? 2 : 1) : width == 8 ? 4 : 8;
  using walk = thread_walk<width, runs, step_threads>;
  using grad_run = pack<Grad, width>;

  tensor_span span;
  T* param;
  Grad* grad;
  State *exp_avg, *exp_avg_sq, *max_exp_avg_sq;
  float* master;
  correction_byte* correction;
  const compute* lr_scale;
  const std::int32_t* row_steps;
  const float* step_count;
  std::int64_t tensor_id, first_index;
  int group;
  bool has_extras;
};

template <class Tensor, int Capacity, int Groups>
struct step_batch : tensor_batch<Tensor, Capacity> {
  int group_count = 0;
  step_group<typename Tensor::compute> groups[Groups];
};

/// A group's constants, once the scalars in memory are applied.
template <class Compute>
struct step_constants {
  adam_functor<Compute> functor;
  Compute lr, grad_scale;
  std::int64_t step;
  bool skip;
};

template <class Compute>
KERNELS_DEVICE step_constants<Compute> constants_of(const step_group<Compute>& group, const float* step_count) {
  const adam_scalars& scalars = group.settings.scalars;
  adam_options options = group.settings.options;
  const bool skip = scalars.skip != nullptr && *scalars.skip != 0;
  std::int64_t step = scalars.step != nullptr ? max(*scalars.step, 1) : group.settings.step;
  if (step_count != nullptr) step = static_cast<std::int64_t>(fminf(fmaxf(*step_count, 1), 0x1p62F));
  if (scalars.lr != nullptr) options.lr = *scalars.lr;
  if (scalars.grad_scale != nullptr) options.grad_scale *= *scalars.grad_scale;
  const bool changed =
      step_count != nullptr || scalars.step != nullptr || scalars.lr != nullptr || scalars.grad_scale != nullptr;
  return {changed ? adam_functor<Compute>(options, step) : group.functor, static_cast<Compute>(options.lr),
          static_cast<Compute>(options.grad_scale), step, skip};
}

/// The part of a functor that depends on a row's own step count.
template <class Compute>
struct row_correction {
  Compute step_size, root_scale;
  int steps;

  KERNELS_DEVICE static row_correction of(const step_group<Compute>& group, Compute lr, std::int32_t steps) {
    const auto t = static_cast<Compute>(max(steps, 1));
    adam_functor<Compute> functor = {};
    functor.correct_bias(group.settings.options.form, lr, -expm1(t * group.log_beta1), -expm1(t * group.log_beta2));
    return {functor.step_size_, functor.root_scale_, max(steps, 1)};
  }

  KERNELS_DEVICE void apply(adam_functor<Compute>& functor) const {
    functor.step_size_ = step_size;
    functor.root_scale_ = root_scale;
  }
};

/// The functor with an approximate root and quotient, whose errors are nothing beside those of compact moments.
/// It leaves skip_zero_grad to the kernel's mask.
struct rough_update {
  KERNELS_DEVICE static adam_state<float> of(const adam_functor<float>& functor, adam_state<float> state, float grad,
                                             float lr_scale) {
    return functor.updated<true>(state, grad, lr_scale);
  }
};

/// One run of a tensor: which of its elements change, and how they move.
template <int N>
struct run_access {
  std::int64_t index;
  unsigned mask;
  bool whole;

  KERNELS_DEVICE std::int64_t index_of(int i) const { return index + i; }

  template <class T>
  KERNELS_DEVICE pack<T, N> load(const T* array) const {
    return load_masked<N>(array + index, mask, whole);
  }
  template <class T>
  KERNELS_DEVICE void store(T* array, const pack<T, N>& values) const {
    store_masked<N>(array + index, values, mask, whole && mask == all_of<N>);
  }
};

template <class Grad, int N, class Compute>
KERNELS_DEVICE pack<Grad, N> scaled(const pack<Grad, N>& grad, Compute scale) {
  Compute values[N];
#pragma unroll
  for (int i = 0; i < N; ++i) values[i] = static_cast<Compute>(to_compute(grad.get(i))) * scale;
  return round_pack<Grad>(values);
}

/// Leaves the parameters in place of the masters.
template <int N>
KERNELS_DEVICE pack<correction_byte, N> split_off_corrections(float (&masters)[N],
                                                              const compact_noise (&fractions)[N]) {
  pack<correction_byte, N> corrections = {};
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const split_master split = split_master::of(masters[i], fractions[i]);
    corrections.set(i, split.correction);
    masters[i] = to_compute(split.param);
  }
  return corrections;
}

/// Without `Extras`, the tensor has none of the optional arrays, and the code for them is left out. `get_constants` is
/// called once the loads are in flight. With `row_steps`, correct(i, functor) is called for each element in turn,
/// and returns its row's step.
template <bool Extras, class T, class Grad, class State, bool Dense, int N, class Access, class Get, class Correct,
          class Compute = compute_t<T>>
KERNELS_DEVICE void update_run(const step_tensor<T, Grad, State, Dense>& tensor, const step_group<Compute>& group,
                               const Get& get_constants, const Access& run, const pack<Grad, N>* kept_grad,
                               const Correct& correct) {
  constexpr bool compact = step_tensor<T, Grad, State, Dense>::compact,
                 may_correct = is_bfloat16<T> && (Extras || compact);
  const bool has_master = Extras && is_16_bit<T> && tensor.master != nullptr;
  const bool has_correction = may_correct && tensor.correction != nullptr;
  const bool has_largest = Extras && !compact && tensor.max_exp_avg_sq != nullptr;
  const bool has_rates = Extras && tensor.lr_scale != nullptr;
  pack<float, N> master = {};
  pack<correction_byte, may_correct ? N : 4> corrections = {};
  [[maybe_unused]] pack<State, N> second = {}, largest = {}, both = {};
  pack<Compute, N> rates = {};
  const pack<Grad, N> grad = kept_grad != nullptr ? *kept_grad : run.load(tensor.grad);
  const pack<State, N> first = run.load(tensor.exp_avg);
  if constexpr (!compact) second = run.load(tensor.exp_avg_sq);
  const pack<T, N> param = run.load(tensor.param);
  if (has_master) master = run.load(tensor.master);
  if constexpr (may_correct) {
    if (has_correction) corrections = run.load(tensor.correction);
  }
  if (has_largest) largest = run.load(tensor.max_exp_avg_sq);
  if (has_rates) rates = run.load(tensor.lr_scale);

  const step_constants<Compute>& constants = get_constants();
  if (group.settings.zero_grad) run.store(tensor.grad, pack<Grad, N>{});
  if (constants.skip) return;

  const auto widened = [](auto value) { return static_cast<Compute>(to_compute(value)); };
  if (group.settings.scale_grad_in_place) run.store(tensor.grad, scaled(grad, constants.grad_scale));
  Compute p[N];
  [[maybe_unused]] Compute m[N], v[N], largest_v[N];
  [[maybe_unused]] compact_noise fractions[N];
  adam_functor<Compute> functor = constants.functor;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    const std::int64_t step = Extras && tensor.row_steps != nullptr ? correct(i, functor) : constants.step;
    fractions[i] = compact_noise::at(step, tensor.first_index + run.index_of(i));
    p[i] = widened(param.get(i));
    if constexpr (may_correct) p[i] = split_master{param.get(i), corrections.get(i)}.value();
    if (has_master && rounds_to(master.get(i), param.get(i), group.settings.stochastic)) p[i] = master.get(i);
    const Compute rate = has_rates ? rates.get(i) : 1;
    if constexpr (compact) {
      const moment_pair old = unpacked(first.get(i));
      const adam_state<float> state =
          rough_update::of(functor, {p[i], old.first, old.second}, widened(grad.get(i)), rate);
      p[i] = state.param;
      both.set(i, packed({state.exp_avg, state.exp_avg_sq}, fractions[i], group.drag));
    } else {
      const adam_state<Compute> state = functor(
          {p[i], widened(first.get(i)), widened(second.get(i)), widened(largest.get(i))}, widened(grad.get(i)), rate);
      p[i] = state.param;
      m[i] = state.exp_avg;
      v[i] = state.exp_avg_sq;
      largest_v[i] = state.max_exp_avg_sq;
    }
  }
  if (has_master) run.store(tensor.master, round_pack<float>(p));
  if constexpr (may_correct) {
    if (has_correction) run.store(tensor.correction, split_off_corrections(p, fractions));
  }

  if ((is_bfloat16<T> || std::is_same_v<State, bfloat16>) && group.settings.stochastic) {
    const rounding_noise noise(group.settings.seed, constants.step, tensor.tensor_id);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const std::uint64_t bits = noise.at(tensor.first_index + run.index_of(i));
      if constexpr (is_bfloat16<T>) p[i] = dither(p[i], bits, noise_field::param);
      if constexpr (std::is_same_v<State, bfloat16>) {
        m[i] = dither(static_cast<float>(m[i]), bits, noise_field::exp_avg);
        v[i] = dither(static_cast<float>(v[i]), bits, noise_field::exp_avg_sq);
        largest_v[i] = dither(static_cast<float>(largest_v[i]), bits, noise_field::exp_avg_sq);
      }
    }
  }
  run.store(tensor.param, round_pack<T>(p));
  if constexpr (compact) {
    run.store(tensor.exp_avg, both);
  } else {
    run.store(tensor.exp_avg, round_pack<State>(m));
    run.store(tensor.exp_avg_sq, round_pack<State>(v));
    if (has_largest) run.store(tensor.max_exp_avg_sq, round_pack<State>(largest_v));
  }
}

}  // namespace kernels::detail::adam
