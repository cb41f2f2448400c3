// The choice of the map and the plans that a convolution uses.
#pragma once

#include <c10/core/GradMode.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "maps.hpp"
#include "plan.hpp"

namespace kernels_torch {

/// `window` is a kernel and then a dilation. Coordinates that cannot keep the map get a new one each time.
inline std::shared_ptr<const held_map> map_held_by(const operation& op, const at::Tensor& coords,
                                                   at::IntArrayRef window, bool planned) {
  op.require_device("coords", coords);
  const auto build = [&] {
    const std::size_t axes = window.size() / 2;
    map_facts facts = new_facts(coords.size(0), coords, true);
    const at::Tensor neighbors = submanifold_neighbors(op, coords, window.slice(0, axes), window.slice(axes), facts);
    // The coordinates hold these facts, which therefore must not hold them.
    const at::Tensor places = std::exchange(facts.out_places, {});
    if (planned) static_cast<void>(facts.plan.get([&] { return build_plan(op, neighbors, places); }));
    return std::make_shared<const held_map>(
        held_map{planned && coords.is_cuda() ? at::Tensor() : neighbors, neighbors.size(1), std::move(facts)});
  };
  const auto* held = facts_of<held_facts>(coords, true);
  return held != nullptr && held->keeps_maps(coords.device()) ? held->map(window, planned, build) : build();
}

/// How an operator is told its map.
struct map_argument {
  const at::Tensor& neighbors;  ///< with a `window`, held coordinates
  at::IntArrayRef window;
  bool depthwise = false;  ///< such a layer reads the map itself, and no plan
  at::Tensor plan = {};
  bool is_private = false;  ///< no user's code has had it: see facts.hpp
};

/// A map with a plan: the caller's if that is up to date, or else the one that the map keeps. If there is neither, the
/// convolution builds one for itself.
class planned_map {
 public:
  planned_map(const operation& op, const map_argument& given)
      : op_(op),
        held_(given.window.empty() ? nullptr : map_held_by(op, given.neighbors, given.window, !given.depthwise)),
        neighbors_(held_ ? held_->neighbors : given.neighbors),
        rows_(given.neighbors.size(0)),
        taps_(held_ ? held_->taps : neighbors_.size(1)),
        map_(op.indices("neighbors", neighbors_, {rows_, taps_})),
        facts_(held_ ? &held_->facts : facts_of<map_facts>(neighbors_, given.is_private)),
        keeps_(held_ || (facts_ != nullptr && facts_->keeps_tensors(neighbors_.device()))),
        depthwise_(given.depthwise) {
    op.data<const std::int32_t>("plan", given.plan, kernels::plan_bound(rows_, taps_));
    if (depthwise_) return;
    const auto* planned = given.plan.defined() ? facts_of<plan_facts>(given.plan, given.is_private) : nullptr;
    if (planned != nullptr && planned->map.holds(given.neighbors)) {
      plan_ = take_up(given.plan, rows_);
    } else if (keeps_) {
      // Without a gradient, a strided map mostly serves one call, after which its plan would only take memory.
      const auto build = [&] { return build_plan(op, neighbors_, facts_->out_places); };
      const bool shared = facts_->symmetric || c10::GradMode::is_enabled();
      const at::Tensor kept = shared ? facts_->plan.get(build) : facts_->plan.get_if_asked_before(build);
      if (kept.defined()) plan_ = take_up(kept, rows_);
      if (facts_->symmetric && kept.is_cuda()) shared_plan_ = kept;
    }
  }

  [[nodiscard]] std::int64_t rows() const { return rows_; }
  [[nodiscard]] std::int64_t taps() const { return taps_; }
  [[nodiscard]] const std::int32_t* map() const { return map_; }
  [[nodiscard]] const kernels::sparse_conv_plan* plan() const { return plan_ ? &*plan_ : nullptr; }

  /// Picks the cheapest way to d_input that the facts allow. A map without them may be anything.
  template <class Args>
  void route_input_gradient(Args& args) {
    const bool known = facts_ != nullptr && facts_->in_rows == args.in_rows;
    args.repeated_inputs = !known || (!keeps_ && facts_->first_rows.defined());
    if (args.repeated_inputs) return;
    args.symmetric = facts_->symmetric;
    if (keeps_ && !args.symmetric && !depthwise_) {
      const auto build = [&] {
        return build_plan(op_, transposed_map(op_, neighbors_, args.in_rows), facts_->in_places);
      };
      transposed_plan_ = take_up(facts_->transposed_plan.get(build), args.in_rows);
      args.transposed_plan = &transposed_plan_;
    }
    if (!facts_->may_repeat()) return;
    args.first_rows = facts_->first_rows.const_data_ptr<std::int32_t>();
    const at::Tensor list = facts_->repeats.get([&] { return list_repeats(args.first_rows); });
    args.repeats = list.const_data_ptr<std::int32_t>();
    args.repeat_count = args.repeats + rows();
  }

  /// The layers of a submanifold map share their weight gradients' schedule.
  template <class Args, class Call>
  void run_backward(const Args& args, const Call& call) const {
    if (!shared_plan_.defined() || args.d_weight == nullptr) return call(args);
    facts_->schedule.run(args, shared_plan_, call);
  }

 private:
  [[nodiscard]] kernels::sparse_conv_plan take_up(const at::Tensor& storage, std::int64_t planned_rows) const {
    kernels::sparse_conv_plan plan;
    op_.run(kernels::sparse_conv_plan_args{.rows = planned_rows,
                                           .taps = taps(),
                                           .storage = {const_cast<void*>(storage.const_data_ptr()), storage.nbytes()},
                                           .plan = &plan,
                                           .already_built = true});
    return plan;
  }

  /// The list's length follows the room for it.
  [[nodiscard]] at::Tensor list_repeats(const std::int32_t* first_rows) const {
    at::Tensor list = empty_indices({rows() + 1}, facts_->first_rows);
    auto* repeats = list.mutable_data_ptr<std::int32_t>();
    op_.run(kernels::list_repeats_args{
        .rows = rows(), .first_rows = first_rows, .repeats = repeats, .repeat_count = repeats + rows()});
    return list;
  }

  const operation& op_;
  std::shared_ptr<const held_map> held_;
  const at::Tensor& neighbors_;
  std::int64_t rows_, taps_;
  const std::int32_t* map_;
  const map_facts* facts_;
  bool keeps_, depthwise_;
  at::Tensor shared_plan_;
  std::optional<kernels::sparse_conv_plan> plan_;
  kernels::sparse_conv_plan transposed_plan_;
};

}  // namespace kernels_torch
