// Trains a small sparse U-Net with BatchNorm to clean up noisy surface normals, in bf16 with float gradients and master
// weights. It trains twice, and the two runs must end with the same bits.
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

#include "support/built_network.hpp"
#include "support/models.hpp"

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

enum layer { encode, down, mix, up, head };

/// A network's own BatchNorm has fixed statistics. In training, it is a step of one's own.
using norm_step = std::function<kernels::status(const kernels::custom_call&)>;

/// The first three layers have a BatchNorm and a ReLU, and `up` has a fused bias, residual and ReLU. The backward pass
/// reads every result, so each is an output; the normals are the first.
kernels::network_builder describe_unet(const kernels::input_layer& voxels, const norm_step (&norms)[up]) {
  const kernels::conv_window halving = {.kernel = {2, 2, 2}, .stride = {2, 2, 2}};
  kernels::network_builder b;
  std::vector<kernels::network_tensor> kept = {b.input(voxels)};
  const auto normalised = [&](layer i, const kernels::conv_layer& conv) {
    kept.push_back(b.conv(kept.back(), conv));
    return kept.emplace_back(b.custom(
        {kept.back()}, {.name = conv.name + ".norm", .out_channels = conv.out_channels, .run = std::cref(norms[i])}));
  };
  const auto fine = normalised(encode, {.name = "encode", .out_channels = 16, .bias = false});
  normalised(down, {.name = "down", .out_channels = 32, .window = halving, .bias = false});
  const auto mixed = normalised(mix, {.name = "mix", .out_channels = 32, .bias = false});
  kept.push_back(b.inverse_conv(
      mixed,
      {.name = "up", .out_channels = 16, .bias = true, .residual = fine, .activation = kernels::activation::relu}));
  b.output(b.conv(kept.back(), {.name = "head", .out_channels = 3, .bias = true}));
  for (const auto result : kept) b.output(result);
  return b;
}

/// The network does the forward pass. This adds BatchNorm, the backward pass of each layer, and Adam.
template <class Machine>
class trainer {
  norm_step norms_[up];
  kernels::network_builder layers_;

 public:
  example::built_network<Machine, bfloat16> model;
  bfloat16* gradients[head + 1] = {};  ///< of each layer's output

  explicit trainer(const kernels::input_layer& voxels)
      : layers_(describe_unet(voxels, norms_)),
        model(layers_, {.tensors = example::random_weights(layers_).tensors()}) {
    const auto convolutions = model.network.convolutions();
    for (const layer i : {encode, down, mix, head})
      gradients[i] = zeros<bfloat16>(convolutions[i].call.out_rows * convolutions[i].call.out_channels);
    // The skip connection passes its sum's gradient on unchanged, so the two share it, and `down` adds its own.
    gradients[up] = gradients[encode];
    for (const layer i : {head, up, mix, down, encode}) {
      if (i == up) add_epilogue(convolutions[i].call, gradients[i]);
      if (i < up) norms_[i] = add_batch_norm(convolutions[i].call, gradients[i]);
      // A map and its inverse are each other's transpose, and a submanifold map is its own.
      add_convolution(i, i == down ? convolutions[up].call.plan : i == up ? convolutions[down].call.plan : nullptr);
    }
  }

  void backward_and_update(int step) {
    for (const auto& next : backward_) next();
    for (auto& parameter : weights_) parameter.step = step;
    for (auto& parameter : vectors_) parameter.step = step;
    example::check(kernels::adam_step_list<bfloat16, float>(Machine::executor(),
                                                            {.count = weights_.size(), .tensors = weights_.data()}));
    example::check(
        kernels::adam_step_list<float>(Machine::executor(), {.count = vectors_.size(), .tensors = vectors_.data()}));
  }

  [[nodiscard]] std::vector<float> parameters() const {
    std::vector<float> all;
    const auto append = [&](const float* data, std::size_t count) {
      const std::vector<float> values = model.memory.download(data, count);
      all.insert(all.end(), values.begin(), values.end());
    };
    for (const auto& parameter : weights_) append(parameter.master, parameter.count);
    for (const auto& parameter : vectors_) append(parameter.param, parameter.count);
    return all;
  }

 private:
  using conv_call = kernels::sparse_conv_forward_args<bfloat16>;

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

  template <class Args>
  void add_backward(const Args& args) {
    backward_.emplace_back(
        [args, executor = example::executor_for(model.memory, args)] { example::check(kernels::run(executor, args)); });
  }

  /// This and the next turn `gradient`, in place, into that of the convolution's sums.
  void add_epilogue(const conv_call& conv, bfloat16* gradient) {
    add_backward(kernels::sparse_conv_epilogue_backward_args<bfloat16>{.rows = conv.out_rows,
                                                                       .channels = conv.out_channels,
                                                                       .d_output = gradient,
                                                                       .output = conv.output,
                                                                       .activation = conv.activation,
                                                                       .d_sum = gradient,
                                                                       .row_count = conv.out_count});
  }

  /// Returns the forward pass.
  norm_step add_batch_norm(const conv_call& conv, bfloat16* gradient) {
    const auto channels = static_cast<std::size_t>(conv.out_channels);
    float* gamma = model.memory.upload(std::vector<float>(channels, 1));
    auto* beta = zeros<float>(channels);
    kernels::batch_norm_forward_args<bfloat16, float> norm = {
        .rows = conv.out_rows,
        .channels = channels,
        .input = conv.output,
        .gamma = gamma,
        .beta = beta,
        .saved = zeros<float>(2 * channels),
        .activation = kernels::activation::relu,
        .running_mean = zeros<float>(channels),
        .running_variance = model.memory.upload(std::vector<float>(channels, 1)),
        .row_count = conv.out_count};
    add_backward(kernels::batch_norm_backward_args<bfloat16, float>{.rows = norm.rows,
                                                                    .channels = channels,
                                                                    .input = norm.input,
                                                                    .gamma = gamma,
                                                                    .beta = beta,
                                                                    .saved = norm.saved,
                                                                    .d_output = gradient,
                                                                    .d_input = gradient,
                                                                    .d_gamma = add_parameter(vectors_, gamma, channels),
                                                                    .d_beta = add_parameter(vectors_, beta, channels),
                                                                    .activation = norm.activation,
                                                                    .row_count = norm.row_count});
    return [norm, executor = example::executor_for(model.memory, norm)](const kernels::custom_call& call) mutable {
      norm.output = static_cast<bfloat16*>(call.output.features);
      return kernels::batch_norm_forward(executor, norm);
    };
  }

  void add_convolution(layer i, const kernels::sparse_conv_plan* transposed) {
    const kernels::network_convolution<bfloat16>& conv = model.network.convolutions()[i];
    const conv_call& call = conv.call;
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
        .d_bias = conv.shift == nullptr ? nullptr : add_parameter(vectors_, conv.shift, call.out_channels),
        .plan = call.plan,
        .symmetric = transposed == nullptr,
        .transposed_plan = transposed,
        .accumulate_input = i == down,
        .in_count = conv.in_count,
        .out_count = call.out_count};
    add_backward(backward);
  }

  std::vector<std::function<void()>> backward_;
  std::vector<kernels::adam_args<bfloat16, float>> weights_;
  std::vector<kernels::adam_args<float>> vectors_;  ///< the biases, and the norms' parameters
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
  trainer<Machine> unet({.channels = 3, .grid = {size, size, size}, .capacity = rows});
  const kernels::network_forward_args<bfloat16> input = {
      .rows = rows, .coords = machine.upload(coords), .features = machine.upload(noisy)};
  const kernels::network_output<bfloat16>& output = unet.model.network.outputs()[0];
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
