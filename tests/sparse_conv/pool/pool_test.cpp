#include <limits>
#include <numeric>

#include <sparse_conv/backward/gradients.hpp>

namespace kernels::support {
namespace {

struct pooled {
  std::vector<double> output, d_input;
  std::vector<std::int32_t> chosen_taps;
};

template <class T>
struct pool_problem {
  row_pairs map;
  pooling kind = pooling::max;
  int channels = 1;
  std::vector<T> input = {}, d_output = {};
  int padding = 0, misalign = 0;
  std::optional<int> in_count = {}, out_count = {};
  bool all_ties = false;  ///< without padding
};

template <class Executor, class T>
pooled pool(const pool_problem<T>& host) {
  harness<Executor> on;
  const row_pairs& map = host.map;
  const std::int64_t channels = host.channels;
  const std::int64_t stride = channels + host.padding;
  const auto output = on.template output<T>(map.out_rows() * stride, host.misalign);
  const auto d_input = on.template output<T>(map.in_rows * stride, host.misalign);
  const auto chosen = on.template output<std::int32_t>(host.kind == pooling::max ? map.out_rows() * channels : 0);
  const sparse_pool_forward_args<T> forward = {
      .in_rows = map.in_rows,
      .out_rows = map.out_rows(),
      .channels = channels,
      .taps = map.taps,
      .kind = host.kind,
      .input = on.input(padded(host.input, channels, host.padding), host.misalign),
      .neighbors = on.input(map.neighbors),
      .output = output,
      .chosen_taps = chosen,
      .input_stride = stride,
      .output_stride = stride,
      .in_count = on.count(host.in_count),
      .out_count = on.count(host.out_count)};
  on.run(forward);
  on.run(sparse_pool_backward_args<T>{
      .in_rows = map.in_rows,
      .out_rows = map.out_rows(),
      .channels = channels,
      .taps = map.taps,
      .kind = host.kind,
      .d_output = on.input(padded(host.d_output, channels, host.padding), host.misalign),
      .neighbors = forward.neighbors,
      .transposed = on.input(transposed_map<cpu_reference>(map.neighbors, map.in_rows, map.taps)),
      .chosen_taps = host.all_ties ? nullptr : chosen.data(),
      .d_input = d_input,
      .d_output_stride = stride,
      .d_input_stride = stride,
      .in_count = forward.in_count,
      .out_count = forward.out_count,
      .input = host.all_ties ? forward.input : nullptr,
      .output = host.all_ties ? output.data() : nullptr});
  const auto rows_of = [&](const array<Executor, T>& matrix, int rows) {
    return doubles(written_part(unpadded(matrix.read(), channels, host.padding), rows * channels));
  };
  return {rows_of(output, host.out_count.value_or(map.out_rows())),
          rows_of(d_input, host.in_count.value_or(map.in_rows)), chosen.read()};
}

}  // namespace

TEMPLATE_TEST_CASE("pooling counts only the neighbours that exist", "[sparse_conv]", cpu_reference, compiled_gpu) {
  pool_problem<float> host = {
      .map = row_pairs{3, 3, {0, 1, -1, 1, -1, 2, -1, 7, -1}}, .input = {-4, -2, -2}, .d_output = {10, 6, 1}};
  const pooled most = pool<TestType>(host);
  CHECK(most.output == std::vector<double>{-2, -2, 0});
  CHECK(most.chosen_taps == std::vector{1, 0, -1});
  CHECK(most.d_input == std::vector<double>{0, 16, 0});
  host.all_ties = true;
  CHECK(pool<TestType>(host).d_input == std::vector<double>{0, 16, 6});
  host.all_ties = false;
  host.kind = pooling::average;
  const pooled mean = pool<TestType>(host);
  CHECK(mean.output == std::vector<double>{-3, -2, 0});
  CHECK(mean.d_input == std::vector<double>{5, 8, 3});
}

TEMPLATE_TEST_CASE("max pooling passes NaN and minus infinity on", "[sparse_conv]", cpu_reference, compiled_gpu) {
  constexpr float nan = std::numeric_limits<float>::quiet_NaN();
  constexpr float lowest = -std::numeric_limits<float>::infinity();
  const pooled most = pool<TestType>(pool_problem<float>{
      .map = row_pairs{4, 3, {0, 1, 2, -1, 3, -1}}, .input = {1, nan, 5, lowest}, .d_output = {1, 2}});
  CHECK((std::isnan(most.output[0]) && most.output[1] == lowest));
  CHECK(most.d_input == std::vector<double>{0, 1, 0, 2});
}

// Once its choices are made, pooling is linear in its input.
TEMPLATE_TEST_CASE("pooling's gradient is its adjoint", "[sparse_conv]", cpu_reference, compiled_gpu) {
  random_source random(1);
  for (int trial = 0; trial < 8; ++trial) {
    const row_pairs map = random_pairs(random, 60);
    const pool_problem<double> host = {map, static_cast<pooling>(trial % 2), 3, random.normal<double>(map.in_rows * 3),
                                       random.normal<double>(map.out_rows() * 3)};
    const pooled found = pool<TestType>(host);
    require_close({std::inner_product(host.input.begin(), host.input.end(), found.d_input.begin(), 0.0)},
                  {std::inner_product(host.d_output.begin(), host.d_output.end(), found.output.begin(), 0.0)}, 0,
                  1e-11);
  }
}

TEMPLATE_TEST_CASE("random pooling matches the reference", "[sparse_conv][long]", float16, bfloat16, float, double) {
  require_gpu();
  random_source random(2);
  for (int trial = 0; trial < 12; ++trial) {
    const row_pairs map = random_pairs(random, random.between(1, 300));
    const int granule = trial % 4 < 2 ? 8 : 1;
    pool_problem<TestType> host = {map, static_cast<pooling>(trial % 2), granule * random.between(1, 19)};
    host.input = random.normal<TestType>(map.in_rows * host.channels);
    host.d_output = random.normal<TestType>(map.out_rows() * host.channels);
    host.padding = granule * random.between(0, 2);
    host.misalign = granule * random.between(0, 2);
    if (trial % 3 == 0) {
      host.in_count = random.between(0, map.in_rows);
      host.out_count = random.between(0, map.out_rows());
    }
    const pooled actual = pool<compiled_gpu>(host);
    const pooled expected = pool<cpu_reference>(host);
    CHECK((actual.chosen_taps == expected.chosen_taps));
    require_matches<TestType>(actual.output, expected.output);
    require_matches<TestType>(actual.d_input, expected.d_input);
  }
}

TEMPLATE_TEST_CASE("pooling names a bad argument and writes nothing", "[sparse_conv]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto values = on.input(std::vector<float>(4));
  const auto map = on.input(std::vector<std::int32_t>{0, 1});
  const auto result = on.template output<float>(4);
  const auto chosen = on.template output<std::int32_t>(4);
  const auto forward = on.refusals_of(sparse_pool_forward_args<float>{
      .in_rows = 2, .out_rows = 2, .channels = 2, .taps = 1, .input = values, .neighbors = map, .output = result});
  forward("channels", [](auto& args) { args.channels = integer(); });
  forward("taps", [](auto& args) { args.taps = 0; });
  forward("kind", [](auto& args) { args.kind = detail::bit_cast<pooling>(2); });
  forward("input_stride", [](auto& args) { args.input_stride = 1; });
  forward("output", [](auto& args) { args.input = args.output; });
  forward("chosen_taps", [&](auto& args) {
    args.kind = pooling::average;
    args.chosen_taps = chosen;
  });
  const auto backward = on.refusals_of(sparse_pool_backward_args<float>{.in_rows = 2,
                                                                        .out_rows = 2,
                                                                        .channels = 2,
                                                                        .taps = 1,
                                                                        .d_output = values,
                                                                        .neighbors = map,
                                                                        .transposed = map,
                                                                        .chosen_taps = chosen,
                                                                        .d_input = result});
  backward("out_rows", [](auto& args) { args.out_rows = -1; });
  backward("transposed", [](auto& args) { args.transposed = nullptr; });
  backward("chosen_taps", [](auto& args) { args.chosen_taps = nullptr; });
  backward("d_input", [](auto& args) { args.d_output = args.d_input; });
}

}  // namespace kernels::support
