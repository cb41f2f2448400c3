// Long lists, as slices of flat buffers, and their norm.
#include <algorithm>
#include <limits>

#include <adam/tensor.hpp>

namespace kernels::support {
namespace {

/// Cuts a tensor into `count` pieces of about equal size.
template <class Args>
std::vector<Args> slices(const Args& whole, int count) {
  std::vector<Args> list(count, whole);
  const std::int64_t rows = whole.count / whole.row_width;
  for (int i = 0; i < count; ++i) {
    const std::int64_t row = rows * i / count;
    const std::int64_t first = row * whole.row_width;
    list[i].count = rows * (i + 1) / count * whole.row_width - first;
    list[i].param += first;
    list[i].grad += first;
    list[i].exp_avg += first;
    list[i].exp_avg_sq += first;
    if (whole.visible != nullptr) list[i].visible += row;
  }
  return list;
}

template <class Executor>
struct norm_outputs {
  array<Executor, float> norm, clip_scale;
  array<Executor, std::int32_t> skip;
  array<Executor, double> squares;

  template <class Args>
  norm_outputs(harness<Executor>& on, Args args) {
    args.norm = norm = on.template output<float>(1);
    args.clip_scale = clip_scale = on.template output<float>(1);
    args.skip = skip = on.template output<std::int32_t>(1);
    args.squares = squares = on.template output<double>(1);
    on.run(args);
  }

  [[nodiscard]] std::vector<double> read() const {
    return {norm.read()[0], clip_scale.read()[0], static_cast<double>(skip.read()[0]), squares.read()[0]};
  }
};

template <class Executor, class Tensor>
std::vector<double> norm_of(const Tensor& host, int pieces) {
  harness<Executor> on;
  const auto list = slices(loaded_tensor(on, host).args, pieces);
  return norm_outputs(on, typename Tensor::norm_type{.count = pieces, .tensors = list.data(), .max_norm = 1}).read();
}

}  // namespace

TEMPLATE_TEST_CASE("an empty tensor may stand anywhere in a list of 200", "[adam]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  random_source random(1);
  const auto host = tensor<float>::random(random, 7001);
  const loaded_tensor together(on, host);
  const loaded_tensor apart(on, host);
  for (int empty = 0; empty < 200; ++empty) {
    auto list = slices(together.args, 199);
    list.insert(list.begin() + empty, adam_args<float>{.count = 0, .step = 1});
    issue<TestType>(adam_list_args<float>{.count = 200, .tensors = list.data()});
    if (empty == 0) {
      for (const auto& args : slices(apart.args, 199)) issue<TestType>(args);
    } else {
      issue<TestType>(apart.args);
    }
    REQUIRE(same_bits(together.param.read(), apart.param.read()));
  }
  on.finish({});
}

TEST_CASE("lists of several launches, back to back in a graph, stay in order", "[adam]") {
  harness<compiled_gpu> on;
  random_source random(2);
  const auto host = tensor<float>::random(random, 600'000);
  loaded_tensor loaded(on, host);
  const auto replay = capture([&] {
    for (int step = 3; step < 13; ++step) {
      loaded.args.step = step;
      auto list = slices(loaded.args, 700 + step);
      if (step % 2 == 0) std::ranges::reverse(list);
      issue<compiled_gpu>(adam_list_args<float>{.count = list.size(), .tensors = list.data()});
    }
  });
  replay();
  CHECK(loaded.read().has_bits_of(stepped<compiled_gpu>(host, 10)));
}

TEMPLATE_TEST_CASE("the norm gives the clipping factor and the skip flag", "[adam]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto grad = on.input(std::vector<float>{3, 0, -4});
  const adam_args<float> one = {.count = 3, .grad = grad};
  const auto outputs = [&](const adam_grad_norm_args<float>& args) { return norm_outputs(on, args).read(); };
  require_close(outputs({.count = 0}), {0, 1, 0, 0}, 0, 0);
  require_close(outputs({.count = 1, .tensors = &one, .max_norm = 6}), {5, 1, 0, 25}, 0, 0);
  require_close(outputs({.count = 1, .tensors = &one, .max_norm = 1}), {5, 0.2, 0, 25}, 1e-6, 0);
  require_close(outputs({.count = 1,
                         .tensors = &one,
                         .max_norm = 1,
                         .grad_scale = 2,
                         .scale = on.input(std::vector{0.25F}),
                         .other_squares = on.input(std::vector{144.0})}),
                {6.5, 0.5 / 6.5, 0, 169}, 1e-6, 0);
  for (const float bad : {std::numeric_limits<float>::infinity(), std::numeric_limits<float>::quiet_NaN()}) {
    grad.write({3, bad, -4});
    CHECK(outputs({.count = 1, .tensors = &one})[2] == 1);
  }
}

TEST_CASE("the GPU's norm matches the reference, ignores hidden rows, and repeats at any alignment", "[adam]") {
  require_gpu();
  random_source random(3);
  const auto check = [&](auto host) {
    for (const int pieces : {1, 600}) {
      host.misalign = 0;
      const auto actual = norm_of<compiled_gpu>(host, pieces);
      require_close(actual, norm_of<cpu_reference>(host, pieces), 1e-6, 0);
      host.misalign = 1;
      CHECK(norm_of<compiled_gpu>(host, pieces) == actual);
    }
  };
  check(tensor<bfloat16, bfloat16, bfloat16>::random(random, 100'003));
  auto host = tensor<float>::random(random, 90'000, {.row_width = 45});
  check(host);
  host.hide_rows(random, 0.5);
  for (std::size_t i = 0; i < host.grad.size(); ++i) {
    if (host.visible[i / 45] == 0) host.grad[i] = poison<float>(1)[0];
  }
  check(host);
}

TEMPLATE_TEST_CASE("a list names the tensor at fault and writes nothing", "[adam]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  random_source random(4);
  const auto good = slices(loaded_tensor(on, tensor<float>::random(random, 3000)).args, 1000);
  const auto refuses = [&](const char* argument, auto spoil) {
    auto list = good;
    spoil(list);
    on.refuses(adam_list_args<float>{.count = list.size(), .tensors = list.data()}, argument);
  };
  refuses("tensors[999].options.beta2", [](auto& list) { list[999].options.beta2 = 1; });
  refuses("tensors[500].grad", [](auto& list) { list[500].grad = nullptr; });
  refuses("tensors[998].param", [](auto& list) { list[998].param = list[2].param; });
  refuses("tensors[1].grad", [](auto& list) { list[1].grad = list[900].exp_avg + 1; });
  refuses("tensors[6].exp_avg", [](auto& list) { list[5].exp_avg += 1; });
  on.refuses(adam_list_args<float>{.count = 1}, "tensors");
  on.refuses(adam_list_args<float>{.tensors = good.data()}, "count");

  const adam_args<float> no_grad = {.count = 1};
  on.refuses(adam_grad_norm_args<float>{.count = 1, .tensors = &no_grad}, "tensors[0].grad");
  on.refuses(adam_grad_norm_args<float>{.count = 1, .tensors = good.data(), .max_norm = -1}, "max_norm");
  on.refuses(adam_grad_norm_args<float>{.count = 9, .tensors = good.data(), .norm = const_cast<float*>(good[8].grad)},
             "norm");
  if constexpr (is_gpu<TestType>) {
    on.refuses(compiled_gpu{stream()}, adam_grad_norm_args<float>{.count = 1, .tensors = good.data()}, "workspace",
               errc::workspace_too_small);
  }
}

TEMPLATE_TEST_CASE("each tensor of a list advances and uses a count of its own", "[adam]", cpu_reference,
                   compiled_gpu) {
  constexpr int count = 1200;
  random_source random(9);
  const auto host = tensor<float>::random(random, 3 * count, {.step = 1, .options = {.grad_scale = 0.5}});
  harness<TestType> on;
  const loaded_tensor counted(on, host), given(on, host);
  std::vector<float> steps(count);
  for (float& step : steps) step = static_cast<float>(random.between(0, 300));
  const auto counts = on.input(steps);
  const std::int32_t* skip = on.count(1);
  auto with_counts = slices(counted.args, count), with_steps = slices(given.args, count);
  std::vector<float> scaled = host.grad;
  for (int i = 0; i < count; ++i) {
    with_counts[i].step_count = counts.data() + i;
    with_counts[i].scale_grad_in_place = true;
    if (i % 7 == 0) with_counts[i].scalars.skip = with_steps[i].scalars.skip = skip;
    with_steps[i].step = static_cast<int>(steps[i]) + 1;
    if (i % 7 == 0) continue;
    steps[i] += 1;
    for (int k = 0; k < 3; ++k) scaled[3 * i + k] /= 2;
  }
  on.run(adam_list_args<float>{.count = count, .tensors = with_counts.data()});
  on.run(adam_list_args<float>{.count = count, .tensors = with_steps.data()});
  CHECK((counts.read() == steps));
  CHECK((counted.grad.read() == scaled));
  CHECK(same_bits(counted.param.read(), given.param.read()));

  with_counts[5].step_count = with_counts[4].step_count;
  CHECK_FALSE(
      kernels::run(make_executor<TestType>({}), adam_list_args<float>{.count = count, .tensors = with_counts.data()})
          .ok());
  CHECK((counts.read() == steps));
}

}  // namespace kernels::support
