// The contract of the state update, for the gpu, cpu and cpu_reference executors. Results are bit-exact.
//
//   status recurrent_state_forward<T>(executor, recurrent_state_forward_args)
//   status recurrent_state_backward<T>(executor, recurrent_state_backward_args)
//   size_t workspace_bytes(executor, either)      always 0
//
// With channels = q_dim + k_dim + v_dim:
//   conv_x[s, c, :] = state_in[s, c, :] followed by (q|k|v)[s, :, c];   state_out = its last `history`
#pragma once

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

/// Where d_conv_x and d_state_out both reach a value, their sum is rounded once.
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
