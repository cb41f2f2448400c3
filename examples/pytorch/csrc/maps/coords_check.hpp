// A look at the values of coordinates, which does not leave the GPU idle: the caller queues its own work behind the
// check, and only then waits for the answer.
#pragma once

#include <ATen/ops/_assert_async.h>
#include <ATen/ops/zeros.h>
#include <c10/core/Event.h>

#include "coords.hpp"
#include "held.hpp"

namespace kernels_torch {

class coords_check {
 public:
  /// A CUDA graph cannot wait. There, a fault is a device assertion that says `rule`.
  coords_check(const operation& op, const cells& given, kernels::check_coordinates_args args, const char* rule) {
    const at::Device device = given.packed().device();
    const bool captured = work_queue(device).capture != 0;
    const auto options = given.packed().options();
    faults_ = at::empty({1}, options.device(at::kCPU).pinned_memory(device.is_cuda() && !captured));
    *faults_.mutable_data_ptr<std::int32_t>() = 0;
    const at::Tensor counted = captured ? at::zeros({1}, options) : faults_;
    args.rows = given.rows();
    args.coords = given.data();
    args.faults = counted.mutable_data_ptr<std::int32_t>();
    op.run(args);
    if (captured) at::_assert_async(counted.eq(0), rule);
    if (captured || !device.is_cuda()) return;
    done_ = std::make_unique<c10::Event>(at::kCUDA);
    done_->record(c10::cuda::getCurrentCUDAStream(device.index()).unwrap());
  }

  coords_check(const coords_check&) = delete;
  coords_check& operator=(const coords_check&) = delete;

  /// The GPU may still write the count.
  ~coords_check() {
    if (done_) C10_CUDA_IGNORE_ERROR(cudaEventSynchronize(static_cast<cudaEvent_t>(done_->eventId())));
  }

  /// Waits for the check, but not for the work behind it.
  [[nodiscard]] std::int32_t faulty_rows() {
    if (done_) done_->synchronize();
    done_.reset();
    return *faults_.const_data_ptr<std::int32_t>();
  }

 private:
  at::Tensor faults_;
  std::unique_ptr<c10::Event> done_;
};

/// Calls work(), and then refuses coordinates that are not all inside the batches and the grid.
template <class Work>
void inside_grid(const operation& op, const cells& given, std::int64_t batches, at::IntArrayRef grid,
                 const Work& work) {
  coords_check check(op, given, {.batches = batches, .grid = given.per_axis("grid", grid)},
                     "rows must not be outside the batch_size or the spatial_shape");
  work();
  const std::int32_t outside = check.faulty_rows();
  op.require(outside == 0, outside, " of ", given.rows(), " rows are outside the batch_size ", batches,
             " or the spatial_shape ", grid);
}

}  // namespace kernels_torch
