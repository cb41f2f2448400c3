// The steps that depend on coordinates alone: levels, maps and plans. Each is added once, when it is first needed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <kernels/detail/host/carver.hpp>
#include <kernels/sparse_network/detail/graph/sizes.hpp>
#include <kernels/sparse_network/detail/passes/schedule.hpp>

namespace kernels::detail::sparse_network {

/// pointer + offset, but null while a null buffer is carved for its size.
template <class T>
T* moved(T* pointer, std::int64_t offset) {
  return pointer == nullptr ? nullptr : pointer + offset;
}

struct placed_level {
  int report = none;  ///< its place in the report
  int step = none;    ///< that makes it
  std::int64_t capacity = 0;
  size3 grid = {};
  std::int32_t* coords = nullptr;
  produced_rows* produced = nullptr;

  [[nodiscard]] const std::int32_t* count() const { return produced == nullptr ? nullptr : &produced->count; }
};

struct placed_map {
  int step = none, plan_step = none;
  std::int64_t taps = 1;
  std::int32_t *neighbors = nullptr, *first_rows = nullptr;
  sparse_conv_plan* plan = nullptr;
};

template <class T, class Executor>
class map_steps {
 public:
  map_steps(const Executor& executor, const graph& net, const std::vector<level_size>& sizes, carver& memory,
            program<T>& made, schedule<T, Executor>& order)
      : executor_(executor),
        net_(net),
        sizes_(sizes),
        memory_(memory),
        made_(made),
        order_(order),
        levels_(net.levels.size()),
        maps_(net.maps.size()) {
    made.produced = memory.take<produced_rows>(std::ssize(net.levels) + 1);
  }

  /// Adds an entry to the report, and returns where its rows are counted.
  produced_rows* report(const std::string& name, int index, std::int64_t capacity) {
    made_.levels.push_back({name, index, capacity});
    return moved(made_.produced, std::ssize(made_.levels) - 1);
  }

  /// Gives a level its memory. The caller sets its step.
  placed_level& place_level(int index) {
    const level_size& size = sizes_[index];
    return levels_[index] = placed_level{.report = static_cast<int>(made_.levels.size()),
                                         .capacity = size.capacity,
                                         .grid = size.grid,
                                         .coords = memory_.take<std::int32_t>(4 * size.capacity),
                                         .produced = report(net_.levels[index].name, index, size.capacity)};
  }

  /// Of a tensor that has been computed, or a map that has been asked for.
  [[nodiscard]] const placed_level& level_at(int index) const { return levels_[index]; }

  /// `user` names the layer that needs it.
  const placed_map& map_at(int index, const std::string& user) {
    const voxel_map& map = net_.maps[index];
    placed_map& own = maps_[index];
    if (own.step != none || map.kind == map_kind::identity) return own;
    own.taps = neighbor_map::tap_count(map.kernel);
    own.neighbors = memory_.take<std::int32_t>(sizes_[map.out].capacity * own.taps);
    if (map.kind == map_kind::submanifold) add_submanifold(map, own, "map for " + user);
    if (map.kind == map_kind::strided) add_strided(map, own, "strided map for " + user);
    if (map.kind == map_kind::inverse) add_inverse(map, own, user);
    return own;
  }

  const placed_map& plan_at(int index, const std::string& user) {
    const voxel_map& map = net_.maps[index];
    placed_map& own = maps_[index];
    if (own.plan != nullptr) return own;
    map_at(index, user);
    const placed_level& out = levels_[map.out];
    own.plan = &made_.plans.emplace_back();
    sparse_conv_plan_args call = {.rows = out.capacity,
                                  .taps = own.taps,
                                  .neighbors = own.neighbors,
                                  .plan = own.plan,
                                  .row_count = out.count(),
                                  .identity = map.kind == map_kind::identity,
                                  .coords = out.coords};
    const std::size_t bytes = plan_bytes(executor_, call);
    call.storage = buffer{memory_.take<std::byte>(static_cast<std::int64_t>(bytes)), bytes};
    const bool follows_map = map.kind == map_kind::submanifold || map.kind == map_kind::inverse;
    own.plan_step = order_.add({"plan for " + user, out.report}, call,
                               follows_map ? order_.lane_of(own.step) : order_.next_lane(), {own.step, out.step});
    return own;
  }

 private:
  void add_submanifold(const voxel_map& map, placed_map& own, const std::string& name) {
    const placed_level& sites = levels_[map.out];
    if (map.out == 0 && !net_.points) own.first_rows = memory_.take<std::int32_t>(sites.capacity);
    own.step = order_.add({name, sites.report},
                          neighbor_map_args{.rows = sites.capacity,
                                            .coords = sites.coords,
                                            .kernel = map.kernel,
                                            .dilation = map.dilation,
                                            .neighbors = own.neighbors,
                                            .row_count = sites.count(),
                                            .on_repeat = repeat_rule::shared,
                                            .first_rows = own.first_rows},
                          order_.next_lane(), {sites.step});
  }

  void add_strided(const voxel_map& map, placed_map& own, const std::string& name) {
    const placed_level& in = levels_[map.in];
    placed_level& out = place_level(map.out);
    own.step = out.step = order_.add({name, out.report},
                                     strided_map_args{.in_rows = in.capacity,
                                                      .in_coords = in.coords,
                                                      .batches = net_.batches,
                                                      .grid = in.grid,
                                                      .window = net_.levels[map.out].window,
                                                      .out_capacity = out.capacity,
                                                      .out_coords = out.coords,
                                                      .neighbors = own.neighbors,
                                                      .produced = out.produced,
                                                      .out_grid = out.grid,
                                                      .in_count = in.count()},
                                     order_.lane_for_level(), {in.step});
  }

  void add_inverse(const voxel_map& map, placed_map& own, const std::string& user) {
    const placed_level &coarse = levels_[map.in], &fine = levels_[map.out];
    const placed_map& onward = maps_[net_.levels[map.in].map];
    const placed_map repeats = map.repeats_from != none && !net_.points ? map_at(map.repeats_from, user) : placed_map{};
    own.step = order_.add({"inverse map for " + user, fine.report},
                          transpose_map_args{.in_rows = fine.capacity,
                                             .out_rows = coarse.capacity,
                                             .taps = own.taps,
                                             .neighbors = onward.neighbors,
                                             .transposed = own.neighbors,
                                             .in_count = fine.count(),
                                             .out_count = coarse.count(),
                                             .first_rows = repeats.first_rows},
                          order_.next_lane(), {onward.step, repeats.step});
  }

  const Executor& executor_;
  const graph& net_;
  const std::vector<level_size>& sizes_;
  carver& memory_;
  program<T>& made_;
  schedule<T, Executor>& order_;
  std::vector<placed_level> levels_;
  std::vector<placed_map> maps_;
};

}  // namespace kernels::detail::sparse_network
