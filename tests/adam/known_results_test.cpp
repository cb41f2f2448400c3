// Results that were worked out apart from the library.
#include <algorithm>
#include <numeric>

#include <adam/tensor.hpp>

namespace kernels::support {
namespace {

double mean(const std::vector<double>& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

/// Parameters whose master copy is halfway between two bf16 values, and which a step leaves there.
tensor<bfloat16> halfway(int count, const adam_rounding& rounding, int step = 1) {
  return {.param = std::vector(count, round_to<bfloat16>(1.0)),
          .grad = std::vector<bfloat16>(count),
          .master = std::vector(count, 1 + 0x1p-8F),
          .settings = {.step = step, .rounding = rounding}};
}

}  // namespace

TEMPLATE_TEST_CASE("the three forms put epsilon in different places", "[adam]", cpu_reference, compiled_gpu) {
  for (const auto& [form, step] : {std::pair{adam_form::standard, 5.000e-4},
                                   {adam_form::folded_epsilon, 3.065e-5},
                                   {adam_form::uncorrected, 9.693e-5}}) {
    const tensor<float> host = {.param = {0}, .grad = {1e-8F}, .settings = {.step = 1, .options = {.form = form}}};
    require_close(doubles(stepped<TestType>(host).param), {-step}, 2e-4, 0);
  }
}

TEMPLATE_TEST_CASE("a mask leaves zero gradients alone, and a rate scales the step", "[adam]", cpu_reference,
                   compiled_gpu) {
  const auto after =
      stepped<TestType>(tensor<float>{.param = {1, 1, 1},
                                      .grad = {-0.0F, 2, 2},
                                      .exp_avg = {5, 0, 0},
                                      .exp_avg_sq = {7, 0, 0},
                                      .lr_scale = {1, 0.5, 0},
                                      .settings = {.step = 1, .options = {.weight_decay = 2, .skip_zero_grad = true}}});
  require_close(doubles(after.param), {1, 1 - 0.5e-3 * 3, 1}, 1e-7, 0);
  require_close(doubles(after.exp_avg), {5, 0.2, 0.2}, 1e-7, 0);
  require_close(doubles(after.exp_avg_sq), {7, 0.004, 0.004}, 1e-7, 0);
}

TEMPLATE_TEST_CASE("tiny fp16 gradients give finite steps", "[adam]", cpu_reference, compiled_gpu) {
  const auto after =
      stepped<TestType>(tensor<float16>{.param = elements<float16>({1, 1}), .grad = elements<float16>({0, 1e-4})});
  CHECK(doubles(after.param) == std::vector<double>{1, 1 - 0x1p-10});
}

TEMPLATE_TEST_CASE("bf16 keeps a slow decay with a master copy or stochastic rounding", "[adam][long]", cpu_reference,
                   compiled_gpu) {
  constexpr int count = 1024;
  tensor<bfloat16> host = {.param = std::vector(count, round_to<bfloat16>(1.0)),
                           .grad = std::vector<bfloat16>(count),
                           .master = std::vector(count, 1.0F),
                           .settings = {.step = 1, .options = {.weight_decay = 0.01}}};
  const auto with_master = stepped<TestType>(host, 10'000);
  require_close({with_master.master[0], to_compute(with_master.param[0])}, {0.9048, 0.90625}, 0, 1e-4);

  host.master.clear();
  host.settings.rounding = adam_rounding{.stochastic = true, .seed = 1, .tensor_id = 0};
  require_close({mean(doubles(stepped<TestType>(host, 10'000).param))}, {0.9048}, 0, 2.5e-3);  // 4 standard errors
}

TEMPLATE_TEST_CASE("a master copy never overrides a parameter that was written since", "[adam]", cpu_reference,
                   compiled_gpu) {
  // Each master lies between 1 and the next bf16, nearer to 1. The gradients are 0, so a step moves nothing.
  constexpr double master = 1 + 0x1p-9, next = 1 + 0x1p-7;
  tensor<bfloat16> host = {.param = elements<bfloat16>({1, next, -3, 5}),
                           .grad = std::vector<bfloat16>(4),
                           .master = {master, master, master, NAN},
                           .settings = {.step = 1}};
  const auto after = stepped<TestType>(host);
  CHECK(doubles(after.master) == std::vector<double>{master, next, -3, 5});
  CHECK(doubles(after.param) == std::vector<double>{1, next, -3, 5});
  host.settings.rounding = adam_rounding{.stochastic = true, .tensor_id = 0};
  CHECK(doubles(stepped<TestType>(host).master) == std::vector<double>{master, master, -3, 5});
}

TEMPLATE_TEST_CASE("stochastic rounding is fair, and keyed by seed, step and tensor", "[adam]", cpu_reference,
                   compiled_gpu) {
  constexpr int count = 40'000;
  const auto rounded_up = [](std::uint64_t seed, int tensor_id, int step) {
    auto values = doubles(
        stepped<TestType>(halfway(count, {.stochastic = true, .seed = seed, .tensor_id = tensor_id}, step)).param);
    for (double& value : values) value = (value - 1) * 128;
    REQUIRE(std::ranges::all_of(values, [](double value) { return value == 0 || value == 1; }));
    require_close({mean(values)}, {0.5}, 0, 0.01);
    return values;
  };
  const auto base = rounded_up(1, 0, 1);
  CHECK((rounded_up(1, 0, 1) == base));
  for (auto other : {rounded_up(1, 1, 1), rounded_up(2, 0, 1), rounded_up(1, 0, 2)}) {
    std::ranges::transform(other, base, other.begin(), std::equal_to());
    require_close({mean(other)}, {0.5}, 0, 0.01);
  }
}

TEMPLATE_TEST_CASE("a shard is rounded as it is in the whole tensor", "[adam]", cpu_reference, compiled_gpu) {
  constexpr std::int64_t origin = (std::int64_t{1} << 32) - 2000;
  const auto whole = stepped<cpu_reference>(halfway(5000, {.stochastic = true, .tensor_id = 3, .first_index = origin}));
  auto shard = halfway(3001, {.stochastic = true, .tensor_id = 3, .first_index = origin + 1999});
  shard.misalign = 3;
  const auto after = stepped<TestType>(shard);
  CHECK(same_bits(after.param, {whole.param.begin() + 1999, whole.param.end()}));
}

// A resumed run relies on this pattern staying as it is. It was computed with SplitMix64 in Python.
TEMPLATE_TEST_CASE("the rounding noise is fixed", "[adam]", cpu_reference, compiled_gpu) {
  std::uint32_t pattern = 0;
  for (const bfloat16 value :
       stepped<TestType>(halfway(32, {.stochastic = true, .seed = 5, .tensor_id = 6}, 7)).param) {
    pattern = pattern * 2 + value.bits % 2;
  }
  CHECK(pattern == 0x634d8d42U);
}

TEMPLATE_TEST_CASE("a row that was hidden for long takes a full step only with its own count", "[adam][long]",
                   cpu_reference, compiled_gpu) {
  for (const bool own_counts : {true, false}) {
    harness<TestType> on;
    loaded_tensor loaded(
        on, tensor<float>{.param = {0, 0, 0, 0, 0, 0}, .grad = {1, 1, 1, 1, 1, 1}, .settings = {.row_width = 3}});
    const auto visible = on.input(std::vector<std::uint8_t>{1, 0});
    const auto steps = on.input(std::vector<std::int32_t>{0, 0});
    loaded.args.visible = visible;
    if (own_counts) loaded.args.row_steps = steps;
    for (int step = 1; step <= 10'001; ++step) {
      if (step == 10'001) {
        const auto before = loaded.read();
        CHECK((before.param[3] == 0 && before.exp_avg[4] == 0 && before.exp_avg_sq[5] == 0));
        visible.write({1, 1});
      }
      loaded.args.step = step;
      issue<TestType>(adam_advance_args{.rows = 2, .steps = steps, .visible = visible});
      issue<TestType>(loaded.args);
    }
    CHECK(steps.read() == std::vector<std::int32_t>{10'001, 1});
    require_close(doubles(loaded.param.read(3, 3)), std::vector(3, own_counts ? -1.0e-3 : -3.162e-3), 1e-4, 0);
  }
}

TEST_CASE("a captured step, replayed, gives the bits of direct calls", "[adam]") {
  harness<compiled_gpu> on;
  const tensor<float> host = {.param = std::vector(5000, 0.0F), .grad = std::vector(5000, 1.0F)};
  loaded_tensor loaded(on, host);
  const auto step = on.input(std::vector<std::int32_t>{0});
  loaded.args.scalars.step = step;
  const auto replay = capture([&] {
    issue<compiled_gpu>(adam_advance_args{.rows = 1, .steps = step});
    issue<compiled_gpu>(loaded.args);
  });
  for (int i = 0; i < 10; ++i) replay();
  require_close(doubles(loaded.param.read()), std::vector(5000, -0.01), 1e-6, 0);
  CHECK(loaded.read().has_bits_of(stepped<compiled_gpu>(host, 10)));
}

TEST_CASE("a step reaches elements past 2^31", "[adam][large]") {
  require_gpu(34);
  constexpr std::size_t count = (std::size_t{1} << 31) + 5;
  harness<compiled_gpu> on;
  const auto filled = [&](float value) {
    auto values = on.output<float>(count);
    values.tile(std::vector(1 << 20, value));
    return values;
  };
  const auto param = filled(0);
  on.run(adam_args<float>{
      .count = count, .param = param, .grad = filled(1), .exp_avg = filled(0), .exp_avg_sq = filled(0), .step = 1});
  for (const std::size_t first : {std::size_t{0}, count / 2 - 5, count - 10}) {
    require_close(doubles(param.read(first, 10)), std::vector(10, -1e-3), 1e-6, 0);
  }
}

}  // namespace kernels::support
