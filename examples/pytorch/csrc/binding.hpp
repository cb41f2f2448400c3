// From tensors to the library's pointers, and from its status to an exception.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include <kernels/compiled.hpp>

namespace kernels_torch {

using optional_tensor = std::optional<at::Tensor>;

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

template <class T>
struct strided_rows {
  T* data = nullptr;
  std::int64_t stride = 0;
};

/// One call of an operator, on the device of its first tensor. In the accessors, a T that is not const says that the
/// call writes the tensor; a tensor that is absent gives null.
class operation {
 public:
  operation(const char* name, const at::Tensor& first) : name_(name), device_(first.device()), guard_(device_) {}

  template <class... Text>
  void require(bool holds, const Text&... text) const {
    TORCH_CHECK_VALUE(holds, name_, ": ", text...);
  }

  void require_dims(std::string_view name, const at::Tensor& tensor, std::int64_t dims) const {
    require(tensor.dim() == dims, name, " must have ", dims, " dimensions, but has shape ", tensor.sym_sizes());
  }

  /// Calls body.operator()<T>() with the element type of a floating-point tensor.
  template <class Body>
  void with_type(std::string_view name, const at::Tensor& tensor, const Body& body) const {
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
  void with_types(std::string_view name, const at::Tensor& tensor, const at::Tensor& second, const Body& body) const {
    with_type(name, tensor, [&]<class T>() {
      if (second.scalar_type() == at::kFloat) return body.template operator()<T, kernels::compute_t<T>>();
      return body.template operator()<T, T>();
    });
  }

  /// Checks all but the strides.
  template <class T>
  T* data(std::string_view name, const at::Tensor& tensor, at::IntArrayRef sizes) const {
    if (!tensor.defined()) return nullptr;
    constexpr at::ScalarType dtype = dtype_of<std::remove_const_t<T>>();
    require(tensor.device() == device_, name, " must be on ", device_, ", but is on ", tensor.device());
    TORCH_CHECK_TYPE(tensor.scalar_type() == dtype, name_, ": ", name, " must be ", dtype, ", but is ",
                     tensor.scalar_type());
    require(tensor.sizes() == sizes, name, " must have shape ", sizes, ", but has ", tensor.sizes());
    if constexpr (std::is_const_v<T>) {
      return static_cast<T*>(tensor.const_data_ptr());
    } else {
      // So that autograd notices if it had saved the old values.
      if (!tensor.is_inference()) tensor.unsafeGetTensorImpl()->bump_version();
      return static_cast<T*>(tensor.mutable_data_ptr());
    }
  }

  template <class T>
  T* packed(std::string_view name, const at::Tensor& tensor, at::IntArrayRef sizes) const {
    T* pointer = data<T>(name, tensor, sizes);
    if (tensor.defined())
      require(tensor.is_contiguous(), name, " must be contiguous, but has strides ", tensor.strides());
    return pointer;
  }

  /// The dimensions from `first` on make a packed row. Rows may lie any one distance apart, as in a column slice.
  template <class T>
  strided_rows<T> rows(std::string_view name, const at::Tensor& tensor, at::IntArrayRef sizes,
                       std::int64_t first) const {
    strided_rows<T> result = {data<T>(name, tensor, sizes)};
    if (!tensor.defined() || tensor.is_contiguous()) return result;
    std::int64_t expected = 1;
    for (std::int64_t dim = tensor.dim() - 1; dim >= 0; --dim) {
      if (sizes[dim] == 1) continue;
      if (dim < first && result.stride == 0) expected = result.stride = std::max(expected, tensor.stride(dim));
      require(tensor.stride(dim) == expected, name, " must be contiguous, or a column slice of a contiguous tensor, ",
              "but has strides ", tensor.strides());
      expected *= sizes[dim];
    }
    return result;
  }

  /// Makes the call: on the current stream, with workspace from PyTorch's allocator, or on the reference.
  template <class Args>
  void run(const Args& args) const {
    if (device_.is_cpu()) return check(kernels::run(kernels::cpu_reference{}, args));
    kernels::compiled_gpu executor = {c10::cuda::getCurrentCUDAStream(device_.index()).stream()};
    at::Tensor workspace;
    if (const std::size_t bytes = workspace_bytes(executor, args); bytes > 0) {
      workspace = at::empty({static_cast<std::int64_t>(bytes)}, at::TensorOptions(device_).dtype(at::kByte));
      executor.workspace = kernels::buffer{workspace.mutable_data_ptr(), bytes};
    }
    check(kernels::run(executor, args));
  }

 private:
  static void check(const kernels::status& outcome) {
    TORCH_CHECK(outcome.code() != kernels::errc::cuda_error, outcome.message());
    TORCH_CHECK_VALUE(outcome.ok(), outcome.message());
  }

  const char* name_;
  at::Device device_;
  c10::DeviceGuard guard_;
};

inline at::Tensor or_absent(const optional_tensor& tensor) { return tensor.value_or(at::Tensor()); }

inline at::Tensor empty_as(const at::Tensor& like, at::IntArrayRef sizes) { return at::empty(sizes, like.options()); }

/// A gradient, absent unless it is wanted.
inline at::Tensor empty_if(bool wanted, const at::Tensor& like, at::IntArrayRef sizes) {
  return wanted ? empty_as(like, sizes) : at::Tensor();
}

/// The results of an operator with optional ones: those that are present, in order.
inline std::vector<at::Tensor> present(std::vector<at::Tensor> tensors) {
  std::erase_if(tensors, [](const at::Tensor& tensor) { return !tensor.defined(); });
  return tensors;
}

template <class Function>
void define(torch::Library& library, const char* name, const char* signature, Function* function) {
  library.def((std::string(name) + signature).c_str(), {at::Tag::pt2_compliant_tag, at::Tag::needs_exact_strides});
  library.impl(name, c10::DispatchKey::CPU, function);
  library.impl(name, c10::DispatchKey::CUDA, function);
}

}  // namespace kernels_torch
