// Trains a DyT layer with Adam to imitate one whose alpha, gamma and beta are known, and recovers them.
#include <cmath>
#include <cstdio>
#include <random>
#include <vector>

#if defined(__CUDACC__) && !defined(EXAMPLE_LINKS_COMPILED)
#include <kernels/adam.cuh>
#include <kernels/dyt.cuh>
#else
#include <kernels/adam.hpp>
#include <kernels/dyt.hpp>
#endif

#include "support/machine.hpp"

namespace {

using example::check;

/// Turns y into the gradient of the mean squared error.
struct loss_gradient {
  float* y;
  const float* target;
  float scale;

  EXAMPLE_HOST_DEVICE void operator()(int i) const { y[i] = scale * (y[i] - target[i]); }
};

template <class Machine>
void run(Machine& machine) {
  const int rows = Machine::is_gpu ? 4096 : 128;
  const int cols = Machine::is_gpu ? 768 : 16;
  std::mt19937 engine(1);
  std::normal_distribution<float> normal;
  std::vector<float> inputs(static_cast<std::size_t>(rows) * cols);
  for (float& value : inputs) value = 2 * normal(engine);

  // One array holds gamma, then beta, then alpha, so that one adam_step updates them all.
  const int count = 2 * cols + 1;
  std::vector<float> truth(count, 0.9F);
  std::vector<float> start(count, 0.5F);
  for (int c = 0; c < cols; ++c) {
    truth[c] = 1 + 0.3F * normal(engine);
    truth[cols + c] = 0.3F * normal(engine);
    start[c] = 1;
    start[cols + c] = 0;
  }
  const float* x = machine.upload(inputs);
  const auto forward = [&](const float* p, float* y) {
    check(kernels::dyt_forward<float>(
        Machine::executor(),
        {.rows = rows, .cols = cols, .x = x, .alpha = p + count - 1, .gamma = p, .beta = p + cols, .y = y}));
  };
  auto* target = machine.template allocate<float>(inputs.size());
  auto* y = machine.template allocate<float>(inputs.size());
  forward(machine.upload(truth), target);

  float* params = machine.upload(start);
  auto* grads = machine.template allocate<float>(count);
  float* exp_avg = machine.upload(std::vector<float>(count));
  float* exp_avg_sq = machine.upload(std::vector<float>(count));
  const kernels::dyt_backward_args<float> backward = {.rows = rows,
                                                      .cols = cols,
                                                      .x = x,
                                                      .dy = y,
                                                      .alpha = params + count - 1,
                                                      .gamma = params,
                                                      .dalpha = grads + count - 1,
                                                      .dgamma = grads,
                                                      .dbeta = grads + cols};
  const auto with_workspace = example::executor_for(machine, backward);

  float error = 0;
  for (int step = 1; step <= 400; ++step) {
    forward(params, y);
    Machine::for_each_index(rows * cols, loss_gradient{y, target, 2.0F / static_cast<float>(inputs.size())});
    check(kernels::dyt_backward(with_workspace, backward));
    check(kernels::adam_step<float>(Machine::executor(), {.count = count,
                                                          .param = params,
                                                          .grad = grads,
                                                          .exp_avg = exp_avg,
                                                          .exp_avg_sq = exp_avg_sq,
                                                          .step = step,
                                                          .options = {.lr = 0.02}}));
    if (step != 1 && step % 100 != 0) continue;
    const std::vector<float> learned = machine.download(params, count);
    error = 0;
    for (int i = 0; i < count; ++i) error += std::abs(learned[i] - truth[i]);
    std::printf("step %3d  alpha %.5f (true %.1f)  summed error of all %d parameters %.1e\n", step, learned.back(),
                truth.back(), count, error);
  }
  if (!(error < 1e-2F)) throw std::runtime_error("the parameters were not recovered");
}

}  // namespace

int main() {
  return example::run_example([](auto&& machine) { run(machine); });
}
