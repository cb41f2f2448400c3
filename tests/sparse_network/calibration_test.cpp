// Networks with layers in 8 bits, and calibrate_network, which makes them.
#include <catch2/generators/catch_generators.hpp>

#include <sparse_network/random_networks.hpp>

namespace kernels::support {
namespace {

template <class Executor>
void require_precision(precision wanted) {
  if constexpr (is_gpu<Executor>) {
    require_gpu();
    if (!(wanted == precision::int8 ? this_gpu().has_mma : this_gpu().has_e4m3))
      skip("no such codes: older than sm_80 or sm_89");
  }
}

template <class Executor, class T>
struct calibrating {
  harness<Executor> on;
  std::vector<calibration_input<T>> inputs;
  calibrated_network result;
  calibrate_network_args<T> args;

  calibrating(const network_builder& layers, std::span<const named_tensor> tensors, precision wanted,
              const std::vector<random_input>& given) {
    for (const random_input& each : given) {
      inputs.push_back({.rows = row_count(each.coords),
                        .coords = on.input(each.coords),
                        .features = on.input(elements<T>(each.features))});
    }
    args = calibrate_network_args<T>{.builder = &layers,
                                     .tensors = tensors,
                                     .precision = wanted,
                                     .inputs = inputs,
                                     .allocate = allocate<Executor>,
                                     .result = &result};
  }

  status run() { return calibrate_network<T>(make_executor<Executor>({}), args); }

  [[nodiscard]] std::vector<std::string> coded_layers() const {
    std::vector<std::string> names;
    for (const calibrated_layer& layer : result.layers) {
      if (layer.precision != precision::full) names.push_back(layer.name);
    }
    return names;
  }
};

double relative_error(const std::vector<found_output>& found, const std::vector<found_output>& expected) {
  double worst = 0;
  for (std::size_t output = 0; output < expected.size(); ++output) {
    REQUIRE(found[output].coords == expected[output].coords);
    double error = 0, size = 1e-300;
    for (std::size_t i = 0; i < expected[output].values.size(); ++i) {
      error += std::pow(found[output].values[i] - expected[output].values[i], 2);
      size += std::pow(expected[output].values[i], 2);
    }
    REQUIRE(std::isfinite(error));
    worst = std::max(worst, std::sqrt(error / size));
  }
  return worst;
}

/// A stem, a residual block, a way down and up again, and a concatenation.
network_builder wide_unet(int width = 128) {
  const auto unit = [&](const std::string& name, const conv_window& window = {}) {
    conv_layer layer = example::unit(name, width, window);
    layer.kernel = size3{3, 3, 1};
    return layer;
  };
  network_builder b;
  const auto x =
      b.conv(b.input({.channels = in_channels, .grid = {8, 8, 8}, .capacity = 100, .batches = 2}), unit("stem"));
  conv_layer second = unit("second");
  second.residual = x;
  const auto y = b.conv(b.conv(x, unit("first")), second);
  const auto up = b.inverse_conv(b.conv(y, unit("down", halving)), unit("up"));
  b.output(b.conv(b.concat({up, y}), {.name = "head", .out_channels = 5, .kernel = {3, 1, 1}, .bias = true}));
  return b;
}

const std::vector<std::string> all_but_stem = {"first", "second", "down", "up", "head"};

}  // namespace

TEMPLATE_TEST_CASE("a layer in 8 bits rounds its input by its scales", "[sparse_network][quantized]", cpu_reference,
                   compiled_gpu) {
  require_precision<TestType>(precision::int8);
  network_builder b;
  const auto x = b.input({.channels = 2, .grid = {4}, .capacity = 2});
  b.output(b.linear(x, {.name = "l", .out_channels = 2, .residual = x, .precision = precision::int8}));
  given_weights given;
  const std::int8_t codes[] = {1, 2, -3, 4};
  given.tensors.push_back({"l.weight", tensor_type::int8, {2, 2}, codes});
  given.add("l.weight_scale", {2}, {10, 100});
  given.add("l.input_scale", {2}, {0.5, 2});
  given.add("l.bias", {2}, {1000, 0});
  test_network<TestType, float> net(b, given.tensors);
  // The codes are 3 and 2, and 127 and 0. The residual is read from them too.
  const coordinates coords = {0, 0, 0, 0, 0, 1, 0, 0};
  CHECK(net.run(coords, {1.4, 4.5, 99, 0.9})[0].values == std::vector<double>{1071.5, -96, 2333.5, -38100});
  CHECK(std::isnan(net.run(coords, {1, 1, NAN, 1})[0].values[0]));
  CHECK(net.run(coords, {0, 0, 0, 0})[0].values == std::vector<double>{1000, 0, 1000, 0});

  const auto load = [&] { return load_weights(net.executor, {.network = &net.net, .tensors = given.tensors}); };
  given.values[1][0] = 0;
  require_failure(load(), "'l.input_scale' has a value that is not positive");
  given.tensors[0].type = tensor_type::float32;
  require_failure(load(), "'l.weight' must be int8");
  require_failure(bind_parameters(net.executor, {.network = &net.net}), "has layers in 8 bits");
  network<float> other;
  require_failure(build_network(net.executor, {.builder = &b, .network = &other, .training = true}), "not in 8 bits");
  network<double> wider;
  require_failure(build_network(net.executor, {.builder = &b, .network = &wider}), "float16, bfloat16 or float");
  b.linear(x, {.name = "m", .out_channels = 2, .precision = precision::fp8});
  require_failure(b.result(), "that of the network's other layers");
}

TEST_CASE("readers of a tensor must agree on its scales", "[sparse_network][quantized]") {
  network_builder b;
  const auto x = b.input({.channels = 1, .grid = {4}, .capacity = 2});
  given_weights given;
  const std::int8_t one = 1;
  for (const std::string name : {"a", "b"}) {
    b.output(b.linear(x, {.name = name, .out_channels = 1, .precision = precision::int8}), name);
    given.tensors.push_back({name + ".weight", tensor_type::int8, {1, 1}, &one});
    given.add(name + ".weight_scale", {1}, {1});
    given.add(name + ".input_scale", {1}, {name == "a" ? 1.0 : 2});
  }
  test_network<cpu_reference, float> net(b);
  require_failure(load_weights(net.executor, {.network = &net.net, .tensors = given.tensors}),
                  "'b.input_scale' differs from that of another layer");
}

TEMPLATE_TEST_CASE("codes pass through residuals and concatenation", "[sparse_network][quantized][long]", cpu_reference,
                   compiled_gpu) {
  const precision wanted = GENERATE(precision::int8, precision::fp8);
  require_precision<TestType>(wanted);
  const network_builder layers = wide_unet();
  const example::random_weights weights(layers);
  const random_input input(1, 60, 8), unseen(3, 60, 8);
  calibrating<TestType, float16> calibration(layers, weights.tensors(), wanted, {input, {2, 90, 8}});
  calibration.args.max_error = 0.2;
  std::int64_t trials = 0, foreseen = 0;
  calibration.args.progress = [&](std::int64_t done, std::int64_t all) {
    REQUIRE(done == ++trials);
    foreseen = all;
  };
  calibration.on.finish(calibration.run());
  CHECK(trials == foreseen);
  CHECK(calibration.coded_layers() == all_but_stem);
  CHECK(std::string(calibration.result.layers[0].reason) == "would not be faster");
  const double usual = wanted == precision::int8 ? 0.015 : 0.06;
  CHECK(calibration.result.error > usual / 4);
  CHECK(calibration.result.error < usual * 1.5);

  test_network<TestType, float16> full(layers, weights.tensors());
  test_network<TestType, float16> coded(calibration.result.builder, calibration.result.tensors);
  CHECK(std::ranges::count_if(coded.step_names(), [](const auto& name) { return name.starts_with("codes of "); }) == 1);
  CHECK(relative_error(coded.run(unseen.coords, unseen.features), full.run(unseen.coords, unseen.features)) <
        3 * usual);
}

TEST_CASE("calibration gives layers back until it meets its budget", "[sparse_network][quantized][long]") {
  const network_builder layers = wide_unet();
  const example::random_weights weights(layers);
  const random_input input(1, 40, 8);
  calibrating<cpu_reference, float> calibration(layers, weights.tensors(), precision::fp8, {input});
  const auto expected = test_network<cpu_reference, float>(layers, weights.tensors()).run(input.coords, input.features);
  std::size_t last = all_but_stem.size();
  for (const double budget : {0.02, 0.0}) {
    calibration.args.max_error = budget;
    calibration.on.finish(calibration.run());
    const calibrated_network& made = calibration.result;
    const auto found = test_network<cpu_reference, float>(made.builder, made.tensors).run(input.coords, input.features);
    CHECK(std::abs(relative_error(found, expected) - made.error) < 1e-6);
    CHECK(made.error <= budget);
    const std::size_t count = calibration.coded_layers().size();
    CHECK(count < std::exchange(last, count));
    CHECK((count > 0) == (budget > 0));
    CHECK(std::ranges::count(made.layers, std::string("would cost too much accuracy"), &calibrated_layer::reason) > 0);
  }
}

TEST_CASE("a channel that is 50 times as large costs no accuracy", "[sparse_network][quantized][long]") {
  const network_builder layers = wide_unet();
  const example::random_weights weights(layers);
  std::vector<named_tensor> tensors = weights.tensors();
  const auto error = [&] {
    calibrating<cpu_reference, float> calibration(layers, tensors, precision::int8, {{1, 40, 8}});
    calibration.on.finish(calibration.run());
    CHECK(calibration.coded_layers() == all_but_stem);
    return calibration.result.error;
  };
  const double even = error();
  std::deque<std::vector<float>> scaled;
  for (named_tensor& tensor : tensors) {
    const bool reads = tensor.name == "second.weight";
    if (!reads && tensor.name != "first.norm.weight" && tensor.name != "first.norm.bias") continue;
    const auto* data = static_cast<const float*>(tensor.data);
    std::vector<float>& values = scaled.emplace_back(data, data + (reads ? 128 * 9 * 128 : 128));
    for (std::size_t i = 7; i < values.size(); i += 128) values[i] *= reads ? 0.02F : 50;
    tensor.data = values.data();
  }
  CHECK(error() < 1.1 * even);
}

TEMPLATE_TEST_CASE("random networks stay within the budget in 8 bits", "[sparse_network][quantized][long]",
                   cpu_reference, compiled_gpu) {
  std::size_t coded = 0;
  for (int seed = 0; seed < (is_gpu<TestType> ? 40 : 14); ++seed) {
    CAPTURE(seed);
    const precision wanted = seed % 2 == 0 ? precision::int8 : precision::fp8;
    require_precision<TestType>(wanted);
    const network_builder layers = random_network(seed, 60, {.wide = seed % 3 == 0 ? 67 : 72, .gates = seed % 4 == 0});
    const example::random_weights weights(layers);
    const random_input input(seed, 50, 6);
    calibrating<TestType, float> calibration(layers, weights.tensors(), wanted, {input});
    calibration.on.finish(calibration.run());
    coded += calibration.coded_layers().size();
    const calibrated_network& made = calibration.result;
    const auto run = [&]<class Executor>(Executor, const network_builder& builder, const auto& tensors) {
      return test_network<Executor, float>(builder, tensors).run(input.coords, input.features);
    };
    const auto found = run(TestType{}, made.builder, made.tensors);
    REQUIRE(relative_error(found, run(cpu_reference{}, layers, weights.tensors())) <= default_max_error);
    if (is_gpu<TestType>) REQUIRE(relative_error(found, run(cpu_reference{}, made.builder, made.tensors)) < 0.02);
  }
  CHECK(coded >= 5);
}

TEST_CASE("any layers of a random network can have 8 bits", "[sparse_network][quantized][long]") {
  using namespace detail::sparse_network;
  for (int seed = 0; seed < 40; ++seed) {
    CAPTURE(seed);
    const network_builder layers = random_network(seed, 40, {.wide = 16, .regroups = seed % 4 == 0});
    const example::random_weights weights(layers);
    network_builder coded = layers;
    graph& net = builder_access::graph_of(coded);
    random_source random(seed);
    for (node& layer : net.nodes) {
      if (layer.multiplies() && layer.groups == 1 && !layer.name.starts_with("tied") && random.chance(0.8))
        layer.precision = precision::fp8;
    }
    // With scales of 1, e4m3 keeps four bits of every usual value.
    std::vector<named_tensor> tensors = network_tensors(coded);
    const std::vector<float> ones(200, 1), small(200, 0x1p-6F);
    std::deque<std::vector<detail::code>> codes;
    for (named_tensor& tensor : tensors) {
      const auto given = std::ranges::find(weights.tensors(), tensor.name, &named_tensor::name);
      tensor.data = given != weights.tensors().end() ? given->data
                                                     : (tensor.name.ends_with("weight_scale") ? small : ones).data();
      if (tensor.type == tensor_type::float32) continue;
      auto& own =
          codes.emplace_back(std::reduce(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies()));
      for (std::size_t i = 0; i < own.size(); ++i)
        own[i] = detail::nearest_code(tensor.type, 64 * static_cast<const float*>(tensor.data)[i]);
      tensor.data = own.data();
    }
    const random_input input(seed, 40, 6);
    REQUIRE(relative_error(
                test_network<cpu_reference, float>(coded, tensors).run(input.coords, input.features),
                test_network<cpu_reference, float>(layers, weights.tensors()).run(input.coords, input.features)) <
            0.25);
  }
}

TEST_CASE("calibration names what is wrong with its inputs", "[sparse_network][quantized]") {
  const network_builder layers = wide_unet(40);
  const example::random_weights weights(layers);
  const auto failure = [&](const std::vector<random_input>& inputs) {
    calibrating<cpu_reference, float16> calibration(layers, weights.tensors(), precision::int8, inputs);
    const status outcome = calibration.run();
    CHECK(calibration.result.layers.empty());
    return outcome;
  };
  random_input bad(2, 10, 8);
  require_failure(failure({}), "inputs must not be empty");
  require_failure(failure({{1, 0}}), "inputs have no rows");
  bad.features[4] = NAN;
  require_failure(failure({{1, 10, 8}, bad}), "inputs[1]: a value is not finite in its features");
  bad = random_input(2, 90, 3);
  for (double& value : bad.features) value = std::copysign(65000, value);
  require_failure(failure({bad}), "inputs[0]: a value is not finite after 'stem.norm'");
}

}  // namespace kernels::support
