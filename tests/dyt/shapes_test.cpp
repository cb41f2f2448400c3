#include <cmath>
#include <tuple>

#include <dyt/layer.hpp>
#include <kernels/dyt/detail/tuning.hpp>
#include <support/known_devices.hpp>

namespace kernels::support {
namespace {

template <class T, class W>
void require_matches_reference(const dyt_layer<T, W>& host) {
  const dyt_results actual = results_of<compiled_gpu>(host);
  const dyt_results expected = results_of<cpu_reference>(host);
  // Terms are up to about 4, and their errors add up as a random walk.
  constexpr double term_error = sizeof(T) == 2 ? 2e-5 : 16 * epsilon<T>;
  const auto sum_error = [&](int sums) { return term_error * std::sqrt(static_cast<double>(host.x.size()) / sums); };
  require_close(actual.y, expected.y, epsilon<T>, sizeof(T) == 2 ? 4 * 0x1p-11 : term_error);
  require_close(actual.dx, expected.dx, epsilon<T> + term_error, term_error);
  REQUIRE((actual.sum == expected.sum));
  require_close(actual.dgamma, expected.dgamma, epsilon<W> + term_error, sum_error(host.cols));
  require_close(actual.dbeta, expected.dbeta, epsilon<W> + term_error, sum_error(host.cols));
  require_close(actual.dalpha, expected.dalpha, epsilon<W> + term_error, sum_error(1));
  require_close(actual.dshift, expected.dshift, epsilon<W> + term_error, sum_error(1));
}

template <class T, class W>
void check_random_options(random_source& random, int rows, int cols, int inner) {
  auto host =
      dyt_layer<T, W>::random(random, rows, cols, inner, random.one_of({dyt_function::tanh, dyt_function::erf}));
  if (random.chance(0.2)) host.gamma.clear();
  if (random.chance(0.2)) host.beta.clear();
  if (random.chance(0.4)) host.residual = random.normal<T>(std::ssize(host.x));
  host.padding = random.one_of({0, 0, 0, 8, 8 - cols * inner % 8, 3});
  host.misalign.at(random.between(0, 4)) = random.one_of({0, 0, 1});
  host.in_place = random.chance(0.3);
  host.accumulate = dyt_accumulate{.dx = random.chance(0.3),
                                   .dalpha = random.chance(0.3),
                                   .dgamma = random.chance(0.3),
                                   .dbeta = random.chance(0.3),
                                   .dshift = random.chance(0.3)};
  CAPTURE(epsilon<T>, rows, cols, inner, host.padding);
  require_matches_reference(host);
}

template <class T, class W = T>
void check_random_layers(bool large = false) {
  random_source random(sizeof(T) + sizeof(W));
  for (int trial = 0; trial < (large ? 12 : 60); ++trial) {
    const int inner = random.one_of({1, 1, 1, 1, 3, 49, 64, 196, 1024, 1499});
    const int cols = random.one_of(
        {1, 8, random.between(1, 40), 8 * random.between(1, 1 + 200 / inner), random.between(1, 9000 / inner)});
    const int least_rows = large ? 2'200'000 / static_cast<int>(sizeof(T)) / (cols * inner) : 0;
    const int rows = least_rows + random.between(1, random.one_of({9, 40, 1 + 200'000 / (cols * inner)}));
    if (large) REQUIRE_FALSE(detail::dyt::is_small_forward({rows, cols, inner, 16 / sizeof(T)}, h100));
    CAPTURE(trial);
    check_random_options<T, W>(random, rows, cols, inner);
  }
}

/// Half of them are so wide that each band has one block, which then writes its channels' gradients itself.
template <class T, class W = T>
void check_few_long_rows() {
  random_source random(sizeof(T) + sizeof(W));
  for (int trial = 0; trial < 12; ++trial) {
    const int inner = random.one_of({1, 1, 2, 3, 49, 127});
    const int width = trial % 2 == 0 ? 17'000 : 1'200'000 / static_cast<int>(sizeof(T));
    check_random_options<T, W>(random, random.between(1, 3), width / inner + random.between(0, 16), inner);
  }
}

}  // namespace

TEST_CASE("random layers of any shape and layout match the reference", "[dyt]") {
  require_gpu();
  check_random_layers<float>();
  check_random_layers<double>();
  check_random_layers<float16, float>();
  check_random_layers<bfloat16>();
}

TEST_CASE("random layers too large for the small forward kernel match the reference", "[dyt][long]") {
  require_gpu();
  CHECK(detail::dyt::is_small_forward({16, 4096, 1, 8}, h100));
  check_random_layers<float>(true);
  check_random_layers<double>(true);
  check_random_layers<float16, float>(true);
  check_random_layers<bfloat16>(true);
}

TEST_CASE("a few long rows match the reference", "[dyt]") {
  require_gpu();
  check_few_long_rows<float>();
  check_few_long_rows<double>();
  check_few_long_rows<float16, float>();
  check_few_long_rows<bfloat16>();
}

TEST_CASE("very wide and very long layers match the reference", "[dyt][long]") {
  require_gpu();
  random_source random(1);
  for (const auto& [rows, cols, inner] : {std::tuple{1, 65'536, 1},
                                          {70, 65'536, 1},
                                          {3'000'001, 1, 1},
                                          {4001, 1023, 1},
                                          {3, 24, 40'000},
                                          {2, 3, 700'001},
                                          {3, 9001, 3},
                                          {8, 70'001, 1}}) {
    CAPTURE(rows, cols, inner);
    require_matches_reference(dyt_layer<float16, float>::random(random, rows, cols, inner));
  }
}

TEMPLATE_TEST_CASE("alignment and repetition change no bit", "[dyt]", cpu_reference, compiled_gpu) {
  random_source random(2);
  const auto check = [](auto host) {
    const dyt_results aligned = results_of<TestType>(host);
    for (std::size_t run = 0; run < 20; ++run) {
      host.misalign.fill(0);
      if (run < host.misalign.size()) host.misalign.at(run) = 1;
      REQUIRE((results_of<TestType>(host) == aligned));
    }
  };
  check(dyt_layer<float16, float>::random(random, 131, 1023));
  check(dyt_layer<float16, float>::random(random, 3, 5, 2049));
  check(dyt_layer<float16, float>::random(random, 3, 301, 49));
  check(dyt_layer<float>::random(random, 77, 1024, 1, dyt_function::erf));
}

TEMPLATE_TEST_CASE("a residual gives the bits of an addition and then the layer", "[dyt]", cpu_reference,
                   compiled_gpu) {
  random_source random(4);
  for (const auto& [rows, cols, inner] : {std::tuple{5, 40, 1}, {300, 768, 1}, {2, 3, 1025}, {3, 1001, 5}}) {
    auto fused = dyt_layer<bfloat16>::random(random, rows, cols, inner);
    auto apart = fused;
    fused.residual = random.normal<bfloat16>(std::ssize(fused.x));
    for (std::size_t i = 0; i < apart.x.size(); ++i)
      apart.x[i] = round_to<bfloat16>(to_compute(apart.x[i]) + to_compute(fused.residual[i]));
    const dyt_results found = results_of<TestType>(fused);
    CHECK((found.sum == doubles(apart.x) && found.y == results_of<TestType>(apart).y));
    // Where dy is zero, dx is dsum.
    fused.dy.assign(fused.dy.size(), {});
    CHECK((results_of<TestType>(fused).dx == doubles(fused.residual)));
  }
}

TEST_CASE("large planes need little workspace", "[dyt]") {
  for (const auto& [rows, cols, inner] : {std::tuple{64, 3, 261'121}, {1, 3, 16'769'025}, {1, 64, 1'046'529}})
    CHECK(detail::dyt::most_sum_counts(rows, cols, inner, 8, h100).of_channels < 20'000);
}

TEMPLATE_TEST_CASE("each gradient can be had alone", "[dyt]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  random_source random(3);
  const auto host = dyt_layer<float>::random(random, 50, 12);
  const dyt_results all = results_of<TestType>(host);
  using args_type = dyt_backward_args<float>;
  for (const auto& [field, expected] : {std::pair{&args_type::dx, all.dx},
                                        {&args_type::dalpha, all.dalpha},
                                        {&args_type::dgamma, all.dgamma},
                                        {&args_type::dbeta, all.dbeta}}) {
    args_type args = {.rows = 50,
                      .cols = 12,
                      .x = on.input(host.x),
                      .dy = on.input(host.dy),
                      .alpha = on.input(host.alpha),
                      .gamma = on.input(host.gamma)};
    const auto gradient = on.template output<float>(std::ssize(expected));
    args.*field = gradient;
    on.run(args);
    CHECK(doubles(gradient.read()) == expected);
  }
}

TEST_CASE("both passes reach elements past 2^31", "[dyt][large]") {
  require_gpu(10);
  constexpr std::size_t cols = 1023;
  constexpr std::size_t rows = (std::size_t{1} << 31) / cols + 9;
  harness<compiled_gpu> on;
  const auto filled = [&] {
    auto values = on.output<float16>(rows * cols);
    values.tile(std::vector(1 << 20, round_to<float16>(1.0)));
    return values;
  };
  const auto x = filled();
  const auto dy = filled();
  const auto alpha = on.input(std::vector{0.5F});
  const auto dbeta = on.output<float>(cols);
  on.run(dyt_backward_args<float16, float>{
      .rows = rows, .cols = cols, .x = x, .dy = dy, .alpha = alpha, .dx = dy, .dbeta = dbeta});
  on.run(dyt_forward_args<float16, float>{.rows = rows, .cols = cols, .x = x, .alpha = alpha, .y = x});
  CHECK(dbeta.read() == std::vector(cols, static_cast<float>(rows)));
  for (const std::size_t row : {std::size_t{0}, rows - 9, rows - 1}) {
    require_close(doubles(x.read(row * cols, cols)), std::vector(cols, 0.462117), 1e-3, 0);
    require_close(doubles(dy.read(row * cols, cols)), std::vector(cols, 0.393224), 1e-3, 0);
  }
}

TEST_CASE("the partial sums stop growing with the rows", "[dyt]") {
  for (const int cols : {1, 768, 1023, 65'536}) {
    const auto sums = [&](std::int64_t rows) {
      const detail::dyt::dyt_lines lines(rows, cols, 1, 8);
      return std::int64_t{detail::dyt::dyt_backward_config(lines, h100).splits} * lines.length;
    };
    CHECK(sums(1 << 30) == sums(std::int64_t{1} << 40));
    CHECK(sums(1 << 30) <= (4 * 264 + 256) * 256);
  }
}

TEMPLATE_TEST_CASE("dyt names a bad argument and writes nothing", "[dyt]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto fresh = [&] { return on.template output<float>(6).data(); };
  const dyt_forward_args<float> forward = {
      .rows = 2, .cols = 3, .x = fresh(), .alpha = fresh(), .gamma = fresh(), .y = fresh()};
  const dyt_backward_args<float> backward = {
      .rows = 2, .cols = 3, .x = fresh(), .dy = fresh(), .alpha = fresh(), .dx = fresh(), .dgamma = fresh()};
  const auto refuses = [&](auto args, const char* argument, auto spoil) {
    spoil(args);
    on.refuses(args, argument);
  };
  const auto both_refuse = [&](const char* argument, auto spoil) {
    refuses(forward, argument, spoil);
    refuses(backward, argument, spoil);
  };
  both_refuse("rows", [](auto& args) { args.rows = integer(); });
  both_refuse("cols", [](auto& args) { args.cols = -1; });
  both_refuse("inner", [](auto& args) { args.inner = 1 << 29; });
  both_refuse("x", [](auto& args) { args.rows = INT64_MAX / 2; });
  both_refuse("x", [](auto& args) { args.x = nullptr; });
  both_refuse("x_stride", [](auto& args) { args.x_stride = 2; });
  both_refuse("alpha", [](auto& args) { args.alpha = nullptr; });
  both_refuse("shift", [](auto& args) { args.shift = args.alpha; });
  both_refuse("function", [](auto& args) { args.function = detail::bit_cast<dyt_function>(2); });
  refuses(forward, "y", [](auto& args) { args.y = nullptr; });
  refuses(forward, "y", [](auto& args) { args.x = args.y + 1; });
  refuses(forward, "y", [](auto& args) { args.beta = args.y; });
  refuses(forward, "residual", [&](auto& args) { args.sum = fresh(); });
  refuses(forward, "sum", [](auto& args) { args.residual = args.x, args.sum = args.y; });
  refuses(backward, "dsum", [](auto& args) { args.dsum = args.dy, args.accumulate.dx = true; });
  refuses(backward, "dy", [](auto& args) { args.dy = nullptr; });
  refuses(backward, "dx", [](auto& args) { args.dy = args.dx + 3; });
  refuses(backward, "dbeta", [](auto& args) { args.dbeta = args.dgamma + 2; });
  refuses(backward, "dshift", [](auto& args) { args.dshift = args.dgamma + 4; });
  if constexpr (is_gpu<TestType>) on.refuses(compiled_gpu{stream()}, backward, "workspace", errc::workspace_too_small);
}

TEST_CASE("few rows take the small kernels, and aligned rows move as vectors", "[dyt]") {
  harness<compiled_gpu> on;
  const auto check = [&](int rows, int cols, int misalign, const char* forward, const char* backward) {
    const auto x = on.output<float>(std::int64_t{rows} * cols, misalign);
    const auto alpha = on.output<float>(1);
    on.check_launches(dyt_forward_args<float>{.rows = rows, .cols = cols, .x = x, .alpha = alpha, .y = x},
                      std::string("dyt_forward_kernel<float, float, (dyt_function)0, ") + forward);
    on.check_launches(dyt_backward_args<float>{.rows = rows, .cols = cols, .x = x, .dy = x, .alpha = alpha, .dx = x},
                      backward);
  };
  constexpr const char* in_vectors = "dyt_backward_kernel<float, float, (dyt_function)0, true,";
  check(1, 4096, 0, "true, 1,", "dyt_small_backward_kernel<");
  check(32, 768, 1, "false, 1,", "dyt_small_backward_kernel<");
  check(33, 768, 0, "true, 1,", in_vectors);
  check(1, 16'388, 0, "true, 1,", "dyt_bands_backward_kernel<");
  check(8192, 1023, 0, "true, 4,", in_vectors);
  check(8192, 1024, 1, "false, 4,", "dyt_backward_kernel<float, float, (dyt_function)0, false,");
}

TEST_CASE("large planes and few long rows have kernels of their own", "[dyt]") {
  harness<compiled_gpu> on;
  const auto check = [&](int rows, int cols, int inner, const std::string& name) {
    const auto x = on.output<float>(std::int64_t{rows} * cols * inner);
    const auto alpha = on.output<float>(1);
    on.check_launches(
        dyt_forward_args<float>{.rows = rows, .cols = cols, .x = x, .alpha = alpha, .y = x, .inner = inner},
        name + "_forward_kernel<");
    on.check_launches(
        dyt_backward_args<float>{.rows = rows, .cols = cols, .x = x, .dy = x, .alpha = alpha, .dx = x, .inner = inner},
        name + "_backward_kernel<");
  };
  check(1, 3, 1025, "dyt_planes");
  check(2, 30, 729, "dyt_planes");
  check(1, 100, 64, "dyt_planes");
  check(2, 4000, 49, "dyt_bands");
  check(3, 400'001, 1, "dyt_bands");
}

}  // namespace kernels::support
