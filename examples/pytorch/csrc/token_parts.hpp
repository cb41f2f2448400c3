// q, k and v as a list of one to three tensors, each [sequences, tokens, dim].
#pragma once

#include <array>
#include <vector>

#include <kernels/recurrent_state.hpp>

#include "autograd.hpp"

namespace kernels_torch {

template <class T>
struct part_pointers {
  T *q, *k, *v;
  kernels::qkv_strides strides;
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
    for (const std::int64_t size : dims_) parts.push_back(empty_as(like, {sequences, tokens, size}));
    return parts;
  }

  template <class T>
  part_pointers<T> of(const char* name, at::TensorList parts) const {
    op_.require(parts.size() == dims_.size(), name, " must hold ", dims_.size(), " tensors");
    std::array<strided_rows<T>, 3> rows;
    for (std::size_t i = 0; i < parts.size(); ++i) {
      rows[i] = op_.rows<T>({name, static_cast<std::int64_t>(i)}, parts[i], {sequences, tokens, dims_[i]}, 2);
    }
    return {rows[0].data, rows[1].data, rows[2].data, {rows[0].stride, rows[1].stride, rows[2].stride}};
  }

  std::int64_t sequences = 0, tokens = 0;

 private:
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
