// q, k and v as a list of one to three tensors, each [sequences, tokens, dim], whichever of the last two is adjacent in
// memory.
#pragma once

#include "../core/autograd.hpp"

namespace kernels_torch {

template <class T>
struct part_pointers {
  T *q, *k, *v;
  kernels::qkv_strides strides, sequence_strides = {};
};

class part_shapes {
 public:
  /// Takes the shape from the first part; `of` holds the others to it.
  part_shapes(const operation& op, at::TensorList parts) : op_(op) {
    op.require(parts.size() <= 3, "parts must hold one to three tensors");
    for (const at::Tensor& part : parts) {
      op.require_dims({"parts", std::ssize(dims_)}, part, 3);
      dims_.push_back(part.size(2));
    }
    sequences = parts[0].size(0);
    tokens = parts[0].size(1);
  }

  part_shapes(const operation& op, std::int64_t sequence_count, std::int64_t token_count, at::IntArrayRef dims)
      : sequences(sequence_count), tokens(token_count), op_(op), dims_(dims.vec()) {
    op.require(!dims.empty() && dims.size() <= 3, "dims must hold one to three sizes");
  }

  [[nodiscard]] std::int64_t channels() const { return dim(0) + dim(1) + dim(2); }

  [[nodiscard]] kernels::recurrent_state_shape shape(std::int64_t history) const {
    return {sequences, tokens, history, dim(0), dim(1), dim(2)};
  }

  [[nodiscard]] std::vector<at::Tensor> allocate(const at::Tensor& like) const {
    std::vector<at::Tensor> parts;
    parts.reserve(dims_.size());
    for (const std::int64_t size : dims_) parts.push_back(allocate(like, size));
    return parts;
  }

  template <class T>
  part_pointers<T> of(const char* name, at::TensorList parts) const {
    op_.require(parts.size() == dims_.size(), name, " must hold ", dims_.size(), " tensors");
    std::array<part<T>, 3> all;
    for (std::size_t i = 0; i < parts.size(); ++i)
      all[i] = part_of<T>({name, static_cast<std::int64_t>(i)}, parts[i], dims_[i]);
    return {all[0].data,
            all[1].data,
            all[2].data,
            {all[0].stride, all[1].stride, all[2].stride},
            {all[0].sequence_stride, all[1].sequence_stride, all[2].sequence_stride}};
  }

  std::int64_t sequences = 0, tokens = 0;
  bool tokens_last = false;

 private:
  template <class T>
  struct part {
    T* data = nullptr;
    std::int64_t stride = 0, sequence_stride = 0;
  };

  [[nodiscard]] at::Tensor allocate(const at::Tensor& like, std::int64_t size) const {
    return tokens_last ? empty_as(like, {sequences, size, tokens}).transpose(1, 2)
                       : empty_as(like, {sequences, tokens, size});
  }

  template <class T>
  part<T> part_of(label name, const at::Tensor& tensor, std::int64_t size) const {
    if (!tokens_last) {
      const auto rows = op_.rows<T>(name, tensor, {sequences, tokens, size}, 2);
      return {rows.data, rows.stride};
    }
    T* data = op_.data<T>(name, tensor, {sequences, tokens, size});
    if (!tensor.defined() || tensor.transpose(1, 2).is_contiguous()) return {data};
    const std::int64_t line = size > 1 ? tensor.stride(2) : tokens;
    const std::int64_t sequence = sequences > 1 ? tensor.stride(0) : size * line;
    const bool nested = sequence >= (size - 1) * line + tokens || line >= (sequences - 1) * sequence + tokens;
    if ((tokens == 1 || tensor.stride(1) == 1) && std::min(line, sequence) >= tokens && nested)
      return {data, line, sequence};
    return {op_.through<T>(allocate(tensor, size), name, tensor)};
  }

  [[nodiscard]] std::int64_t dim(std::size_t i) const { return i < dims_.size() ? dims_[i] : 0; }

  const operation& op_;
  std::vector<std::int64_t> dims_;
};

/// The parts' gradients come all together, but only some may be wanted. `wanted` has a flag for each of the first
/// gradients; those after them are kept.
inline tensors only_wanted(tensors gradients, const std::vector<bool>& wanted) {
  for (std::size_t i = 0; i < wanted.size(); ++i) {
    if (!wanted[i]) gradients[i].reset();
  }
  return present(std::move(gradients));
}

/// The parts, and then the other inputs.
inline tensors followed_by(at::TensorList parts, at::TensorList others) {
  tensors all = parts.vec();
  all.insert(all.end(), others.begin(), others.end());
  return all;
}

inline const at::Tensor& first_of(at::TensorList parts) {
  TORCH_CHECK_VALUE(!parts.empty(), "parts must hold one to three tensors");
  return parts[0];
}

}  // namespace kernels_torch
