// The operators that make a neighbour map and its plan.
#include <array>

#include <kernels/sparse_conv.cuh>

#include "plan.cuh"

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
                                    .neighbors = neighbors.mutable_data_ptr<std::int32_t>()},
         KERNELS_TORCH_CALL(build_neighbor_map));
  return neighbors;
}

/// A bound on plan_bytes that tracing can compute from symbolic rows, as sparse_conv.py does.
static std::array<std::int64_t, 2> plan_sizes(const operation& op, const at::Tensor& neighbors) {
  op.require_dims("neighbors", neighbors, 2);
  return {neighbors.size(0) + neighbors.size(0) / 64 + 512, neighbors.size(1) + 1};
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
                                        .already_built = already_built},
         KERNELS_TORCH_CALL(build_sparse_conv_plan));
  return plan;
}

static at::Tensor sparse_conv_plan(const at::Tensor& neighbors) {
  const operation op("sparse_conv_plan", neighbors);
  at::Tensor storage = at::empty(plan_sizes(op, neighbors), neighbors.options().dtype(at::kInt));
  plan_in(op, storage, neighbors, false);
  return storage;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "neighbor_map", "(Tensor coords, int[] kernel, int[] dilation) -> Tensor", neighbor_map);
  define(library, "sparse_conv_plan", "(Tensor neighbors) -> Tensor", sparse_conv_plan);
}

}  // namespace kernels_torch
