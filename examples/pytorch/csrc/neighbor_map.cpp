// The operators that make a neighbour map and its plan.
#include <array>

#include <kernels/sparse_conv.hpp>

#include "plan.hpp"

namespace kernels_torch {

static at::Tensor neighbor_map(const at::Tensor& coords, at::IntArrayRef kernel, at::IntArrayRef dilation) {
  const operation op("neighbor_map", coords);
  op.require_dims("coords", coords, 2);
  op.require(kernel.size() == 3, "kernel must have three entries");
  op.require(dilation.size() == 3, "dilation must have three entries");
  std::int64_t taps = 1;
  for (const std::int64_t size : kernel) {
    op.require(size > 0 && size <= kernels::max_taps / taps, "kernel must be positive, with fewer than 2^23 taps");
    taps *= size;
  }
  const std::int64_t rows = coords.size(0);
  const auto* cells = op.packed<const std::int32_t>("coords", coords, {rows, 4});
  at::Tensor neighbors = empty_as(coords, {rows, taps});
  op.run(kernels::neighbor_map_args{.rows = rows,
                                    .coords = cells,
                                    .kernel = {kernel[0], kernel[1], kernel[2]},
                                    .dilation = {dilation[0], dilation[1], dilation[2]},
                                    .neighbors = neighbors.mutable_data_ptr<std::int32_t>()});
  return neighbors;
}

static std::array<std::int64_t, 2> plan_sizes(const operation& op, const at::Tensor& neighbors) {
  op.require_dims("neighbors", neighbors, 2);
  return kernels::plan_bound(neighbors.size(0), neighbors.size(1));
}

kernels::sparse_conv_plan plan_in(const operation& op, const at::Tensor& storage, const at::Tensor& neighbors,
                                  bool already_built) {
  const auto* map = op.packed<const std::int32_t>("neighbors", neighbors, neighbors.sizes());
  const auto* data = op.packed<const std::int32_t>("plan", storage, plan_sizes(op, neighbors));
  // A plan starts at a multiple of 256 bytes. So do PyTorch's allocations, and hence a copy.
  op.require(storage.is_cpu() || reinterpret_cast<std::uintptr_t>(data) % 256 == 0,
             "plan must be aligned to 256 bytes");
  kernels::sparse_conv_plan plan;
  op.run(kernels::sparse_conv_plan_args{.rows = neighbors.size(0),
                                        .taps = neighbors.size(1),
                                        .neighbors = map,
                                        .storage = {const_cast<std::int32_t*>(data), storage.nbytes()},
                                        .plan = &plan,
                                        .already_built = already_built});
  return plan;
}

static at::Tensor sparse_conv_plan(const at::Tensor& neighbors) {
  const operation op("sparse_conv_plan", neighbors);
  at::Tensor storage = at::empty(plan_sizes(op, neighbors), neighbors.options().dtype(at::kInt));
  plan_in(op, storage, neighbors, false);
  return storage;
}

/// What tracing sees: the sizes may be symbolic.
static at::Tensor traced_plan(const at::Tensor& neighbors) {
  operation("sparse_conv_plan", neighbors).require_dims("neighbors", neighbors, 2);
  return at::empty_symint(kernels::plan_bound(neighbors.sym_size(0), neighbors.sym_size(1)),
                          neighbors.options().dtype(at::kInt));
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "neighbor_map", "(Tensor coords, int[] kernel, int[] dilation) -> Tensor", neighbor_map);
  define(library, "sparse_conv_plan", "(Tensor neighbors) -> Tensor", sparse_conv_plan);
  library.impl("sparse_conv_plan", c10::DispatchKey::Meta, traced_plan);
}

}  // namespace kernels_torch
