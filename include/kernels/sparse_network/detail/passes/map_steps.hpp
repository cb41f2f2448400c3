// The steps that depend on coordinates alone: levels, maps and plans. Each is added once, when it is first needed.
//
// They may run from the start of the pass, so that is when the arrays that they write begin to live.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include <kernels/sparse_conv/detail/plan/access.hpp>
#include <kernels/sparse_network/detail/passes/level_calls.hpp>
#include <kernels/sparse_network/detail/passes/pass_arrays.hpp>
#include <kernels/sparse_network/detail/passes/step_order.hpp>

namespace kernels::detail::sparse_network {

template <class T>
class map_steps {
 public:
  /// Gives every level its memory. The caller adds the steps of the roots.
  map_steps(pass_arrays<T>& arrays, step_order<forward_call<T>>& order, const call_sizes<T>& sizes)
      : arrays_(arrays),
        net_(arrays.net),
        order_(order),
        sizes_(sizes),
        levels_(arrays.pass.forward.levels),
        maps_(arrays.pass.forward.maps) {
    const blueprint& plan = arrays.plan;
    forward_layout<T>& made = arrays.pass.forward;
    const std::int64_t reports = std::ssize(plan.reports);
    made.produced = take<produced_rows>(role::counts, 0, reports + 1, forever);
    made.overflow = &moved(made.produced, reports)->overflow;
    levels_.resize(net_.levels.size());
    maps_.resize(net_.maps.size());
    made.segmentings.resize(net_.segmentings.size());
    if (net_.reads_sizes() && !plan.exact)
      made.extents = take<level_extent>(role::extents, 0, std::ssize(levels_), forever);
    for (int i = 0; i < std::ssize(levels_); ++i) {
      placed_level& own = levels_[i];
      own.voxels = arrays.pass.sizes[i];
      own.is_made = net_.levels[i].parent == none || arrays.pass.has_level(i);
      if (!plan.used_levels[i] || arrays.pass.has_level(i)) continue;
      own.voxels.coords = own.coords = take<std::int32_t>(role::coords, i, 4 * own.voxels.rows, forever);
      own.produced = moved(made.produced, plan.report_of[i]);
      if (!plan.exact) own.voxels.count = &own.produced->count;
    }
  }

  /// Returns the step that makes it.
  int need_level(int index) {
    const level& made = net_.levels[index];
    if (levels_[index].is_made) return levels_[index].step;
    if (made.kind == level_kind::window) {
      need_map(made.map, made.name);
    } else if (made.kind == level_kind::joined) {
      add_joined(index);
    } else {
      need_segments(arrays_.plan.first_segmenting[index]);
    }
    return levels_[index].step;
  }

  /// Returns the step that makes them. The first onto a level also makes that level.
  int need_segments(int index) {
    placed_segments& own = arrays_.pass.forward.segmentings[index];
    if (own.step != none) return own.step;
    const segmenting& ends = net_.segmentings[index];
    const int ready = need_level(ends.in);
    const sparse_level& in = levels_[ends.in].voxels;
    placed_level& out = levels_[ends.out];
    const bool makes_level = !std::exchange(out.is_made, true);
    auto* all = take<std::int32_t>(role::segments, index, segment_arrays::length(in.rows, out.voxels.rows), forever);
    segment_rows_args call = segment_call(net_.levels[ends.out], in, out.voxels, makes_level ? out.coords : nullptr,
                                          makes_level ? out.produced : nullptr);
    own.segments = call.segments = segment_arrays{all, moved(all, in.rows), moved(all, 2 * in.rows)};
    own.step = order_.add(arrays_.label("segments for ", net_.levels[ends.out].name, ends.out), call,
                          order_.track_for_level(), {ready, out.step});
    if (makes_level) out.step = own.step;
    return own.step;
  }

  /// Builds what a forward pass over it needs, and returns the last step of that. `user` names the layer.
  int need(int index, map_reader reader, std::string_view user) {
    const placed_map& own = need_map(index, user);
    if (own.onward.plan == nullptr) {
      const std::int64_t capacity = own.links.out.rows, expected = arrays_.expected_rows(capacity);
      maps_[index].links.halos =
          own.links.suits_halos() && sizes_.halos_repay({.rows = expected > 0 ? expected : capacity,
                                                         .layers = arrays_.plan.planned_layers[index]});
    }
    return own.links.needs(reader).plan ? need_plan(index, user).step : own.step;
  }

  /// The rest are for the backward pass, and need not be waited for until this one ends.
  void need_input_gradient(int index, map_reader reader, std::string_view user) {
    placed_map& own = maps_[index];
    const map_needs needs = own.links.needs(reader);
    if (needs.repeats) need_repeats(net_.maps[index].out, user);
    if (!needs.transposed_plan || own.backward.plan != nullptr) return;
    const int inverse = arrays_.plan.inverses[index];
    if (own.links.kind == map_kind::inverse) {
      own.backward = need_plan(net_.levels[net_.maps[index].in].map, user);
    } else if (inverse != none && maps_[inverse].links.has_transpose()) {
      own.backward = need_plan(inverse, user);
    } else {
      const std::int32_t* transposed = need_transposed(index, user);
      own.backward = add_plan(role::transposed_plan, index, own.links.transposed_plan_call(transposed),
                              arrays_.label("transposed plan for ", user, net_.maps[index].in));
    }
  }

  const std::int32_t* need_transposed(int index, std::string_view user) {
    placed_map& own = maps_[index];
    if (own.transposed != nullptr) return own.transposed;
    own.transposed = take<std::int32_t>(role::transposed, index, own.links.in.rows * own.links.taps);
    arrays_.memory.keep(role::neighbors, index, arrays_.memory.now);
    order_.add(arrays_.label("transposed map for ", user, net_.maps[index].in),
               own.links.transpose_call(own.transposed), order_.track_for_map(index), {own.step});
    return own.transposed;
  }

  /// Returns the step that finds them.
  int need_first_rows(int index, std::string_view user) {
    placed_level& own = levels_[index];
    if (own.voxels.distinct || own.voxels.first_rows != nullptr) return own.first_rows_step;
    take_first_rows(index);
    return own.first_rows_step =
               order_.add(arrays_.label("repeats for ", user, index), own.voxels.first_rows_call(take_list(index)),
                          order_.track_for_map(index), {own.step});
  }

 private:
  template <class Value>
  Value* take(role what, int owner, std::int64_t count, int until = 0) {
    return arrays_.memory.template use<Value>(what, owner, count, {0, std::max(until, arrays_.memory.now)});
  }

  void add_joined(int index) {
    const level& made = net_.levels[index];
    placed_level& out = levels_[index];
    auto* starts = take<std::int32_t>(role::part_starts, index, std::ssize(made.parts) + 1, forever);
    const step_label label = arrays_.label("voxels for ", made.name, index);
    for (int i = 0; i < std::ssize(made.parts); ++i) {
      const int part = made.parts[i].level, ready = need_level(part);
      order_.add(label, append_call(made, i, levels_[part].voxels, starts, out.coords, out.produced),
                 order_.track_for_level(), {ready});
    }
    out.step = order_.add(label, grid_check(out.voxels, out.produced), order_.track_for_level());
    out.part_starts = starts;
    out.is_made = true;
  }

  int add_strided_map(int index, std::string_view user) {
    const voxel_map& map = net_.maps[index];
    placed_level &in = levels_[map.in], &out = levels_[map.out];
    strided_map_args call = maps_[index].links.strided_call(out.coords, out.produced);
    if (level_extent* extents = arrays_.pass.forward.extents; extents != nullptr && net_.has_read_grid(map.out)) {
      level_extent* own = moved(extents, map.out);
      order_.add(arrays_.label("grid for ", user, map.out),
                 extent_call(net_.levels[map.out], moved(extents, map.in), own), order_.track_for_level(), {in.step});
      call.out_limit = own->grid;
    }
    out.is_made = true;
    return out.step =
               order_.add(arrays_.label("strided map for ", user, map.out), call, order_.track_for_level(), {in.step});
  }

  void take_first_rows(int index) {
    sparse_level& voxels = levels_[index].voxels;
    voxels.first_rows = take<std::int32_t>(role::first_rows, index, voxels.rows, forever);
  }

  /// For a level's repeats. Until they are listed, it is scratch for finding its first rows.
  std::int32_t* take_list(int index) {
    return take<std::int32_t>(role::repeats, index, levels_[index].voxels.rows + 1, forever);
  }

  void need_repeats(int index, std::string_view user) {
    placed_level& own = levels_[index];
    if (own.repeats != nullptr) return;
    const int first_rows = need_first_rows(index, user);
    std::int32_t* list = take_list(index);
    own.repeats = list;
    order_.add(arrays_.label("list of repeats for ", user, index), own.voxels.repeats_call(list),
               order_.track_for_map(index), {own.step, first_rows});
  }

  const placed_map& need_map(int index, std::string_view user) {
    placed_map& own = maps_[index];
    if (is_set(own.links.taps)) return own;
    const voxel_map& map = net_.maps[index];
    own.step = need_level(map.in);
    if (map.kind == map_kind::onto) need_level(map.out);
    own.links = links_of(net_, index, levels_[map.in].voxels, levels_[map.out].voxels);
    if (const network_map* given = arrays_.pass.given_map(index)) {
      own.links.neighbors = given->links.neighbors;
      if (given->plan) own.onward = placed_plan{.plan = &*given->plan};
      if (given->transposed_plan) own.backward = placed_plan{.plan = &*given->transposed_plan};
    } else if (map.kind != map_kind::identity) {
      own.links.neighbors = take<std::int32_t>(role::neighbors, index, own.links.out.rows * own.links.taps,
                                               arrays_.keeps_neighbors(index) ? forever : 0);
      own.step = add_map(index, user);
    }
    return own;
  }

  int add_map(int index, std::string_view user) {
    const voxel_map& map = net_.maps[index];
    level_map& links = maps_[index].links;
    placed_level& out = levels_[map.out];
    if (map.kind == map_kind::strided) return add_strided_map(index, user);
    if (map.kind == map_kind::submanifold) {
      neighbor_map_args call = links.submanifold_call();
      const bool finds_first_rows = links.shares_repeats() && out.voxels.first_rows == nullptr;
      if (finds_first_rows) take_first_rows(map.out);
      call.first_rows = finds_first_rows ? out.voxels.first_rows : nullptr;  // else another stream may be reading them
      const int step =
          order_.add(arrays_.label("map for ", user, map.out), call, order_.track_for_map(index), {out.step});
      if (finds_first_rows) out.first_rows_step = step;
      return step;
    }
    const int first_rows = need_first_rows(map.out, user), onward_index = net_.levels[map.in].map;
    links.out.first_rows = out.voxels.first_rows;
    if (map.kind == map_kind::onto) {
      map_onto_args call = links.onto_call();
      call.first_rows = nullptr;
      return order_.add(arrays_.label("map for ", user, map.out), call, order_.track_for_map(index),
                        {levels_[map.in].step, out.step, first_rows});
    }
    const placed_map& onward = need_map(onward_index, user);
    arrays_.memory.keep(role::neighbors, onward_index, arrays_.memory.now);
    return order_.add(arrays_.label("inverse map for ", user, map.out), links.inverse_call(onward.links.neighbors),
                      order_.track_for_map(index), {onward.step, first_rows});
  }

  const placed_plan& need_plan(int index, std::string_view user) {
    const placed_map& own = need_map(index, user);
    if (own.onward.plan != nullptr) return own.onward;
    arrays_.memory.keep(role::neighbors, index, arrays_.memory.now);
    maps_[index].onward =
        add_plan(role::plan, index, own.links.plan_call(), arrays_.label("plan for ", user, net_.maps[index].out));
    return own.onward;
  }

  placed_plan add_plan(role block, int index, sparse_conv_plan_args call, const step_label& label) {
    // Until it is built, the plan says just what it will have, by which its layers size their workspaces.
    call.plan = &arrays_.pass.forward.list.plans.emplace_back(sparse_conv::plan_access::outline(call));
    call.storage =
        arrays_.memory.room(block, index, sizes_.plan(call), {0, arrays_.keeps_maps() ? forever : arrays_.memory.now});
    return {call.plan, block, index, order_.add(label, call, order_.track_for_map(index), {maps_[index].step})};
  }

  pass_arrays<T>& arrays_;
  const graph& net_;
  step_order<forward_call<T>>& order_;
  const call_sizes<T>& sizes_;
  std::vector<placed_level>& levels_;
  std::vector<placed_map>& maps_;
};

}  // namespace kernels::detail::sparse_network
