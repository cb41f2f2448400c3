// Plans as tensors, and the choice of the one that a convolution uses.
#pragma once

#include <cstdint>

#include <kernels/sparse_conv.hpp>

#include "map_facts.hpp"

namespace kernels_torch {

/// A plan is a copy of its map, so it is out of date once that is edited.
struct plan_facts {
  tensor_stamp map;
};

inline at::Tensor build_plan(const operation& op, const at::Tensor& neighbors) {
  at::Tensor storage = empty_indices(kernels::plan_bound(neighbors.size(0), neighbors.size(1)), neighbors);
  kernels::sparse_conv_plan plan;
  op.run(kernels::sparse_conv_plan_args{.rows = neighbors.size(0),
                                        .taps = neighbors.size(1),
                                        .neighbors = op.indices("neighbors", neighbors, neighbors.sizes()),
                                        .storage = {storage.mutable_data_ptr(), storage.nbytes()},
                                        .plan = &plan});
  return storage;
}

/// With `first_rows`, a row that repeats another is a copy of that one.
inline at::Tensor transposed_map(const operation& op, const at::Tensor& neighbors, std::int64_t in_rows,
                                 const at::Tensor& first_rows = {}) {
  at::Tensor transposed = empty_indices({in_rows, neighbors.size(1)}, neighbors);
  op.run(kernels::transpose_map_args{.in_rows = in_rows,
                                     .out_rows = neighbors.size(0),
                                     .taps = neighbors.size(1),
                                     .neighbors = op.indices("neighbors", neighbors, neighbors.sizes()),
                                     .transposed = transposed.mutable_data_ptr<std::int32_t>(),
                                     .first_rows = op.indices("first_rows", first_rows, {in_rows})});
  return transposed;
}

/// A map with a plan: the caller's if that is up to date, or else the one that the map keeps. If there is neither, the
/// convolution builds one for itself.
class planned_map {
 public:
  planned_map(const operation& op, const at::Tensor& neighbors, const at::Tensor& storage, bool private_map = false)
      : op_(op),
        neighbors_(neighbors),
        map_(op.indices("neighbors", neighbors, neighbors.sizes())),
        facts_(facts_of<map_facts>(neighbors, private_map)),
        keeps_(facts_ != nullptr && facts_->keeps_tensors(neighbors.device())) {
    op.data<const std::int32_t>("plan", storage, kernels::plan_bound(rows(), taps()));
    const auto* given = storage.defined() ? facts_of<plan_facts>(storage, private_map) : nullptr;
    if (given != nullptr && given->map.holds(neighbors)) {
      plan_ = take_up(storage, rows());
    } else if (keeps_) {
      plan_ = take_up(facts_->plan.get([&] { return build_plan(op, neighbors); }), rows());
    }
  }

  [[nodiscard]] std::int64_t rows() const { return neighbors_.size(0); }
  [[nodiscard]] std::int64_t taps() const { return neighbors_.size(1); }
  [[nodiscard]] const std::int32_t* map() const { return map_; }
  [[nodiscard]] const kernels::sparse_conv_plan* plan() const { return plan_ ? &*plan_ : nullptr; }

  /// Picks the cheapest way to d_input that the facts allow. A map without them may be anything.
  template <class Args>
  void route_input_gradient(Args& args) {
    const bool known = facts_ != nullptr && facts_->in_rows == args.in_rows;
    args.repeated_inputs = !known || (facts_->first_rows.defined() && !keeps_);
    if (args.repeated_inputs) return;
    args.symmetric = facts_->symmetric;
    if (keeps_ && !args.symmetric) {
      const auto build = [&] { return build_plan(op_, transposed_map(op_, neighbors_, args.in_rows)); };
      transposed_plan_ = take_up(facts_->transposed_plan.get(build), args.in_rows);
      args.transposed_plan = &transposed_plan_;
    }
    if (!facts_->first_rows.defined()) return;
    args.first_rows = facts_->first_rows.const_data_ptr<std::int32_t>();
    const at::Tensor list = facts_->repeats.get([&] { return list_repeats(args.first_rows); });
    args.repeats = list.const_data_ptr<std::int32_t>();
    args.repeat_count = args.repeats + rows();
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
    at::Tensor list = empty_indices({rows() + 1}, neighbors_);
    auto* repeats = list.mutable_data_ptr<std::int32_t>();
    op_.run(kernels::list_repeats_args{
        .rows = rows(), .first_rows = first_rows, .repeats = repeats, .repeat_count = repeats + rows()});
    return list;
  }

  const operation& op_;
  const at::Tensor& neighbors_;
  const std::int32_t* map_;
  const map_facts* facts_;
  bool keeps_;
  std::optional<kernels::sparse_conv_plan> plan_;
  kernels::sparse_conv_plan transposed_plan_;
};

}  // namespace kernels_torch
