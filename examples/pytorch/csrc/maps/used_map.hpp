// A map as one layer uses it, with the parts that the layer needs.
#pragma once

#include <c10/core/GradMode.h>

#include "held_map.hpp"

namespace kernels_torch {

/// The three arguments by which an operator is told its map. `source` and `recipe` say all of it: the handle only saves
/// work. `source` is the neighbours, and absent for a linear layer. But a submanifold map with a plan has let go of its
/// neighbours: `source` is then its level, and `recipe` its kernel, its dilation, and 1 if it shares repeats.
struct map_argument {
  optional_tensor source, handle;
  std::vector<std::int64_t> recipe;

  auto fields() { return std::tie(source, handle, recipe); }
};

class used_map {
 public:
  kernels::level_map links;

  used_map(const operation& op, const map_argument& given, std::int64_t in_rows, const at::Tensor& beside,
           kernels::map_reader reader)
      : op_(op), beside_(beside), held_(find(given, in_rows, reader)) {
    links = held_.links;
    links.out.distinct = links.out.distinct || held_.repeats.report.says_none();
    needs_ = links.needs(reader);
    links.neighbors = const_cast<std::int32_t*>(neighbors_of(given));
    if (!needs_.plan || (links.kind == kernels::map_kind::foreign && !held_.plan.defined())) return;
    // Without a gradient, a strided map mostly serves one call, after which its plan would only take memory.
    const bool is_strided = links.kind != kernels::map_kind::submanifold && links.kind != kernels::map_kind::identity;
    const bool was_read = held_.later.was_read.use([](bool& read) { return std::exchange(read, true); });
    if (!held_.plan.defined() && is_strided && !was_read && !c10::GradMode::is_enabled()) return;
    const auto build = [&] { return build_plan(op, links.plan_call(), beside); };
    plan_ = take_up(op_, links.plan_call(), held_.plan.defined() ? held_.plan : built_once(held_.later.plan, build));
  }

  /// Null if the convolution is to build one for itself.
  [[nodiscard]] const kernels::sparse_conv_plan* plan() const { return plan_ ? &*plan_ : nullptr; }

  /// By what was known when the map was built, so that the way of a gradient does not depend on timing.
  [[nodiscard]] bool has_transpose() const { return held_.links.has_transpose(); }

  [[nodiscard]] at::Tensor transposed() const {
    return written_by({links.in.rows, links.taps}, [&](std::int32_t* array) { return links.transpose_call(array); });
  }

  /// Completes the arguments of a backward pass, and calls run(args).
  template <class Args, class Run>
  void run_backward(Args args, const Run& run) const {
    args.neighbors = links.neighbors;
    args.plan = plan();
    const auto build = [&] {
      const at::Tensor array = transposed();
      return build_plan(op_, links.transposed_plan_call(array.const_data_ptr<std::int32_t>()), beside_);
    };
    const auto list = [&](std::int32_t* array) { return links.out.repeats_call(array); };
    kernels::sparse_conv_plan back;
    if (needs_.transposed_plan)
      back = take_up(op_, links.transposed_plan_call(nullptr), built_once(held_.later.transposed_plan, build));
    const std::int32_t* repeats =
        needs_.repeats ? kept_array(held_.later.repeats, {links.out.rows + 1}, list) : nullptr;
    if (args.d_input != nullptr) links.route_input_gradient(args, needs_.transposed_plan ? &back : nullptr, repeats);
    if (links.kind != kernels::map_kind::submanifold || !plan_ || !beside_.is_cuda() || args.d_weight == nullptr)
      return run(args);
    held_.later.schedule.use([&](shared_schedule& shared) {
      const std::size_t bytes = kernels::weight_grad_schedule::bytes(args.out_rows, args.taps, args.in_channels);
      if (!shared.storage.defined() || shared.storage.nbytes() < bytes) {
        shared.storage = empty_indices({static_cast<std::int64_t>(bytes / sizeof(std::int32_t) + 1)}, beside_);
        shared.schedule = kernels::weight_grad_schedule({shared.storage.mutable_data_ptr(), shared.storage.nbytes()});
      }
      args.schedule = &shared.schedule;
      run(args);
    });
  }

 private:
  /// What the handle holds, or else what the values give.
  [[nodiscard]] held_map find(const map_argument& given, std::int64_t in_rows, kernels::map_reader reader) const {
    const work_queue queue(beside_.device());
    const kernels::sparse_level in = {.rows = in_rows};
    if (!given.source) return {queue, {.kind = kernels::map_kind::identity, .in = in, .out = in, .taps = 1}};
    const at::Tensor& source = *given.source;
    op_.require_dims("neighbors", source, 2);
    op_.require_device("neighbors", source);
    const at::IntArrayRef recipe(given.recipe);
    op_.require(recipe.empty() || in_rows == source.size(0), "feats must have a row for each of the map's ",
                source.size(0), ", but has ", in_rows);
    const auto found = attached<held_map>(given.handle);
    if (found != nullptr && found->links.out.rows == source.size(0) &&
        (!recipe.empty() || found->array == source.const_data_ptr())) {
      held_map map = *found;
      if (map.links.in.rows != in_rows) map.links.kind = kernels::map_kind::foreign;
      if (map.queue != queue) map.later = later_parts{};
      map.links.in.rows = in_rows;
      return map;
    }
    if (recipe.empty()) return {queue, {.in = in, .out = {.rows = source.size(0)}, .taps = source.size(1)}};
    const std::size_t axes = recipe.size() / 2;
    auto [neighbors, map] = build_submanifold(op_, source, recipe.slice(0, axes), recipe.slice(axes, axes),
                                              recipe.back() != 0, !reader.by_rows);
    map.later.neighbors.use([&](at::Tensor& slot) { slot = neighbors; });
    return map;
  }

  [[nodiscard]] const std::int32_t* neighbors_of(const map_argument& given) const {
    if (given.recipe.empty()) return op_.indices("neighbors", or_absent(given.source), {links.out.rows, links.taps});
    if (!needs_.neighbors && beside_.is_cuda()) return nullptr;
    const auto again = [&](std::int32_t* array) {
      kernels::neighbor_map_args args = links.submanifold_call();
      args.neighbors = array;
      args.first_rows = nullptr;
      return args;
    };
    return kept_array(held_.later.neighbors, {links.out.rows, links.taps}, again);
  }

  /// A new array of int32, which call(its data) writes.
  template <class Call>
  [[nodiscard]] at::Tensor written_by(at::IntArrayRef sizes, const Call& call) const {
    at::Tensor array = empty_indices(sizes, beside_);
    op_.run(call(array.mutable_data_ptr<std::int32_t>()));
    return array;
  }

  template <class Call>
  [[nodiscard]] const std::int32_t* kept_array(const kept<at::Tensor>& slot, at::IntArrayRef sizes,
                                               const Call& call) const {
    return built_once(slot, [&] { return written_by(sizes, call); }).template const_data_ptr<std::int32_t>();
  }

  const operation& op_;
  const at::Tensor& beside_;
  held_map held_;
  kernels::map_needs needs_;
  std::optional<kernels::sparse_conv_plan> plan_;
};

}  // namespace kernels_torch
