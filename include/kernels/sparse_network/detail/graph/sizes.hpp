// Each level's grid and rows, from those of its root.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include <kernels/sparse_network/builder.hpp>
#include <kernels/sparse_network/detail/runtime/glue/extent_args.hpp>

namespace kernels::detail::sparse_network {

/// The most elements of a dense output. With the builder's limits, it keeps a network's size in bytes within int64.
inline constexpr std::int64_t max_dense_elements = std::int64_t{1} << 40;

inline std::int64_t cells_of(const sparse_level& voxels) {
  return voxels.batches * voxels.grid.x * voxels.grid.y * voxels.grid.z;
}

/// The grid of a level that is no root, and the most rows that it can have.
inline sparse_level bounds_of(checker& check, const level& made, const std::vector<sparse_level>& sizes) {
  const sparse_level& in = sizes[made.parent];
  sparse_level out = {.rows = in.rows, .batches = in.batches, .distinct = made.kind != level_kind::joined};
  const size3 reached = output_grid(in.grid, made.window);
  for (const auto axis : size_axes) {
    if (!in.has_grid()) break;
    if (made.kind == level_kind::window) {
      out.grid.*axis = reached.*axis + made.output_padding.*axis;
      check.require(reached.*axis > 0 && out.grid.*axis > 0, "window", "does not fit its grid");
    } else if (made.kind == level_kind::joined) {
      out.grid.*axis = in.grid.*axis * made.parts[0].scale.*axis;
    } else {
      out.grid.*axis = made.kept.*axis == none ? integer(1) : in.grid.*size_axes[made.kept.*axis];
    }
  }
  if (made.kind == level_kind::window) out.rows = in.rows * neighbor_map::most_pairs_per_input(made.window);
  if (made.kind == level_kind::batches) out.rows = in.batches;
  for (std::size_t i = 1; i < made.parts.size(); ++i) out.rows = out.rows + sizes[made.parts[i].level].rows;
  return out;
}

/// Sets sizes[index] from the sizes of earlier levels.
inline status size_level(const graph& net, int index, std::vector<sparse_level>& sizes) {
  const level& made = net.levels[index];
  const std::string label = "layer " + in_quotes(made.name);
  checker check(label.c_str());
  sparse_level& out = sizes[index] = bounds_of(check, made, sizes);
  const std::int64_t cells =
      !out.has_grid() ? INT64_MAX : neighbor_map::check_grid(check, "grid", out.batches, out.grid);
  check.require(out.rows <= INT32_MAX, "capacity",
                "of its input x the outputs that one voxel reaches must be under 2^31");
  if (out.distinct) out.rows = std::min<std::int64_t>(out.rows, cells);
  return check.result();
}

/// Gives the levels that come from level 0 the batches and the grids that follow from what a pass has read.
inline status take_extent(const graph& net, const level_extent& read, std::vector<sparse_level>& sizes) {
  if (net.sorted_batches && read.unsorted != 0) {
    return {errc::invalid_argument,
            "coords",
            {"coords must be sorted by batch, as the model assumes, but ", decimal(read.unsorted).data(),
             " rows follow one of a higher batch"}};
  }
  if (read.batches == 0) return {};
  std::vector<sparse_level> found = sizes;
  if (net.reads_batches) found[0].batches = read.batches;
  if (net.reads_grid()) found[0].grid = size3{read.grid[0], read.grid[1], read.grid[2]};
  for (int i = 0; i < std::ssize(sizes); ++i) {
    if (net.root_of(i) != 0) continue;
    if (const status outcome = i > 0 ? size_level(net, i, found) : status(); !outcome.ok()) return outcome;
    sizes[i].batches = found[i].batches;
    sizes[i].grid = found[i].grid;
    if (net.levels[i].kind == level_kind::batches) sizes[i].rows = found[i].rows;
    found[i].rows = 0;
  }
  return {};
}

/// The sizes that a network may read from its coordinates, if its level 0 has these.
inline extent_bounds allowed_extents(const graph& net, const sparse_level& root, bool exact) {
  extent_bounds bounds = {.sorted = net.sorted_batches};
  const auto allow = [&](int place, std::int64_t size, bool is_whole) {
    bounds.most[place] = size;
    bounds.least[place] = is_whole && !exact ? size : 0;
  };
  if (net.reads_batches) allow(0, root.batches, needs_all_batches(net));
  for (int i = 0; i < 3 && net.reads_grid(); ++i) allow(1 + i, root.grid.*size_axes[i], needs_whole_grid(net));
  return bounds;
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
    if (const status outcome = size_level(net, i, sizes); !outcome.ok()) return outcome;
    const bool shrinks = !made.window.transposed && !same(made.window.stride, {1, 1, 1});
    const std::int64_t by_default =
        shrinks ? std::max<std::int64_t>(in.rows, 2 * sizes[net.root_of(i)].rows) : max_sparse_rows;
    sizes[i].rows =
        std::min<std::int64_t>(sizes[i].rows, is_set(made.capacity) ? std::int64_t{made.capacity} : by_default);
  }
  return check_dense_sizes(net, sizes);
}

}  // namespace kernels::detail::sparse_network
