// Which values share a matrix. The parts of a concatenation are column slices of its own, and so are their gradients.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include <kernels/sparse_network/detail/passes/fuse.hpp>

namespace kernels::detail::sparse_network {

struct slice {
  int owner = none;  ///< the node whose matrix it is in
  std::int64_t column = 0;

  bool operator==(const slice&) const = default;
};

/// Each list is by node.
struct value_slices {
  std::vector<std::int64_t> channels;  ///< with an input's padding
  std::vector<int> first_output;       ///< the place among the outputs of the first that names it
  std::vector<slice> features, gradients;

  value_slices(const graph& net, const fused_graph& fused, int element_bytes)
      : first_output(net.nodes.size(), none), features(net.nodes.size()), gradients(net.nodes.size()) {
    const auto count = static_cast<int>(net.nodes.size());
    std::vector<int> last_reader(net.nodes.size(), none), convolutions(net.nodes.size());
    for (int i = 0, output = 0; i < count; ++i) {
      if (net.nodes[i].kind == layer_kind::output) {
        int& first = first_output[net.nodes[i].inputs[0]];
        if (first == none) first = output;
        ++output;
      }
      if (const std::optional<operation>& launch = fused.operations[i]) {
        launch->for_each_operand([&](int operand) { last_reader[operand] = i; });
        if (launch->multiplies(net) && net.nodes[launch->head].groups == 1 && !launch->is_quantized(net))
          ++convolutions[launch->inputs[0]];
      }
    }
    // Tensor cores gather aligned 16-bit rows much faster. So if only ungrouped convolutions read an input, its copy is
    // padded with zeros, and so are their weights.
    for (int i = 0; i < count; ++i) {
      const std::int64_t own = net.nodes[i].channels;
      const bool is_copied = net.nodes[i].kind == layer_kind::input && (i > 0 || !net.points);
      const bool pads = element_bytes == 2 && is_copied && convolutions[i] == fused.readers[i];
      channels.push_back(pads ? round_up(own, own <= 4 ? 4 : 8) : own);
    }
    // A part with other readers keeps rows that are aligned for the fastest kernels. An output stays packed.
    place(net, fused, element_bytes, features, false, [&](int, int part, bool aligned) {
      return first_output[part] == none && (aligned || fused.readers[part] == 1);
    });
    // The whole's gradient overwrites those columns, so it must come before the part's other gradients.
    place(net, fused, element_bytes, gradients, true, [&](int whole, int part, bool aligned) {
      return first_output[part] == none && first_output[whole] == none && aligned && last_reader[part] == whole;
    });
  }

  /// Whether `part` is in the columns of `whole` from `column` on. If not, it is copied.
  static bool is_in_place(const std::vector<slice>& slices, int whole, int part, std::int64_t column) {
    return slices[part] == slice{slices[whole].owner, slices[whole].column + column};
  }

 private:
  /// It goes backwards, so that a concatenation has its place before its parts look for theirs. With
  /// `through_norms`, a norm that alone reads its input works in place.
  template <class MayShare>
  void place(const graph& net, const fused_graph& fused, int element_bytes, std::vector<slice>& slices,
             bool through_norms, MayShare may_share) const {
    for (int i = static_cast<int>(net.nodes.size()) - 1; i >= 0; --i) {
      const std::optional<operation>& found = fused.operations[i];
      if (!found) continue;
      if (slices[i].owner == none) slices[i].owner = i;
      const operation& launch = *found;
      const bool is_norm = launch.head == none ? !launch.affines.empty() : launch.is(net, layer_kind::layer_norm);
      if (through_norms && is_norm && slices[i].owner == i && fused.readers[launch.inputs[0]] == 1)
        slices[launch.inputs[0]] = slices[i];
      if (net.nodes[i].kind != layer_kind::concat) continue;
      slice next = slices[i];
      for (const int part : net.nodes[i].inputs) {
        const bool aligned = (next.column | channels[next.owner]) * element_bytes % vector_bytes == 0;
        if (slices[part].owner == none && may_share(i, part, aligned)) slices[part] = next;
        next.column += net.nodes[part].channels;
      }
    }
  }
};

}  // namespace kernels::detail::sparse_network
