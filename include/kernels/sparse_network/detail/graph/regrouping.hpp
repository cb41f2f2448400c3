// The bodies of network_builder's layers that join, merge and pool rows without a window.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/graph/builder.hpp>

namespace kernels {

inline void network_builder::check_regrouped(detail::checker& check, int level) const {
  detail::sparse_network::check_on_voxels(check, graph_.levels[level]);
  check_on_grid(check, level);
  check.require(!graph_.has_read_grid(level), "inputs", "must not be on a grid that is read from the coordinates");
}

inline network_tensor network_builder::join_rows(const std::vector<scaled_rows>& parts) {
  using namespace detail::sparse_network;
  std::vector<network_tensor> inputs;
  inputs.reserve(parts.size());
  for (const scaled_rows& part : parts) inputs.push_back(part.tensor);
  return append("join_rows", {layer_kind::join}, inputs, [&](detail::checker& check, node& made) {
    level joined = {.name = "join_rows", .parent = made.level, .kind = level_kind::joined, .axes = axes({made.level})};
    check.require(std::ssize(parts) <= max_joined_tensors, "inputs", "must number at most 64");
    check_regrouped(check, made.level);
    for (const scaled_rows& part : parts) {
      const node& own = graph_.nodes[part.tensor.index];
      check.require(own.channels == made.channels && axes({own.level}) == joined.axes, "inputs",
                    "must have the same channels and axes");
      check.require(graph_.root_of(own.level) == graph_.root_of(made.level), "inputs",
                    "must come from the same input's voxels");
      joined.parts.push_back({own.level, joined.on_axes(part.scale, 1)});
      detail::neighbor_map::check_axes(check, "scale", joined.parts.back().scale, 1);
    }
    if (check.ok()) made.level = graph_.shared_level(std::move(joined));
  });
}

inline network_tensor network_builder::merge_rows(network_tensor x, const merge_layer& layer) {
  using namespace detail::sparse_network;
  return append("merge_rows", {layer_kind::reduce}, {x}, [&](detail::checker& check, node& made) {
    const int from = made.level;
    level merged = {.name = "merge_rows", .capacity = layer.capacity, .parent = from, .kind = level_kind::merged};
    merged.axes = axes_in(layer.axes);
    merged.kept = merged.on_axes(layer.axes, none);
    check_regrouped(check, from);
    check_capacity(check, "capacity", layer.capacity);
    for (int i = 0; i < merged.axes; ++i) check.size("axes", merged.kept.*size_axes[i], 0, axes({from}) - 1);
    if (!check.ok()) return;
    made.level = graph_.shared_level(std::move(merged));
    made.segmenting = graph_.shared_segmenting({from, made.level});
  });
}

inline network_tensor network_builder::global_pool(network_tensor x, pooling kind) {
  using namespace detail::sparse_network;
  const node pool = {.kind = layer_kind::reduce, .reduces = kind == pooling::max ? reduction::max : reduction::average};
  return append("global_pool", pool, {x}, [&](detail::checker& check, node& made) {
    check.enumerator("kind", kind, pooling::average);
    const int from = made.level;
    made.level = graph_.shared_level(
        {.name = "global_pool", .parent = graph_.root_of(from), .kind = level_kind::batches, .axes = 0});
    check_on_voxels(check, graph_.levels[from]);
    check_on_grid(check, from);
    made.segmenting = graph_.shared_segmenting({from, made.level});
  });
}

inline network_tensor network_builder::broadcast(network_tensor x, network_level onto) {
  using namespace detail::sparse_network;
  return append("broadcast", {layer_kind::broadcast}, {x}, [&](detail::checker& check, node& made) {
    const level& batches = graph_.levels[made.level];
    check.require(batches.kind == level_kind::batches, "inputs", "must have the rows of global pooling");
    check.require(onto.index >= 0 && onto.index < std::ssize(graph_.levels) && axes(onto) > 0 &&
                      graph_.root_of(onto.index) == batches.parent,
                  "onto", "must be voxels that come from the same input's");
    if (!check.ok()) return;
    made.segmenting = graph_.shared_segmenting({onto.index, made.level});
    made.level = onto.index;
  });
}

}  // namespace kernels
