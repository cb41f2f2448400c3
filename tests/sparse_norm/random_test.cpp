// The kernels against the reference, and BatchNorm over several devices against one batch.
#include <deque>

#include <sparse_norm/norm.hpp>

namespace kernels::support {
namespace {

/// Rounding may put a value that is close to a kink on either side of it, so no gradient is sent there.
template <class T, class W>
void require_gpu_matches(norm_case<T, W> host, double lost = sizeof(T) == 8 ? 1e-13 : 2e-5) {
  CAPTURE(host.type, host.rows, host.channels, host.activation, host.padding, host.misalign, host.count.value_or(-1));
  if (host.activation == activation::relu || host.activation == activation::leaky_relu) {
    norm_case<T, W> plain = host;
    plain.activation = activation::none;
    for (std::size_t i = 0; const double value : results_of<cpu_reference>(plain).output) {
      if (std::abs(value) < 1e-3) host.d_output[i] = T{};
      ++i;
    }
  }
  const norm_results found = results_of<compiled_gpu>(host);
  require_same_results<T, W>(found, results_of<cpu_reference>(host), lost);
  REQUIRE((results_of<compiled_gpu>(host) == found));
}

template <class T, class W>
void check_random_norm(random_source& random, norm_type type) {
  const int channels = random.one_of({1, 3, 8, 16, 20, 96, 128, 257, 520, 1024, 2051, 4200});
  auto host = random_norm<T, W>(random, type, random.between(1, 3 + 40'000 / channels), channels);
  host.activation = static_cast<activation>(random.between(0, 4));
  host.eps = 0.05;
  if (random.chance(0.4)) host.residual.clear();
  if (random.chance(0.2)) host.gamma.clear();
  if (random.chance(0.2)) host.beta.clear();
  if (random.chance(0.3)) host.earlier_gradient = random.normal<W>(channels);
  if (random.chance(0.4)) {
    host.count = random.between(0, host.rows);
    std::ranges::copy(poison<T>((host.rows - *host.count) * channels), host.input.begin() + *host.count * channels);
  }
  host.padding = random.one_of({0, 0, 8, 3});
  host.misalign = random.one_of({0, 0, 0, 1});
  host.in_place = random.chance(0.3);
  require_gpu_matches(host);
}

template <class T>
std::vector<T> rows_between(const std::vector<T>& matrix, int channels, int first, int last) {
  return {matrix.begin() + first * channels, matrix.begin() + last * channels};
}

}  // namespace

TEMPLATE_TEST_CASE("random norms match the reference, with the same bits on every run", "[sparse_norm]", float16,
                   bfloat16, float, double) {
  require_gpu();
  random_source random(3);
  for (int trial = 0; trial < 32; ++trial) {
    check_random_norm<TestType, TestType>(random, static_cast<norm_type>(trial % 4));
    check_random_norm<TestType, compute_t<TestType>>(random, static_cast<norm_type>(trial % 4));
  }
}

TEST_CASE("norms of many steps for each block match the reference", "[sparse_norm][long]") {
  require_gpu();
  random_source random(4);
  for (const norm_type type : {norm_type::batch, norm_type::layer}) {
    auto host = random_norm<float16, float>(random, type, 110'003, 96);
    host.activation = type == norm_type::batch ? activation::relu : activation::silu;
    require_gpu_matches(host);
  }
  auto host = random_norm<float, float>(random, norm_type::batch, 13'001, 264);
  host.residual.clear();
  require_gpu_matches(host);
}

TEST_CASE("a small BatchNorm has no kernel for its totals", "[sparse_norm]") {
  harness<compiled_gpu> on;
  for (const auto& [rows, kernels] : {std::pair{1000, 2U}, {1'000'000, 3U}}) {
    const auto x = on.output<float>(rows * 64), y = on.output<float>(rows * 64), saved = on.output<float>(2 * 64);
    CHECK(
        on.launched_by(batch_norm_forward_args<float>{.rows = rows, .channels = 64, .input = x, .output = x}).size() ==
        kernels);
    CHECK(on.launched_by(batch_norm_backward_args<float>{
                             .rows = rows, .channels = 64, .input = x, .saved = saved, .d_output = y, .d_input = y})
              .size() == kernels);
  }
}

TEST_CASE("each of BatchNorm's gradients can be asked for alone", "[sparse_norm]") {
  require_gpu();
  random_source random(5);
  for (int trial = 0; trial < 24; ++trial) {
    CAPTURE(trial);
    auto host = random_norm<double>(random, static_cast<norm_type>(trial % 2), 300, 5);
    host.activation = std::array{activation::none, activation::relu, activation::silu}[trial / 8];
    const norm_results expected = results_of<cpu_reference>(host);
    loaded_norm<compiled_gpu, double> loaded(host);
    auto& args = loaded.batch_backward;
    const std::array gradients = {&args.d_input, &args.d_residual, &args.d_gamma, &args.d_beta};
    const std::array parts = {&norm_results::d_input, &norm_results::d_residual, &norm_results::d_gamma,
                              &norm_results::d_beta};
    const int wanted = trial / 2 % 4;
    for (int i = 0; i < 4; ++i) {
      if (i != wanted) *gradients[i] = nullptr;
    }
    require_close(loaded.run().*parts[wanted], expected.*parts[wanted], 0, 1e-12);
  }
}

TEMPLATE_TEST_CASE("statistics are stable when the mean is a thousand times the deviation", "[sparse_norm]", float16,
                   float, double) {
  require_gpu();
  random_source random(6);
  for (const bool outlier : {false, true}) {
    auto host = random_norm<TestType, compute_t<TestType>>(random, norm_type::batch, 100'000, 4);
    for (TestType& value : host.input) value = round_to<TestType>(2000.0 + to_compute(value));
    if (outlier) std::fill_n(host.input.begin(), host.channels, TestType{});
    // The mean itself is saved in compute_t<T>, where its last bit is a thousand times a deviation's.
    require_gpu_matches(host, 1000 * epsilon<compute_t<TestType>> * (sizeof(TestType) == 8 ? 100 : 1));
    require_close(results_of<compiled_gpu>(host).running_variance, results_of<cpu_reference>(host).running_variance,
                  sizeof(TestType) == 8 ? 1e-11 : 1e-5, 0);
  }
  auto host = random_norm<TestType, compute_t<TestType>>(random, norm_type::layer, 50, 200);
  for (TestType& value : host.input) value = round_to<TestType>(2000.0 + to_compute(value));
  require_gpu_matches(host, 4000 * epsilon<compute_t<TestType>>);
}

TEMPLATE_TEST_CASE("BatchNorm over several devices equals one large batch", "[sparse_norm]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  random_source random(7);
  constexpr int channels = 5, devices = 4, length = batch_norm_sums_length(channels);
  constexpr std::array starts = {0, 0, 1, 700, 1000};
  auto whole = random_norm<double>(random, norm_type::batch, starts.back(), channels);
  whole.activation = activation::silu;
  std::deque<loaded_norm<TestType, double>> parts;
  for (int i = 0; i < devices; ++i) {
    norm_case<double> host = whole;
    host.rows = starts[i + 1] - starts[i];
    for (numbers* matrix : {&host.input, &host.residual, &host.d_output})
      *matrix = rows_between(*matrix, channels, starts[i], starts[i + 1]);
    parts.emplace_back(host);
  }
  const auto pass = [&](auto member) {
    double* sums = parts[0].on.template output<double>(devices * length);
    for (int i = 0; i < devices; ++i) {
      auto args = parts[i].*member;
      args.own_sums = sums + i * length;
      parts[i].on.run(args);
    }
    for (auto& part : parts) {
      auto args = part.*member;
      args.all_sums = sums;
      args.devices = devices;
      part.on.run(args);
    }
  };
  pass(&loaded_norm<TestType, double>::batch_forward);
  pass(&loaded_norm<TestType, double>::batch_backward);

  norm_results joined = parts[0].results();
  for (int i = 1; i < devices; ++i) {
    const norm_results own = parts[i].results();
    for (const auto rows : {&norm_results::output, &norm_results::d_input, &norm_results::d_residual})
      (joined.*rows).insert((joined.*rows).end(), (own.*rows).begin(), (own.*rows).end());
    for (const auto sums : {&norm_results::d_gamma, &norm_results::d_beta})
      std::ranges::transform(joined.*sums, own.*sums, (joined.*sums).begin(), std::plus());
    CHECK((own.running_mean == joined.running_mean && own.running_variance == joined.running_variance));
  }
  require_same_results<double>(joined, results_of<cpu_reference>(whole));
}

}  // namespace kernels::support
