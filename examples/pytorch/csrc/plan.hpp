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

}  // namespace kernels_torch
