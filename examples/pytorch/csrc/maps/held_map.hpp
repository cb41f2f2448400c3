// The memory behind a kernels::sparse_level and a kernels::level_map, whose rules are in sparse_conv/level.hpp.
#pragma once

#include "coords.hpp"
#include "held.hpp"
#include "repeat_report.hpp"

namespace kernels_torch {

struct found_repeats {
  at::Tensor first_rows;
  repeat_report report;
};

struct held_level {
  at::Tensor coords;  ///< [rows, 4]
  bool distinct = false;
  work_queue queue{coords.device()};
  kept<found_repeats> repeats = {};

  [[nodiscard]] kernels::sparse_level voxels() const {
    return {.rows = coords.size(0), .coords = coords.const_data_ptr<std::int32_t>(), .distinct = distinct};
  }
};

/// On another queue, the level starts afresh: nobody has ordered that queue after the search for its repeats.
inline held_level level_of(const at::Tensor& handle, const cells& given) {
  const auto found = attached<held_level>(handle);
  if (found == nullptr) return {given.packed()};
  return found->queue == work_queue(handle.device()) ? *found : held_level{found->coords, found->distinct};
}

struct shared_schedule {
  at::Tensor storage;
  kernels::weight_grad_schedule schedule;
};

/// The parts of a map that its layers build as they need them. They serve the queue that built the map, and no other.
struct later_parts {
  kept<at::Tensor> neighbors, plan, transposed_plan, repeats;
  kept<shared_schedule> schedule;
  kept<bool> was_read;
};

struct held_map {
  work_queue queue;
  kernels::level_map links;
  at::Tensor in_coords = {}, out_coords = {};  ///< which `links` points into
  found_repeats repeats = {};
  const void* array = nullptr;  ///< the data of the tensor that has the neighbours
  at::Tensor plan = {};         ///< if it was built with the map. Any queue may then read it
  later_parts later = {};
};

inline at::Tensor handle_of(held_map map, const at::Tensor& beside) {
  return attach(empty_indices({0}, beside), std::make_shared<held_map>(std::move(map)));
}

/// A level's handle has its coordinates, with as many axes as were given.
inline at::Tensor handle_of(const held_level& level, std::int64_t axes) {
  return attach(trimmed(level.coords, level.coords.size(0), axes + 1).detach(), std::make_shared<held_level>(level));
}

inline held_map map_between(kernels::map_kind kind, const held_level& in, const held_level& out, std::int64_t taps,
                            const kernels::conv_window& window, bool share_repeats) {
  const auto rule = share_repeats ? kernels::repeat_rule::shared : kernels::repeat_rule::isolated;
  const kernels::level_map links = {
      .kind = kind, .in = in.voxels(), .out = out.voxels(), .taps = taps, .window = window, .on_repeat = rule};
  return {out.queue, links, in.coords, out.coords};
}

inline at::Tensor new_neighbors(held_map& map) {
  at::Tensor neighbors = empty_indices({map.links.out.rows, map.links.taps}, map.out_coords);
  map.array = map.links.neighbors = neighbors.mutable_data_ptr<std::int32_t>();
  return neighbors;
}

/// Gives a map that shares repeats the first rows of `out`. If those are not known yet, it runs call(), which writes
/// them, and returns true.
template <class Call>
bool find_repeats(const operation& op, held_map& map, const held_level& out, const Call& call) {
  return map.links.shares_repeats() && out.repeats.use([&](found_repeats& found) {
    const bool searches = !found.first_rows.defined();
    map.repeats = searches ? found_repeats{empty_indices({out.coords.size(0)}, out.coords), {}} : found;
    map.links.out.first_rows = map.repeats.first_rows.mutable_data_ptr<std::int32_t>();
    if (!searches) return false;
    const at::Tensor count = empty_indices({1}, out.coords);
    auto args = call();
    args.duplicate_rows = count.mutable_data_ptr<std::int32_t>();
    op.run(args);
    if (out.queue.capture == 0) map.repeats.report.send(count);  // each replay of a graph may have another count
    found = map.repeats;
    return true;
  });
}

/// Runs a submanifold or an `onto` map's call(), and returns the neighbours.
template <class Call>
at::Tensor search_neighbors(const operation& op, held_map& map, const held_level& out, const Call& call) {
  at::Tensor neighbors = new_neighbors(map);
  if (find_repeats(op, map, out, call)) return neighbors;
  auto args = call();
  args.first_rows = nullptr;
  op.run(args);
  return neighbors;
}

inline at::Tensor build_plan(const operation& op, kernels::sparse_conv_plan_args args, const at::Tensor& beside) {
  const std::size_t bytes = beside.is_cuda() ? kernels::plan_bytes(kernels::compiled_gpu{}, args) : 0;
  at::Tensor storage = empty_indices({static_cast<std::int64_t>(bytes / sizeof(std::int32_t) + 1)}, beside);
  kernels::sparse_conv_plan plan;
  args.storage = {storage.mutable_data_ptr(), storage.nbytes()};
  args.plan = &plan;
  op.run(args);
  return storage;
}

/// The plan that `storage` holds already.
inline kernels::sparse_conv_plan take_up(const operation& op, kernels::sparse_conv_plan_args args,
                                         const at::Tensor& storage) {
  kernels::sparse_conv_plan built;
  args.storage = {const_cast<void*>(storage.const_data_ptr()), storage.nbytes()};
  args.plan = &built;
  args.already_built = true;
  op.run(args);
  return built;
}

/// `layer` is the channels of the first convolution, and 1 if it trains. A level seldom has just one, so this counts a
/// second that keeps its width.
inline bool halos_repay(std::int64_t rows, at::IntArrayRef layer, bool depthwise) {
  const bool trains = layer[2] != 0;
  const auto of_inputs = [&](std::int64_t ins) {
    return kernels::planned_layer{.in_channels = ins,
                                  .out_channels = layer[1],
                                  .input_gradient = trains,
                                  .weight_gradient = trains,
                                  .depthwise = depthwise};
  };
  const std::array layers = {of_inputs(layer[0]), of_inputs(layer[1])};
  return kernels::halos_repay(kernels::compiled_gpu{}, {.rows = rows, .layers = layers});
}

inline std::pair<at::Tensor, held_map> build_submanifold(const operation& op, const at::Tensor& level,
                                                         at::IntArrayRef kernel, at::IntArrayRef dilation,
                                                         bool share_repeats, bool planned,
                                                         at::IntArrayRef first_layer = {}) {
  op.require(first_layer.empty() || first_layer.size() == 3, "first_layer must have three numbers");
  const cells given(op, "coords", level);
  const held_level sites = level_of(level, given);
  const kernels::conv_window window = {.kernel = given.per_axis("kernel", kernel),
                                       .dilation = given.per_axis("dilation", dilation)};
  held_map map = map_between(kernels::map_kind::submanifold, sites, sites, taps_of(op, kernel), window, share_repeats);
  at::Tensor neighbors = search_neighbors(op, map, sites, [&] { return map.links.submanifold_call(); });
  map.links.halos = !first_layer.empty() && level.is_cuda() && map.links.suits_halos() &&
                    halos_repay(map.links.out.rows, first_layer, !planned);
  if (planned) map.plan = build_plan(op, map.links.plan_call(), level);
  return {neighbors, map};
}

}  // namespace kernels_torch
