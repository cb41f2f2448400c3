// Fits a signed distance grid near a torus, as DirectVoxGO fits density: each step touches a small share of the
// voxels, and masked Adam leaves the others alone. On a GPU, a step is one replay of a CUDA graph. The fit runs twice:
// with float moments, and with 8-bit ones.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <vector>

#if defined(__CUDACC__) && !defined(EXAMPLE_LINKS_COMPILED)
#include <kernels/adam.cuh>
#else
#include <kernels/adam.hpp>
#endif

#include "support/machine.hpp"

namespace {

using example::check;

/// The gradient of a squared error, for the surface voxels that this step samples: about a quarter of them.
struct sample_gradient {
  const int* voxels;
  const float *targets, *grid;
  const std::int32_t* step;
  float* grad;

  EXAMPLE_HOST_DEVICE void operator()(int i) const {
    const std::uint32_t hash =
        (static_cast<std::uint32_t>(i) + 7919U * static_cast<std::uint32_t>(*step)) * 0x9e3779b1U;
    if (hash >> 30 == 0) grad[voxels[i]] = 2 * (grid[voxels[i]] - targets[i]);
  }
};

/// Returns the root of the mean squared error at the end.
template <class Machine>
double fit(Machine& machine, bool compact) {
  const int size = Machine::is_gpu ? 256 : 48;
  const int cells = size * size * size;
  std::vector<int> voxels;
  std::vector<float> targets;
  for (int cell = 0; cell < cells; ++cell) {
    const auto centred = [&](int index) { return index % size - size / 2.0; };
    const double ring = std::hypot(centred(cell), centred(cell / size)) - 0.3 * size;
    const double distance = std::hypot(ring, centred(cell / size / size)) - 0.1 * size;
    if (std::abs(distance) > 1.5) continue;
    voxels.push_back(cell);
    targets.push_back(static_cast<float>(distance));
  }
  std::printf("%d^3 grid, %zu voxels near the surface, %s moments\n", size, voxels.size(), compact ? "8-bit" : "float");

  const std::vector<float> zeros(cells);
  float* grid = machine.upload(zeros);
  float* grad = machine.upload(zeros);
  std::int32_t* step = machine.upload(std::vector<std::int32_t>{0});
  const sample_gradient sample = {machine.upload(voxels), machine.upload(targets), grid, step, grad};
  const kernels::adam_args<float> adam = {
      .count = cells,
      .param = grid,
      .grad = grad,
      .exp_avg = compact ? nullptr : machine.upload(zeros),
      .exp_avg_sq = compact ? nullptr : machine.upload(zeros),
      .options = {.lr = 0.05, .beta2 = 0.99, .form = kernels::adam_form::folded_epsilon, .skip_zero_grad = true},
      .zero_grad = true,
      .scalars = {.step = step},  // the count lives in memory, so that each replay sees the next one
      .moments = compact ? machine.upload(std::vector<std::int16_t>(cells)) : nullptr};

  const auto train = Machine::capture([&] {
    check(kernels::adam_advance_steps(Machine::executor(), {.rows = 1, .steps = step}));
    Machine::for_each_index(static_cast<int>(voxels.size()), sample);
    check(kernels::adam_step(Machine::executor(), adam));
  });

  std::vector<double> losses;
  for (int done = 0; done <= 400; ++done) {
    if (done % 80 == 0) {
      const std::vector<float> fitted = machine.download(grid, zeros.size());
      double loss = 0;
      for (std::size_t i = 0; i < voxels.size(); ++i) loss += std::pow(fitted[voxels[i]] - targets[i], 2);
      losses.push_back(loss / static_cast<double>(voxels.size()));
      std::printf("step %3d  loss %.2e\n", done, losses.back());
    }
    if (done < 400) train();
  }
  if (!(losses.back() < losses.front() / 1000)) throw std::runtime_error("the loss did not fall");
  return std::sqrt(losses.back());
}

}  // namespace

int main() {
  return example::run_example([](auto&& machine) {
    const double with_floats = fit(machine, false);
    const double ratio = fit(machine, true) / with_floats;
    std::printf("the error with 8-bit moments is %.3f times that with float ones\n", ratio);
    if (!(ratio < 1.05)) throw std::runtime_error("8-bit moments fitted the grid less well");
  });
}
