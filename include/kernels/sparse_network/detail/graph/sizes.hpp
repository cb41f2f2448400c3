// Each level's grid and capacity, from the input's.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <kernels/sparse_network/builder.hpp>

namespace kernels::detail::sparse_network {

struct level_size {
  size3 grid;
  std::int64_t capacity;
};

/// The most elements of a dense output. With the builder's limits, it keeps a network's size in bytes within int64.
inline constexpr std::int64_t max_dense_elements = std::int64_t{1} << 40;

inline level_size size_of(checker& check, const graph& net, const level& made, const std::vector<level_size>& earlier) {
  const level_size& in = earlier[made.parent];
  size3 grid = output_grid(in.grid, made.window);
  for (const auto axis : size_axes) {
    check.require(grid.*axis > 0 && grid.*axis + made.output_padding.*axis > 0, "window", "does not fit its grid");
    grid.*axis = grid.*axis + made.output_padding.*axis;
  }
  const std::int64_t cells = neighbor_map::check_grid(check, "grid", net.batches, grid);
  const std::int64_t reached = in.capacity * neighbor_map::most_pairs_per_input(made.window);
  check.require(reached <= INT32_MAX, "capacity",
                "of its input x the outputs that one voxel reaches must be under 2^31");
  const bool shrinks = !made.window.transposed && !same(made.window.stride, {1, 1, 1});
  const std::int64_t by_default = shrinks ? std::max(in.capacity, 2 * earlier[0].capacity) : reached;
  return {grid, std::min({is_set(made.capacity) ? std::int64_t{made.capacity} : by_default, reached, cells})};
}

inline status find_sizes(const graph& net, std::vector<level_size>& sizes) {
  sizes = {{net.grid, net.levels[0].capacity}};
  for (auto made = net.levels.begin() + 1; made != net.levels.end(); ++made) {
    const std::string label = "layer " + in_quotes(made->name);
    checker check(label.c_str());
    sizes.push_back(size_of(check, net, *made, sizes));
    if (!check.ok()) return check.result();
  }
  checker check("dense");
  for (const node& layer : net.nodes) {
    if (layer.kind != layer_kind::dense) continue;
    const std::int64_t cells = neighbor_map::check_grid(check, "grid", net.batches, sizes[layer.level].grid);
    check.require(cells <= max_dense_elements / layer.channels, "grid", "x batches x channels must be at most 2^40");
  }
  return check.result();
}

}  // namespace kernels::detail::sparse_network
