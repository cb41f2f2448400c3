// From the channels' ranges to the tensors of the layers in 8 bits.
//
// Each channel has a scale of its own, which its readers fold into their weights. That evens out channels of very
// different sizes: what is left in the weights is how much each one adds to the sums.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include <kernels/sparse_network/detail/calibration/ranges.hpp>
#include <kernels/sparse_network/detail/runtime/weights.hpp>

namespace kernels::detail::sparse_network {

/// The values whose channels make up `value`: itself, or a concatenation's parts. Readers of one agree on its scales.
inline std::vector<int> leaves_of(const graph& net, int value) {
  std::vector<int> leaves, pending = {value};
  while (!pending.empty()) {
    const node& layer = net.nodes[pending.back()];
    if (layer.kind != layer_kind::concat) leaves.push_back(pending.back());
    pending.pop_back();
    if (layer.kind == layer_kind::concat) pending.insert(pending.end(), layer.inputs.rbegin(), layer.inputs.rend());
  }
  return leaves;
}

/// A layer's three tensors.
struct coded_weights {
  std::vector<code> weight;
  std::vector<float> weight_scale, input_scale;
};

class channel_scales {
 public:
  channel_scales(const graph& net, const std::map<int, std::vector<size_histogram>>& sizes, tensor_type type)
      : net_(net), type_(type) {
    for (const auto& [leaf, histograms] : sizes) {
      for (const size_histogram& each : histograms) of_[leaf].push_back({.range = each.range(type)});
    }
  }

  /// Call this for every layer first. `weights` are in the native order.
  void weigh(const node& layer, const std::vector<float>& weights) {
    const std::vector<channel*> inputs = inputs_of(layer);
    for_each_output(layer, weights, inputs, [&](std::int64_t first, std::int64_t last, double largest) {
      for (std::int64_t i = first; i < last && largest > 0; ++i) {
        channel& own = *inputs[i % inputs.size()];
        own.weight = std::max(own.weight, std::abs(weights[i]) / largest);
      }
    });
  }

  /// A channel that added little to any sum during calibration may yet wake up, and room for that costs nothing until
  /// it would add a quarter as much as the strongest. It gets no more than a usual channel, since a residual reads it
  /// too.
  void widen_weak_channels() {
    for (auto& [leaf, channels] : of_) {
      std::vector<double> ranges;
      for (const channel& own : channels) {
        if (own.range > 0) ranges.push_back(own.range);
      }
      std::ranges::sort(ranges);
      const double usual = ranges.empty() ? 1 : ranges[ranges.size() / 2];
      for (channel& own : channels)
        own.range = std::max({own.range, usual / std::max(4 * own.weight * usual, 1.0), least_range});
    }
  }

  std::shared_ptr<const coded_weights> round(const node& layer, const std::vector<float>& weights) {
    const std::vector<channel*> inputs = inputs_of(layer);
    const double top = largest_code(type_);
    auto made = std::make_shared<coded_weights>();
    made->weight.reserve(weights.size());
    for (const channel* own : inputs) made->input_scale.push_back(static_cast<float>(own->range / top));
    for_each_output(layer, weights, inputs, [&](std::int64_t first, std::int64_t last, double largest) {
      const double scale =
          made->weight_scale.emplace_back(static_cast<float>(std::max(largest, least_range) / top / top));
      for (std::int64_t i = first; i < last; ++i)
        made->weight.push_back(nearest_code(type_, weights[i] / scale * made->input_scale[i % inputs.size()]));
    });
    return made;
  }

 private:
  static constexpr double least_range = 0x1p-100;  // so that a scale and its reciprocal are normal floats

  struct channel {
    double range = 0;
    double weight = 0;  ///< the most that a value of 1 adds to a sum, over the most that any channel's range does
  };

  std::vector<channel*> inputs_of(const node& layer) {
    std::vector<channel*> inputs;
    for (const int leaf : leaves_of(net_, layer.inputs[0])) {
      for (channel& own : of_.at(leaf)) inputs.push_back(&own);
    }
    return inputs;
  }

  /// Calls use(an output's first weight, its end, the largest of those weights times their channels' ranges).
  template <class Use>
  static void for_each_output(const node& layer, const std::vector<float>& weights, const std::vector<channel*>& inputs,
                              Use use) {
    const std::int64_t length = std::ssize(weights) / layer.channels;
    for (std::int64_t first = 0; first < std::ssize(weights); first += length) {
      double largest = 0;
      for (std::int64_t i = first; i < first + length; ++i)
        largest = std::max(largest, std::abs(weights[i]) * inputs[i % inputs.size()]->range);
      use(first, first + length, largest);
    }
  }

  const graph& net_;
  tensor_type type_;
  std::map<int, std::vector<channel>> of_;  ///< by leaf
};

}  // namespace kernels::detail::sparse_network
