// This file is compiled with --use_fast_math.
#include <dyt/accuracy.hpp>
#include <kernels/dyt.cuh>

namespace kernels::support {

TEST_CASE("float keeps its accuracy under fast math", "[dyt]") {
  for (const dyt_function function : {dyt_function::tanh, dyt_function::erf}) {
    harness<compiled_gpu> on;
    const auto host = float_sweep(function);
    const auto x = on.input(host.x);
    const auto alpha = on.input(host.alpha);
    const auto y = on.output<float>(std::ssize(host.x));
    const auto dx = on.input(host.dy);
    on.finish(dyt_forward<float>(gpu{stream()},
                                 {.rows = x.size(), .cols = 1, .x = x, .alpha = alpha, .y = y, .function = function}));
    on.finish(dyt_backward<float>(
        gpu{stream()},
        {.rows = x.size(), .cols = 1, .x = x, .dy = dx, .alpha = alpha, .dx = dx, .function = function}));
    require_float_accuracy(doubles(y.read()), doubles(dx.read()), host);
  }
}

}  // namespace kernels::support
