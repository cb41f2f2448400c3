// The arguments of the gated delta rule over whole sequences, for prefill and training. The calls are in
// recurrent_state.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <concepts>
#include <cstdint>
#include <optional>

#include <kernels/core.hpp>
#include <kernels/recurrent_state/gated_delta_args.hpp>

namespace kernels {

/// A float_or that the call writes.
template <class T>
struct written_float_or {
  T* elements = nullptr;
  float* floats = nullptr;

  KERNELS_HOST_DEVICE constexpr written_float_or(T* data = nullptr) : elements(data) {}

  template <std::same_as<float> Float>
    requires(!std::same_as<T, Float>)
  KERNELS_HOST_DEVICE constexpr written_float_or(Float* data) : floats(data) {}
};

/// How `b` becomes beta.
enum class delta_beta {
  sigmoid,
  twice_sigmoid,  ///< from 0 to 2, so that a token can also reflect the state
  given,          ///< b is beta
};

/// What both passes read. A stride is the elements from one token to the next; 0 is packed. State is T or float.
template <class T, class State = compute_t<T>>
struct gated_delta_layer {
  detail::named_fields named_ = detail::named_fields();
  gated_delta_shape shape = {};
  const T *q = nullptr, *k = nullptr;  ///< [all tokens, key_heads * key_size]
  const T* v = nullptr;                ///< [all tokens, value_heads * value_size]
  qkv_strides strides = {};
  float_or<T> a = {}, b = {};  ///< [all tokens, value_heads]
  integer a_stride = 0, b_stride = 0;
  float_or<T> a_log = {};       ///< [value_heads]
  float_or<T> dt_bias = {};     ///< optional [value_heads]
  bool a_is_log_decay = false;  ///< there is then no a_log or dt_bias
  delta_beta beta = delta_beta::sigmoid;
  bool normalise = true;             ///< q and k
  std::optional<double> scale = {};  ///< of q; by default 1 / sqrt(key_size)
  gated_delta_norm<T> norm = {};
  const State* state_in = nullptr;       ///< optional: zeros
  delta_state_format state_format = {};  ///< of every state of the call, and of their gradients

  // These are as in causal_conv_forward_args.
  const std::int32_t* offsets = nullptr;
  const std::uint8_t* has_initial_state = nullptr;
  bool zero_other_tokens = false;  ///< in the outputs, or in the tokens' gradients
};

/// For gated_delta_forward.
template <class T, class State = compute_t<T>>
struct gated_delta_forward_args {
  detail::named_fields named_ = detail::named_fields();
  gated_delta_layer<T, State> layer = {};
  T* out = nullptr;  ///< [all tokens, value_heads * value_size]
  integer out_stride = 0;
  State* state_out = nullptr;  ///< optional; may be layer.state_in

  // These are as in causal_conv_forward_args. A sequence reads and writes the same slot.
  const std::int32_t* slots = nullptr;
  bool mark_slot_conflicts = false;
};

/// For gated_delta_backward. A gradient has the shape of what it belongs to, and is overwritten.
template <class T, class State = compute_t<T>>
struct gated_delta_backward_args {
  detail::named_fields named_ = detail::named_fields();
  gated_delta_layer<T, State> layer = {};
  const T* d_out = nullptr;
  integer d_out_stride = 0;
  const State* d_state_out = nullptr;  ///< optional: zero
  T *d_q = nullptr, *d_k = nullptr, *d_v = nullptr;
  qkv_strides d_strides = {};
  written_float_or<T> d_a = {}, d_b = {};
  integer d_a_stride = 0, d_b_stride = 0;

  // Each of these is optional, and needs what it belongs to. But d_state_in is also defined for a state of zeros.
  written_float_or<T> d_a_log = {}, d_dt_bias = {};
  T* d_z = nullptr;
  integer d_z_stride = 0;
  written_float_or<T> d_norm_weight = {};
  State* d_state_in = nullptr;  ///< 0 where has_initial_state is 0
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
