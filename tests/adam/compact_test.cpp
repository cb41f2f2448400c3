// 8-bit moments and the 24-bit master.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include <adam/tensor.hpp>

namespace kernels::support {
namespace {

/// Converts a tensor's moments, and its master if it has either form of one.
template <class Executor, class T, class Grad>
tensor<T, Grad> converted(tensor<T, Grad> host, adam_storage to) {
  const std::size_t count = host.param.size(), masters = host.master.empty() && host.correction.empty() ? 0 : count;
  harness<Executor> on;
  const auto input = [&](auto values, std::size_t size) {
    values.resize(size);
    return on.input(values);
  };
  const auto first = input(host.exp_avg, count), second = input(host.exp_avg_sq, count),
             master = input(host.master, masters);
  const auto moments = input(host.moments, count);
  const auto correction = input(host.correction, masters);
  adam_convert_args args = {.count = count,
                            .to = to,
                            .exp_avg = first,
                            .exp_avg_sq = second,
                            .moments = moments,
                            .master = master,
                            .correction = correction};
  if constexpr (std::is_same_v<T, bfloat16>) args.param = on.input(host.param);
  issue<Executor>(args);
  on.finish({});
  const auto read_if = [&](adam_storage form, const auto& array) {
    return form == to ? array.read() : decltype(array.read())();
  };
  host.exp_avg = read_if(adam_storage::floats, first);
  host.exp_avg_sq = read_if(adam_storage::floats, second);
  host.master = read_if(adam_storage::floats, master);
  host.moments = read_if(adam_storage::compact, moments);
  host.correction = read_if(adam_storage::compact, correction);
  return host;
}

int level_of(std::int16_t moments) { return moments & 511; }
int share_of(std::int16_t moments) { return (moments >> 9 & 63) * (moments < 0 ? -1 : 1); }

template <class T, class Grad = T>
void check_compact_steps() {
  random_source random(sizeof(T) + sizeof(Grad));
  std::size_t elements = 0, unequal = 0;
  for (int trial = 0; trial < 60; ++trial) {
    CAPTURE(trial, sizeof(T), sizeof(Grad));
    auto host = random_tensor<T, Grad, float>(random);
    host.settings.options.amsgrad = false;
    host.max_exp_avg_sq.clear();
    const auto floats = host;
    host.master.clear();
    host = converted<cpu_reference>(host, adam_storage::compact);
    if (detail::is_bfloat16<T> && random.chance(0.6)) host.correction.resize(host.param.size());
    for (std::int8_t& byte : host.correction) byte = static_cast<std::int8_t>(random.between(-128, 127));
    if (host.correction.empty()) host.master = floats.master;
    if (!host.correction.empty() && trial % 4 == 0) host.moments.clear();
    host.settings.rounding.first_index = random.between(0, 1000);

    const auto actual = stepped<compiled_gpu>(host), expected = stepped<cpu_reference>(host);
    require_close(doubles(actual.param), doubles(expected.param), epsilon<T> + 1e-5, 1e-4);
    require_close(doubles(actual.master), doubles(expected.master), 1e-5, 1e-4);
    REQUIRE(same_bits(actual.grad, expected.grad));
    // A number very near the point at which it rounds up may land on the other side.
    for (std::size_t i = 0; i < host.moments.size(); ++i) {
      const int levels_apart = std::abs(level_of(actual.moments[i]) - level_of(expected.moments[i])),
                shares_apart = std::abs(share_of(actual.moments[i]) - share_of(expected.moments[i]));
      if (levels_apart == 0 && shares_apart == 0) continue;  // a share of zero has two codes
      REQUIRE(levels_apart <= 1);
      REQUIRE(shares_apart <= 2);
      ++unequal;
    }
    elements += host.moments.size();
    if constexpr (detail::is_bfloat16<T>) {
      if (host.correction.empty()) continue;
      const auto master = [](const auto& own) {
        return doubles(converted<cpu_reference>(own, adam_storage::floats).master);
      };
      require_close(master(actual), master(expected), 0x1p-15 + 1e-6, 2e-5);
    }
  }
  CHECK(unequal < elements / 100);
}

/// Steps a float tensor with each gradient that draw(step, i) gives, and keeps how it moved.
template <class Executor>
struct journey {
  double largest_step = 0;
  std::vector<double> last_steps, paths;

  journey(int count, int steps, bool compact, double eps, auto draw) : last_steps(count), paths(count) {
    harness<Executor> on;
    const std::vector<float> zeros(count);
    loaded_tensor loaded(on, tensor<float>{.param = zeros,
                                           .grad = zeros,
                                           .moments = std::vector<std::int16_t>(compact ? count : 0),
                                           .settings = {.options = {.lr = 1, .eps = eps}}});
    std::vector<float> grad(count);
    for (int step = 1; step <= steps; ++step) {
      for (int i = 0; i < count; ++i) grad[i] = static_cast<float>(draw(step, i));
      loaded.grad.write(grad);
      loaded.param.write(zeros);
      loaded.args.step = step;
      issue<Executor>(loaded.args);
      on.finish({});
      for (int i = 0; const float moved : loaded.param.read()) {
        largest_step = std::max<double>(largest_step, last_steps[i] = std::abs(moved));
        paths[i++] += std::abs(moved);
      }
    }
  }
};

double sum_of_every(const std::vector<double>& values, std::size_t stride) {
  double sum = 0;
  for (std::size_t i = 0; i < values.size(); i += stride) sum += values[i];
  return sum;
}

}  // namespace

TEMPLATE_TEST_CASE("every code of the compact moments has its documented value, and converts back", "[adam]",
                   cpu_reference, compiled_gpu) {
  tensor<float> codes = {.param = std::vector<float>(1 << 16), .moments = std::vector<std::int16_t>(1 << 16)};
  std::iota(codes.moments.begin(), codes.moments.end(), INT16_MIN);
  std::vector<double> first, second;
  for (const std::int16_t code : codes.moments) {
    const double share = share_of(code), odds = share / (80 - std::abs(share));
    second.push_back(std::exp2((level_of(code) - 300) / 2.5));
    first.push_back(2 * std::sqrt(second.back()) * odds * std::abs(odds));
  }
  const auto floats = converted<TestType>(codes, adam_storage::floats);
  require_close(doubles(floats.exp_avg), first, 1e-5, 0);
  require_close(doubles(floats.exp_avg_sq), second, 1e-5, 0);
  CHECK(converted<TestType>(floats, adam_storage::compact).moments == codes.moments);
}

TEMPLATE_TEST_CASE("a correction holds 8 more bits of a master that is the parameter's", "[adam]", cpu_reference,
                   compiled_gpu) {
  constexpr float infinity = std::numeric_limits<float>::infinity();
  tensor<bfloat16> host = {.master = {1 + 0x3p-15F, -1 - 0x1p-9F, 2 - 0x5p-15F, 1.001F}};
  for (const float value : {1.0F, -1.0F, 2.0F, 3.0F}) host.param.push_back(round_to<bfloat16>(value));
  host = converted<TestType>(host, adam_storage::compact);
  CHECK(host.correction == std::vector<std::int8_t>{3, 64, -5, 0});
  CHECK(converted<TestType>(host, adam_storage::floats).master ==
        std::vector{1 + 0x3p-15F, -1 - 0x1p-9F, 2 - 0x5p-15F, 3.0F});

  // Whatever is written to the parameter stays, under a step of no length.
  host.param = {round_to<bfloat16>(0.0), round_to<bfloat16>(-infinity), round_to<bfloat16>(0.0),
                round_to<bfloat16>(4.0)};
  host.correction = {-128, -128, 127, -128};
  host.grad.assign(4, round_to<bfloat16>(1.0));
  host.settings.options.lr = 0;
  CHECK(same_bits(stepped<TestType>(host, 5).param, host.param));
}

TEMPLATE_TEST_CASE("a 24-bit master adds up steps below its last place", "[adam]", cpu_reference, compiled_gpu) {
  const std::vector ones(64, round_to<bfloat16>(1.5));
  const tensor<bfloat16> host = {.param = ones,
                                 .grad = ones,
                                 .correction = std::vector<std::int8_t>(64),
                                 .settings = {.step = 1, .options = {.lr = 1e-5}}};
  const auto after = converted<cpu_reference>(stepped<TestType>(host, 1000), adam_storage::floats);
  require_close(doubles(after.master), std::vector(64, 1.49), 0, 2e-4);
}

TEMPLATE_TEST_CASE("compact moments are safe when neighbours' gradients span six decades", "[adam][long]",
                   cpu_reference, compiled_gpu) {
  const int count = is_gpu<TestType> ? 35'000 : 1400;
  for (const auto& [eps, largest] : {std::pair{1e-8, 1.0}, {1e-8, 1e-3}, {1e-15, 1e-2}, {1e-15, 1e-9}, {1e-8, 1e11}}) {
    for (const auto& [mean, deviation] : {std::pair{0.0, 1.0}, {1.0, 1.0}, {1.0, 0.0}}) {
      CAPTURE(eps, largest, mean, deviation);
      const std::vector<double> noise = random_source(1).normal<double>(100'003);
      const auto draw = [&](int step, int i) {
        constexpr std::array sizes = {1e-6, 1.0, 1e-5, 0.1, 1e-4, 0.01, 1e-3};
        return largest * sizes[i % 7] * (mean + deviation * noise[(std::size_t{331} * i + step) % noise.size()]);
      };
      const journey<TestType> exact(count, 300, false, eps, draw), compact(count, 300, true, eps, draw);
      CHECK(compact.largest_step < 2 * exact.largest_step);
      CHECK(std::abs(sum_of_every(compact.paths, 7) / sum_of_every(exact.paths, 7) - 1) < 0.2);
    }
  }
}

TEMPLATE_TEST_CASE("compact moments forget a spike as float ones do", "[adam]", cpu_reference, compiled_gpu) {
  const auto draw = [](int step, int) { return step == 50 ? 300.0 : 1.0; };
  for (const int steps : {200, 2000, 6000}) {
    const journey<TestType> exact(64, steps, false, 1e-8, draw), compact(64, steps, true, 1e-8, draw);
    CHECK(std::abs(sum_of_every(compact.last_steps, 1) / sum_of_every(exact.last_steps, 1) - 1) < 0.15);
  }
}

TEMPLATE_TEST_CASE("hidden rows and skipped elements keep their compact state", "[adam]", cpu_reference, compiled_gpu) {
  random_source random(1);
  for (const bool skips_zeros : {false, true}) {
    auto host = tensor<bfloat16>::random(
        random, 900, {.step = 3, .options = {.lr = 0.1, .skip_zero_grad = skips_zeros}, .row_width = 3});
    host = converted<cpu_reference>(host, adam_storage::compact);
    host.correction.assign(900, 77);
    host.hide_rows(random, 0.5);
    for (int i = 0; i < 900; i += 5) host.grad[i] = {};
    const auto after = stepped<TestType>(host, 20);
    for (int i = 0; i < 900; ++i) {
      const bool is_kept =
          after.moments[i] == host.moments[i] && after.correction[i] == 77 && after.param[i].bits == host.param[i].bits;
      REQUIRE(is_kept == (host.visible[i / 3] == 0 || (skips_zeros && i % 5 == 0)));
    }
  }
}

TEST_CASE("random compact steps with every feature match the reference", "[adam]") {
  require_gpu();
  check_compact_steps<float>();
  check_compact_steps<float16>();
  check_compact_steps<bfloat16>();
  check_compact_steps<bfloat16, float>();
}

TEST_CASE("compact steps have the same bits in every kernel, and in a list with float moments", "[adam]") {
  require_gpu();
  random_source random(2);
  const auto floats = tensor<bfloat16>::random(random, 9000);
  auto host = converted<cpu_reference>(floats, adam_storage::compact);
  host.correction.assign(9000, -9);
  const auto alone = stepped<compiled_gpu>(host);

  harness<compiled_gpu> on;
  const loaded_tensor large(on, host), small(on, floats);
  const std::array list = {large.args, small.args};
  issue<compiled_gpu>(adam_list_args<bfloat16>{.count = 2, .tensors = list.data()});
  on.finish({});
  CHECK(large.read().has_bits_of(alone));
  CHECK(small.read().has_bits_of(stepped<compiled_gpu>(floats)));
  on.check_launches(large.args, "dense_adam_kernel<");
  for (const int width : {3, 900}) {
    host.settings.row_width = width;
    host.hide_rows(random, 0);
    on.check_launches(loaded_tensor(on, host).args, width == 3 ? "rows_adam_kernel<" : "sparse_adam_kernel<");
    CHECK(stepped<compiled_gpu>(host).has_bits_of(alone));
  }
}

}  // namespace kernels::support
