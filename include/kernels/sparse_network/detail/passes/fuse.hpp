// From single operations to launches: drops what no output needs, and folds layers into the epilogues before them.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include <kernels/sparse_network/detail/graph/graph.hpp>

namespace kernels::detail::sparse_network {

/// One launch: activation(affines(head) + residual). Its fields are nodes.
struct operation {
  int head = none;  ///< none for an epilogue alone, which reads inputs[0]
  std::vector<int> inputs = {};
  std::vector<int> affines = {};  ///< BatchNorms too, in order
  int residual = none, activate = none;

  [[nodiscard]] bool is(const graph& net, layer_kind kind) const {
    return head != none && net.nodes[head].kind == kind;
  }
  [[nodiscard]] bool multiplies(const graph& net) const { return head != none && net.nodes[head].multiplies(); }
  [[nodiscard]] bool is_quantized(const graph& net) const {
    return head != none && net.nodes[head].precision != precision::full;
  }

  /// Calls use(node) for the inputs and the residual.
  template <class Use>
  void for_each_operand(Use use) const {
    for (const int input : inputs) use(input);
    if (residual != none) use(residual);
  }
};

struct fused_graph {
  std::vector<int> readers;  ///< of each node, among those that reach an output
  /// By the node that each computes. Every input is an earlier node, so they can run in this order.
  std::vector<std::optional<operation>> operations;

  bool training;

  explicit fused_graph(const graph& net, bool trains = false)
      : readers(net.nodes.size()), operations(net.nodes.size()), training(trains) {
    const auto count = static_cast<int>(net.nodes.size());
    for (int i = count - 1; i >= 0; --i) {
      if (readers[i] == 0 && net.nodes[i].kind != layer_kind::output) continue;
      for (const int input : net.nodes[i].inputs) ++readers[input];
    }
    for (int i = 0; i < count; ++i) {
      if (readers[i] > 0 || net.nodes[i].kind == layer_kind::input) operations[i] = operation_for(net, i);
    }
  }

 private:
  /// Whether a later layer can join the operation that computes `value`. Nothing can follow an activation, and only
  /// an activation can follow a residual or a LayerNorm.
  ///
  /// In training, a BatchNorm begins an operation, since its gradient reads its input. So does an activation whose
  /// gradient reads its argument, unless it follows a norm, whose gradient computes that again.
  [[nodiscard]] bool is_open(const graph& net, int value, const node& layer) const {
    const layer_kind next = layer.kind;
    const std::optional<operation>& before = operations[value];
    if (readers[value] != 1 || !before || before->activate != none) return false;
    if (before->residual != none && next != layer_kind::activate) return false;
    if (before->head != none && !net.nodes[before->head].multiplies())
      return net.nodes[before->head].kind == layer_kind::layer_norm && next == layer_kind::activate;
    if (!training || next == layer_kind::add) return true;
    return next == layer_kind::activate &&
           (!before->affines.empty() || !needs_pre_activation(layer.function, layer.number));
  }

  operation continuing(const graph& net, int value, const node& next) {
    std::optional<operation> taken;
    if (is_open(net, value, next)) taken.swap(operations[value]);
    return taken.value_or(operation{.inputs = {value}});
  }

  operation operation_for(const graph& net, int index) {
    const node& layer = net.nodes[index];
    operation made = {index, layer.inputs};
    if (layer.kind == layer_kind::batch_norm || layer.kind == layer_kind::affine) {
      made = continuing(net, layer.inputs[0], layer);
      made.affines.push_back(index);
    } else if (layer.kind == layer_kind::activate) {
      made = continuing(net, layer.inputs[0], layer);
      made.activate = index;
    } else if (layer.kind == layer_kind::add) {
      const auto [earlier, later] = std::minmax(layer.inputs[0], layer.inputs[1]);
      const bool joins_later = is_open(net, later, layer);
      made = continuing(net, joins_later ? later : earlier, layer);
      made.residual = joins_later ? earlier : later;
    }
    return made;
  }
};

}  // namespace kernels::detail::sparse_network
