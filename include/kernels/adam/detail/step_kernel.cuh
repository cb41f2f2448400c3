// The Adam step, for one tensor or many. In the sparse kernel, a thread first works out which of its elements change,
// and then reads only their runs. It can take any tensor, but the dense kernel's short blocks keep the memory busier.
#pragma once

#include <algorithm>
#include <cstdint>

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
};

/// A `Dense` tensor has every element updated, and none of the optional arrays.
template <class T, class Grad, class State, bool Dense>
struct step_tensor {
  using compute = compute_t<T>;
  static constexpr int width = vector_bytes / static_cast<int>(std::max({sizeof(T), sizeof(Grad), sizeof(State)}));
  static constexpr int runs = Dense ? 1 : width == 8 ? 4 : 8;
  using walk = thread_walk<width, runs, step_threads>;
  using grad_run = pack<Grad, width>;

  tensor_span span;
  T* param;
  Grad* grad;
  State *exp_avg, *exp_avg_sq, *max_exp_avg_sq;
  float* master;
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

  KERNELS_DEVICE static row_correction of(const step_group<Compute>& group, Compute lr, std::int32_t steps) {
    const auto t = static_cast<Compute>(max(steps, 1));
    adam_functor<Compute> functor = {};
    functor.correct_bias(group.settings.options.form, lr, -expm1(t * group.log_beta1), -expm1(t * group.log_beta2));
    return {functor.step_size_, functor.root_scale_};
  }

  KERNELS_DEVICE void apply(adam_functor<Compute>& functor) const {
    functor.step_size_ = step_size;
    functor.root_scale_ = root_scale;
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

/// Without `Extras`, the tensor has none of the optional arrays, and the code for them is left out. `get_constants` is
/// called once the loads are in flight. With `row_steps`, correct(i, functor) is called for each element in turn.
template <bool Extras, class T, class Grad, class State, bool Dense, int N, class Access, class Get, class Correct,
          class Compute = compute_t<T>>
KERNELS_DEVICE void update_run(const step_tensor<T, Grad, State, Dense>& tensor, const step_group<Compute>& group,
                               const Get& get_constants, const Access& run, const pack<Grad, N>* kept_grad,
                               const Correct& correct) {
  const bool has_master = Extras && is_16_bit<T> && tensor.master != nullptr;
  const bool has_largest = Extras && tensor.max_exp_avg_sq != nullptr;
  const bool has_rates = Extras && tensor.lr_scale != nullptr;
  pack<float, N> master = {};
  pack<State, N> largest = {};
  pack<Compute, N> rates = {};
  const pack<Grad, N> grad = kept_grad != nullptr ? *kept_grad : run.load(tensor.grad);
  const pack<State, N> first = run.load(tensor.exp_avg);
  const pack<State, N> second = run.load(tensor.exp_avg_sq);
  const pack<T, N> param = run.load(tensor.param);
  if (has_master) master = run.load(tensor.master);
  if (has_largest) largest = run.load(tensor.max_exp_avg_sq);
  if (has_rates) rates = run.load(tensor.lr_scale);

  const step_constants<Compute>& constants = get_constants();
  if (group.settings.zero_grad) run.store(tensor.grad, pack<Grad, N>{});
  if (constants.skip) return;

  const auto widened = [](auto value) { return static_cast<Compute>(to_compute(value)); };
  if (group.settings.scale_grad_in_place) {
    Compute scaled[N];
#pragma unroll
    for (int i = 0; i < N; ++i) scaled[i] = widened(grad.get(i)) * constants.grad_scale;
    run.store(tensor.grad, round_pack<Grad>(scaled));
  }
  Compute p[N], m[N], v[N], largest_v[N];
  adam_functor<Compute> functor = constants.functor;
#pragma unroll
  for (int i = 0; i < N; ++i) {
    if (Extras && tensor.row_steps != nullptr) correct(i, functor);
    const bool from_master = has_master && rounds_to(master.get(i), param.get(i), group.settings.stochastic);
    const adam_state<Compute> state = functor({from_master ? master.get(i) : widened(param.get(i)),
                                               widened(first.get(i)), widened(second.get(i)), widened(largest.get(i))},
                                              widened(grad.get(i)), has_rates ? rates.get(i) : 1);
    p[i] = state.param;
    m[i] = state.exp_avg;
    v[i] = state.exp_avg_sq;
    largest_v[i] = state.max_exp_avg_sq;
  }
  if (has_master) run.store(tensor.master, round_pack<float>(p));

  if ((is_bfloat16<T> || is_bfloat16<State>) && group.settings.stochastic) {
    const rounding_noise noise(group.settings.seed, constants.step, tensor.tensor_id);
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const std::uint64_t bits = noise.at(tensor.first_index + run.index_of(i));
      if constexpr (is_bfloat16<T>) p[i] = dither(p[i], bits, noise_field::param);
      if constexpr (is_bfloat16<State>) {
        m[i] = dither(static_cast<float>(m[i]), bits, noise_field::exp_avg);
        v[i] = dither(static_cast<float>(v[i]), bits, noise_field::exp_avg_sq);
        largest_v[i] = dither(static_cast<float>(largest_v[i]), bits, noise_field::exp_avg_sq);
      }
    }
  }
  run.store(tensor.param, round_pack<T>(p));
  run.store(tensor.exp_avg, round_pack<State>(m));
  run.store(tensor.exp_avg_sq, round_pack<State>(v));
  if (has_largest) run.store(tensor.max_exp_avg_sq, round_pack<State>(largest_v));
}

/// Of the `visible` elements, those whose gradient is not zero. It keeps the gradients in shared memory, since
/// they would leave the cache before the last of them is used.
template <class Tensor, class Pack>
KERNELS_DEVICE std::uint32_t nonzero_elements(const Tensor& tensor, const typename Tensor::walk& walk,
                                              std::uint32_t visible, Pack (&kept)[Tensor::runs][step_threads]) {
  constexpr int width = Tensor::width;
  Pack grads[Tensor::runs];
  walk.load(tensor.grad, visible, grads);
#pragma unroll
  for (int run = 0; run < Tensor::runs; ++run) kept[run][thread_index()] = grads[run];
  std::uint32_t nonzero = 0;
#pragma unroll
  for (int i = 0; i < Tensor::runs * width; ++i)
    nonzero |= (to_compute(grads[i / width].get(i % width)) != 0 ? 1U : 0U) << i;
  return nonzero & visible;
}

template <class Tensor, int Capacity, int Groups>
static __global__ void __launch_bounds__(step_threads, (is_float<typename Tensor::compute> ? 768 : 512) / step_threads)
    sparse_adam_kernel(const __grid_constant__ step_batch<Tensor, Capacity, Groups> batch) {
  constexpr int width = Tensor::width;
  using walk_type = typename Tensor::walk;
  const int index = batch.own_tensor();
  await_previous_kernel();
  const Tensor& tensor = batch.tensors[index];
  const auto& group = batch.groups[tensor.group];
  __shared__ step_constants<typename Tensor::compute> constants;
  if (thread_index() == 0) constants = constants_of(group, tensor.step_count);
  walk_type walk(tensor.span, block_index() - batch.first_block[index]);
  if (tensor.span.visible != nullptr || tensor.row_steps != nullptr) walk.locate_rows();

  std::uint32_t pending = walk.visible_elements();
  __shared__ typename Tensor::grad_run kept[Tensor::runs][step_threads];
  const bool masked = group.settings.options.skip_zero_grad;
  if (masked) pending = nonzero_elements(tensor, walk, pending, kept);
  __syncthreads();
  if (constants.skip && !group.settings.zero_grad) pending = 0;
  const auto get_constants = [&]() -> const auto& { return constants; };

  // Each lane takes its own next run, so that a warp with scattered work waits for memory as few times as it can.
  while (pending != 0) {
    const int run = (__ffs(static_cast<int>(pending)) - 1) / width;
    const run_access<width> access = {walk.index(run), walk_type::mask_of(pending, run), walk.whole(run)};
    pending &= ~(all_of<width> << (run * width));
    std::int32_t row_steps[width] = {};
    if (tensor.row_steps != nullptr)
      walk.each_row(run, [&](int i, std::int64_t row) { row_steps[i] = tensor.row_steps[row]; });
    const auto* kept_grad = masked ? &kept[run][thread_index()] : nullptr;
    const auto correct = [&](int i, auto& functor) {
      if (i == 0 || row_steps[i] != row_steps[i - 1])
        row_correction<typename Tensor::compute>::of(group, constants.lr, row_steps[i]).apply(functor);
    };
    if (tensor.has_extras) {
      update_run<true>(tensor, group, get_constants, access, kept_grad, correct);
    } else {
      update_run<false>(tensor, group, get_constants, access, kept_grad, correct);
    }
  }
}

/// Its registers are not capped: even a small spill costs 5% and more.
template <class Tensor, int Capacity, int Groups>
static __global__ void __launch_bounds__(step_threads, 1)
    dense_adam_kernel(const __grid_constant__ step_batch<Tensor, Capacity, Groups> batch) {
  const int index = batch.own_tensor();
  await_previous_kernel();
  const Tensor& tensor = batch.tensors[index];
  const auto& group = batch.groups[tensor.group];
  __shared__ step_constants<typename Tensor::compute> constants;
  const auto get_constants = [&]() -> const auto& {
    if (thread_index() == 0) constants = constants_of(group, tensor.step_count);
    __syncthreads();
    return constants;
  };
  const typename Tensor::walk walk(tensor.span, block_index() - batch.first_block[index]);
  const run_access<Tensor::width> access = {walk.index(0), walk.existing_elements(), walk.whole(0)};
  const typename Tensor::grad_run* const no_kept_grad = nullptr;
  update_run<false>(tensor, group, get_constants, access, no_kept_grad, [](int, auto&) {});
}

}  // namespace kernels::detail::adam
