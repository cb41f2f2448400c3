#include <dyt/accuracy.hpp>

namespace kernels::support {
namespace {

template <class T, class W>
void check_every_input() {
  for (const dyt_function function : {dyt_function::tanh, dyt_function::erf}) {
    for (const double alpha : {1.0, 0.7, -0.01}) {
      CAPTURE(function, alpha, epsilon<T>);
      dyt_layer<T, W> host = {
          .dy = std::vector(65'536, round_to<T>(1.0)), .alpha = elements<W>({alpha}), .function = function};
      for (int bits = 0; bits < 65'536; ++bits) host.x.push_back({static_cast<std::uint16_t>(bits)});
      const dyt_results actual = results_of<compiled_gpu>(host);
      const dyt_results expected = results_of<cpu_reference>(host);
      CHECK(largest_ulps<T>(actual.y, expected.y) <= 1);
      CHECK(largest_ulps<T>(actual.dx, expected.dx) <= 1);
    }
  }
}

}  // namespace

TEST_CASE("every 16-bit input is within one unit in the last place", "[dyt]") {
  require_gpu();
  check_every_input<float16, float>();
  check_every_input<bfloat16, bfloat16>();
}

TEST_CASE("float is within a few units in the last place, also where the curve saturates", "[dyt]") {
  require_gpu();
  for (const dyt_function function : {dyt_function::tanh, dyt_function::erf}) {
    const auto host = float_sweep(function);
    const dyt_results actual = results_of<compiled_gpu>(host);
    require_float_accuracy(actual.y, actual.dx, host);
  }
}

// 1 / cosh(u)^2, to nine digits.
TEMPLATE_TEST_CASE("dx keeps its relative accuracy from 5 to 9", "[dyt]", cpu_reference, compiled_gpu) {
  const auto results =
      results_of<TestType>(dyt_layer<float>{.x = {5, 6, 7, 8, 9}, .dy = {1, 1, 1, 1, 1}, .alpha = {1}});
  require_close(results.dx, {1.81583231e-04, 2.45765474e-05, 3.32610934e-06, 4.50140598e-07, 6.09199171e-08}, 1e-6, 0);
}

}  // namespace kernels::support
