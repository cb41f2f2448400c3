// The bodies of network_builder's calls that change a network's sizes, and the rules for those that a pass reads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>

#include <kernels/sparse_network/detail/graph/builder.hpp>

namespace kernels {
namespace detail::sparse_network {

/// The batches and the grid of a root, with those that are set in place of its own.
inline sparse_level resized_root(checker& check, const graph& net, int index, integer batches, size3 grid) {
  const level& root = net.levels[index];
  if (!net.has_grid(index)) {
    check.require(!is_set(batches) && same(grid, {}), "grid", "and batches must be unset: the voxels have none");
    return {};
  }
  for (const auto axis : size_axes) {
    if (!is_set(grid.*axis)) grid.*axis = root.grid.*axis;
  }
  if (!is_set(batches)) batches = root.batches;
  check.require(same(grid, root.on_axes(grid, 1)), "grid", "has more axes than the network");
  if (root.fixed_grid && !same(grid, root.grid)) {
    std::string rule = "must be " + std::to_string(root.grid.x);
    for (int axis = 1; axis < root.axes; ++axis) rule += " x " + std::to_string(root.grid.*size_axes[axis]);
    check.fail(errc::invalid_argument, "grid", rule.c_str(),
               ": the model sets its own spatial_shape, or computes with it");
  }
  if (root.fixed_batches && batches != root.batches) {
    check.fail(errc::invalid_argument, "batches", ("must be " + std::to_string(root.batches)).c_str(),
               ": the model sets its own batch_size, or computes with it");
  }
  check_input_grid(check, batches, grid);
  return {.batches = batches, .grid = grid};
}

/// `value` x `to` / `from`, as a capacity.
inline std::int64_t scaled(std::int64_t value, std::int64_t to, std::int64_t from) {
  return std::clamp<std::int64_t>(ceil_div(value * to, std::max<std::int64_t>(from, 1)), 1, max_sparse_rows);
}

/// A capacity is taken to have capacity_for's margin.
inline std::int64_t usual_rows(std::int64_t capacity) { return scaled(capacity, 4, 5); }

/// Whether an array of the network has the shape of level 0's grid, so that a pass cannot use only a part of that.
inline bool needs_whole_grid(const graph& net) {
  return std::ranges::any_of(
      net.nodes, [&](const node& layer) { return layer.kind == layer_kind::dense && net.root_of(layer.level) == 0; });
}

inline bool needs_all_batches(const graph& net) {
  return needs_whole_grid(net) || std::ranges::any_of(net.levels, [](const level& each) {
           return each.kind == level_kind::batches && each.parent == 0;
         });
}

/// What serves a pass that has read these sizes from its coordinates.
inline network_size size_for(const graph& net, const level_report& read) {
  const level& root = net.levels[0];
  network_size size = {.batches = needs_all_batches(net) ? read.batches : std::max(read.batches, root.batches)};
  for (int i = 0; i < root.axes && net.reads_grid(); ++i) {
    const std::int64_t needed = read.grid.*size_axes[i], own = root.grid.*size_axes[i];
    size.grid.*size_axes[i] = needs_whole_grid(net) ? needed : needed > own ? scaled(needed, 5, 4) : own;
  }
  return size;
}

}  // namespace detail::sparse_network

inline std::int64_t capacity_for(std::int64_t rows) { return detail::sparse_network::scaled(rows + 64, 5, 4); }

inline void network_builder::resize(const network_size& size) {
  using namespace detail::sparse_network;
  if (!status_.ok()) return;
  detail::checker check("resize");
  check.require(!graph_.levels.empty(), "input", "must come first");
  const sparse_level first = check.ok() ? resized_root(check, graph_, 0, size.batches, size.grid) : sparse_level{};
  check_capacity(check, "capacity", size.capacity);
  check_capacity(check, "points", size.points);
  status_ = check.result();
  if (!status_.ok()) return;
  graph_.levels[0].grid = first.grid;
  graph_.levels[0].batches = first.batches;
  if (graph_.points && is_set(size.points)) graph_.points->capacity = size.points;
  const std::int64_t before = graph_.levels[0].capacity;
  for (int i = 0; i < std::ssize(graph_.levels) && is_set(size.capacity); ++i) {
    integer& capacity = graph_.levels[i].capacity;
    if (is_set(capacity) && graph_.root_of(i) == 0) capacity = scaled(capacity, size.capacity, before);
  }
}

inline integer* network_builder::capacity_of(const level_report& level) {
  if (level.level < 0) return graph_.points ? &graph_.points->capacity : nullptr;
  if (level.level >= std::ssize(graph_.levels)) return nullptr;
  auto& own = graph_.levels[level.level];
  const bool always_fits = own.kind == level_kind::joined || own.kind == level_kind::batches;
  return always_fits ? nullptr : &own.capacity;
}

inline bool network_builder::make_room(const network_report& report) {
  for (const level_report& level : report.levels) {
    integer* capacity = capacity_of(level);
    if (capacity != nullptr && level.rows.overflow != 0) *capacity = capacity_for(level.rows.needed);
    if (level.level == 0 && report.overflow && graph_.reads_sizes())
      resize(detail::sparse_network::size_for(graph_, level));
  }
  return report.overflow;
}

inline void network_builder::fit(const network_report& report) {
  for (const level_report& level : report.levels) {
    if (integer* capacity = capacity_of(level)) *capacity = capacity_for(level.rows.needed);
  }
}

}  // namespace kernels
