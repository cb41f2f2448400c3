// What every binding includes: from tensors to the library's pointers, and from its status to an exception.
#pragma once

#include <ATen/MemoryOverlap.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/Tensor.h>
#include <ATen/cuda/EmptyTensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <kernels/compiled.hpp>

namespace kernels_torch {

using optional_tensor = std::optional<at::Tensor>;
using tensors = std::vector<at::Tensor>;

template <class T>
constexpr at::ScalarType dtype_of() {
  if constexpr (std::is_same_v<T, kernels::float16>) {
    return at::kHalf;
  } else if constexpr (std::is_same_v<T, kernels::bfloat16>) {
    return at::kBFloat16;
  } else {
    return c10::CppTypeToScalarType<T>::value;
  }
}

/// at::empty, without its way through the dispatcher, which takes as long as the allocation.
inline at::Tensor allocate(at::IntArrayRef sizes, const at::TensorOptions& options) {
  return options.device().is_cuda() ? at::Tensor(at::detail::empty_cuda(sizes, options)) : at::empty(sizes, options);
}

template <class T>
struct strided_rows {
  T* data = nullptr;
  std::int64_t stride = 0;
};

/// An argument's name in a message, with its index if it is an item of a list.
struct label {
  const char* name;
  std::int64_t index;

  label(const char* text, std::int64_t item = -1) : name(text), index(item) {}

  friend std::ostream& operator<<(std::ostream& out, const label& own) {
    out << own.name;
    return own.index < 0 ? out : out << '[' << own.index << ']';
  }
};

/// One call of an operator, on the device of its first tensor. In the accessors, a T that is not const says that the
/// call writes the tensor; a tensor that is absent gives null. A tensor whose layout no kernel can use is copied, and
/// if it is written, `run` copies it back.
class operation {
 public:
  operation(const char* name, const at::Tensor& first) : name_(name), device_(first.device()), guard_(device_) {}

  [[nodiscard]] const char* name() const { return name_; }

  template <class... Text>
  void require(bool holds, const Text&... text) const {
    TORCH_CHECK_VALUE(holds, name_, ": ", text...);
  }

  void require_dims(label name, const at::Tensor& tensor, std::int64_t dims) const {
    require(tensor.dim() == dims, name, " must have ", dims, " dimensions, but has shape ", tensor.sym_sizes());
  }

  void require_device(label name, const at::Tensor& tensor) const {
    require(tensor.device() == device_, name, " must be on ", device_, ", but is on ", tensor.device());
  }

  /// Calls body.operator()<T>() with the element type of a floating-point tensor.
  template <class Body>
  void with_type(label name, const at::Tensor& tensor, const Body& body) const {
    switch (tensor.scalar_type()) {
      case at::kHalf: return body.template operator()<kernels::float16>();
      case at::kBFloat16: return body.template operator()<kernels::bfloat16>();
      case at::kFloat: return body.template operator()<float>();
      case at::kDouble: return body.template operator()<double>();
      default:
        TORCH_CHECK_TYPE(false, name_, ": ", name, " must be Half, BFloat16, Float or Double, but is ", tensor.dtype());
    }
  }

  /// Calls body.operator()<T, U>(), where U is the type of `second` if that is float beside a 16-bit T, and else T.
  template <class Body>
  void with_types(label name, const at::Tensor& tensor, const at::Tensor& second, const Body& body) const {
    with_type(name, tensor, [&]<class T>() {
      if (second.scalar_type() == at::kFloat) return body.template operator()<T, kernels::compute_t<T>>();
      return body.template operator()<T, T>();
    });
  }

  /// Checks all but the strides.
  template <class T>
  T* data(label name, const at::Tensor& tensor, at::IntArrayRef sizes) const {
    if (!tensor.defined()) return nullptr;
    check<T>(name, tensor, sizes, tensor.scalar_type() == dtype_of<std::remove_const_t<T>>());
    if constexpr (std::is_const_v<T>) {
      return static_cast<T*>(tensor.const_data_ptr());
    } else {
      return static_cast<T*>(tensor.mutable_data_ptr());
    }
  }

  /// Fills `copy`, which has the type T, from a tensor of that or any floating-point type, and has the call use it
  /// instead.
  template <class T>
  T* through(const at::Tensor& copy, label name, const at::Tensor& tensor) const {
    check<T>(name, tensor, copy.sizes(), tensor.is_floating_point() || tensor.dtype() == copy.dtype());
    if constexpr (std::is_const_v<T>) {
      copies_.push_back(copy);
    } else {
      require(at::has_internal_overlap(tensor) != at::MemOverlap::Yes, name,
              " is written, so its elements must not share memory, but it has strides ", tensor.strides());
      written_copies_.emplace_back(tensor, copy);
    }
    return static_cast<T*>(copy.copy_(tensor).mutable_data_ptr());
  }

  template <class T>
  T* packed(label name, const at::Tensor& tensor, at::IntArrayRef sizes) const {
    T* pointer = data<T>(name, tensor, sizes);
    if (!tensor.defined() || tensor.is_contiguous()) return pointer;
    return through<T>(allocate(sizes, tensor.options()), name, tensor);
  }

  /// The same, from a tensor of any floating-point type.
  template <class T>
  T* converted(label name, const at::Tensor& tensor, at::IntArrayRef sizes) const {
    constexpr at::ScalarType type = dtype_of<std::remove_const_t<T>>();
    if (!tensor.defined() || tensor.scalar_type() == type) return packed<T>(name, tensor, sizes);
    return through<T>(allocate(sizes, tensor.options().dtype(type)), name, tensor);
  }

  /// The dimensions from `first` on make a packed row. Rows may lie any one distance apart, as in a column slice.
  template <class T>
  strided_rows<T> rows(label name, const at::Tensor& tensor, at::IntArrayRef sizes, std::int64_t first) const {
    strided_rows<T> result = {data<T>(name, tensor, sizes)};
    if (!tensor.defined() || tensor.is_contiguous()) return result;
    std::int64_t expected = 1;
    for (std::int64_t dim = tensor.dim() - 1; dim >= 0; --dim) {
      if (sizes[dim] == 1) continue;
      if (dim < first && result.stride == 0) expected = result.stride = std::max(expected, tensor.stride(dim));
      if (tensor.stride(dim) != expected) return {packed<T>(name, tensor, sizes)};
      expected *= sizes[dim];
    }
    return result;
  }

  /// Integers of any width and layout, as packed int32. A value beyond int32 becomes the nearest that it has.
  at::Tensor as_indices(label name, const at::Tensor& tensor, at::IntArrayRef sizes) const {
    check<const std::int32_t>(name, tensor, sizes, at::isIntegralType(tensor.scalar_type(), false), " or Long");
    if (tensor.scalar_type() == at::kInt && tensor.is_contiguous()) return tensor;
    const at::Tensor clamped = tensor.element_size() < 4 || tensor.scalar_type() == at::kInt
                                   ? tensor
                                   : tensor.to(at::kLong).clamp(INT32_MIN, INT32_MAX);
    return copies_.emplace_back(at::empty(sizes, tensor.options().dtype(at::kInt)).copy_(clamped));
  }

  const std::int32_t* indices(label name, const at::Tensor& tensor, at::IntArrayRef sizes) const {
    return tensor.defined() ? as_indices(name, tensor, sizes).const_data_ptr<std::int32_t>() : nullptr;
  }

  /// Makes the call: on the current stream, with workspace from PyTorch's allocator, or on the reference. A later
  /// call gets the same workspace, if that is large enough.
  template <class Args>
  kernels::status attempt(const Args& args) const {
    if (device_.is_cpu()) return kernels::run(kernels::cpu_reference{}, args);
    kernels::compiled_gpu executor = {c10::cuda::getCurrentCUDAStream(device_.index()).stream()};
    if (const std::size_t bytes = workspace_bytes(executor, args); bytes > 0) {
      if (workspace_size_ < bytes) {
        workspace_.clear();
        workspace_ = c10::cuda::CUDACachingAllocator::get()->allocate(bytes);
        workspace_size_ = bytes;
      }
      executor.workspace = kernels::buffer{workspace_.mutable_get(), bytes};
    }
    return kernels::run(executor, args);
  }

  /// Raises the error of a failed attempt, or copies back what the call wrote.
  void finish(const kernels::status& outcome) const {
    if (outcome.code() == kernels::errc::cuda_error) {
      const int error = outcome.cuda_error();
      static_cast<void>(cudaGetLastError());  // or PyTorch would report it again, as its own
      TORCH_CHECK(error != cudaErrorNoKernelImageForDevice && error != cudaErrorInvalidDeviceFunction, name_,
                  ": kernels_torch was not built for the GPU ", device_,
                  "; kernels_torch.built_architectures() lists those that it has. Set TORCH_CUDA_ARCH_LIST to this "
                  "GPU's compute capability, and install it again with pip's --no-cache-dir.");
      TORCH_CHECK(false, outcome.message());
    }
    TORCH_CHECK_VALUE(outcome.ok(), outcome.message());
    for (const auto& [tensor, copy] : std::exchange(written_copies_, {})) tensor.copy_(copy);
  }

  template <class Args>
  void run(const Args& args) const {
    finish(attempt(args));
  }

 private:
  template <class T>
  void check(label name, const at::Tensor& tensor, at::IntArrayRef sizes, bool type_fits,
             const char* others = "") const {
    require_device(name, tensor);
    TORCH_CHECK_TYPE(type_fits, name_, ": ", name, " must be ", dtype_of<std::remove_const_t<T>>(), others, ", but is ",
                     tensor.scalar_type());
    require(tensor.sizes() == sizes, name, " must have shape ", sizes, ", but has ", tensor.sizes());
    // So that autograd notices if it had saved the old values.
    if (!std::is_const_v<T> && !tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
  }

  const char* name_;
  at::Device device_;
  c10::DeviceGuard guard_;
  at::AutoDispatchBelowADInplaceOrView untracked_;
  mutable at::DataPtr workspace_;  ///< not a tensor, which takes longer to make
  mutable std::size_t workspace_size_ = 0;
  mutable std::vector<at::Tensor> copies_;
  mutable std::vector<std::pair<at::Tensor, at::Tensor>> written_copies_;  ///< each after its original
};

inline at::Tensor or_absent(const optional_tensor& tensor) { return tensor.value_or(at::Tensor()); }

inline at::Tensor empty_as(const at::Tensor& like, at::IntArrayRef sizes) { return allocate(sizes, like.options()); }

/// Int32 that counts its edits, and that autograd can save, even if inference mode is on now.
inline at::Tensor empty_indices(at::IntArrayRef sizes, const at::Tensor& beside) {
  const c10::InferenceMode off(false);
  return allocate(sizes, beside.options().dtype(at::kInt));
}

inline optional_tensor if_present(const at::Tensor& tensor) {
  return tensor.defined() ? optional_tensor(tensor) : std::nullopt;
}

/// A gradient, absent unless it is wanted.
inline at::Tensor empty_if(bool wanted, const at::Tensor& like, at::IntArrayRef sizes) {
  return wanted ? empty_as(like, sizes) : at::Tensor();
}

/// The results of an operator with optional ones: those that are present, in order.
inline tensors present(tensors all) {
  std::erase_if(all, [](const at::Tensor& tensor) { return !tensor.defined(); });
  return all;
}

}  // namespace kernels_torch
