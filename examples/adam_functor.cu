// adam_functor inside your own kernel, where the gradient never reaches memory, and inside Thrust.
// Both minimise (p - target)^2, and end with the same bits.
#include <algorithm>
#include <cmath>
#include <cstdio>
#include <vector>

#include <kernels/adam.hpp>

#ifdef __CUDACC__
#include <thrust/execution_policy.h>
#include <thrust/transform.h>
#endif

#include "support/machine.hpp"

namespace {

using state = kernels::adam_state<float>;
constexpr int count = 10'000;
constexpr int steps = 300;
constexpr kernels::adam_options options = {.lr = 0.05};

struct descend {
  kernels::adam_functor<float> adam;

  EXAMPLE_HOST_DEVICE state operator()(state current, float target) const {
    return adam(current, 2 * (current.param - target));
  }
};

void descend_both(const example::host& /*machine*/, descend rule, state* own, state* other, const float* targets) {
  for (int i = 0; i < count; ++i) own[i] = rule(own[i], targets[i]);
  std::transform(other, other + count, targets, other, rule);
}

#ifdef __CUDACC__
__global__ void fused_descent(descend rule, state* states, const float* targets) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) states[i] = rule(states[i], targets[i]);
}

void descend_both(const example::device& /*machine*/, descend rule, state* own, state* other, const float* targets) {
  fused_descent<<<(count + 255) / 256, 256, 0, cudaStreamPerThread>>>(rule, own, targets);
  example::check(cudaGetLastError());
  thrust::transform(thrust::cuda::par.on(cudaStreamPerThread), other, other + count, targets, other, rule);
}
#endif

template <class Machine>
void run(Machine& machine) {
  std::vector<float> targets(count);
  for (int i = 0; i < count; ++i) targets[i] = std::sin(static_cast<float>(i));
  const float* uploaded = machine.upload(targets);
  state* own = machine.upload(std::vector<state>(count));
  state* other = machine.upload(std::vector<state>(count));
  for (int step = 1; step <= steps; ++step) descend_both(machine, {{options, step}}, own, other, uploaded);

  const std::vector<state> first = machine.download(own, count);
  const std::vector<state> second = machine.download(other, count);
  for (int i = 0; i < count; ++i) {
    if (first[i].param != second[i].param) throw std::runtime_error("the two ways disagree");
    if (!(std::abs(first[i].param - targets[i]) < 1e-3F)) throw std::runtime_error("a parameter missed its target");
  }
  std::printf("After %d steps, %s and %s agree, within 1e-3 of the targets.\n", steps,
              Machine::is_gpu ? "a kernel" : "a loop", Machine::is_gpu ? "thrust::transform" : "std::transform");
}

}  // namespace

int main() {
  return example::run_example([](auto&& machine) { run(machine); });
}
