// All that differs between the releases of PyTorch, from 2.5 on.
#pragma once

#include <ATen/Context.h>
#include <torch/csrc/autograd/function.h>
#include <torch/version.h>

#include <memory>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#define KERNELS_TORCH_SINCE(minor) (TORCH_VERSION_MAJOR > 2 || TORCH_VERSION_MINOR >= (minor))

/// Before, compiled autograd refuses our nodes by name.
#define KERNELS_TORCH_HAS_COMPILED_AUTOGRAD KERNELS_TORCH_SINCE(7)

namespace kernels_torch {

/// What an operator takes for a `str`.
#if KERNELS_TORCH_SINCE(6)
using text_view = std::string_view;
#else
using text_view = c10::string_view;
#endif

#if KERNELS_TORCH_SINCE(8)
inline constexpr at::Tag keeps_strides = at::Tag::needs_exact_strides;
inline std::vector<at::Tag> not_for_cuda_graphs(std::vector<at::Tag> tags = {}) {
  tags.push_back(at::Tag::cudagraph_unsafe);
  return tags;
}
#else
inline constexpr at::Tag keeps_strides = at::Tag::needs_fixed_stride_order;
inline std::vector<at::Tag> not_for_cuda_graphs(std::vector<at::Tag> tags = {}) { return tags; }
#endif

inline bool matmul_allows_tf32() {
#if KERNELS_TORCH_SINCE(10)
  return at::globalContext().float32Precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL) ==
         at::Float32Precision::TF32;
#elif KERNELS_TORCH_SINCE(9)
  return at::globalContext().float32Precision("cuda", "matmul") == "tf32";
#else
  return at::globalContext().allowTF32CuBLAS();
#endif
}

/// Up to 2.11, a node is held by a shared pointer, and later by an intrusive one.
template <class Pointer, class Node>
Pointer own_node(std::unique_ptr<Node> node) {
  if constexpr (std::is_same_v<Pointer, std::shared_ptr<torch::autograd::Node>>) {
    return {node.release(), [](auto* released) { deleteNode(released); }};
  } else {
    return Pointer(std::move(node));
  }
}

}  // namespace kernels_torch
