// What a map or a plan was built from, kept beside its tensor on the host.
//
// A plan is a copy of its map, so it is out of date once either is edited, and useless once it is moved to another
// device. Comparing them would stall the stream. Instead, each remembers the version counters that it and its map had.
#pragma once

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include "binding.hpp"

namespace kernels_torch {

/// A tensor's contents at one time, as far as the host can tell. Inference mode's tensors count no edits.
class tensor_stamp {
 public:
  explicit tensor_stamp(const at::Tensor& tensor)
      : storage_(tensor.storage().getWeakStorageImpl()),
        data_(tensor.const_data_ptr()),
        sizes_(tensor.sizes()),
        strides_(tensor.strides()),
        version_(tensor._version()) {}

  [[nodiscard]] bool holds(const at::Tensor& tensor) const {
    return !tensor.is_inference() && storage_._unsafe_get_target() == tensor.storage().unsafeGetStorageImpl() &&
           data_ == tensor.const_data_ptr() && version_ == tensor._version() && tensor.sizes().equals(sizes_) &&
           tensor.strides().equals(strides_);
  }

 private:
  c10::weak_intrusive_ptr<c10::StorageImpl> storage_;  ///< which keeps its address from being used again
  const void* data_;
  at::DimVector sizes_, strides_;
  std::int64_t version_;
};

class origin : public c10::BackendMeta {
 public:
  origin(const at::Tensor& self, const at::Tensor& map) : self_(self), map_(map) {}

  /// Memory for a map or a plan. It counts its edits, and autograd can save it, even if inference mode is on now.
  static at::Tensor allocate(at::IntArrayRef sizes, const at::Tensor& beside) {
    const c10::InferenceMode off(false);
    return at::empty(sizes, beside.options().dtype(at::kInt));
  }

  /// For a plan, or for a submanifold map, which is its own `map`.
  static void record(const at::Tensor& tensor, const at::Tensor& map) {
    tensor.unsafeGetTensorImpl()->set_backend_meta(c10::make_intrusive<origin>(tensor, map));
  }

  /// Whether both are as they were when that was recorded.
  static bool holds(const at::Tensor& tensor, const at::Tensor& map) {
    const auto* found = dynamic_cast<const origin*>(tensor.unsafeGetTensorImpl()->get_backend_meta());
    return found != nullptr && found->self_.holds(tensor) && found->map_.holds(map);
  }

 private:
  tensor_stamp self_, map_;
};

}  // namespace kernels_torch
