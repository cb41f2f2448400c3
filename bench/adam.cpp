// adam/TYPE/WORKLOAD, with parameter, gradient and both moments of TYPE. The bytes are those that must move.
#include <cmath>
#include <numeric>

#include <support/measure.hpp>

namespace kernels::support {
namespace {

constexpr std::int64_t dense_count = 1 << 26;

template <class Executor, class T>
struct model {
  using args_type = adam_args<T, T, T>;
  array<Executor, T> param, grad, exp_avg, exp_avg_sq;

  explicit model(std::int64_t count)
      : param(random_array<Executor, T>(count)),
        grad(random_array<Executor, T>(count)),
        exp_avg(random_array<Executor, T>(count, 0.1)),
        exp_avg_sq(count) {
    exp_avg_sq.tile(std::vector(1 << 16, round_to<T>(1.0)));
  }

  [[nodiscard]] args_type slice(std::int64_t first, std::int64_t count) const {
    return {.count = count,
            .param = param.data() + first,
            .grad = grad.data() + first,
            .exp_avg = exp_avg.data() + first,
            .exp_avg_sq = exp_avg_sq.data() + first,
            .step = 10};
  }

  [[nodiscard]] std::vector<args_type> list(const std::vector<std::int64_t>& sizes) const {
    std::vector<args_type> tensors;
    for (std::int64_t first = 0; const std::int64_t size : sizes) {
      tensors.push_back(slice(first, size));
      tensors.back().options.weight_decay = size > 4096 ? 0.1 : 0.01;
      first += size;
    }
    return tensors;
  }
};

template <class Executor = compiled_gpu, class Args>
measurement measure(const Args& args, double bytes) {
  return {.seconds = seconds_per_call(is_gpu<Executor>, prepare<Executor>(args)), .bytes = bytes};
}

/// Ones with this probability, in aligned runs.
std::vector<std::uint8_t> runs_of_ones(std::int64_t count, double share, int run) {
  random_source random(1);
  std::vector<std::uint8_t> ones(count);
  for (std::int64_t i = 0; i < count; ++i)
    ones[i] = i % run == 0 ? static_cast<std::uint8_t>(random.chance(share)) : ones[i - 1];
  return ones;
}

template <class T, class Executor = compiled_gpu>
void add_dense(const std::string& name, const std::function<void(adam_args<T, T, T>&)>& change = {},
               std::int64_t count = dense_count) {
  add<Executor>("adam/" + name, [=] {
    const model<Executor, T> state(count + 1);
    auto args = state.slice(0, count);
    if (change) change(args);
    return measure<Executor>(args, 7.0 * sizeof(T) * static_cast<double>(count));
  });
}

void add_masked(const std::string& name, double share, int run, bool scalars_in_memory = false) {
  add<compiled_gpu>("adam/f32/" + name, [=] {
    const model<compiled_gpu, float> state(dense_count);
    std::vector<float> grad = state.grad.read();
    const auto keep = runs_of_ones(dense_count, share, run);
    for (std::size_t i = 0; i < grad.size(); ++i) grad[i] *= keep[i];
    state.grad.write(grad);
    const array<compiled_gpu, std::int32_t> step(std::vector{10'000});
    auto args = state.slice(0, dense_count);
    args.options.skip_zero_grad = true;
    if (scalars_in_memory) args.scalars.step = step;
    return measure(args, 4 * (1 + 6 * share) * dense_count);
  });
}

template <class T>
void add_list(const std::string& name, const std::vector<std::int64_t>& sizes, bool norm = false) {
  add<compiled_gpu>("adam/" + name, [=] {
    const std::int64_t count = std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0});
    const model<compiled_gpu, T> state(count);
    const auto tensors = state.list(sizes);
    const array<compiled_gpu, float> result(1);
    const double bytes = sizeof(T) * static_cast<double>(count);
    if (norm)
      return measure(adam_grad_norm_args<T, T, T>{.count = sizes.size(), .tensors = tensors.data(), .norm = result},
                     bytes);
    const adam_list_args<T, T, T> args = {.count = sizes.size(), .tensors = tensors.data()};
    measurement step = measure(args, 7 * bytes);
    step.kernel =
        std::to_string(std::lround(1e6 * seconds_per_call(false, prepare<compiled_gpu>(args)))) + " us on the host";
    synchronize();
    return step;
  });
}

/// 8-bit moments, and for bf16 a 24-bit master. Tensors below 4,096 elements keep float moments.
template <class T>
void add_compact(const std::string& name, const std::vector<std::int64_t>& sizes, double share = 1) {
  add<compiled_gpu>("adam/" + name, [=] {
    const std::int64_t count = std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0});
    const auto param = random_array<compiled_gpu, T>(count), grad = random_array<compiled_gpu, T>(count + 1);
    const model<compiled_gpu, float> floats(count);
    const array<compiled_gpu, std::int16_t> moments(std::vector<std::int16_t>(count, 0));
    const array<compiled_gpu, std::int8_t> correction(std::vector<std::int8_t>(sizeof(T) == 2 ? count : 0, 0));
    const array<compiled_gpu, std::uint8_t> visible(runs_of_ones(share < 1 ? count / 64 : 0, share, 1));
    std::vector<adam_args<T>> tensors;
    for (std::int64_t first = 0; const std::int64_t size : sizes) {
      const bool is_small = size < 4096;
      tensors.push_back({.count = size,
                         .param = param.data() + first,
                         .grad = grad.data() + first,
                         .exp_avg = is_small ? floats.exp_avg.data() + first : nullptr,
                         .exp_avg_sq = is_small ? floats.exp_avg_sq.data() + first : nullptr,
                         .step = 10,
                         .options = {.weight_decay = 0.01},
                         .row_width = 64,
                         .visible = visible,
                         .moments = is_small ? nullptr : moments.data() + first,
                         .correction = sizeof(T) == 2 ? correction.data() + first : nullptr});
      first += size;
    }
    return measure(adam_list_args<T>{.count = tensors.size(), .tensors = tensors.data()},
                   (sizeof(T) == 2 ? 12 : 16) * share * static_cast<double>(count));
  });
}

std::vector<std::int64_t> gpt2_small() {
  constexpr std::int64_t d = 768;
  std::vector<std::int64_t> sizes = {50'257 * d, 1024 * d};
  for (int layer = 0; layer < 12; ++layer) {
    sizes.insert(sizes.end(), {d, d, 3 * d * d, 3 * d, d * d, d, d, d, 4 * d * d, 4 * d, 4 * d * d, d});
  }
  sizes.insert(sizes.end(), {d, d});
  return sizes;
}

/// 4M Gaussians: position, scale, rotation, opacity and two sets of colours, under one mask.
void add_gaussians(const std::string& name, double share, int run, bool row_steps = false) {
  add<compiled_gpu>("adam/f32/gaussians_" + name, [=] {
    constexpr std::int64_t rows = 4'000'000;
    const model<compiled_gpu, float> state(59 * rows);
    const array<compiled_gpu, std::uint8_t> visible(runs_of_ones(share < 1 ? rows : 0, share, run));
    const array<compiled_gpu, std::int32_t> steps(row_steps ? rows : 0);
    steps.tile({5, 6, 7, 8, 9, 10, 11});
    auto tensors = state.list({3 * rows, 3 * rows, 4 * rows, rows, 3 * rows, 45 * rows});
    for (auto& tensor : tensors) {
      tensor.options.weight_decay = 0;
      tensor.row_width = tensor.count / rows;
      tensor.visible = visible;
      tensor.row_steps = steps;
    }
    return measure(adam_list_args<float>{.count = tensors.size(), .tensors = tensors.data()}, 28 * 59 * rows * share);
  });
}

}  // namespace

void register_benchmarks() {
  add_dense<float>("f32/dense");
  add_dense<bfloat16>("bf16/dense");
  add_dense<double>("f64/dense");
  add_dense<float>("f32/masked_no_zeros", [](auto& args) { args.options.skip_zero_grad = true; });
  add_dense<float>("f32/misaligned_grad", [](auto& args) { ++args.grad; });
  add_dense<bfloat16>("bf16/stochastic",
                      [](auto& args) { args.rounding = adam_rounding{.stochastic = true, .tensor_id = 0}; });
  add<compiled_gpu>("adam/f32/lr_scale", [] {
    const model<compiled_gpu, float> state(dense_count);
    const auto rates = random_array<compiled_gpu, float>(dense_count);
    auto args = state.slice(0, dense_count);
    args.lr_scale = rates;
    return measure(args, 32.0 * dense_count);
  });
  add<compiled_gpu>("adam/bf16/master_and_f32_moments", [] {
    const model<compiled_gpu, float> state(dense_count);
    const auto param = random_array<compiled_gpu, bfloat16>(dense_count);
    const auto grad = random_array<compiled_gpu, bfloat16>(dense_count);
    return measure(adam_args<bfloat16>{.count = dense_count,
                                       .param = param,
                                       .grad = grad,
                                       .exp_avg = state.exp_avg,
                                       .exp_avg_sq = state.exp_avg_sq,
                                       .step = 10,
                                       .master = state.param},
                   30.0 * dense_count);
  });
  add_masked("masked_1pct_runs", 0.01, 64);
  add_masked("masked_10pct_runs", 0.1, 64);
  add_masked("masked_1pct_scattered", 0.01, 1);
  add_masked("masked_1pct_runs_step_in_memory", 0.01, 64, true);
  add_list<float>("f32/list_gpt2", gpt2_small());
  add_list<bfloat16>("bf16/list_gpt2", gpt2_small());
  add_compact<bfloat16>("bf16/compact", {dense_count});
  add_compact<float>("f32/compact", {dense_count});
  add_compact<float>("f32/compact_10pct_rows", {dense_count}, 0.1);
  add_compact<bfloat16>("bf16/compact_list_gpt2", gpt2_small());
  add_list<float>("f32/list_1000x4096", std::vector<std::int64_t>(1000, 4096));
  add_list<float>("f32/norm_gpt2", gpt2_small(), true);
  add_list<bfloat16>("bf16/norm_gpt2", gpt2_small(), true);
  add_gaussians("dense", 1, 1);
  add_gaussians("10pct_runs", 0.1, 64);
  add_gaussians("10pct_runs_row_steps", 0.1, 64, true);
  add_gaussians("10pct_scattered", 0.1, 1);
  add_dense<float, cpu_reference>("f32/dense", {}, 1 << 18);
}

}  // namespace kernels::support
