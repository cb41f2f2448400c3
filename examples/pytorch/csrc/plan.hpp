// A plan as a tensor, so that autograd and torch.compile can carry it.
#pragma once

#include <cstdint>

#include <kernels/sparse_conv.hpp>

#include "origin.hpp"

namespace kernels_torch {

/// Builds the plan of `map`, which is `neighbors` as packed int32, in `storage`; or takes up the one that is there.
inline kernels::sparse_conv_plan plan_in(const operation& op, const at::Tensor& storage, const at::Tensor& neighbors,
                                         const std::int32_t* map, bool already_built) {
  kernels::sparse_conv_plan plan;
  op.run(kernels::sparse_conv_plan_args{.rows = neighbors.size(0),
                                        .taps = neighbors.size(1),
                                        .neighbors = map,
                                        .storage = {const_cast<void*>(storage.const_data_ptr()), storage.nbytes()},
                                        .plan = &plan,
                                        .already_built = already_built});
  return plan;
}

/// A map, with its plan if that is up to date. If it is not, the convolution builds one for itself.
class planned_map {
 public:
  planned_map(const operation& op, const at::Tensor& neighbors, const at::Tensor& storage)
      : map_(op.indices("neighbors", neighbors, neighbors.sizes())), current_(origin::holds(storage, neighbors)) {
    op.data<const std::int32_t>("plan", storage, kernels::plan_bound(neighbors.size(0), neighbors.size(1)));
    if (current_) plan_ = plan_in(op, storage, neighbors, map_, true);
  }

  [[nodiscard]] const std::int32_t* map() const { return map_; }
  [[nodiscard]] const kernels::sparse_conv_plan* plan() const { return current_ ? &plan_ : nullptr; }

 private:
  const std::int32_t* map_;
  bool current_;
  kernels::sparse_conv_plan plan_;
};

}  // namespace kernels_torch
