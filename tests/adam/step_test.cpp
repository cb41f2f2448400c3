#include <algorithm>

#include <adam/tensor.hpp>
#include <kernels/adam/detail/tuning.hpp>

namespace kernels::support {
namespace {

template <class T, class Grad = T, class State = compute_t<T>>
void check_random_steps() {
  random_source random(sizeof(T) + sizeof(State));
  for (int trial = 0; trial < 60; ++trial) {
    CAPTURE(trial, sizeof(T), sizeof(Grad), sizeof(State));
    const auto host = random_tensor<T, Grad, State>(random);
    const auto actual = stepped<compiled_gpu>(host);
    const auto expected = stepped<cpu_reference>(host);
    // A step is up to 0.05 * m / eps, and is itself good to a few units in the last place.
    const auto compare = [](const auto& a, const auto& e, double magnitude) {
      using element = typename std::decay_t<decltype(a)>::value_type;
      constexpr double arithmetic = 16 * epsilon<compute_t<T>>;
      require_close(doubles(a), doubles(e), epsilon<element> + arithmetic,
                    magnitude * arithmetic + (sizeof(element) == 2 ? 1e-7 : 0));
    };
    compare(actual.param, expected.param, 30);
    compare(actual.master, expected.master, 30);
    compare(actual.exp_avg, expected.exp_avg, 1);
    compare(actual.exp_avg_sq, expected.exp_avg_sq, 1);
    compare(actual.max_exp_avg_sq, expected.max_exp_avg_sq, 1);
    REQUIRE(same_bits(actual.grad, expected.grad));
  }
}

template <class T, class Grad = T, class State = compute_t<T>>
void check_dense_steps() {
  random_source random(sizeof(T) + 2 * sizeof(State));
  for (int trial = 0; trial < 20; ++trial) {
    CAPTURE(trial, sizeof(T), sizeof(Grad), sizeof(State));
    const auto drawn = random_tensor<T, Grad, State>(random);
    tensor<T, Grad, State> host = {.param = drawn.param,
                                   .grad = drawn.grad,
                                   .exp_avg = drawn.exp_avg,
                                   .exp_avg_sq = drawn.exp_avg_sq,
                                   .settings = drawn.settings,
                                   .misalign = drawn.misalign,
                                   .grad_misalign = drawn.grad_misalign};
    host.settings.options.skip_zero_grad = host.settings.options.amsgrad = false;
    harness<compiled_gpu> on;
    const auto dense = stepped<compiled_gpu>(host);
    if (host.param.empty()) continue;
    on.check_launches(loaded_tensor(on, host).args, "dense_adam_kernel<");
    host.hide_rows(random, 0);
    on.check_launches(loaded_tensor(on, host).args,
                      host.settings.row_width <= 256 ? "rows_adam_kernel<" : "sparse_adam_kernel<");
    REQUIRE(dense.has_bits_of(stepped<compiled_gpu>(host)));
  }
}

}  // namespace

TEST_CASE("the dense kernel gives the bits of those that skip rows", "[adam]") {
  require_gpu();
  check_dense_steps<float>();
  check_dense_steps<double>();
  check_dense_steps<float16>();
  check_dense_steps<bfloat16, bfloat16, bfloat16>();
}

TEST_CASE("random steps with every feature match the reference", "[adam]") {
  require_gpu();
  check_random_steps<float>();
  check_random_steps<double>();
  check_random_steps<float16>();
  check_random_steps<bfloat16>();
  check_random_steps<bfloat16, bfloat16, bfloat16>();
  check_random_steps<bfloat16, float, bfloat16>();
  check_random_steps<float, float16, bfloat16>();
}

TEST_CASE("the GPU gives the bits of adam_functor on the host, at any alignment", "[adam]") {
  require_gpu();
  random_source random(1);
  auto host = tensor<float>::random(random, 9000, {.step = 17, .options = {.weight_decay = 0.1}});
  auto expected = host;
  const adam_functor<float> functor(host.settings.options, 17);
  for (std::size_t i = 0; i < host.param.size(); ++i) {
    const auto state = functor({host.param[i], host.exp_avg[i], host.exp_avg_sq[i]}, host.grad[i]);
    expected.param[i] = state.param;
    expected.exp_avg[i] = state.exp_avg;
    expected.exp_avg_sq[i] = state.exp_avg_sq;
  }
  for (int shift = 0; shift < 8; ++shift) {
    host.misalign = shift % 4;
    host.grad_misalign = shift / 4;
    CHECK(stepped<compiled_gpu>(host).has_bits_of(expected));
  }
}

TEMPLATE_TEST_CASE("hidden rows keep their bits, even NaN", "[adam]", cpu_reference, compiled_gpu) {
  auto host = tensor<float>{.param = poison<float>(9),
                            .grad = poison<float>(9),
                            .exp_avg = poison<float>(9),
                            .exp_avg_sq = poison<float>(9),
                            .visible = {0, 1, 0},
                            .settings = {.step = 1, .row_width = 3, .zero_grad = true}};
  auto expected = host;
  for (std::size_t i = 3; i < 6; ++i) {
    host.param[i] = host.grad[i] = host.exp_avg[i] = host.exp_avg_sq[i] = 0;
    expected.param[i] = expected.grad[i] = expected.exp_avg[i] = expected.exp_avg_sq[i] = 0;
  }
  const auto after = stepped<TestType>(host);
  CHECK(after.has_bits_of(expected));
}

TEMPLATE_TEST_CASE("scalars in memory give the bits of the same values in the arguments", "[adam]", cpu_reference,
                   compiled_gpu) {
  harness<TestType> on;
  random_source random(2);
  for (const int step : {-4, 1, 777, INT32_MAX}) {
    using bf16_tensor = tensor<bfloat16, bfloat16, bfloat16>;
    auto direct = bf16_tensor::random(random, 10'000,
                                      {.step = std::max(step, 1),
                                       .options = {.lr = 0.1F, .weight_decay = 0.1, .grad_scale = 3.0 * 0.7F},
                                       .rounding = {.stochastic = true, .tensor_id = 0}});
    direct.master = random.normal<float>(10'000);
    auto indirect = direct;
    indirect.settings.step = 5;
    indirect.settings.options.lr = 9;
    indirect.settings.options.grad_scale = 3;
    indirect.settings.scalars = adam_scalars{.step = on.input(std::vector{step}),
                                             .lr = on.input(std::vector{0.1F}),
                                             .grad_scale = on.input(std::vector{0.7F}),
                                             .skip = on.input(std::vector{0})};
    CHECK(stepped<TestType>(indirect).has_bits_of(stepped<TestType>(direct)));
  }
}

TEMPLATE_TEST_CASE("the skip flag stops the step and its count, but not the clearing", "[adam]", cpu_reference,
                   compiled_gpu) {
  harness<TestType> on;
  random_source random(3);
  const auto skip = on.input(std::vector{1});
  auto host = tensor<float>::random(random, 5000, {.step = 1, .scalars = {.skip = skip}});
  CHECK(stepped<TestType>(host).has_bits_of(host));
  host.settings.zero_grad = true;
  const auto after = stepped<TestType>(host);
  host.grad.assign(5000, 0);
  CHECK(after.has_bits_of(host));

  const auto steps = on.input(std::vector{4, INT32_MAX});
  on.run(adam_advance_args{.rows = 2, .steps = steps, .skip = skip});
  CHECK(steps.read() == std::vector{4, INT32_MAX});
  skip.write({0});
  on.run(adam_advance_args{.rows = 2, .steps = steps, .skip = skip});
  CHECK(steps.read() == std::vector{5, INT32_MAX});
}

TEMPLATE_TEST_CASE("a list of varied tensors gives the bits of separate calls", "[adam]", cpu_reference, compiled_gpu) {
  random_source random(4);
  for (const int count : {0, 1, 8, 70}) {
    harness<TestType> on;
    std::vector<tensor<bfloat16, bfloat16, bfloat16>> hosts;
    std::vector<loaded_tensor<TestType, bfloat16, bfloat16, bfloat16>> loaded;
    std::vector<adam_args<bfloat16, bfloat16, bfloat16>> list;
    for (int i = 0; i < count; ++i) {
      hosts.push_back(random_tensor<bfloat16, bfloat16, bfloat16>(random));
      list.push_back(loaded.emplace_back(on, hosts.back()).args);
    }
    on.run(adam_list_args<bfloat16, bfloat16, bfloat16>{.count = count, .tensors = list.data()});
    for (int i = 0; i < count; ++i) REQUIRE(loaded[i].read().has_bits_of(stepped<TestType>(hosts[i])));
  }
}

}  // namespace kernels::support
