// The gradients of seeded networks: on the reference against finite differences, and on the GPU against the reference.
#include <sparse_network/random_networks.hpp>
#include <sparse_network/trainers.hpp>

namespace kernels::support {
namespace {

network_form form_for(int seed) { return {.exact = seed % 2 == 1, .layout = static_cast<weight_layout>(seed % 3)}; }

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// Freezes some parameters, and fixes some statistics.
template <class Trainer>
void bind_at_random(Trainer& model, int seed) {
  random_source random(seed);
  std::vector<norm_mode> norms;
  for (network_parameter& each : model.parameters.list) {
    if (seed % 4 >= 2 && random.chance(0.4)) each.gradient = nullptr;
    if (each.name.ends_with(".running_mean") && random.chance(0.3))
      norms.push_back({each.name.substr(0, each.name.rfind('.')), norm_statistics::running});
  }
  model.bind({.momentum = 0.3, .norms = norms, .input_gradients = true});
}

/// `slope` is the derivative of loss(step) at 0.
void require_slope(double slope, const std::function<double(double)>& loss) {
  constexpr double step = 1e-6;
  const double difference = (loss(step) - loss(-step)) / (2 * step);
  loss(0);
  REQUIRE(std::abs(slope - difference) <= 1e-5 * (1 + std::abs(difference)));
}

std::vector<double> along(std::vector<double> values, const std::vector<double>& direction, double step) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += step * direction[i];
  return values;
}

}  // namespace

TEST_CASE("random networks' gradients match finite differences", "[sparse_network][training]") {
  for (int seed = 0; seed < 84; ++seed) {
    CAPTURE(seed);
    const network_builder layers = random_network(
        seed, 30,
        {.wide = 4, .custom = leaky_step<cpu_reference, double>(), .gates = seed >= 60, .regroups = seed >= 72});
    test_trainer<cpu_reference, double> model(layers, form_for(seed));
    bind_at_random(model, seed);
    const random_input input(seed, 24, 4);
    auto ran = model.forward(input.coords, input.features);
    const auto d_outputs = model.random_gradients(model.results(ran), seed);
    const bool of_input = seed % 7 != 0;
    const auto d_inputs = model.backward(ran, d_outputs, of_input);
    const auto loss = [&](const std::vector<double>& features) {
      const auto found = model.results(model.forward(input.coords, features));
      double sum = 0;
      for (std::size_t i = 0; i < found.size(); ++i) sum += dot(d_outputs[i], found[i].values);
      return sum;
    };
    random_source random(seed);
    if (of_input) {
      const auto direction = random.normal<double>(std::ssize(input.features));
      require_slope(dot(d_inputs[0], direction),
                    [&](double step) { return loss(along(input.features, direction, step)); });
    }
    for (std::size_t i = 0; i < model.parameters.list.size(); ++i) {
      if (model.parameters.list[i].gradient == nullptr) continue;
      INFO(model.parameters.list[i].name);
      const auto values = model.parameters.values[i].read(), direction = random.normal<double>(std::ssize(values));
      require_slope(dot(model.parameters.gradients[i].read(), direction), [&](double step) {
        model.parameters.values[i].write(along(values, direction, step));
        return step == 0 ? 0 : loss(input.features);
      });
    }
  }
}

TEMPLATE_TEST_CASE("bound parameters give what loaded weights give, in every form", "[sparse_network][training]",
                   cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  for (int seed = 0; seed < 12; ++seed) {
    const network_builder layers = random_network(seed, 40, {.wide = 12});
    const weight_layout layout = form_for(seed).layout;
    const example::random_weights weights(layers, 1, layout);
    const random_input input(seed, 35, 6);
    const auto expected =
        test_network<TestType, double>(layers, weights.tensors(), layout).run(input.coords, input.features);
    for (int form = 0; form < 4; ++form) {
      CAPTURE(seed, form);
      test_trainer<TestType, double> model(layers, {.exact = form % 2 == 1, .training = form >= 2, .layout = layout});
      model.bind({.statistics = norm_statistics::running});
      const auto require_expected = [&] {
        const auto found = model.results(model.forward(input.coords, input.features));
        for (std::size_t i = 0; i < found.size(); ++i) require_same_output(found[i], expected[i], 1e-12);
      };
      require_expected();
      if (model.form.training) continue;
      model.parameters.values[0].write(poison<double>(model.parameters.values[0].size()));
      model.on.finish(
          load_weights(model.executor, {.network = &model.net, .tensors = weights.tensors(), .layout = layout}));
      require_expected();
    }
  }
}

TEST_CASE("parameters of the features' own type get the same gradients, rounded", "[sparse_network][training]") {
  for (int seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    const network_builder layers = random_network(seed, 40, {.wide = 12});
    const random_input input(seed, 35, 6);
    test_trainer<cpu_reference, float16, float16> narrow(layers, form_for(seed));
    test_trainer<cpu_reference, float16> wide(layers, form_for(seed));
    for (std::size_t i = 0; i < wide.parameters.values.size(); ++i)
      wide.parameters.values[i].write(elements<float>(doubles(narrow.parameters.values[i].read())));
    require_same_tensors(narrow.step(input.coords, input.features, seed), wide.step(input.coords, input.features, seed),
                         2 * epsilon<float16>);
  }
}

TEMPLATE_TEST_CASE("random networks train as on the reference, with the same bits on any number of streams",
                   "[sparse_network][training]", float16, bfloat16, float, double) {
  require_gpu();
  constexpr bool is_narrow = sizeof(TestType) == 2;
  for (int seed = 0; seed < 26; ++seed) {
    CAPTURE(seed);
    const random_input input(seed, 400);
    const auto step_on = [&]<class Executor>(Executor, int streams) {
      const auto custom = is_narrow ? std::nullopt : std::optional(leaky_step<Executor, TestType>());
      network_form form = form_for(seed);
      form.side_streams = streams;
      test_trainer<Executor, TestType> model(
          random_network(seed, 500,
                         {.smooth = is_narrow, .custom = custom, .gates = seed >= 16, .regroups = seed >= 20}),
          form);
      bind_at_random(model, seed);
      return model.step(input.coords, input.features, seed);
    };
    const values_by_name found = step_on(compiled_gpu{}, 5);
    require_same_tensors(found, step_on(cpu_reference{}, 0), (is_narrow ? 8 : 200) * epsilon<TestType>);
    for (const int streams : {0, 1}) REQUIRE((step_on(compiled_gpu{}, streams) == found));
  }
}

TEST_CASE("a whole U-Net's step has the same bits on every run, and on any number of streams",
          "[sparse_network][training][long]") {
  require_gpu();
  const coordinates coords = shuffled(shell(128));
  const auto features = random_source(1).normal<double>(6 * row_count(coords));
  const network_builder layers =
      example::segmentation_unet({.channels = 6, .grid = {128, 128, 128}, .capacity = row_count(coords)});
  for (const bool exact : {false, true}) {
    const auto step_with = [&](int streams) {
      return test_trainer<compiled_gpu, bfloat16>(layers, {.exact = exact, .side_streams = streams})
          .step(coords, features, 0);
    };
    const values_by_name alone = step_with(0);
    REQUIRE(length_of(alone.at("stem.weight")) > 0);
    for (const int streams : {5, 5, 2}) REQUIRE((step_with(streams) == alone));
  }
}

}  // namespace kernels::support
