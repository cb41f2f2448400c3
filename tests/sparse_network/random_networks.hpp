// Seeded networks of every kind of layer, with tensors that are read twice, shared weights and three outputs.
#pragma once

#include <optional>

#include <sparse_network/networks.hpp>

namespace kernels::support {

inline constexpr int grid_size = 14, in_channels = 3;

struct network_style {
  bool apart =
      false;  ///< every tensor is also an output, so that nothing is fused, shared with a concatenation, or reused
  bool smooth = false;                      ///< no gradient jumps where rounding changes a sign or a maximum
  int wide = 64;                            ///< the most channels of a convolution
  std::optional<custom_layer> custom = {};  ///< a step that keeps its input's channels
  bool gates = false;     ///< it also has the layers of `gated`, and a dense output whose axes are in another order
  bool regroups = false;  ///< it also has global pooling and its broadcast, and an output from `birds_eye`
};

/// A tensor like x, which each batch's pooled rows have scaled.
inline network_tensor excited(network_builder& b, network_tensor x, pooling kind) {
  return b.product(x, b.broadcast(b.sigmoid(b.global_pool(x, kind)), b.level_of(x)));
}

/// Joins x, twice, with a coarser copy of it, merges those rows onto two axes, and convolves them there.
inline network_tensor birds_eye(network_builder& b, network_tensor x) {
  const network_tensor coarse = b.pool(x, {.kind = pooling::average, .window = halving, .capacity = 1 << 20});
  const network_tensor flat = b.merge_rows(b.join_rows({{x}, {coarse, {2, 2, 2}}, {x}}), {.axes = {2, 0}});
  const conv_window wider = {.kernel = {3, 2}, .padding = {1, 1}};
  return b.conv(b.conv(flat, {.name = "wider", .out_channels = 8, .window = wider}),
                {.name = "flat", .out_channels = 3});
}

/// A tensor like x, by way of products, sigmoid, tanh, and slices, sums and repeats of channels.
inline network_tensor gated(network_builder& b, network_tensor x, int channels, random_source& random) {
  const int first = random.between(0, channels - 1), count = random.between(1, channels - first);
  const network_tensor part = b.slice_channels(x, first, count), squashed = b.tanh(x);
  switch (random.between(0, 3)) {
    case 0: return b.product(squashed, squashed);
    case 1: return b.product(x, b.repeat_channels(b.sigmoid(b.sum_channels(part, 1)), channels));
    case 2: return b.sum_channels(b.concat({x, squashed}), channels);
    default: return b.slice_channels(b.repeat_channels(b.concat({part, x}), 3 * (count + channels)), count, channels);
  }
}

inline network_builder random_network(int seed, std::int64_t capacity, const network_style& style = {}) {
  struct made {
    network_tensor tensor;
    int channels, depth;
  };
  random_source random(seed);
  network_builder b;
  std::vector<made> all = {
      {b.input(
           {.channels = in_channels, .grid = {grid_size, grid_size, grid_size}, .capacity = capacity, .batches = 2}),
       in_channels, 0}};
  const conv_window windows[] = {{.kernel = {3, 3, 2}, .stride = {2, 2, 2}, .padding = {1, 1, 0}},
                                 halving,
                                 {.kernel = {2, 1, 2}, .stride = {2, 1, 1}, .transposed = true}};
  for (int i = 0; i < 30; ++i) {
    const std::string name = std::to_string(i);
    made x = all[std::max(0, i - (random.chance(0.75) ? 0 : random.between(1, 5)))];
    made other = x;
    for (const made& earlier : all) other = earlier.depth == x.depth && random.chance(0.4) ? earlier : other;
    const int channels = random.one_of({5, 8, 8, style.wide});
    // Before a BatchNorm, a bias's gradient is only rounding, and gates raise the reference's own above the tolerance.
    const conv_layer conv = {.name = name, .out_channels = channels, .bias = random.chance(0.5) && !style.gates};
    const pooling pools = style.smooth || random.chance(0.5) ? pooling::average : pooling::max;
    const std::string tied = "tied" + std::to_string(x.channels);
    const int kind = random.between(0, 16);
    if (kind <= 1) {
      x = made{kind == 0 ? b.conv(x.tensor, conv) : b.linear(x.tensor, conv), channels, x.depth};
    } else if (kind == 2 && x.depth < 3) {
      x = made{
          b.conv(x.tensor, {.name = name, .out_channels = channels, .window = windows[x.depth], .capacity = 1 << 20}),
          channels, x.depth + 1};
    } else if (kind == 3 && x.depth > 0) {
      x = made{b.inverse_conv(x.tensor, conv), channels, x.depth - 1};
    } else if (kind == 4 && x.channels + other.channels < 150) {
      x = made{b.concat({x.tensor, other.tensor}), x.channels + other.channels, x.depth};
    } else if (kind <= 6 && other.channels == x.channels) {
      x.tensor = b.add(x.tensor, other.tensor);
    } else if (kind <= 7) {
      x.tensor = random.chance(0.5) ? b.batch_norm(x.tensor, name, 0.1) : b.affine(x.tensor, name);
    } else if (kind == 8) {
      x.tensor = b.pool(x.tensor, {.kind = pools, .kernel = {1, 3, 3}});
    } else if (kind == 11) {
      const layer_norm_kind norm = random.one_of({layer_norm_kind::layer, layer_norm_kind::rms});
      x.tensor = b.layer_norm(x.tensor, {.name = random.chance(0.7) ? name : "", .kind = norm, .eps = 0.5});
    } else if (kind == 12) {
      const int groups = x.channels % 4 == 0 && random.chance(0.4) ? 4 : x.channels;
      const size3 kernel = {random.one_of({1, 3}), 1, 1};
      x.tensor = b.conv(x.tensor, {.name = name, .out_channels = x.channels, .kernel = kernel, .groups = groups});
    } else if (kind == 13) {
      x.tensor = b.conv(x.tensor, {.name = tied, .out_channels = x.channels, .kernel = {1, 1, 3}, .bias = true});
    } else if (kind == 14) {
      const auto normalised = b.batch_norm(b.conv(x.tensor, conv), "norm" + std::to_string(channels), 0.1);
      x = made{other.channels == channels ? b.add(normalised, other.tensor) : normalised, channels, x.depth};
    } else if (kind == 15 && x.depth < 2) {
      x.tensor = b.pool(x.tensor, {.kind = pools, .window = windows[x.depth++], .capacity = 1 << 20});
    } else if (kind == 16 && style.custom) {
      custom_layer step = *style.custom;
      step.out_channels = x.channels;
      x.tensor = b.custom({x.tensor}, step);
    } else {
      x.tensor = b.activate(x.tensor, static_cast<activation>(random.between(style.smooth ? 3 : 1, 4)),
                            random.one_of({0.2, -0.2}));
    }
    if (style.gates && random.chance(0.2)) x.tensor = gated(b, x.tensor, x.channels, random);
    if (style.regroups && random.chance(0.15)) x.tensor = excited(b, x.tensor, pools);
    all.push_back(x);
  }
  b.output(all.back().tensor);
  b.output(b.dense(all[20].tensor, random.one_of({dense_layout::channels_first, dense_layout::channels_last}),
                   style.gates ? size3{2, 0, 1} : size3{0, 1, 2}));
  b.output(all[random.one_of({0, 10, 25, 30})].tensor);
  if (style.regroups) b.output(birds_eye(b, all[random.between(0, 6)].tensor));
  if (style.regroups) b.output(b.global_pool(all[15].tensor, pooling::average));
  for (const made& each : all) {
    if (style.apart) b.output(each.tensor);
  }
  return b;
}

/// Some rows repeat a coordinate.
struct random_input {
  coordinates coords;
  std::vector<double> features;

  random_input(int seed, int rows, int extent = grid_size) {
    random_source random(seed);
    for (int i = 0; i < 4 * rows; ++i) coords.push_back(random.between(0, i % 4 == 0 ? 1 : extent - 1));
    features = random.normal<double>(rows * in_channels);
  }
};

}  // namespace kernels::support
