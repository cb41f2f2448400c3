// Results that were worked out apart from the library.
#include <cmath>
#include <numeric>
#include <utility>

#include <dyt/layer.hpp>

namespace kernels::support {

TEMPLATE_TEST_CASE("a row of eight has its known gradients", "[dyt]", cpu_reference, compiled_gpu) {
  const auto results =
      results_of<TestType>(dyt_layer<float>{.cols = 8,
                                            .x = elements<float>({0.5, -0.3, 0.7, 1.2, -1.5, 0.9, -0.4, 0.2}),
                                            .dy = std::vector(8, 1.0F),
                                            .alpha = {0.8F},
                                            .gamma = std::vector(8, 1.0F),
                                            .beta = std::vector(8, 0.0F)});
  require_close({results.y[0], results.dx[0], results.dalpha[0]}, {0.379949, 0.684511, 1.132325}, 0, 1e-6);
  CHECK(results.dgamma == results.y);
  CHECK(results.dbeta == std::vector(8, 1.0));
}

TEMPLATE_TEST_CASE("65,537 rows all count", "[dyt]", cpu_reference, compiled_gpu) {
  const std::vector ones(std::size_t{65'537} * 8, 1.0F);
  const auto results = results_of<TestType>(
      dyt_layer<float>{.cols = 8, .x = ones, .dy = ones, .alpha = {0.5}, .gamma = std::vector(8, 1.0F)});
  require_close(results.y, std::vector(ones.size(), 0.462117), 0, 1e-6);
  require_close(results.dx, std::vector(ones.size(), 0.393224), 0, 1e-6);
  CHECK(results.dbeta == std::vector(8, 65'537.0));
  require_close(results.dgamma, std::vector(8, 30'285.8), 0, 0.06);
  require_close(results.dalpha, {412'331}, 0, 1);
}

TEMPLATE_TEST_CASE("huge and tiny inputs stay finite and exact", "[dyt]", cpu_reference, compiled_gpu) {
  const auto check = []<class T>(T) {
    const auto x = elements<T>({50, -50, 65504, 1e-6});
    const auto results =
        results_of<TestType>(dyt_layer<T, float>{.x = x, .dy = elements<T>({1, 1, 1, 1}), .alpha = {1}});
    require_close(results.y, {1, -1, 1, to_compute(x[3])}, epsilon<T>, 0);
    require_close(results.dx, {0, 0, 0, 1}, 1e-6, 1e-40);
  };
  check(float{});
  check(float16{});
}

TEMPLATE_TEST_CASE("empty input has zero gradients", "[dyt]", cpu_reference, compiled_gpu) {
  const auto results = results_of<TestType>(dyt_layer<float>{.cols = 2, .accumulate = {.dbeta = true}});
  CHECK((results == dyt_results{{}, {}, {0}, {0, 0}, {1, 1}, {}}));
  harness<TestType> on;
  const auto sums = on.template output<float>(3);
  on.run(dyt_backward_args<float>{.rows = 5, .cols = 0, .dalpha = sums});
  on.run(dyt_backward_args<float>{.rows = 5, .cols = 2, .dgamma = sums.data() + 1, .inner = 0});
  on.run(dyt_forward_args<float>{.rows = 5, .cols = 0});
  CHECK(sums.read() == std::vector<float>{0, 0, 0});
}

// From autograd in PyTorch 2.10, in float64: channels-first, [2, 2, 2], for tanh and then for erf with a shift.
TEMPLATE_TEST_CASE("values and gradients are PyTorch's", "[dyt]", cpu_reference, compiled_gpu) {
  dyt_layer<double> host = {.cols = 2,
                            .inner = 2,
                            .x = {0.5, -1, 2, 0.25, -3, 1.5, 0, -0.75},
                            .dy = {1, -2, 0.5, 3, -1, 2, 1.5, -0.5},
                            .alpha = {0.75},
                            .gamma = {1.5, -2},
                            .beta = {0.25, 1}};
  const auto expect = [&](const std::vector<double>& expected) {
    const dyt_results results = results_of<TestType>(host);
    std::vector<double> actual = {results.y[1], results.y[7], results.dx[2], results.dx[4]};
    for (const auto& sums : {results.dalpha, results.dgamma, results.dbeta, results.dshift})
      actual.insert(actual.end(), sums.begin(), sums.end());
    require_close(actual, expected, 1e-13, 0);
  };
  expect({-0.702723428580931, 2.0196599474705135, -0.13552997919273646, -0.04889803375001359, 1.8267318073197822,
          4.225283558267736, 1.26348871341448, 0.0, 4.5});
  host.function = dyt_function::erf;
  host.shift = {-0.25};
  expect({-1.0140511894245723, 2.498928051172724, -0.17739084183546808, -0.002450569759146799, 1.853294262136656,
          4.393460960803038, 0.21039655850189348, 0.0, 4.5, -7.585357430893572});
}

TEMPLATE_TEST_CASE("gradients agree with finite differences", "[dyt]", cpu_reference, compiled_gpu) {
  random_source random(1);
  for (const dyt_function function : {dyt_function::tanh, dyt_function::erf}) {
    auto host = dyt_layer<double>::random(random, 2, 3, 2, function);
    const dyt_results results = results_of<TestType>(host);
    const auto differences = [&](std::vector<double>& values) {
      std::vector<double> slopes;
      for (double& value : values) {
        const auto loss_at = [&](double moved) {
          const double kept = std::exchange(value, moved);
          const auto y = results_of<TestType>(host).y;
          value = kept;
          return std::inner_product(y.begin(), y.end(), host.dy.begin(), 0.0);
        };
        slopes.push_back((loss_at(value + 1e-5) - loss_at(value - 1e-5)) / 2e-5);
      }
      return slopes;
    };
    require_close(results.dx, differences(host.x), 0, 1e-8);
    require_close(results.dalpha, differences(host.alpha), 0, 1e-8);
    require_close(results.dgamma, differences(host.gamma), 0, 1e-8);
    require_close(results.dbeta, differences(host.beta), 0, 1e-8);
    require_close(results.dshift, differences(host.shift), 0, 1e-8);
  }
}

TEST_CASE("the functors work on the host", "[dyt]") {
  const auto terms = dyt_backward_functor<float>{0.8F}(0.5F, 2, 3);
  require_close({dyt_functor<float>{0.8F}(0.5F, 2, 1), terms.dx, terms.dalpha, terms.dgamma, terms.dbeta},
                {1.759898, 4.107066, 2.566916, 0.759898, 2}, 0, 1e-6);
}

}  // namespace kernels::support
