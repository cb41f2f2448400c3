// The operators that make a neighbour map and its plan.
#include <ATen/ops/_assert_async.h>
#include <c10/cuda/CUDAGraphsC10Utils.h>

#include <kernels/sparse_conv.hpp>

#include "plan.hpp"

namespace kernels_torch {

/// Wider coordinates must fit int32. Finding that out waits for the GPU, so in a CUDA graph it is a device assertion.
static const std::int32_t* cells_of(const operation& op, const at::Tensor& coords) {
  const at::Tensor cells = op.as_indices("coords", coords, {coords.size(0), 4});
  if (coords.element_size() >= 4 && coords.scalar_type() != at::kInt) {
    const at::Tensor fits = coords.to(at::kLong).eq(cells).all();
    if (coords.is_cuda() && c10::cuda::currentStreamCaptureStatusMayInitCtx() != c10::cuda::CaptureStatus::None) {
      at::_assert_async(fits, "neighbor_map: coords must fit int32");
    } else {
      op.require(fits.item<bool>(), "coords must fit int32, but has a value beyond it");
    }
  }
  return cells.const_data_ptr<std::int32_t>();
}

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
  const auto* cells = cells_of(op, coords);
  at::Tensor neighbors = origin::allocate({rows, taps}, coords);
  op.run(kernels::neighbor_map_args{.rows = rows,
                                    .coords = cells,
                                    .kernel = {kernel[0], kernel[1], kernel[2]},
                                    .dilation = {dilation[0], dilation[1], dilation[2]},
                                    .neighbors = neighbors.mutable_data_ptr<std::int32_t>()});
  origin::record(neighbors, neighbors);
  return neighbors;
}

static at::Tensor sparse_conv_plan(const at::Tensor& neighbors) {
  const operation op("sparse_conv_plan", neighbors);
  op.require_dims("neighbors", neighbors, 2);
  const std::int32_t* map = op.indices("neighbors", neighbors, neighbors.sizes());
  at::Tensor storage = origin::allocate(kernels::plan_bound(neighbors.size(0), neighbors.size(1)), neighbors);
  // Edits to a map of inference mode cannot be seen, so its plan would never be trusted.
  if (neighbors.is_inference()) return storage;
  plan_in(op, storage, neighbors, map, false);
  origin::record(storage, neighbors);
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
