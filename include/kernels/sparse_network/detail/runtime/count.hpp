// The bodies of the calls that begin an exact pass. The levels' coordinates are made once in scratch, with room for as
// many as there can be but without their maps, and all the counts come back in one copy.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include <kernels/sparse_network/detail/runtime/given_levels.hpp>

namespace kernels {
namespace detail::sparse_network {

struct level_counts {
  produced_rows rows;
  std::int32_t repeats;
  level_extent extent;
};

/// Whether the window takes each voxel to floor(voxel / stride), and nowhere else.
inline bool rounds_down(const conv_window& window) {
  return same(window, {.kernel = window.stride, .stride = window.stride});
}

template <class T>
class counting {
 public:
  std::vector<step<forward_call<T>>> steps;
  level_counts* counts;  ///< by level

  counting(carver& memory, const pass_state<T>& pass, const call_sizes<T>& sizes)
      : counts(memory.take<level_counts>(std::ssize(pass.sizes))), pass_(pass), plan_(*pass.plan), levels_(pass.sizes) {
    for (int i = 0; i < std::ssize(levels_); ++i) {
      if (checks_grid(i)) {
        add("grid check", i, input_step<T>{{.produced = &counts[i].rows}});
        add("grid check", i, grid_check(levels_[i], &counts[i].rows));
      }
      if (counts_repeats(i)) {
        neighbor_map_args call = levels_[i].first_rows_call(memory.take<std::int32_t>(levels_[i].rows));
        call.first_rows = nullptr;
        call.duplicate_rows = &counts[i].repeats;
        add("count of repeats in ", i, call);
      }
      if (counts_rows(i)) add_level(memory, i);
      if (i == 0 && plan_.net.reads_sizes()) add("sizes of ", i, extent_call(plan_.net, levels_[i], &counts[i].extent));
    }
    buffer workspace;
    for (const auto& each : steps) workspace.bytes = std::max(workspace.bytes, sizes.forward(each.call));
    workspace.data = memory.take<std::byte>(static_cast<std::int64_t>(workspace.bytes));
    for (auto& each : steps) each.workspace = workspace;
  }

  /// Gives the levels their sizes.
  status apply(const std::vector<level_counts>& found, std::vector<sparse_level>& sizes) const {
    if (plan_.net.reads_sizes()) {
      const bool fits = allowed_extents(plan_.net, sizes[0], true).hold(found[0].extent);
      if (const status outcome = take_extent(plan_.net, found[0].extent, sizes); !outcome.ok()) return outcome;
      const std::int64_t read[] = {sizes[0].batches, sizes[0].grid.x, sizes[0].grid.y, sizes[0].grid.z};
      if (!fits)
        return {errc::invalid_argument, "grid", {"batches and grid must be at least ", to_string(read).c_str()}};
    }
    for (int i = 0; i < std::ssize(sizes); ++i) {
      const bool can_drop = checks_grid(i) || (counts_rows(i) && plan_.net.levels[i].parent != none);
      if (can_drop && found[i].rows.dropped != 0 && !plan_.keep_what_fits) {
        return {errc::invalid_argument,
                "coords",
                {"coords has ", decimal(found[i].rows.dropped).data(), " voxels outside the grid or the batches"}};
      }
      if (counts_rows(i)) sizes[i].rows = found[i].rows.needed;
      if (counts_repeats(i)) sizes[i].distinct = found[i].repeats == 0;
    }
    return {};
  }

 private:
  [[nodiscard]] bool checks_grid(int index) const {
    return plan_.net.is_given(index) && plan_.checked_levels[index] && !plan_.keep_what_fits;
  }

  /// Without repeats, each input gradient takes fewer launches.
  [[nodiscard]] bool counts_repeats(int index) const {
    return plan_.training && plan_.net.is_given(index) && !levels_[index].distinct;
  }

  [[nodiscard]] bool counts_rows(int index) const {
    return plan_.used_levels[index] && !pass_.has_level(index) && plan_.net.levels[index].kind != level_kind::batches;
  }

  template <class Args>
  void add(std::string_view what, int index, Args call) {
    steps.push_back({std::move(call), {what, plan_.net.levels[index].name}});
  }

  /// A level whose coordinates nothing reads needs no room to be counted.
  void add_level(carver& memory, int index) {
    const level& made = plan_.net.levels[index];
    sparse_level& own = levels_[index];
    bool is_read = made.kind == level_kind::joined || (index == 0 && plan_.net.reads_sizes());
    for (int i = index; i < std::ssize(levels_); ++i)
      is_read = is_read || (plan_.net.levels[i].is_made_of(index) && counts_rows(i));
    if (!is_read) own.rows = 0;
    produced_rows* produced = &counts[index].rows;
    auto* coords = memory.take<std::int32_t>(4 * own.rows);
    own.coords = coords;
    own.count = &produced->count;
    if (made.parent == none) {
      voxelize_args<T> call = voxelize_call<T>(plan_.net, own);
      call.rows = pass_.points.rows.capacity;
      call.out_coords = coords;
      call.produced = produced;
      return add("count of ", index, call);
    }
    if (made.kind == level_kind::merged)
      return add("count of ", index, segment_call(made, levels_[made.parent], own, coords, produced));
    if (made.kind == level_kind::joined) {
      auto* starts = memory.take<std::int32_t>(std::ssize(made.parts) + 1);
      for (int i = 0; i < std::ssize(made.parts); ++i)
        add("count of ", index, append_call(made, i, levels_[made.parts[i].level], starts, coords, produced));
      return add("grid check", index, grid_check(own, produced));
    }
    if (const sparse_level& in = levels_[made.parent]; !in.has_grid() && rounds_down(made.window)) {
      // Counting needs no order, and a table is faster than the sort.
      return add("count of ", index,
                 distinct_voxels_args{.rows = in.rows,
                                      .coords = in.coords,
                                      .stride = made.window.stride,
                                      .out_capacity = own.rows,
                                      .out_coords = coords,
                                      .produced = produced,
                                      .row_count = in.count});
    }
    strided_map_args call = links_of(plan_.net, made.map, levels_[made.parent], own).strided_call(coords, produced);
    call.coords_only = true;
    if (plan_.net.has_read_grid(index)) {
      add("grid of ", index, extent_call(made, &counts[made.parent].extent, &counts[index].extent));
      call.out_limit = counts[index].extent.grid;
    }
    add("count of ", index, call);
  }

  const pass_state<T>& pass_;
  const blueprint& plan_;
  std::vector<sparse_level> levels_;
};

template <class T>
std::size_t scratch_for_counting(const pass_state<T>& pass, const call_sizes<T>& sizes) {
  carver memory(nowhere());
  return counting<T>(memory, pass, sizes).steps.empty() ? 0 : memory.bytes();
}

/// Nothing that was measured has an address yet.
template <class T>
void show_sizes(pass_state<T>& pass) {
  pass.shared_levels = pass.sizes;
  for (network_output<T>& output : pass.forward.outputs) {
    output.rows.features = output.dense = nullptr;
    output.rows.coords = pass.sizes[output.level].coords;
  }
}

}  // namespace detail::sparse_network

template <element T, detail::network_executor Executor>
static std::size_t counting_bytes(const Executor& /*executor*/, const count_network_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("counting_bytes");
  const program<T>* net = checked_program<Executor>(check, "network", args.network);
  array_list arrays(check);
  pass_state<T> pass;
  return check.ok() && begin_pass(check, arrays, *net, args, pass).ok() ? scratch_for_counting(pass, net->sizes) : 0;
}

template <element T, detail::network_executor Executor>
static status count_network_rows(const Executor& executor, const count_network_args<T>& args) {
  using namespace detail::sparse_network;
  detail::checker check("count_network_rows");
  const program<T>* net = checked_program<Executor>(check, "network", args.network);
  check.require(args.pass != nullptr, "pass", "must not be null");
  if (!check.ok()) return check.result();
  array_list arrays(check);
  auto pass = std::make_unique<pass_state<T>>();
  status outcome = begin_pass(check, arrays, *net, args, *pass);
  if (!outcome.ok()) return outcome;
  arrays.add_storage("scratch", args.scratch, scratch_for_counting(*pass, net->sizes));
  arrays.check_overlaps();
  if (!check.ok()) return check.result();

  detail::carver memory(args.scratch.data);
  const counting<T> counter(memory, *pass, net->sizes);
  std::vector<level_counts> found(pass->sizes.size());
  CUstream_st* stream = stream_of(executor);
  for (const auto& next : counter.steps) {
    if (outcome.ok()) outcome = run_step<Executor>(next, given_input<T>{.points = pass->points}, stream);
  }
  if (outcome.ok() && !counter.steps.empty())
    outcome = net->tracks.system.copy(found.data(), counter.counts, found.size() * sizeof(level_counts), stream);
  if (outcome.ok()) outcome = counter.apply(found, pass->sizes);
  if (!outcome.ok()) return about(check.call(), outcome);
  measure(*pass, net->sizes);
  show_sizes(*pass);
  network_access::state_of(*args.pass) = std::move(pass);
  return {};
}

}  // namespace kernels
