// Plans and transposed maps as tensors.
#pragma once

#include <cstdint>

#include <kernels/sparse_conv.hpp>

#include "map_facts.hpp"

namespace kernels_torch {

/// A plan is a copy of its map, so it is out of date once that is edited.
struct plan_facts {
  tensor_stamp map;
};

/// `places` only orders the work, so it may have been edited since the map was built, or even resized.
inline at::Tensor build_plan(const operation& op, const at::Tensor& neighbors, const at::Tensor& places) {
  const bool has_places = places.defined() && places.sizes().equals({neighbors.size(0), 4}) && places.is_contiguous();
  at::Tensor storage = empty_indices(kernels::plan_bound(neighbors.size(0), neighbors.size(1)), neighbors);
  kernels::sparse_conv_plan plan;
  op.run(kernels::sparse_conv_plan_args{.rows = neighbors.size(0),
                                        .taps = neighbors.size(1),
                                        .neighbors = op.indices("neighbors", neighbors, neighbors.sizes()),
                                        .storage = {storage.mutable_data_ptr(), storage.nbytes()},
                                        .plan = &plan,
                                        .coords = has_places ? places.const_data_ptr<std::int32_t>() : nullptr});
  return storage;
}

/// The plan of a linear layer, which has no map.
class identity_plan {
 public:
  identity_plan(const operation& op, const at::Tensor& feats)
      : storage_(empty_indices(kernels::plan_bound(feats.size(0), std::int64_t{1}), feats)) {
    op.run(kernels::sparse_conv_plan_args{.rows = feats.size(0),
                                          .taps = 1,
                                          .storage = {storage_.mutable_data_ptr(), storage_.nbytes()},
                                          .plan = &plan_,
                                          .identity = true});
  }

  [[nodiscard]] std::int64_t rows() const { return plan_.rows(); }
  [[nodiscard]] static std::int64_t taps() { return 1; }
  [[nodiscard]] static const std::int32_t* map() { return nullptr; }
  [[nodiscard]] const kernels::sparse_conv_plan* plan() const { return &plan_; }

 private:
  at::Tensor storage_;
  kernels::sparse_conv_plan plan_;
};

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

}  // namespace kernels_torch
