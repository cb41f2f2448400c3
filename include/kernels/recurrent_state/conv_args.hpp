// The arguments of the fused causal convolution. The calls are in recurrent_state.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/core.hpp>
#include <kernels/recurrent_state/args.hpp>

namespace kernels {

enum class conv_state_layout {
  channels_first,  ///< [channels, length]
  history_first,   ///< [length, channels]
};

/// Where the history is in a state that is longer than it.
enum class conv_state_order {
  history_then_drafts,  ///< at the start; the rest is room for draft tokens
  newest_last,          ///< at the end: the state is the last `length` tokens
  circular,             ///< before the entry that `positions` names, which the next token overwrites
};

/// How states are stored: `slots` of them, each with `length` values per channel.
struct conv_state_format {
  detail::named_fields named_ = detail::named_fields();
  conv_state_layout layout = conv_state_layout::channels_first;
  integer slots = {};   ///< by default, the sequences; required with slot indices
  integer length = {};  ///< by default, the history
  integer pitch = 0;    ///< elements from one slot to the next; 0 is packed
  conv_state_order order = conv_state_order::history_then_drafts;
};

/// How a call's tokens, outputs and their gradients are all stored.
enum class token_layout {
  channels_last,  ///< [all tokens, dim]; `strides` lead from one token to the next
  tokens_last,    ///< [sequences, dim, tokens]; `strides` lead from one channel to the next
};

/// For causal_conv_forward.
template <class T, class State = T>
struct causal_conv_forward_args {
  detail::named_fields named_ = detail::named_fields();
  recurrent_state_shape shape = {};                  ///< with `offsets`, tokens is the total
  const T *q = nullptr, *k = nullptr, *v = nullptr;  ///< see token_layout
  const T* weight = nullptr;                         ///< [channels, history + 1]
  const T* bias = nullptr;                           ///< optional [channels]
  bool silu = false;
  T *out_q = nullptr, *out_k = nullptr, *out_v = nullptr;
  qkv_strides strides = {}, out_strides = {};
  /// Optional [sequences + 1], ascending: sequence s has the tokens from offsets[s] to offsets[s + 1]. The outputs of
  /// other tokens are not written, unless `zero_other_tokens` is set.
  const std::int32_t* offsets = nullptr;

  const State* state_in = nullptr;  ///< optional: zeros
  State* state_out = nullptr;       ///< optional; may be state_in, if no sequence writes a slot that another reads
  conv_state_format state = {};
  /// Optional [sequences]: the slot to read; by default s. One outside the pool marks padding: the sequence's inputs
  /// are not read, its outputs are 0 and it writes no state.
  const std::int32_t* slots = nullptr;
  const std::int32_t* write_slots = nullptr;  ///< optional [sequences], by default `slots`; outside the pool: none
  const std::uint8_t* has_initial_state = nullptr;  ///< optional [sequences]: 0 starts from zeros

  /// Optional [sequences]: how many of the sequence's last tokens are drafts, at most state.length - history. The
  /// state then keeps the history before them, followed by them.
  const std::int32_t* draft_tokens = nullptr;
  /// Optional [sequences]: how many of the drafts in the state that is read were accepted.
  const std::int32_t* accepted_tokens = nullptr;
  bool zero_other_tokens = false;  ///< writes 0 to the outputs of tokens before the first offset, and from the last on

  const float *float_weight = nullptr, *float_bias = nullptr;  ///< each in place of its namesake, whatever T is
  /// [sequences], for a circular state: the tokens that each sequence had before this call, or that modulo the length.
  const std::int32_t* positions = nullptr;
  /// Optional [all tokens], for documents packed into one sequence, and only without states: a token's sum leaves out
  /// the tokens with another id. A negative id marks padding, whose output is 0.
  const std::int32_t* document_ids = nullptr;
  token_layout layout = token_layout::channels_last;
  /// With tokens_last: the elements from one sequence to the next; 0 is dim times the stride.
  qkv_strides sequence_strides = {}, out_sequence_strides = {};
  /// For slots that you cannot vouch for. If a sequence reads or writes a slot that another one writes, its outputs and
  /// the state that it writes become NaN. This takes one more small launch.
  bool mark_slot_conflicts = false;
};

/// For causal_conv_backward. Its fields mean what those of the forward pass do.
template <class T, class State = T>
struct causal_conv_backward_args {
  detail::named_fields named_ = detail::named_fields();
  recurrent_state_shape shape = {};
  const T *q = nullptr, *k = nullptr, *v = nullptr;
  const T *weight = nullptr, *bias = nullptr;
  bool silu = false;
  const T *d_out_q = nullptr, *d_out_k = nullptr, *d_out_v = nullptr;
  T *d_q = nullptr, *d_k = nullptr, *d_v = nullptr;
  T *d_weight = nullptr, *d_bias = nullptr;
  qkv_strides strides = {}, d_out_strides = {}, d_strides = {};
  const std::int32_t* offsets = nullptr;

  const State* state_in = nullptr;     ///< optional: zeros
  const State* d_state_out = nullptr;  ///< optional: zero
  State* d_state_in = nullptr;
  conv_state_format state = {};                     ///< its order must be the default
  const std::uint8_t* has_initial_state = nullptr;  ///< where 0, d_state_in is 0
  bool zero_other_tokens = false;                   ///< for the tokens' gradients

  const float *float_weight = nullptr, *float_bias = nullptr;
  float *d_float_weight = nullptr, *d_float_bias = nullptr;
  const std::int32_t* document_ids = nullptr;
  token_layout layout = token_layout::channels_last;
  qkv_strides sequence_strides = {}, d_out_sequence_strides = {}, d_sequence_strides = {};
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
