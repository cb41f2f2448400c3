// Which values are kept as codes, where, and whether they are needed in the network's own type too.
//
// A value has codes if a layer in 8 bits reads it, or if it is a part of a concatenation that has. Such a layer writes
// its result's codes itself, and reads those of its residual if there are any. Other results take a step of their own.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include <kernels/sparse_network/detail/passes/slices.hpp>

namespace kernels::detail::sparse_network {

/// Each list is by node.
struct code_slices {
  std::vector<slice> places;  ///< with no owner if it has no codes
  std::vector<bool> is_wide;

  code_slices(const graph& net, const fused_graph& fused) : places(net.nodes.size()), is_wide(net.nodes.size()) {
    std::vector<bool> is_multiplied(net.nodes.size()), is_added(net.nodes.size());
    for (int i = static_cast<int>(net.nodes.size()) - 1; i >= 0; --i) {
      const node& layer = net.nodes[i];
      if (layer.kind == layer_kind::output) is_wide[layer.inputs[0]] = true;
      const std::optional<operation>& launch = fused.operations[i];
      if (!launch) continue;
      if (is_multiplied[i] && !has_codes(i)) places[i].owner = i;
      if (is_added[i] && !has_codes(i)) is_wide[i] = true;
      if (launch->is_quantized(net)) {
        is_multiplied[launch->inputs[0]] = true;
        if (launch->residual != none) is_added[launch->residual] = true;
      } else if (layer.kind == layer_kind::concat) {
        place_parts(net, fused, i);
      } else {
        is_wide[i] = true;
        launch->for_each_operand([&](int operand) { is_wide[operand] = true; });
      }
    }
  }

  [[nodiscard]] bool has_codes(int value) const { return places[value].owner != none; }

 private:
  void place_parts(const graph& net, const fused_graph& fused, int whole) {
    slice next = places[whole];
    for (const int part : net.nodes[whole].inputs) {
      const bool may_share = !has_codes(part) && (next.column % vector_bytes == 0 || fused.readers[part] == 1);
      if (has_codes(whole) && may_share) places[part] = next;
      if (is_wide[whole] || !may_share) is_wide[part] = true;
      next.column += net.nodes[part].channels;
    }
  }
};

}  // namespace kernels::detail::sparse_network
