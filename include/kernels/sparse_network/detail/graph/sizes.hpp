// Each level's grid and rows, from those of its root.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <kernels/sparse_network/builder.hpp>

namespace kernels::detail::sparse_network {

/// The most elements of a dense output. With the builder's limits, it keeps a network's size in bytes within int64.
inline constexpr std::int64_t max_dense_elements = std::int64_t{1} << 40;

inline std::int64_t cells_of(const sparse_level& voxels) {
  return voxels.batches * voxels.grid.x * voxels.grid.y * voxels.grid.z;
}

/// Sets `out` to the level that `made` describes, with the most rows that it can have.
inline status size_of_level(const level& made, const sparse_level& in, sparse_level& out) {
  const std::string label = "layer " + in_quotes(made.name);
  checker check(label.c_str());
  size3 grid = output_grid(in.grid, made.window);
  for (const auto axis : size_axes) {
    check.require(grid.*axis > 0 && grid.*axis + made.output_padding.*axis > 0, "window", "does not fit its grid");
    grid.*axis = grid.*axis + made.output_padding.*axis;
  }
  const std::int64_t cells = neighbor_map::check_grid(check, "grid", in.batches, grid);
  const std::int64_t reached = in.rows * neighbor_map::most_pairs_per_input(made.window);
  check.require(reached <= INT32_MAX, "capacity",
                "of its input x the outputs that one voxel reaches must be under 2^31");
  out = sparse_level{.rows = std::min(reached, cells), .batches = in.batches, .grid = grid, .distinct = true};
  return check.result();
}

inline status check_dense_sizes(const graph& net, const std::vector<sparse_level>& sizes) {
  checker check("dense");
  for (const node& layer : net.nodes) {
    if (layer.kind != layer_kind::dense) continue;
    check.require(cells_of(sizes[layer.level]) <= max_dense_elements / layer.channels, "grid",
                  "x batches x channels must be at most 2^40");
  }
  return check.result();
}

inline status find_capacities(const graph& net, std::vector<sparse_level>& sizes) {
  sizes.assign(net.levels.size(), {});
  for (int i = 0; i < std::ssize(sizes); ++i) {
    const level& made = net.levels[i];
    if (made.parent == none) {
      sizes[i] =
          sparse_level{.rows = made.capacity, .batches = made.batches, .grid = made.grid, .distinct = !net.is_given(i)};
      continue;
    }
    const sparse_level& in = sizes[made.parent];
    if (const status outcome = size_of_level(made, in, sizes[i]); !outcome.ok()) return outcome;
    const bool shrinks = !made.window.transposed && !same(made.window.stride, {1, 1, 1});
    const std::int64_t by_default =
        shrinks ? std::max<std::int64_t>(in.rows, 2 * sizes[net.root_of(i)].rows) : max_sparse_rows;
    sizes[i].rows =
        std::min<std::int64_t>(sizes[i].rows, is_set(made.capacity) ? std::int64_t{made.capacity} : by_default);
  }
  return check_dense_sizes(net, sizes);
}

}  // namespace kernels::detail::sparse_network
