// Which layers can run in 8 bits, and which are faster so.
//
// A calibrated network may run on any GPU, and on inputs of any size. So this counts only what grows with the rows, in
// picoseconds of an H100 on a scanned surface.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/passes/code_slices.hpp>
#include <kernels/sparse_network/detail/runtime/weights.hpp>

namespace kernels::detail::sparse_network {

inline constexpr const char* not_faster = "would not be faster";

/// Why a layer keeps its full precision whatever the inputs are, or null.
inline const char* obstacle_to(precision wanted, const graph& net, const weight_source& source) {
  constexpr int narrowest = 32;  // up to here, 16 bits have kernels of their own
  const auto has_its_name = [&](const node& layer) { return layer.name == source.name && layer.multiplies(); };
  if (source.groups > 1) return "has groups";
  if (source.in_channels <= narrowest) return not_faster;
  if (std::ranges::count_if(net.nodes, has_its_name) > 1) return "shares its weights";
  return wanted == precision::int8 && source.taps * source.in_channels > max_int8_products ? "has too long a sum"
                                                                                           : nullptr;
}

class pass_costs {
 public:
  /// `rows` is by level.
  pass_costs(const fused_graph& fused, std::span<const double> rows, int element_bytes)
      : fused_(fused), rows_(rows), element_bytes_(element_bytes) {}

  /// Gives layers their full precision back for as long as that saves time: a layer that gains little, and that needs a
  /// step to round its input, loses.
  void drop_losers(graph& net) const {
    double least = cost_of(net);
    for (bool dropped = true; std::exchange(dropped, false);) {
      for (node& layer : net.nodes) {
        if (layer.precision == precision::full) continue;
        const precision own = std::exchange(layer.precision, precision::full);
        const double cost = cost_of(net);
        if (cost > least) layer.precision = own;
        dropped = dropped || cost <= least;
        least = std::min(least, cost);
      }
    }
  }

  /// What a layer's own products save.
  [[nodiscard]] double gain_of(const graph& net, int layer) const {
    return multiplying(net, net.nodes[layer], element_bytes_) - multiplying(net, net.nodes[layer], 1);
  }

 private:
  static constexpr double per_byte = 0.4, per_gather = 14, per_column = 0.125, taps_in_use = 0.45, half_step = 0.7;
  static constexpr double per_stray_code = 4;  // that is stored alone, since its row is not whole runs

  [[nodiscard]] double multiplying(const graph& net, const node& layer, int element_bytes) const {
    const voxel_map& map = net.maps[layer.map];
    const double taps = static_cast<double>(neighbor_map::tap_count(map.window.kernel));
    const double pairs = std::max(taps * taps_in_use, 1.0) * std::min(rows_[map.in], rows_[map.out]);
    const std::int64_t halves = ceil_div(net.nodes[layer.inputs[0]].channels * element_bytes, 64);
    const double steps = static_cast<double>(halves) / 2 + (halves % 2 == 1 ? half_step - 0.5 : 0);
    return pairs * steps * (per_gather + per_column * static_cast<double>(layer.channels));
  }

  [[nodiscard]] double odd_widths(const graph& net, const node& layer, bool writes_codes) const {
    const node& input = net.nodes[layer.inputs[0]];
    const auto values = [&](const node& own) { return rows_[own.level] * static_cast<double>(own.channels); };
    return (input.channels % vector_bytes != 0 ? 2 * per_byte * values(input) : 0) +
           (writes_codes && layer.channels % 8 != 0 ? per_stray_code * values(layer) : 0);
  }

  [[nodiscard]] double cost_of(const graph& net) const {
    const code_slices codes(net, fused_);
    double cost = 0;
    for (int i = 0; i < std::ssize(net.nodes); ++i) {
      const std::optional<operation>& launch = fused_.operations[i];
      if (!launch || net.nodes[i].kind == layer_kind::concat) continue;
      const bool quantized = launch->is_quantized(net);
      if (launch->multiplies(net)) cost += multiplying(net, net.nodes[launch->head], quantized ? 1 : element_bytes_);
      if (quantized) cost += odd_widths(net, net.nodes[launch->head], codes.has_codes(i));
      const int bytes =
          (codes.is_wide[i] ? element_bytes_ : 0) + (codes.has_codes(i) ? 1 + (quantized ? 0 : element_bytes_) : 0);
      cost += rows_[net.nodes[i].level] * static_cast<double>(net.nodes[i].channels) * bytes * per_byte;
    }
    return cost;
  }

  const fused_graph& fused_;
  std::span<const double> rows_;
  int element_bytes_;
};

}  // namespace kernels::detail::sparse_network
