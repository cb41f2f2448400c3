#include <numeric>

#include <support/compare.hpp>
#include <support/segments.hpp>

namespace kernels::support {
namespace {

template <class T>
struct sample_problem {
  int samples, channels, group_channels;
  std::vector<std::int32_t> sample_of;
  std::vector<T> input, d_output;
  std::vector<compute_t<T>> gamma = {}, beta = {};
  double eps = 1e-5;
  int padding = 0;
  std::optional<int> count = {};
};

/// The output, and the gradients of the input, of gamma and of beta.
template <class Executor, class T>
std::vector<std::vector<double>> normalised_samples(const sample_problem<T>& host) {
  harness<Executor> on;
  const std::int64_t channels = host.channels, stride = channels + host.padding, rows = std::ssize(host.sample_of);
  const auto output = on.template output<T>(rows * stride), d_input = on.template output<T>(rows * stride);
  const auto d_gamma = on.template output<compute_t<T>>(channels), d_beta = on.template output<compute_t<T>>(channels);
  const sample_norm_forward_args<T> forward = {.segments = listed(on, host.sample_of, host.samples, host.count),
                                               .channels = channels,
                                               .group_channels = host.group_channels,
                                               .input = on.input(padded(host.input, channels, host.padding)),
                                               .gamma = on.input(host.gamma),
                                               .beta = on.input(host.beta),
                                               .eps = host.eps,
                                               .output = output,
                                               .saved = on.template output<compute_t<T>>(2 * channels * host.samples),
                                               .input_stride = stride,
                                               .output_stride = stride};
  on.run(forward);
  on.run(sample_norm_backward_args<T>{.segments = forward.segments,
                                      .channels = channels,
                                      .group_channels = host.group_channels,
                                      .d_output = on.input(padded(host.d_output, channels, host.padding)),
                                      .input = forward.input,
                                      .gamma = forward.gamma,
                                      .saved = forward.saved,
                                      .d_input = d_input,
                                      .d_gamma = d_gamma,
                                      .d_beta = d_beta,
                                      .d_output_stride = stride,
                                      .input_stride = stride,
                                      .d_input_stride = stride});
  const auto rows_of = [&](const array<Executor, T>& matrix) {
    return doubles(written_part(unpadded(matrix.read(), channels, host.padding), host.count.value_or(rows) * channels));
  };
  return {rows_of(output), rows_of(d_input), doubles(d_gamma.read()), doubles(d_beta.read())};
}

/// Its mean is far from 0.
template <class T>
sample_problem<T> random_samples(int seed, int rows) {
  random_source random(seed);
  const int samples = random.one_of({2, 4, 9}), group = random.one_of({1, 1, 3, 8});
  const int channels = group * random.one_of({1, 4, 8});
  std::vector<double> input = random.normal<double>(std::int64_t{rows} * channels);
  for (double& value : input) value += 30;
  return {samples,
          channels,
          group,
          random_segments(random, rows, samples),
          elements<T>(input),
          random.normal<T>(std::ssize(input)),
          random.normal<compute_t<T>>(seed % 3 == 0 ? 0 : channels),
          random.normal<compute_t<T>>(seed % 4 == 0 ? 0 : channels),
          0.1,
          random.one_of({0, 0, 3}),
          random.chance(0.3) ? std::optional(random.between(0, rows)) : std::nullopt};
}

}  // namespace

TEMPLATE_TEST_CASE("each sample has statistics of its own, by channel or by group", "[sparse_norm]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  sample_problem<double> host = {
      3, 2, 1, {0, 2, -1, 0, 2}, {1, 4, 0, 0, 9, 9, 7, 4, 6, 6}, std::vector<double>(10), {2, 1}, {0, 10}, 16};
  require_close(normalised_samples<TestType>(host)[0], {-1.2, 10, -1.2, 9.4, 0, 0, 1.2, 10, 1.2, 10.6}, 1e-14, 1e-14);
  host.group_channels = 2;
  host.input[1] = 1;
  host.input[7] = 7;
  require_close(normalised_samples<TestType>(host)[0], {-1.2, 9.4, -1.2, 9.4, 0, 0, 1.2, 10.6, 1.2, 10.6}, 1e-14,
                1e-14);
}

TEST_CASE("the sample norm's gradients match finite differences", "[sparse_norm]") {
  for (int seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    const auto host = random_samples<double>(seed, 20);
    const auto found = normalised_samples<cpu_reference>(host);
    const auto fields = {&sample_problem<double>::input, &sample_problem<double>::gamma, &sample_problem<double>::beta};
    for (std::size_t i = 1; const auto field : fields) {
      const std::vector<double>& gradient = found[i++];
      const auto direction = random_source(seed).normal<double>(std::min(gradient.size(), (host.*field).size()));
      const auto loss = [&](double step) {
        sample_problem<double> moved = host;
        for (std::size_t j = 0; j < direction.size(); ++j) (moved.*field)[j] += step * direction[j];
        const std::vector<double> output = normalised_samples<cpu_reference>(moved)[0];
        return std::inner_product(output.begin(), output.end(), host.d_output.begin(), 0.0);
      };
      require_close({std::inner_product(direction.begin(), direction.end(), gradient.begin(), 0.0)},
                    {(loss(1e-5) - loss(-1e-5)) / 2e-5}, 1e-6, 1e-6);
    }
  }
}

TEMPLATE_TEST_CASE("random sample norms match the reference, with the same bits on each run", "[sparse_norm]", float16,
                   bfloat16, float, double) {
  require_gpu();
  for (int seed = 0; seed < 16; ++seed) {
    CAPTURE(seed);
    const int rows = std::array{0, 3, 150, 6000}[seed % 4];
    const auto host = random_samples<TestType>(seed, rows);
    const auto found = normalised_samples<compiled_gpu>(host), expected = normalised_samples<cpu_reference>(host);
    const double of_reference = std::sqrt(rows * host.group_channels) * epsilon<double>;  // it adds its terms in turn
    const double of_mean = 30 * (32 * epsilon<compute_t<TestType>> + of_reference);
    for (std::size_t i = 0; i < found.size(); ++i)
      require_close(found[i], expected[i], epsilon<TestType>, of_mean * (i < 2 ? 1 : 1 + std::sqrt(rows)));
    CHECK(found == normalised_samples<compiled_gpu>(host));
  }
}

TEMPLATE_TEST_CASE("the sample norm refuses bad arguments", "[sparse_norm]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto rows = on.template output<float>(12);
  const auto refuses = on.refusals_of(sample_norm_forward_args<float>{.segments = listed(on, {0, 0, 0}, 1),
                                                                      .channels = 4,
                                                                      .input = rows,
                                                                      .output = rows,
                                                                      .saved = on.template output<float>(8)});
  refuses("group_channels", [](auto& args) { args.group_channels = 3; });
  refuses("eps", [](auto& args) { args.eps = -1; });
  refuses("saved", [](auto& args) { args.saved = nullptr; });
}

}  // namespace kernels::support
