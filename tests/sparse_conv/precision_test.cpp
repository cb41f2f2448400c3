// The tensor cores truncate. Neither long sums nor TF32 may turn that into a bias.
#include <bit>
#include <numeric>

#include <sparse_conv/backward/gradients.hpp>

namespace kernels::support {
namespace {

/// By what share `actual` is larger than `expected`, on the whole.
double bias_of(const std::vector<double>& actual, const std::vector<double>& expected) {
  return std::inner_product(actual.begin(), actual.end(), expected.begin(), 0.0) /
             std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0) -
         1;
}

double relative_rms(const std::vector<double>& actual, const std::vector<double>& expected) {
  const auto squared_error = [](double a, double b) { return (a - b) * (a - b); };
  return std::sqrt(std::inner_product(actual.begin(), actual.end(), expected.begin(), 0.0, std::plus{}, squared_error) /
                   std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0));
}

template <class T>
array<compiled_gpu, T> repeated_to(const std::vector<T>& period, std::int64_t size) {
  array<compiled_gpu, T> all(static_cast<std::size_t>(size));
  all.tile(period);
  return all;
}

}  // namespace

TEMPLATE_TEST_CASE("a weight gradient over millions of positive rows does not drift", "[sparse_conv][large]", float16,
                   float) {
  require_gpu(16);
  constexpr int period = 61, taps = 27, rows = period * 32'768;
  random_source random(1);
  std::vector<std::int32_t> map(std::size_t{rows} * taps);
  for (std::size_t i = 0; i < map.size(); ++i) map[i] = static_cast<std::int32_t>(i / taps);
  const array<compiled_gpu, std::int32_t> neighbors(map);
  for (const int channels : {16, 64, 256}) {
    std::vector<TestType> values(std::size_t{period} * channels);
    for (TestType& value : values) value = round_to<TestType>(random.between(500, 1500) / 1000.0);
    std::vector<double> expected(std::size_t{1} * channels * taps * channels);
    for (std::size_t i = 0; i < expected.size(); ++i) {
      for (int r = 0; r < period; ++r) {
        expected[i] += 32'768.0 * to_compute(values[r * channels + i / taps / channels]) *
                       to_compute(values[r * channels + i % channels]);
      }
    }
    const auto factor = repeated_to(values, std::int64_t{rows} * channels);
    for (const sparse_conv_path path :
         weight_paths_for<compiled_gpu>(backward_problem<TestType>{{}, channels, channels})) {
      CAPTURE(channels, to_string(path));
      harness<compiled_gpu> on;
      const auto d_weight = on.output<float>(std::ssize(expected));
      on.run(sparse_conv_backward_args<TestType, float>{.in_rows = rows,
                                                        .out_rows = rows,
                                                        .in_channels = channels,
                                                        .out_channels = channels,
                                                        .taps = taps,
                                                        .input = factor,
                                                        .d_output = factor,
                                                        .neighbors = neighbors,
                                                        .d_weight = d_weight,
                                                        .force_weight_path = path});
      require_close(doubles(d_weight.read()), expected, 5e-5, 0);
    }
  }
}

TEST_CASE("an infinity stays one in a long weight gradient", "[sparse_conv][long]") {
  require_gpu();
  row_pairs map = {20'000, 27, std::vector<std::int32_t>(std::size_t{20'000} * 27)};
  for (std::size_t i = 0; i < map.neighbors.size(); ++i) map.neighbors[i] = static_cast<std::int32_t>(i / 27);
  backward_problem<float16, float> host = {.map = map, .in_channels = 256, .out_channels = 128, .plan = planning::none};
  host.input.assign(std::size_t{20'000} * 256, round_to<float16>(1.0));
  host.d_output.assign(std::size_t{20'000} * 128, round_to<float16>(1.0));
  host.d_output[0] = round_to<float16>(HUGE_VAL);
  loaded_backward<compiled_gpu, float16, float> loaded(host);
  loaded.args.d_input = nullptr;
  std::vector<double> expected(std::size_t{128} * 27 * 256, 20'000);
  std::fill_n(expected.begin(), 27 * 256, HUGE_VAL);
  CHECK((loaded.run().d_weight == expected));
}

TEST_CASE("float keeps its precision on every path, over its whole range", "[sparse_conv][long]") {
  require_gpu();
  random_source random(3);
  const auto usual = random_layer<float>(random, shell(12), 256, 72);
  for (const int exponent : {0, 120, -120}) {
    auto host = usual;
    host.bias.clear();
    host.force.split_k = 1;
    for (float& value : host.input) value = std::ldexp(value, exponent);
    for (float& value : host.weight) value = std::ldexp(value, -exponent);
    const auto expected = output_of<cpu_reference>(host);
    for (const sparse_conv_path path : paths_for<compiled_gpu>(host)) {
      host.force.path = path;
      CAPTURE(exponent, to_string(path));
      CHECK(relative_rms(output_of<compiled_gpu>(host), expected) < 1.5e-6);
    }
  }
}

TEST_CASE("float gradients keep their precision on every path, over its whole range", "[sparse_conv][long]") {
  require_gpu();
  random_source random(5);
  const auto usual = random_backward<float>(random, submanifold_pairs(shell(24)), 40, 136);
  for (const int exponent : {0, 110, -110}) {
    auto host = usual;
    for (float& value : host.d_output) value = std::ldexp(value, exponent);
    for (float& value : host.input) value = std::ldexp(value, -exponent);
    for (float& value : host.weight) value = std::ldexp(value, -exponent);
    const gradients expected = gradients_of<cpu_reference>(host);
    for (const sparse_conv_path path : weight_paths_for<compiled_gpu>(host)) {
      CAPTURE(exponent, to_string(path));
      host.weight_path = path;
      const gradients actual = gradients_of<compiled_gpu>(host);
      CHECK(relative_rms(actual.d_input, expected.d_input) < 1.5e-6);
      CHECK(relative_rms(actual.d_weight, expected.d_weight) < 1.5e-6);
    }
  }
}

// The reference would take hours here, so the GPU's double stands in for it. `--success` prints the errors.
TEST_CASE("float keeps its precision on a scan at 256 channels", "[sparse_conv][scans][long]") {
  require_gpu(8);
  const coordinates coords = required_voxel_set("spot_256");
  random_source random(6);
  const row_pairs map = {static_cast<int>(row_count(coords)), 27, map_of<compiled_gpu>(coords).neighbors, true};
  const auto host = random_backward<float>(random, map, 256, 256);
  const backward_problem<double> exact = {
      map, 256, 256, doubles(host.input), doubles(host.weight), doubles(host.d_output)};
  const auto layer_of = [&]<class T>(const backward_problem<T>& problem) {
    return layer<T>{map.in_rows, 256, 256, 27, map.neighbors, problem.input, problem.weight};
  };
  const auto output = output_of<compiled_gpu>(layer_of(exact));
  const gradients expected = gradients_of<compiled_gpu>(exact);
  for (const sparse_conv_path path : weight_paths_for<compiled_gpu>(host)) {
    CAPTURE(to_string(path));
    auto forward = layer_of(host);
    forward.force.path = path;
    loaded_backward<compiled_gpu, float> backward(host);
    backward.args.force.path = backward.args.force_weight_path = path;
    const gradients actual = backward.run();
    CHECK(relative_rms(output_of<compiled_gpu>(forward), output) < 1.5e-6);
    CHECK(relative_rms(actual.d_input, expected.d_input) < 1.5e-6);
    CHECK(relative_rms(actual.d_weight, expected.d_weight) < 1.5e-6);
  }
}

TEST_CASE("a float weight gradient keeps its largest value, its infinities and every NaN", "[sparse_conv]") {
  require_gpu();
  constexpr float largest = std::numeric_limits<float>::max();
  const std::vector<float> specials = {largest, -HUGE_VALF, std::bit_cast<float>(0x7f800001U), 1};
  for (const bool in_input : {false, true}) {
    backward_problem<float> host = {
        .map = {1, 1, {0}}, .in_channels = in_input ? 4 : 1, .out_channels = in_input ? 1 : 4};
    host.input = in_input ? specials : std::vector<float>{1};
    host.d_output = in_input ? std::vector<float>{1} : specials;
    host.weight.assign(4, 0);
    for (const sparse_conv_path path : weight_paths_for<compiled_gpu>(host)) {
      CAPTURE(in_input, to_string(path));
      host.weight_path = path;
      const auto actual = gradients_of<compiled_gpu>(host).d_weight;
      CHECK(std::abs(actual[0] / largest - 1) < 1e-6);
      CHECK(actual[1] == -HUGE_VAL);
      CHECK(std::isnan(actual[2]));
      CHECK(actual[3] == 1);
    }
  }
}

TEST_CASE("float keeps its largest value, its infinities and every NaN on every path", "[sparse_conv]") {
  require_gpu();
  constexpr float largest = std::numeric_limits<float>::max();
  const std::vector<float> specials = {largest, -HUGE_VALF, std::bit_cast<float>(0x7f800001U), 1};
  random_source random(4);
  auto host = random_layer<float>(random, {0, 1, 2, 3}, 4, 1, 32, 1);
  host.bias.clear();
  std::ranges::fill(host.input, 0.0F);
  std::ranges::fill(host.weight, 1.0F);
  for (std::size_t row = 0; row < specials.size(); ++row) host.input[row * 32] = specials[row];
  for (const sparse_conv_path path : paths_for<compiled_gpu>(host)) {
    CAPTURE(to_string(path));
    host.force.path = path;
    const auto actual = output_of<compiled_gpu>(host);
    CHECK(std::abs(actual[0] / largest - 1) < 1e-6);
    CHECK(actual[1] == -HUGE_VAL);
    CHECK(std::isnan(actual[2]));
    CHECK(actual[3] == 1);
  }
}

TEST_CASE("TF32 shrinks neither the output nor the gradients", "[sparse_conv]") {
  require_gpu();
  random_source random(2);
  const row_pairs map = submanifold_pairs(shell(16));
  for (const int channels : {64, 256}) {
    auto forward = random_layer<float>(random, map.neighbors, map.in_rows, map.taps, 128, channels);
    forward.bias.clear();
    forward.allow_tf32 = true;
    const auto expected = output_of<cpu_reference>(forward);
    for (const sparse_conv_path path : paths_for<compiled_gpu>(forward)) {
      CAPTURE(channels, to_string(path));
      forward.force.path = path;
      CHECK(std::abs(bias_of(output_of<compiled_gpu>(forward), expected)) < 5e-5);
    }
  }
  auto backward = random_backward<float>(random, map, 64, 64);
  backward.allow_tf32 = true;
  const gradients actual = gradients_of<compiled_gpu>(backward);
  const gradients expected = gradients_of<cpu_reference>(backward);
  CHECK(std::abs(bias_of(actual.d_input, expected.d_input)) < 5e-5);
  CHECK(std::abs(bias_of(actual.d_weight, expected.d_weight)) < 5e-5);
}

}  // namespace kernels::support
