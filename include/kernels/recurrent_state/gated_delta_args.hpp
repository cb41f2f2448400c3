// The arguments of a Gated DeltaNet layer's step. The call is in recurrent_state.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <concepts>
#include <cstdint>

#include <kernels/core.hpp>
#include <kernels/recurrent_state/conv_args.hpp>

namespace kernels {

/// Made from a pointer to T or to float: 16-bit models keep some of their parameters in float.
template <class T>
struct float_or {
  const T* elements = nullptr;
  const float* floats = nullptr;

  KERNELS_HOST_DEVICE constexpr float_or(const T* data = nullptr) : elements(data) {}

  template <std::same_as<float> Float>
    requires(!std::same_as<T, Float>)
  KERNELS_HOST_DEVICE constexpr float_or(const Float* data) : floats(data) {}
};

struct gated_delta_shape {
  detail::named_fields named_ = detail::named_fields();
  integer sequences = {};
  integer tokens = 1;  ///< per sequence; with `offsets`, the total
  integer key_heads = {};
  integer value_heads = {};                ///< a multiple of key_heads
  integer key_size = {}, value_size = {};  ///< of one head, at most 256
};

enum class delta_state_layout {
  values_first,  ///< [value_heads, value_size, key_size], as in vLLM and SGLang
  keys_first,    ///< [value_heads, key_size, value_size], as in transformers
};

/// How the delta rule's states are stored.
struct delta_state_format {
  detail::named_fields named_ = detail::named_fields();
  delta_state_layout layout = delta_state_layout::values_first;
  integer slots = {};  ///< by default, the sequences; required with slot indices
  integer pitch = 0;   ///< elements from one slot to the next; 0 is packed
};

enum class delta_decay {
  per_head,     ///< Gated DeltaNet
  per_channel,  ///< KDA: one for each key channel of each value head
};

enum class delta_gate { silu, sigmoid };

/// The causal convolution and SiLU before the rule. Without a weight, q, k and v are taken as they are.
template <class T>
struct gated_delta_conv {
  detail::named_fields named_ = detail::named_fields();
  float_or<T> weight = {};  ///< [channels, history + 1]; the channels are q's, then k's, then v's
  float_or<T> bias = {};    ///< optional [channels]
  integer history = {};
  T* state = nullptr;             ///< updated in place
  conv_state_format format = {};  ///< not circular. It has as many slots as the rule's state
};

/// The gated RMSNorm after the rule. Without `z`, the rule's output is the result.
template <class T>
struct gated_delta_norm {
  detail::named_fields named_ = detail::named_fields();
  const T* z = nullptr;  ///< [all tokens, value_heads * value_size]
  integer z_stride = 0;
  float_or<T> weight = {};  ///< optional [value_size]
  double eps = 1e-6;
  delta_gate gate = delta_gate::silu;
};

/// Where a step keeps what its drafts would do to the rule's state. The next step applies those that were accepted.
template <class T>
struct gated_delta_drafts {
  detail::named_fields named_ = detail::named_fields();
  compute_t<T>* records = nullptr;  ///< [slots, most * delta_draft_elements], which need no initial values
  integer most = 0;                 ///< drafts of one sequence in one call
};

/// The elements that one draft token takes in gated_delta_drafts::records.
inline std::int64_t delta_draft_elements(const gated_delta_shape& shape, delta_decay decay = delta_decay::per_head) {
  const std::int64_t decays = decay == delta_decay::per_channel ? std::int64_t{shape.key_size} : 1;
  return shape.value_heads * (shape.key_size + shape.value_size + decays);
}

/// For gated_delta_step. A stride is the elements from one token to the next; 0 is packed.
template <class T, class State = compute_t<T>>
struct gated_delta_args {
  detail::named_fields named_ = detail::named_fields();
  gated_delta_shape shape = {};
  const T *q = nullptr, *k = nullptr;  ///< [all tokens, key_heads * key_size]
  const T* v = nullptr;                ///< [all tokens, value_heads * value_size]
  qkv_strides strides = {};
  const T* a = nullptr;  ///< [all tokens, decays], where decays is value_heads, or per channel value_heads * key_size
  const T* b = nullptr;  ///< [all tokens, value_heads]
  integer a_stride = 0, b_stride = 0;
  float_or<T> a_log = {};    ///< [value_heads]
  float_or<T> dt_bias = {};  ///< optional [decays]
  delta_decay decay = delta_decay::per_head;
  gated_delta_conv<T> conv = {};
  gated_delta_norm<T> norm = {};
  State* state = nullptr;  ///< updated in place
  delta_state_format state_format = {};
  T* out = nullptr;  ///< [all tokens, value_heads * value_size]
  integer out_stride = 0;

  // These are as in causal_conv_forward_args, and hold for both states. Two sequences with one slot conflict.
  const std::int32_t* offsets = nullptr;
  const std::int32_t* slots = nullptr;
  const std::uint8_t* has_initial_state = nullptr;
  bool zero_other_tokens = false;
  bool mark_slot_conflicts = false;
  const std::int32_t *draft_tokens = nullptr, *accepted_tokens = nullptr;

  /// Required with draft_tokens or accepted_tokens. A convolution's state must then have room for as many drafts.
  gated_delta_drafts<T> drafts = {};
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
