// Trains a small sparse U-Net to clean up noisy surface normals, in bf16 with float gradients and master weights.
// It trains twice, and the two runs must end with the same bits.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <random>
#include <vector>

#if defined(__CUDACC__) && !defined(EXAMPLE_LINKS_COMPILED)
#include <kernels/adam.cuh>
#else
#include <kernels/adam.hpp>
#endif

#include "data.hpp"
#include "sparse_maps.hpp"

namespace {

using kernels::bfloat16;

/// Of the mean squared error.
struct loss_gradient {
  const bfloat16* output;
  const float* target;
  bfloat16* d_output;
  float scale;

  EXAMPLE_HOST_DEVICE void operator()(int i) const {
    d_output[i] = kernels::round_to<bfloat16>(scale * (kernels::to_compute(output[i]) - target[i]));
  }
};

struct relu_gradient {
  const bfloat16* output;
  bfloat16* d_output;

  EXAMPLE_HOST_DEVICE void operator()(int i) const {
    if (kernels::to_compute(output[i]) <= 0) d_output[i] = bfloat16{};
  }
};

/// A layer's output and its gradient.
struct tensor {
  int channels = 0;
  const bfloat16* values = nullptr;
  bfloat16* gradient = nullptr;
};

template <class Machine>
class unet {
 public:
  tensor output;

  unet(Machine& machine, const example::level& fine, const tensor& input)
      : machine_(machine), maps_(machine), layers_(machine) {
    const example::level_map& on_fine = maps_.submanifold_map(fine);
    const example::level_map& down = maps_.strided_map(fine, {.kernel = {2, 2, 2}, .stride = {2, 2, 2}}, fine.capacity);
    const example::level_map& on_coarse = maps_.submanifold_map(down.out);
    const example::level_map& up = maps_.inverse_map(down);
    maps_.run();

    // A map and its inverse are each other's transpose. The skip connection passes its sum's gradient on unchanged, so
    // the two share it, and the layer that branches off adds its own.
    const tensor encoded = add_layer(on_fine, nullptr, input, 16, {});
    const tensor coarse = add_layer(down, &up, encoded, 32, {.accumulates = true});
    const tensor mixed = add_layer(on_coarse, nullptr, coarse, 32, {});
    const tensor decoded = add_layer(up, &down, mixed, 16, {.skip = encoded});
    output = add_layer(on_fine, nullptr, decoded, 3, {.relu = false});
  }

  void forward() const { layers_.run(); }

  void backward_and_update(int step) {
    for (auto layer = backward_.rbegin(); layer != backward_.rend(); ++layer) (*layer)();
    for (auto& parameter : parameters_) parameter.step = step;
    example::check(kernels::adam_step_list<bfloat16, float>(
        Machine::executor(), {.count = parameters_.size(), .tensors = parameters_.data()}));
  }

  [[nodiscard]] std::vector<float> parameters() const {
    std::vector<float> all;
    for (const auto& parameter : parameters_) {
      const auto values = machine_.download(parameter.master, parameter.count);
      all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  }

 private:
  struct layer_options {
    bool relu = true, accumulates = false;
    tensor skip = {};
  };

  struct parameter_view {
    const bfloat16* values;
    float* gradient;
  };

  parameter_view add_parameter(std::size_t count, double deviation) {
    const auto values = example::normal_values<bfloat16>(engine_, count, deviation);
    std::vector<float> master(count);
    for (std::size_t i = 0; i < count; ++i) master[i] = kernels::to_compute(values[i]);
    auto* gradient = machine_.template allocate<float>(count);
    parameters_.push_back(kernels::adam_args<bfloat16, float>{.count = count,
                                                              .param = machine_.upload(values),
                                                              .grad = gradient,
                                                              .exp_avg = machine_.upload(std::vector<float>(count)),
                                                              .exp_avg_sq = machine_.upload(std::vector<float>(count)),
                                                              .options = {.lr = 3e-3},
                                                              .master = machine_.upload(master)});
    return {parameters_.back().param, gradient};
  }

  /// Without `transposed`, the map is submanifold.
  tensor add_layer(const example::level_map& map, const example::level_map* transposed, const tensor& in, int channels,
                   const layer_options& options) {
    const auto products = static_cast<std::size_t>(map.taps * in.channels);
    const parameter_view weight = add_parameter(channels * products, 1 / std::sqrt(products));
    const parameter_view bias = add_parameter(channels, 0.01);
    const auto elements = static_cast<int>(map.out.capacity * channels);
    const tensor out = {
        channels,
        layers_.template convolution<bfloat16>(
            map, {.in_channels = in.channels,
                  .out_channels = channels,
                  .input = in.values,
                  .weight = weight.values,
                  .bias = bias.values,
                  .residual = options.skip.values,
                  .activation = options.relu ? kernels::activation::relu : kernels::activation::none}),
        options.skip.gradient != nullptr ? options.skip.gradient : machine_.upload(std::vector<bfloat16>(elements))};

    const kernels::sparse_conv_backward_args<bfloat16, float> gradients = {
        .in_rows = map.in.capacity,
        .out_rows = map.out.capacity,
        .in_channels = in.channels,
        .out_channels = channels,
        .taps = map.taps,
        .input = in.values,
        .weight = weight.values,
        .d_output = out.gradient,
        .neighbors = map.neighbors,
        .d_input = in.gradient,
        .d_weight = weight.gradient,
        .d_bias = bias.gradient,
        .plan = &map.plan,
        .symmetric = transposed == nullptr,
        .transposed_plan = transposed != nullptr ? &transposed->plan : nullptr,
        .accumulate_input = options.accumulates,
        .in_count = map.in.count,
        .out_count = map.out.count};
    backward_.emplace_back([=, relu = options.relu, executor = example::executor_for(machine_, gradients)] {
      if (relu) Machine::for_each_index(elements, relu_gradient{out.values, out.gradient});
      example::check(kernels::sparse_conv_backward(executor, gradients));
    });
    return out;
  }

  Machine& machine_;
  example::step_list<Machine> maps_, layers_;
  std::vector<std::function<void()>> backward_;
  std::vector<kernels::adam_args<bfloat16, float>> parameters_;
  std::mt19937_64 engine_{1};
};

/// Returns the parameters.
template <class Machine>
std::vector<float> train(Machine& machine, bool report) {
  const int radius = Machine::is_gpu ? 64 : 6;
  const int steps = Machine::is_gpu ? 200 : 40;
  const std::vector<std::int32_t> coords = example::sphere(radius);
  const std::size_t rows = coords.size() / 4;
  std::mt19937_64 engine(2);
  std::vector<float> normals(3 * rows);
  std::vector<bfloat16> noisy = example::normal_values<bfloat16>(engine, 3 * rows, 0.5);
  for (std::size_t i = 0; i < normals.size(); ++i) {
    normals[i] = static_cast<float>(coords[i / 3 * 4 + 1 + i % 3] - radius) / static_cast<float>(radius);
    noisy[i] = kernels::round_to<bfloat16>(normals[i] + kernels::to_compute(noisy[i]));
  }

  const int size = 2 * radius + 2;
  unet model(machine, {std::ssize(coords) / 4, nullptr, machine.upload(coords), {size, size, size}},
             {3, machine.upload(noisy)});
  const loss_gradient of_loss = {model.output.values, machine.upload(normals), model.output.gradient,
                                 2.0F / static_cast<float>(normals.size())};
  std::vector<double> losses;
  for (int step = 1; step <= steps; ++step) {
    model.forward();
    if (step == 1 || step % (steps / 5) == 0) {
      const auto predicted = machine.download(model.output.values, normals.size());
      double sum = 0;
      for (std::size_t i = 0; i < normals.size(); ++i)
        sum += std::pow(kernels::to_compute(predicted[i]) - normals[i], 2);
      losses.push_back(sum / static_cast<double>(normals.size()));
      if (report) std::printf("step %3d  loss %.5f on %zu voxels\n", step, losses.back(), rows);
    }
    Machine::for_each_index(static_cast<int>(normals.size()), of_loss);
    model.backward_and_update(step);
  }
  if (!(losses.back() < losses.front() / 10)) throw std::runtime_error("the loss did not fall");
  return model.parameters();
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
