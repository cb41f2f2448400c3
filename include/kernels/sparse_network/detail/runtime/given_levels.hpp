// What an exact pass knows before it counts: the caller's levels and maps, and bounds on the other levels' rows.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include <kernels/sparse_conv/detail/plan/validate.hpp>
#include <kernels/sparse_network/detail/runtime/array_list.hpp>
#include <kernels/sparse_network/detail/runtime/program.hpp>

namespace kernels::detail::sparse_network {

/// The voxels of a call that gives one set by separate fields, or any number as `levels`.
template <class Args>
std::span<const sparse_level> given_roots(checker& check, const blueprint& plan, const Args& args,
                                          const sparse_level& single) {
  if (plan.net.points) {
    check.require(args.coords == nullptr, "points", "are this network's input, and not voxels");
  } else {
    check.require(args.points == nullptr && args.point_batches == nullptr, "points", "are not this network's input");
    if (args.levels.empty() && plan.roots.size() == 1) return {&single, 1};
    check.require(args.levels.empty() || (!is_set(single.rows) && single.coords == nullptr && single.count == nullptr &&
                                          !is_set(single.batches) && same(single.grid, {})),
                  "levels", "excludes the fields of a single set of voxels");
  }
  check_length(check, "levels", args.levels.size(), plan.roots.size());
  return check.ok() ? args.levels : std::span<const sparse_level>();
}

template <class T>
void take_roots(checker& check, array_list& arrays, const count_network_args<T>& args, pass_state<T>& pass) {
  const blueprint& plan = *pass.plan;
  const sparse_level single = {.rows = args.rows, .coords = args.coords, .batches = args.batches, .grid = args.grid};
  const std::span<const sparse_level> roots = given_roots(check, plan, args, single);
  for (std::int64_t i = 0; i < std::ssize(roots); ++i) {
    const bool is_single = roots.data() == &single;
    sparse_level& own = pass.sizes[plan.roots[i]] = roots[i];
    const auto rules = [&] {
      check.size("rows", own.rows, 0, max_sparse_rows);
      check.require(own.count == nullptr, "count", "must be null at exact sizes");
      const sparse_level sized = resized_root(check, plan.net, plan.roots[i], own.batches, own.grid);
      own.batches = sized.batches;
      own.grid = sized.grid;
    };
    is_single ? rules() : check.item("levels", i, rules);
    if (check.ok())
      arrays.add(is_single ? array_name{"coords"} : array_name{"levels", i, "coords"}, own.coords, 4 * own.rows);
  }
  if (!plan.net.points || !check.ok()) return;
  check.size("rows", args.rows, 0, max_sparse_rows);
  sparse_level& own = pass.sizes[0] = resized_root(check, plan.net, 0, args.batches, args.grid);
  if (!check.ok()) return;
  arrays.add({"points"}, args.points, args.rows * plan.net.nodes[0].channels);
  arrays.add_optional({"point_batches"}, args.point_batches, args.rows);
  pass.points = given_points{{args.rows}, args.points, args.point_batches};
  own.rows = std::min<std::int64_t>(args.rows,
                                    cells_of({.batches = own.batches, .grid = cells_for_points(plan.net, own.grid)}));
  own.distinct = true;
}

/// Whether a map that exists is the one that a layer wants. A strided one decides its own output.
inline bool serves(const level_map& given, const level_map& wanted) {
  const auto is_same = [](const sparse_level& a, const sparse_level& b) {
    return a.coords == b.coords && a.rows == b.rows;
  };
  const auto has_same_grid = [](const sparse_level& a, const sparse_level& b) {
    return a.batches == b.batches && same(a.grid, b.grid);
  };
  if (given.kind != wanted.kind || given.taps != wanted.taps || !is_same(given.in, wanted.in)) return false;
  if (given.kind == map_kind::strided)
    return same(given.window, wanted.window) && has_same_grid(given.in, wanted.in) &&
           has_same_grid(given.out, wanted.out);
  if (given.kind == map_kind::onto && !same(given.window, wanted.window)) return false;
  const bool same_taps = given.kind != map_kind::submanifold || (same(given.window.kernel, wanted.window.kernel) &&
                                                                 same(given.window.dilation, wanted.window.dilation));
  return same_taps && is_same(given.out, wanted.out) && (given.on_repeat == repeat_rule::shared || given.out.distinct);
}

inline void check_given_map(checker& check, const network_map& given, bool on_gpu) {
  const level_map& links = given.links;
  check.require(links.in.count == nullptr && links.out.count == nullptr, "links", "must have levels without a count");
  check.size("links.out.rows", links.out.rows, 0, max_sparse_rows);
  if (!check.ok()) return;
  check.reads("links.out.coords", links.out.coords, {links.out.rows, 4});
  if (links.kind != map_kind::submanifold || links.neighbors != nullptr)
    check.reads("links.neighbors", links.neighbors, {links.out.rows, links.taps});
  const auto reader = on_gpu ? built_storage::owner::device : built_storage::owner::host;
  if (given.plan) sparse_conv::check_plan(check, "plan", &*given.plan, {links.out.rows}, links.taps, reader);
  if (given.transposed_plan)
    sparse_conv::check_plan(check, "transposed_plan", &*given.transposed_plan, {links.in.rows}, links.taps, reader);
}

template <class T>
void take_map(checker& check, std::span<const network_map> maps, int index, pass_state<T>& pass) {
  const voxel_map& map = pass.plan->net.maps[index];
  const bool is_strided = map.kind == map_kind::strided;
  if (!pass.has_level(map.in) || (is_strided ? pass.plan->net.reads_sizes() : !pass.has_level(map.out))) return;
  sparse_level& out = pass.sizes[map.out];
  const level_map wanted = links_of(pass.plan->net, index, pass.sizes[map.in], out);
  const auto found = std::ranges::find_if(maps, [&](const network_map& given) {
    const bool is_whole = given.links.neighbors != nullptr || map.kind != map_kind::submanifold;
    return serves(given.links, wanted) && (is_whole || (given.plan && pass.plan->plan_suffices(index)));
  });
  if (found == maps.end()) return;
  check.item("maps", found - maps.begin(), [&] { check_given_map(check, *found, pass.plan->on_gpu); });
  pass.given_maps[index] = *found;
  out.rows = found->links.out.rows;
  out.coords = found->links.out.coords;
  out.distinct = out.distinct || found->links.out.distinct;
  if (out.first_rows == nullptr) out.first_rows = found->links.out.first_rows;
}

/// Each voxel of the nearest known level reaches a box of this one's cells. Boxes stay small along a chain of strided
/// windows, while the product of their pairs would not.
struct reach {
  std::int64_t known_rows = 0;
  std::array<std::int64_t, 3> box = {1, 1, 1};

  /// Returns a bound on the rows.
  std::int64_t pass_through(const conv_window& window, const sparse_level& out) {
    std::int64_t rows = std::min<std::int64_t>(known_rows, out.rows);
    for (std::size_t i = 0; i < box.size(); ++i) {
      const auto axis = size_axes[i];
      const std::int64_t span = (window.kernel.*axis - 1) * window.dilation.*axis, stride = window.stride.*axis;
      box[i] =
          std::min<std::int64_t>(window.transposed ? (box[i] - 1) * stride + span + 1 : ceil_div(box[i] + span, stride),
                                 out.has_grid() ? out.grid.*axis : integer(INT32_MAX));
      rows = std::min<std::int64_t>(rows * box[i], out.rows);
    }
    return rows;
  }
};

/// Fills all but the memory. A level that has yet to be counted has the most rows that it can.
template <class T>
status begin_pass(checker& check, array_list& arrays, const program<T>& net, const count_network_args<T>& args,
                  pass_state<T>& pass) {
  const blueprint& plan = *net.plan;
  check.require(plan.exact, "network", "must have been built as exact");
  net.require_parameters(check);
  pass.plan = net.plan;
  pass.bound = net.bound;
  pass.shares_maps = args.share_maps;
  pass.sizes.assign(plan.net.levels.size(), {.rows = 0});
  pass.given_maps.resize(plan.net.maps.size());
  if (check.ok()) take_roots(check, arrays, args, pass);
  std::vector<reach> reaches(pass.sizes.size());
  for (int index = 0; index < std::ssize(pass.sizes) && check.ok(); ++index) {
    const level& made = plan.net.levels[index];
    if (!plan.used_levels[index] || made.parent == none) continue;
    if (const status outcome = size_level(plan.net, index, pass.sizes); !outcome.ok())
      return about(check.call(), outcome);
    if (made.kind != level_kind::window) continue;
    const bool is_bound = plan.net.levels[made.parent].kind != level_kind::window || pass.has_level(made.parent);
    reaches[index] = is_bound ? reach{pass.sizes[made.parent].rows} : reaches[made.parent];
    pass.sizes[index].rows = reaches[index].pass_through(made.window, pass.sizes[index]);
    take_map(check, args.maps, made.map, pass);
  }
  for (int index = 0; index < std::ssize(plan.net.maps) && check.ok(); ++index) {
    const voxel_map& map = plan.net.maps[index];
    if (map.kind != map_kind::strided && plan.used_levels[map.in] && plan.used_levels[map.out])
      take_map(check, args.maps, index, pass);
  }
  return check.ok() ? about(check.call(), check_dense_sizes(plan.net, pass.sizes)) : check.result();
}

}  // namespace kernels::detail::sparse_network
