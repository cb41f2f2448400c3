// Where each operation's result lives. The parts of a concatenation are column slices of one buffer, and buffers
// that are never needed at the same time share memory.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <optional>
#include <utility>
#include <vector>

#include <kernels/detail/host/carver.hpp>
#include <kernels/sparse_network/detail/graph/sizes.hpp>
#include <kernels/sparse_network/detail/passes/fuse.hpp>

namespace kernels::detail::sparse_network {

struct feature_buffer {
  std::int64_t channels, bytes;
  int first_use = INT32_MAX, last_use = 0;  ///< nodes
  std::int64_t offset = 0;
};

struct feature_slice {
  int buffer = none;
  std::int64_t column = 0;

  bool operator==(const feature_slice&) const = default;
};

/// The channels of the input's buffer. Tensor cores gather aligned 16-bit rows much faster, so if only ungrouped
/// convolutions read the input, its copy is padded with zeros, and so are their weights.
inline std::int64_t stored_input_channels(const graph& net, const fused_graph& fused, int element_bytes) {
  const auto convolves_input = [&](const std::optional<operation>& launch) {
    if (!launch || launch->head == none) return false;
    const node& head = net.nodes[launch->head];
    return head.multiplies() && head.groups == 1 && launch->inputs[0] == 0;
  };
  const std::int64_t channels = net.nodes[0].channels;
  const bool pads =
      element_bytes == 2 && !net.points && std::ranges::count_if(fused.operations, convolves_input) == fused.readers[0];
  return pads ? round_up(channels, channels <= 4 ? 4 : 8) : channels;
}

struct feature_layout {
  std::int64_t input_channels;
  std::vector<feature_buffer> buffers;
  std::vector<feature_slice> slices;  ///< by node
  std::int64_t bytes = 0;

  feature_layout(const graph& net, const fused_graph& fused, const std::vector<level_size>& sizes, int element_bytes)
      : input_channels(stored_input_channels(net, fused, element_bytes)), slices(net.nodes.size()) {
    // Backwards, so that a concatenation has its place before its parts look for theirs.
    for (int i = static_cast<int>(net.nodes.size()) - 1; i >= 0; --i) {
      const node& layer = net.nodes[i];
      if (!fused.operations[i]) continue;
      if (slices[i].buffer == none) {
        const level_size& size = sizes[layer.level];
        const std::int64_t rows =
            layer.kind == layer_kind::dense ? net.batches * size.grid.x * size.grid.y * size.grid.z : size.capacity;
        slices[i].buffer = static_cast<int>(buffers.size());
        const std::int64_t channels = i == 0 ? input_channels : layer.channels;
        buffers.push_back({channels, round_up(rows * channels * element_bytes, carver::alignment)});
      }
      if (layer.kind == layer_kind::concat) place_parts(net, fused, i, element_bytes);
    }
    find_lifetimes(net, fused);
    find_offsets();
  }

 private:
  /// A part that gets no place here is copied. An output stays packed. A part with other readers keeps rows that are
  /// aligned for the fastest kernels.
  void place_parts(const graph& net, const fused_graph& fused, int whole, int element_bytes) {
    feature_slice next = slices[whole];
    for (const int part : net.nodes[whole].inputs) {
      const bool is_output = std::ranges::any_of(
          net.nodes, [&](const node& layer) { return layer.kind == layer_kind::output && layer.inputs[0] == part; });
      const bool aligned = (next.column | buffers[next.buffer].channels) * element_bytes % vector_bytes == 0;
      if (slices[part].buffer == none && !is_output && (aligned || fused.readers[part] == 1)) slices[part] = next;
      next.column += net.nodes[part].channels;
    }
  }

  void find_lifetimes(const graph& net, const fused_graph& fused) {
    const auto use = [&](int value, int when) {
      feature_buffer& buffer = buffers[slices[value].buffer];
      buffer.first_use = std::min(buffer.first_use, when);
      buffer.last_use = std::max(buffer.last_use, when);
    };
    for (int i = 0; i < std::ssize(net.nodes); ++i) {
      if (net.nodes[i].kind == layer_kind::output) use(net.nodes[i].inputs[0], INT32_MAX);
      if (const std::optional<operation>& launch = fused.operations[i]) {
        use(i, i);
        for (const int input : launch->inputs) use(input, i);
        if (launch->residual != none) use(launch->residual, i);
      }
    }
  }

  /// From the largest buffer down, each takes the lowest gap among those that live at the same time.
  void find_offsets() {
    std::vector<int> by_size(buffers.size());
    std::iota(by_size.begin(), by_size.end(), 0);
    std::ranges::stable_sort(by_size, {}, [&](int i) { return std::pair(-buffers[i].bytes, buffers[i].first_use); });
    std::vector<const feature_buffer*> by_offset;
    for (const int index : by_size) {
      feature_buffer& own = buffers[index];
      for (const feature_buffer* other : by_offset) {
        if (other->last_use < own.first_use || own.last_use < other->first_use) continue;
        if (own.offset + own.bytes <= other->offset) break;
        own.offset = std::max(own.offset, other->offset + other->bytes);
      }
      by_offset.insert(std::ranges::upper_bound(by_offset, own.offset, {}, &feature_buffer::offset), &own);
      bytes = std::max(bytes, own.offset + own.bytes);
    }
  }
};

}  // namespace kernels::detail::sparse_network
