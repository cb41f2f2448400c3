// What is known of a map that this package built, and the tensors that are kept with it.
#pragma once

#include <c10/cuda/CUDAException.h>

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <utility>

#include <kernels/sparse_conv.hpp>

#include "../core/facts.hpp"
#include "repeat_report.hpp"

namespace kernels_torch {

/// Where the calls of this thread go now. Two calls in one queue run in order, each time that the later one runs.
class work_queue {
 public:
  explicit work_queue(at::Device device) {
    if (!device.is_cuda()) return;
    stream_ = c10::cuda::getCurrentCUDAStream(device.index()).stream();
    cudaStreamCaptureStatus capturing = cudaStreamCaptureStatusNone;
    C10_CUDA_CHECK(cudaStreamGetCaptureInfo(stream_, &capturing, &capture_));
    if (capturing == cudaStreamCaptureStatusNone) capture_ = 0;
  }

  bool operator==(const work_queue&) const = default;

  [[nodiscard]] bool is_captured() const { return capture_ != 0; }

 private:
  cudaStream_t stream_ = nullptr;
  unsigned long long capture_ = 0;
};

/// A tensor that the first call to need it builds. Copies share it.
class kept_tensor {
 public:
  template <class Build>
  [[nodiscard]] at::Tensor get(const Build& build) const {
    const std::scoped_lock lock(slot_->mutex);
    if (!slot_->tensor.defined()) slot_->tensor = build();
    return slot_->tensor;
  }

  /// Absent at the first asking, for a tensor that is likely to be needed only once.
  template <class Build>
  [[nodiscard]] at::Tensor get_if_asked_before(const Build& build) const {
    const std::scoped_lock lock(slot_->mutex);
    if (std::exchange(slot_->asked, true) && !slot_->tensor.defined()) slot_->tensor = build();
    return slot_->tensor;
  }

 private:
  struct slot {
    std::mutex mutex;
    at::Tensor tensor;
    bool asked = false;
  };

  std::shared_ptr<slot> slot_ = std::make_shared<slot>();
};

/// The weight gradients' schedule, for the layers of one plan. Copies share it.
class kept_schedule {
 public:
  /// Calls call(args) with it.
  template <class Args, class Call>
  void run(Args args, const at::Tensor& beside, const Call& call) const {
    const std::scoped_lock lock(slot_->mutex);
    const std::size_t bytes = kernels::weight_grad_schedule::bytes(args.out_rows, args.taps, args.in_channels);
    if (!slot_->storage.defined() || slot_->storage.nbytes() < bytes) {
      slot_->storage = empty_indices({static_cast<std::int64_t>(bytes / sizeof(std::int32_t) + 1)}, beside);
      slot_->schedule = kernels::weight_grad_schedule({slot_->storage.mutable_data_ptr(), slot_->storage.nbytes()});
    }
    args.schedule = &slot_->schedule;
    call(args);
  }

 private:
  struct slot {
    std::mutex mutex;
    at::Tensor storage;
    kernels::weight_grad_schedule schedule;
  };

  std::shared_ptr<slot> slot_ = std::make_shared<slot>();
};

/// No two rows of such a map name one input under one tap, unless `first_rows` says that one repeats the other.
struct map_facts {
  std::int64_t in_rows = 0;
  bool symmetric = false;
  /// The tensors below serve this queue alone: the caller cannot see them, so cannot order other streams after them.
  std::optional<work_queue> queue = {};
  at::Tensor first_rows = {};
  repeat_report repeated_rows = {};
  kept_tensor plan = {}, transposed_plan = {}, repeats = {};
  kept_schedule schedule = {};
  at::Tensor in_places = {}, out_places = {};  ///< packed coordinates, by which the plans order their work
  std::optional<tensor_stamp> in_coords = {};  ///< of a strided map

  [[nodiscard]] bool may_repeat() const { return first_rows.defined() && !repeated_rows.says_none(); }
  [[nodiscard]] bool keeps_tensors(at::Device device) const { return queue && *queue == work_queue(device); }
};

}  // namespace kernels_torch
