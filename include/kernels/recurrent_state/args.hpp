// The arguments of the state update. The calls are in recurrent_state.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/core.hpp>

namespace kernels {

/// `tokens` is per sequence. A part with no channels, or a state with no history, may be null.
struct recurrent_state_shape {
  integer sequences = {}, tokens = {}, history = {}, q_dim = {}, k_dim = 0, v_dim = 0;
};

/// Elements from one token to the next in q, k and v; 0 is packed. The three may be columns of one matrix.
struct qkv_strides {
  integer q = 0, k = 0, v = 0;
};

/// The index rule: position j of a channel's window is state entry j if j < history, else this token.
KERNELS_HOST_DEVICE constexpr std::int64_t window_token(std::int64_t position, std::int64_t history) {
  return position - history;
}

/// For recurrent_state_forward.
template <class T>
struct recurrent_state_forward_args {
  detail::named_fields named_ = detail::named_fields();
  recurrent_state_shape shape = {};
  const T* state_in = nullptr;                       ///< [sequences, channels, history]
  const T *q = nullptr, *k = nullptr, *v = nullptr;  ///< [sequences * tokens, dim]
  T* conv_x = nullptr;                               ///< [sequences, channels, history + tokens]
  T* state_out = nullptr;                            ///< may be state_in
  qkv_strides strides = {};
};

/// For recurrent_state_backward.
template <class T>
struct recurrent_state_backward_args {
  detail::named_fields named_ = detail::named_fields();
  recurrent_state_shape shape = {};
  const T* d_conv_x = nullptr;
  const T* d_state_out = nullptr;  ///< optional: zero
  T* d_state_in = nullptr;         ///< may be d_state_out
  T *d_q = nullptr, *d_k = nullptr, *d_v = nullptr;
  qkv_strides strides = {};
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
