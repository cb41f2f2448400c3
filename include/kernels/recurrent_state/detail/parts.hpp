// q, k and v, addressed as one matrix of tokens by channels.
#pragma once

#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/detail/host/checker.hpp>
#include <kernels/recurrent_state/args.hpp>

namespace kernels::detail::recurrent_state {

inline std::int64_t channel_count(const recurrent_state_shape& shape) {
  return shape.q_dim + shape.k_dim + shape.v_dim;
}

/// One channel's values over the tokens, or over the entries of a state.
template <class T>
struct channel_view {
  T* data;
  std::int64_t stride;

  KERNELS_HOST_DEVICE T& operator[](std::int64_t index) const { return data[index * stride]; }
};

template <class T>
struct token_parts {
  struct part {
    T* data;
    std::int64_t stride;
    int first, dim;  ///< channels
    std::int64_t channel_stride = 1;
    std::int64_t sequence_gap = 0;  ///< what a step from one sequence to the next adds to the tokens' stride
  };
  part of[3];

  [[nodiscard]] KERNELS_HOST_DEVICE int channels() const { return of[2].first + of[2].dim; }

  [[nodiscard]] KERNELS_HOST_DEVICE const part& part_of(int c) const {
    return of[c < of[1].first ? 0 : c < of[2].first ? 1 : 2];
  }

  /// Over all the tokens, which must be stored channels last.
  [[nodiscard]] KERNELS_HOST_DEVICE channel_view<T> channel(int c) const {
    const part& in = part_of(c);
    return {in.data + (c - in.first), in.stride};
  }

  /// From the first token of sequence s, which is `first_token` of all, in either layout.
  [[nodiscard]] KERNELS_HOST_DEVICE channel_view<T> channel(int c, std::int64_t s, std::int64_t first_token) const {
    const part& in = part_of(c);
    return {in.data + (c - in.first) * in.channel_stride + s * in.sequence_gap + first_token * in.stride, in.stride};
  }

  /// Whether every part moves in aligned runs of this many channels.
  [[nodiscard]] bool has_runs_of(int size) const {
    bool fits = true;
    for (const part& in : of) {
      fits = fits &&
             (in.dim == 0 || (in.dim % size == 0 && in.stride % size == 0 && is_aligned(in.data, size * sizeof(T))));
    }
    return fits;
  }
};

template <class T>
token_parts<T> parts_of(const recurrent_state_shape& shape, T* q, T* k, T* v, const qkv_strides& strides) {
  const auto part = [](T* data, std::int64_t stride, std::int64_t first, std::int64_t dim) {
    return typename token_parts<T>::part{data, row_stride(stride, dim), static_cast<int>(first), static_cast<int>(dim)};
  };
  return {{part(q, strides.q, 0, shape.q_dim), part(k, strides.k, shape.q_dim, shape.k_dim),
           part(v, strides.v, shape.q_dim + shape.k_dim, shape.v_dim)}};
}

template <class T>
token_parts<format_t<T>> one_part(T* data, std::int64_t columns, std::int64_t stride) {
  return parts_of<format_t<T>>({.q_dim = columns}, as_format(data), nullptr, nullptr, {stride});
}

}  // namespace kernels::detail::recurrent_state
