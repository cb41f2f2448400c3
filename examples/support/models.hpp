// Two well-known sparse networks, and random weights for any. The benchmarks run these too.
#pragma once

#include <cmath>
#include <cstdint>
#include <deque>
#include <functional>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include <kernels/sparse_network.hpp>

#include "data.hpp"

namespace example {

/// A convolution with a BatchNorm and a ReLU.
inline kernels::conv_layer unit(const std::string& name, int channels, const kernels::conv_window& window = {}) {
  return {.name = name,
          .out_channels = channels,
          .window = window,
          .batch_norm = name + ".norm",
          .activation = kernels::activation::relu};
}

/// Two units, with `skip` added before the last ReLU.
inline kernels::network_tensor residual_block(kernels::network_builder& b, const std::string& name,
                                              kernels::network_tensor x, kernels::network_tensor skip, int channels) {
  kernels::conv_layer second = unit(name + ".second", channels);
  second.residual = skip;
  return b.conv(b.conv(x, unit(name + ".first", channels)), second);
}

/// CenterPoint's LiDAR backbone, from points of (x, y, z, intensity) to a dense [1, 128, 2, 180, 180]. Points reach 3 m
/// high, which is 40 cells. The grid has one more, so that its last level is 2 high.
inline kernels::network_builder lidar_backbone(std::int64_t most_points) {
  kernels::network_builder b;
  auto x =
      b.voxelize({.channels = 4, .grid = {41, 1440, 1440}, .capacity = most_points},
                 {.position = {2, 1, 0}, .origin = {-5, -54, -54}, .cell_size = {0.2F, 0.075F, 0.075F}, .cells = {40}});
  x = b.conv(x, unit("stem", 16));
  for (const int channels : {16, 32, 64, 128}) {
    const std::string name = "stage" + std::to_string(channels);
    const kernels::conv_window halving = {
        .kernel = {3, 3, 3}, .stride = {2, 2, 2}, .padding = {channels == 128 ? 0 : 1, 1, 1}};
    if (channels > 16) x = b.conv(x, unit(name + ".down", channels, halving));
    for (const char* block : {".0", ".1"}) x = residual_block(b, name + block, x, x, channels);
  }
  b.output(b.dense(b.conv(x, unit("out", 128, {.kernel = {3, 1, 1}, .stride = {2, 1, 1}}))));
  return b;
}

/// MinkUNet34C, as Pointcept trains it for indoor scenes, with 20 classes.
inline kernels::network_builder segmentation_unet(const kernels::input_layer& input) {
  constexpr int encoder[] = {32, 64, 128, 256}, decoder[] = {96, 96, 128, 256}, depths[] = {2, 3, 4, 6};
  kernels::network_builder b;
  kernels::conv_layer stem = unit("stem", 32);
  stem.kernel = kernels::size3{5, 5, 5};
  auto x = b.conv(b.input(input), stem);
  std::vector<kernels::network_tensor> skips;
  for (int i = 0; i < 4; ++i) {
    const std::string name = "down" + std::to_string(i);
    skips.push_back(x);
    x = b.conv(x, unit(name, encoder[i], {.kernel = {2, 2, 2}, .stride = {2, 2, 2}}));
    for (int block = 0; block < depths[i]; ++block)
      x = residual_block(b, name + "." + std::to_string(block), x, x, encoder[i]);
  }
  for (int i = 3; i >= 0; --i) {
    const std::string name = "up" + std::to_string(i);
    x = b.concat({b.inverse_conv(x, unit(name, decoder[i])), skips[i]});
    const auto narrowed =
        b.linear(x, {.name = name + ".skip", .out_channels = decoder[i], .batch_norm = name + ".skip.norm"});
    x = residual_block(b, name + ".0", x, narrowed, decoder[i]);
    x = residual_block(b, name + ".1", x, x, decoder[i]);
  }
  b.output(b.linear(x, {.name = "head", .out_channels = 20, .bias = true}));
  return b;
}

/// Values that keep each layer's output at about the size of its input. `first_gain` scales the first layer's.
class random_weights {
 public:
  explicit random_weights(const kernels::network_builder& builder, double first_gain = 1,
                          kernels::weight_layout layout = kernels::weight_layout::native)
      : tensors_(kernels::network_tensors(builder, layout)) {
    std::mt19937_64 engine(1);
    for (kernels::named_tensor& tensor : tensors_) {
      const std::int64_t count =
          std::reduce(tensor.shape.begin(), tensor.shape.end(), std::int64_t{1}, std::multiplies());
      const bool is_matrix = tensor.shape.size() > 1;
      const bool is_factor = !is_matrix && (tensor.name.ends_with(".weight") || tensor.name.ends_with("_var"));
      const double deviation =
          is_matrix ? (values_.empty() ? first_gain : 1) / std::sqrt(count / tensor.shape[0]) : 0.1;
      tensor.data = values_.emplace_back(normal_values<float>(engine, count, deviation, is_factor ? 1 : 0)).data();
    }
  }
  random_weights(const random_weights&) = delete;
  random_weights& operator=(const random_weights&) = delete;

  [[nodiscard]] const std::vector<kernels::named_tensor>& tensors() const { return tensors_; }

 private:
  std::vector<kernels::named_tensor> tensors_;
  std::deque<std::vector<float>> values_;
};

}  // namespace example
