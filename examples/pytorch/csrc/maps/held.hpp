// What a Level and a Map of Python hold in C++.
//
// An operator takes only tensors, so such an object is attached to one, its handle. Handles are private to Level and
// Map, and nothing edits them. A copy of a handle has no object: a call then builds what it needs from tensors' values.
#pragma once

#include <c10/cuda/CUDAException.h>

#include <mutex>

#include "../core/binding.hpp"

namespace kernels_torch {

template <class Object>
struct attachment : c10::BackendMeta {
  std::shared_ptr<Object> object;
};

template <class Object>
at::Tensor attach(at::Tensor handle, std::shared_ptr<Object> object) {
  const auto meta = c10::make_intrusive<attachment<Object>>();
  meta->object = std::move(object);
  handle.unsafeGetTensorImpl()->set_backend_meta(meta);
  return handle;
}

template <class Object>
std::shared_ptr<Object> attached(const optional_tensor& handle) {
  const auto* meta = handle ? handle->unsafeGetTensorImpl()->get_backend_meta() : nullptr;
  const auto* found = dynamic_cast<const attachment<Object>*>(meta);
  return found != nullptr ? found->object : nullptr;
}

/// Where the calls of this thread go now. Two calls in one queue run in order, each time that the later one runs.
struct work_queue {
  cudaStream_t stream = nullptr;
  unsigned long long capture = 0;  ///< not 0 while a CUDA graph is being captured

  explicit work_queue(at::Device device) {
    if (!device.is_cuda()) return;
    stream = c10::cuda::getCurrentCUDAStream(device.index()).stream();
    cudaStreamCaptureStatus capturing = cudaStreamCaptureStatusNone;
    C10_CUDA_CHECK(cudaStreamGetCaptureInfo(stream, &capturing, &capture));
    if (capturing == cudaStreamCaptureStatusNone) capture = 0;
  }

  bool operator==(const work_queue&) const = default;
};

/// A value that the first call to need it fills in. Copies share it.
template <class Value>
class kept {
 public:
  /// Returns body(the value), which no other thread uses meanwhile.
  template <class Body>
  auto use(const Body& body) const {
    const std::scoped_lock lock(slot_->first);
    return body(slot_->second);
  }

 private:
  std::shared_ptr<std::pair<std::mutex, Value>> slot_ = std::make_shared<std::pair<std::mutex, Value>>();
};

template <class Build>
at::Tensor built_once(const kept<at::Tensor>& slot, const Build& build) {
  return slot.use([&](at::Tensor& tensor) { return tensor.defined() ? tensor : tensor = build(); });
}

}  // namespace kernels_torch
