// Trains a small sparse U-Net with BatchNorm to clean up noisy surface normals, in bf16 with float parameters. A whole
// step is one CUDA graph, and its rows change from step to step. It trains twice, and both runs must end with the same
// bits.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <numeric>
#include <random>
#include <vector>

#if defined(__CUDACC__) && !defined(EXAMPLE_LINKS_COMPILED)
#include <kernels/adam.cuh>
#include <kernels/sparse_network.cuh>
#else
#include <kernels/adam.hpp>
#endif

#include "support/machine.hpp"
#include "support/models.hpp"

namespace {

using example::check;
using kernels::bfloat16;

kernels::network_builder describe_unet(const kernels::input_layer& voxels) {
  kernels::network_builder b;
  const auto fine = b.conv(b.input(voxels), example::unit("encode", 16));
  auto x = b.conv(fine, example::unit("down", 32, {.kernel = {2, 2, 2}, .stride = {2, 2, 2}}));
  x = b.conv(x, example::unit("mix", 32));
  x = b.inverse_conv(
      x, {.name = "up", .out_channels = 16, .bias = true, .residual = fine, .activation = kernels::activation::relu});
  b.output(b.conv(x, {.name = "head", .out_channels = 3, .bias = true}));
  return b;
}

/// Of the mean squared error. The number of rows is in the executor's memory, so the graph holds no size.
struct loss_gradient {
  kernels::network_rows<const bfloat16> output;
  const float* target;
  bfloat16* d_output;

  EXAMPLE_HOST_DEVICE void operator()(int i) const {
    const std::int64_t values = *output.count * output.channels;
    if (i >= values) return;
    d_output[i] = kernels::round_to<bfloat16>(2 * (kernels::to_compute(output.features[i]) - target[i]) /
                                              static_cast<float>(values));
  }
};

/// The parameters, as the network takes them and as Adam does.
struct parameter_lists {
  std::vector<kernels::network_parameter> named;
  std::vector<kernels::adam_args<float>> trained;

  /// A step that overflowed sets `skip`, and so changes nothing.
  template <class Machine>
  parameter_lists(Machine& memory, const std::vector<kernels::named_tensor>& initial, const std::int32_t* skip) {
    const auto zeros = [&](std::size_t count) { return memory.upload(std::vector<float>(count)); };
    for (const kernels::named_tensor& tensor : initial) {
      const std::int64_t count =
          std::reduce(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies());
      const auto* first = static_cast<const float*>(tensor.data);
      float* value = memory.upload(std::vector(first, first + count));
      float* gradient = tensor.name.find(".running_") == std::string::npos ? zeros(count) : nullptr;
      named.push_back({.name = tensor.name, .shape = tensor.shape, .value = value, .gradient = gradient});
      if (gradient == nullptr) continue;
      trained.push_back({.count = count,
                         .param = value,
                         .grad = gradient,
                         .exp_avg = zeros(count),
                         .exp_avg_sq = zeros(count),
                         .options = {.lr = 3e-3},
                         .scalars = {.skip = skip},
                         .step_count = zeros(1)});
    }
  }
};

/// Returns the parameters.
template <class Machine>
std::vector<float> train(Machine& machine, bool report) {
  const int radius = Machine::is_gpu ? 64 : 6, size = 2 * radius + 2;
  const int steps = Machine::is_gpu ? 200 : 50;
  const std::vector<std::int32_t> coords = example::sphere(radius);
  const auto capacity = static_cast<std::int32_t>(coords.size() / 4);
  std::mt19937_64 engine(2);
  std::vector<float> normals(coords.size() / 4 * 3);
  std::vector<bfloat16> noisy = example::normal_values<bfloat16>(engine, normals.size(), 0.5);
  for (std::size_t i = 0; i < normals.size(); ++i) {
    normals[i] = static_cast<float>(coords[i / 3 * 4 + 1 + i % 3] - radius) / static_cast<float>(radius);
    noisy[i] = kernels::round_to<bfloat16>(normals[i] + kernels::to_compute(noisy[i]));
  }

  const auto executor = Machine::executor();
  const kernels::network_builder layers =
      describe_unet({.channels = 3, .grid = {size, size, size}, .capacity = capacity});
  kernels::network<bfloat16> unet;
  kernels::build_network_args<bfloat16> build = {.builder = &layers, .network = &unet, .training = true};
  build.storage = machine.buffer(kernels::network_bytes(executor, build));
  check(kernels::build_network(executor, build));
  const parameter_lists parameters(machine, example::random_weights(layers).tensors(), unet.overflow());
  check(kernels::bind_parameters(executor, {.network = &unet, .parameters = parameters.named}));

  auto* row_count = machine.template allocate<std::int32_t>(1);
  const kernels::network_forward_args<bfloat16> input = {
      .network = &unet, .coords = machine.upload(coords), .features = machine.upload(noisy), .row_count = row_count};
  const loss_gradient of_loss = {unet.outputs()[0].rows, machine.upload(normals),
                                 machine.template allocate<bfloat16>(normals.size())};
  const bfloat16* d_outputs[] = {of_loss.d_output};
  const auto run_step = Machine::capture([&] {
    check(kernels::network_forward(executor, input));
    Machine::for_each_index(static_cast<int>(normals.size()), of_loss);
    check(kernels::network_backward(executor, {.network = &unet, .d_outputs = d_outputs}));
    check(kernels::adam_step_list<float>(executor,
                                         {.count = parameters.trained.size(), .tensors = parameters.trained.data()}));
  });

  std::vector<double> losses;
  for (int step = 1; step <= steps; ++step) {
    const std::int32_t rows = capacity - capacity / 50 * (step % 7);
    machine.write(row_count, std::vector{rows});
    run_step();
    if (step > 1 && step % (steps / 5) != 0) continue;
    const std::vector<bfloat16> predicted = machine.download(of_loss.output.features, std::size_t{3} * rows);
    double sum = 0;
    for (std::size_t i = 0; i < predicted.size(); ++i)
      sum += std::pow(kernels::to_compute(predicted[i]) - normals[i], 2);
    losses.push_back(sum / static_cast<double>(predicted.size()));
    if (report) std::printf("step %3d  loss %.5f on %d voxels\n", step, losses.back(), rows);
  }
  if (!(losses.back() < losses.front() / 10)) throw std::runtime_error("the loss did not fall");

  std::vector<float> all;
  for (const auto& parameter : parameters.trained) {
    const std::vector<float> values = machine.download(parameter.param, parameter.count);
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

}  // namespace

int main() {
  return example::run_example([](auto&& machine) {
    const std::vector<float> first = train(machine, true);
    const std::vector<float> second = train(machine, false);
    if (std::memcmp(first.data(), second.data(), first.size() * sizeof(float)) != 0)
      throw std::runtime_error("two runs gave different parameters");
    std::printf("A second run gave the same bits in all %zu parameters.\n", first.size());
  });
}
