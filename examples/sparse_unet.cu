// Trains a small sparse U-Net to clean up noisy surface normals, in bf16 with float gradients and master weights.
// It trains twice, and the two runs must end with the same bits.
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <functional>
#include <random>
#include <vector>

#if defined(__CUDACC__) && !defined(EXAMPLE_LINKS_COMPILED)
#include <kernels/adam.cuh>
#else
#include <kernels/adam.hpp>
#endif

#include "built_network.hpp"
#include "models.hpp"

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
  const std::int32_t* rows;
  int channels;

  EXAMPLE_HOST_DEVICE void operator()(int i) const {
    if (i < *rows * channels && kernels::to_compute(output[i]) <= 0) d_output[i] = bfloat16{};
  }
};

enum layer { encode, down, mix, up, head };

/// The backward pass reads every layer's result, so each is an output. The input is the last output.
kernels::network_builder describe_unet(const kernels::input_layer& voxels) {
  constexpr auto relu = kernels::activation::relu;
  const kernels::conv_window halving = {.kernel = {2, 2, 2}, .stride = {2, 2, 2}};
  kernels::network_builder b;
  const auto input = b.input(voxels);
  const auto fine = b.conv(input, {.name = "encode", .out_channels = 16, .bias = true, .activation = relu});
  const auto coarse =
      b.conv(fine, {.name = "down", .out_channels = 32, .window = halving, .bias = true, .activation = relu});
  const auto mixed = b.conv(coarse, {.name = "mix", .out_channels = 32, .bias = true, .activation = relu});
  const auto decoded =
      b.inverse_conv(mixed, {.name = "up", .out_channels = 16, .bias = true, .residual = fine, .activation = relu});
  const auto normals = b.conv(decoded, {.name = "head", .out_channels = 3, .bias = true});
  for (const auto result : {fine, coarse, mixed, decoded, normals, input}) b.output(result);
  return b;
}

/// The network does the forward pass. This adds the backward pass of each convolution, and Adam.
template <class Machine>
class trainer {
 public:
  example::built_network<Machine, bfloat16> model;
  bfloat16* gradients[head + 1] = {};  ///< of each layer's output

  explicit trainer(const kernels::network_builder& layers)
      : model(layers, {.tensors = example::random_weights(layers).tensors()}) {
    const auto convolutions = model.network.convolutions();
    for (const layer i : {encode, down, mix, head})
      gradients[i] = zeros<bfloat16>(output_elements(convolutions[i].call));
    // The skip connection passes its sum's gradient on unchanged, so the two share it, and `down` adds its own.
    gradients[up] = gradients[encode];
    // A map and its inverse are each other's transpose, and a submanifold map is its own.
    for (const layer i : {head, up, mix, down, encode})
      add_backward(i, i == down ? convolutions[up].call.plan : i == up ? convolutions[down].call.plan : nullptr);
  }

  void backward_and_update(int step) {
    for (const auto& next : backward_) next();
    for (auto& parameter : weights_) parameter.step = step;
    for (auto& parameter : biases_) parameter.step = step;
    example::check(kernels::adam_step_list<bfloat16, float>(Machine::executor(),
                                                            {.count = weights_.size(), .tensors = weights_.data()}));
    example::check(
        kernels::adam_step_list<float>(Machine::executor(), {.count = biases_.size(), .tensors = biases_.data()}));
  }

  [[nodiscard]] std::vector<float> parameters() const {
    std::vector<float> all;
    for (std::size_t i = 0; i < weights_.size(); ++i) {
      for (const auto& values : {model.memory.download(weights_[i].master, weights_[i].count),
                                 model.memory.download(biases_[i].param, biases_[i].count)})
        all.insert(all.end(), values.begin(), values.end());
    }
    return all;
  }

 private:
  static int output_elements(const kernels::sparse_conv_forward_args<bfloat16>& call) {
    return static_cast<int>(call.out_rows * call.out_channels);
  }

  template <class T>
  T* zeros(std::size_t count) {
    return model.memory.upload(std::vector<T>(count));
  }

  /// Returns where its gradient goes.
  template <class T>
  float* add_parameter(std::vector<kernels::adam_args<T, float>>& list, T* values, std::size_t count) {
    auto* gradient = zeros<float>(count);
    list.push_back({.count = count,
                    .param = values,
                    .grad = gradient,
                    .exp_avg = zeros<float>(count),
                    .exp_avg_sq = zeros<float>(count),
                    .options = {.lr = 3e-3}});
    if constexpr (sizeof(T) < sizeof(float)) {
      std::vector<float> master;
      for (const T value : model.memory.download(values, count)) master.push_back(kernels::to_compute(value));
      list.back().master = model.memory.upload(master);
    }
    return gradient;
  }

  void add_backward(layer i, const kernels::sparse_conv_plan* transposed) {
    const kernels::network_convolution<bfloat16>& conv = model.network.convolutions()[i];
    const kernels::sparse_conv_forward_args<bfloat16>& call = conv.call;
    const kernels::sparse_conv_backward_args<bfloat16, float> backward = {
        .in_rows = call.in_rows,
        .out_rows = call.out_rows,
        .in_channels = call.in_channels,
        .out_channels = call.out_channels,
        .taps = call.taps,
        .input = call.input,
        .weight = call.weight,
        .d_output = gradients[i],
        .neighbors = call.neighbors,
        .d_input = i == encode ? nullptr : gradients[i - 1],
        .d_weight = add_parameter(weights_, conv.weight, call.out_channels * call.taps * call.in_channels),
        .d_bias = add_parameter(biases_, conv.shift, call.out_channels),
        .plan = call.plan,
        .symmetric = transposed == nullptr,
        .transposed_plan = transposed,
        .accumulate_input = i == down,
        .in_count = conv.in_count,
        .out_count = call.out_count};
    const relu_gradient of_relu = {call.output, gradients[i], call.out_count, static_cast<int>(call.out_channels)};
    backward_.emplace_back(
        [=, elements = output_elements(call), executor = example::executor_for(model.memory, backward)] {
          if (i != head) Machine::for_each_index(elements, of_relu);
          example::check(kernels::sparse_conv_backward(executor, backward));
        });
  }

  std::vector<std::function<void()>> backward_;
  std::vector<kernels::adam_args<bfloat16, float>> weights_;
  std::vector<kernels::adam_args<float>> biases_;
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
  trainer<Machine> unet(describe_unet({.channels = 3, .grid = {size, size, size}, .capacity = rows}));
  const kernels::network_forward_args<bfloat16> input = {
      .rows = rows, .coords = machine.upload(coords), .features = machine.upload(noisy)};
  const kernels::network_output<bfloat16>& output = unet.model.network.outputs()[head];
  const loss_gradient of_loss = {output.rows.features, machine.upload(normals), unet.gradients[head],
                                 2.0F / static_cast<float>(normals.size())};
  std::vector<double> losses;
  for (int step = 1; step <= steps; ++step) {
    unet.model.forward(input);
    if (step == 1 || step % (steps / 5) == 0) {
      const auto predicted = unet.model.download(output);
      double sum = 0;
      for (std::size_t i = 0; i < normals.size(); ++i)
        sum += std::pow(kernels::to_compute(predicted[i]) - normals[i], 2);
      losses.push_back(sum / static_cast<double>(normals.size()));
      if (report) std::printf("step %3d  loss %.5f on %zu voxels\n", step, losses.back(), rows);
    }
    Machine::for_each_index(static_cast<int>(normals.size()), of_loss);
    unet.backward_and_update(step);
  }
  if (!(losses.back() < losses.front() / 10)) throw std::runtime_error("the loss did not fall");
  return unet.parameters();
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
