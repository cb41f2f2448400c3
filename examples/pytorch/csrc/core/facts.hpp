// What the host knows of a tensor that this package made, kept beside that tensor.
//
// Checking a fact against the tensor's values would stall the stream. Instead, facts lapse once the tensor is edited,
// and do not pass to a copy. A call without them is slower, but gives the same answer.
//
// torch.compile's code writes over its own tensors, and PyTorch counts no edit. So facts hold only once Python has
// confirmed them, which it does outside such code, or for a caller that has kept the tensor to itself.
#pragma once

#include <ATen/ops/empty.h>
#include <c10/core/InferenceMode.h>

#include <utility>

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

struct confirmable : c10::BackendMeta {
  bool confirmed = false;
};

template <class Facts>
struct stamped : confirmable {
  stamped(const at::Tensor& tensor, Facts known) : stamp(tensor), facts(std::move(known)) {}

  tensor_stamp stamp;
  Facts facts;
};

/// Int32 that can carry facts. It counts its edits, and autograd can save it, even if inference mode is on now.
inline at::Tensor empty_indices(at::IntArrayRef sizes, const at::Tensor& beside) {
  const c10::InferenceMode off(false);
  return at::empty(sizes, beside.options().dtype(at::kInt));
}

template <class Facts>
at::Tensor with_facts(at::Tensor tensor, Facts facts) {
  tensor.unsafeGetTensorImpl()->set_backend_meta(c10::make_intrusive<stamped<Facts>>(tensor, std::move(facts)));
  return tensor;
}

inline void confirm_facts(const at::Tensor& tensor) {
  if (auto* found = dynamic_cast<confirmable*>(tensor.unsafeGetTensorImpl()->get_backend_meta()))
    found->confirmed = true;
}

/// Null if there are none, or they have lapsed.
template <class Facts>
const Facts* facts_of(const at::Tensor& tensor, bool kept_private = false) {
  const auto* found = dynamic_cast<const stamped<Facts>*>(tensor.unsafeGetTensorImpl()->get_backend_meta());
  return found != nullptr && (found->confirmed || kept_private) && found->stamp.holds(tensor) ? &found->facts : nullptr;
}

}  // namespace kernels_torch
