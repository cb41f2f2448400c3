// The steps that depend on coordinates alone: levels, maps and plans. Each is added once, when it is first needed.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include <kernels/detail/host/carver.hpp>
#include <kernels/sparse_network/detail/graph/sizes.hpp>
#include <kernels/sparse_network/detail/passes/step_order.hpp>

namespace kernels::detail::sparse_network {

/// pointer + offset, but null while a null buffer is carved for its size.
template <class T>
T* moved(T* pointer, std::int64_t offset) {
  return pointer == nullptr ? nullptr : pointer + offset;
}

struct placed_level {
  sparse_level voxels = {};
  std::int32_t* coords = nullptr;  ///< voxels.coords, for the step that writes them
  produced_rows* produced = nullptr;
  int report = none;                        ///< its place in the report
  int step = none, first_rows_step = none;  ///< that write its coordinates, and voxels.first_rows
};

struct placed_map {
  level_map links = {};
  sparse_conv_plan* plan = nullptr;
  int step = none, plan_step = none;
};

template <class T, class Executor>
class map_steps {
 public:
  map_steps(const Executor& executor, const graph& net, const std::vector<level_size>& sizes, carver& memory,
            program<T>& made, step_order<T, Executor>& order)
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
    placed_level& made = levels_[index];
    made.report = static_cast<int>(made_.levels.size());
    made.coords = memory_.take<std::int32_t>(4 * size.capacity);
    made.produced = report(net_.levels[index].name, index, size.capacity);
    made.voxels = sparse_level{.rows = size.capacity,
                               .coords = made.coords,
                               .count = made.produced == nullptr ? nullptr : &made.produced->count,
                               .batches = net_.batches,
                               .grid = size.grid,
                               .distinct = index > 0 || net_.points};
    return made;
  }

  /// Of a tensor that has been computed, or a map that has been asked for.
  [[nodiscard]] const placed_level& level_at(int index) const { return levels_[index]; }

  /// The map, with what `reader` needs of it. `user` names the layer.
  const placed_map& map_for(int index, map_reader reader, const std::string& user) {
    placed_map& own = maps_[index];
    if (!is_set(own.links.taps)) add_map(net_.maps[index], own, user);
    if (own.links.needs(reader).plan && own.plan == nullptr) add_plan(levels_[net_.maps[index].out], own, user);
    return own;
  }

 private:
  void add_map(const voxel_map& map, placed_map& own, const std::string& user) {
    const bool is_strided = map.kind == map_kind::strided;
    placed_level &in = levels_[map.in], &out = is_strided ? place_level(map.out) : levels_[map.out];
    level_map& links = own.links =
        level_map{.kind = map.kind,
                  .in = in.voxels,
                  .out = out.voxels,
                  .taps = neighbor_map::tap_count(map.kernel),
                  .window = is_strided ? net_.levels[map.out].window
                                       : conv_window{.kernel = map.kernel, .dilation = map.dilation}};
    if (map.kind == map_kind::identity) return;
    links.neighbors = memory_.take<std::int32_t>(out.voxels.rows * links.taps);
    const bool finds_first_rows = links.shares_repeats() && out.first_rows_step == none;
    if (finds_first_rows) links.out.first_rows = out.voxels.first_rows = memory_.take<std::int32_t>(out.voxels.rows);

    if (is_strided) {
      own.step = out.step =
          order_.add({"strided map for " + user, out.report}, links.strided_call(out.coords, out.produced),
                     order_.track_for_level(), {in.step});
    } else if (map.kind == map_kind::submanifold) {
      neighbor_map_args call = links.submanifold_call();
      if (!finds_first_rows) call.first_rows = nullptr;  // another stream may be reading them
      own.step = order_.add({"map for " + user, out.report}, call, order_.next_track(), {out.step});
      if (finds_first_rows) out.first_rows_step = own.step;
    } else {
      if (finds_first_rows) {
        out.first_rows_step = order_.add({"repeats for " + user, out.report},
                                         out.voxels.first_rows_call(links.neighbors), order_.next_track(), {out.step});
      }
      const placed_map& onward = maps_[net_.levels[map.in].map];
      own.step = order_.add({"inverse map for " + user, out.report}, links.inverse_call(onward.links.neighbors),
                            order_.next_track(), {onward.step, out.first_rows_step});
    }
  }

  void add_plan(const placed_level& out, placed_map& own, const std::string& user) {
    sparse_conv_plan_args call = own.links.plan_call();
    call.plan = own.plan = &made_.plans.emplace_back();
    const std::size_t bytes = plan_bytes(executor_, call);
    call.storage = buffer{memory_.take<std::byte>(static_cast<std::int64_t>(bytes)), bytes};
    const bool follows_map = own.links.kind == map_kind::submanifold || own.links.kind == map_kind::inverse;
    own.plan_step = order_.add({"plan for " + user, out.report}, call,
                               follows_map ? order_.track_of(own.step) : order_.next_track(), {own.step, out.step});
  }

  const Executor& executor_;
  const graph& net_;
  const std::vector<level_size>& sizes_;
  carver& memory_;
  program<T>& made_;
  step_order<T, Executor>& order_;
  std::vector<placed_level> levels_;
  std::vector<placed_map> maps_;
};

}  // namespace kernels::detail::sparse_network
