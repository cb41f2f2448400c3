// The rules of recurrent_state's arguments, for every executor.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>

#include <kernels/detail/host/checker.hpp>
#include <kernels/recurrent_state/args.hpp>
#include <kernels/recurrent_state/conv_args.hpp>
#include <kernels/recurrent_state/detail/parts.hpp>

namespace kernels::detail {

inline checker check_recurrent_shape(const char* call, const recurrent_state_shape& shape) {
  constexpr std::int64_t max_dim = 1 << 28;
  checker check(call);
  check.size("shape.sequences", shape.sequences, 0, INT32_MAX - 1);
  check.size("shape.tokens", shape.tokens, 0, INT32_MAX);
  check.size("shape.history", shape.history, 0, 1 << 20);
  check.size("shape.q_dim", shape.q_dim, 0, max_dim);
  check.size("shape.k_dim", shape.k_dim, 0, max_dim);
  check.size("shape.v_dim", shape.v_dim, 0, max_dim);
  return check;
}

/// Reads the three if T is const, else writes them.
template <class T>
void check_parts(checker& check, const recurrent_state_shape& shape, std::int64_t tokens,
                 std::array<const char*, 3> names, std::array<T*, 3> data, const char* strides_name,
                 const qkv_strides& strides) {
  const std::array<extent, 3> extents = {
      {{tokens, shape.q_dim, strides.q}, {tokens, shape.k_dim, strides.k}, {tokens, shape.v_dim, strides.v}}};
  for (std::size_t i = 0; i < 3; ++i) {
    check.stride(strides_name, extents[i].stride, extents[i].cols);
    if constexpr (std::is_const_v<T>) {
      check.reads(names[i], data[i], extents[i]);
    } else {
      check.writes(names[i], data[i], extents[i]);
    }
  }
}

template <class T>
checker validate(const recurrent_state_forward_args<T>& args) {
  const recurrent_state_shape& shape = args.shape;
  checker check = check_recurrent_shape("recurrent_state_forward", shape);
  if (!check.ok()) return check;
  const std::int64_t rows = shape.sequences * channel_count(shape);
  check.reads("state_in", args.state_in, {rows, shape.history});
  check_parts<const T>(check, shape, shape.sequences * shape.tokens, {"q", "k", "v"}, {args.q, args.k, args.v},
                       "strides", args.strides);
  check.writes("conv_x", args.conv_x, {rows, shape.history + shape.tokens});
  check.writes("state_out", args.state_out, {rows, shape.history}, {"state_in"});
  return check;
}

template <class T>
checker validate(const recurrent_state_backward_args<T>& args) {
  const recurrent_state_shape& shape = args.shape;
  checker check = check_recurrent_shape("recurrent_state_backward", shape);
  if (!check.ok()) return check;
  const std::int64_t rows = shape.sequences * channel_count(shape);
  check.reads("d_conv_x", args.d_conv_x, {rows, shape.history + shape.tokens});
  check.reads_optional("d_state_out", args.d_state_out, {rows, shape.history});
  check.writes("d_state_in", args.d_state_in, {rows, shape.history}, {"d_state_out"});
  check_parts<T>(check, shape, shape.sequences * shape.tokens, {"d_q", "d_k", "d_v"}, {args.d_q, args.d_k, args.d_v},
                 "strides", args.strides);
  return check;
}

/// A conv_state_format with its defaults filled in.
struct state_pool {
  std::int64_t slots, length, pitch, channel_step, entry_step;

  state_pool(const conv_state_format& format, const recurrent_state_shape& shape)
      : slots(format.slots == integer::unset ? shape.sequences : format.slots),
        length(format.length == integer::unset ? shape.history : format.length),
        pitch(row_stride(format.pitch, length * channel_count(shape))),
        channel_step(format.layout == conv_state_layout::channels_first ? length : 1),
        entry_step(format.layout == conv_state_layout::channels_first ? 1 : channel_count(shape)) {}

  [[nodiscard]] KERNELS_HOST_DEVICE bool has(std::int64_t slot) const { return slot >= 0 && slot < slots; }

  template <class State>
  KERNELS_HOST_DEVICE channel_view<State> channel(State* data, std::int64_t slot, int c) const {
    return {data + slot * pitch + c * channel_step, entry_step};
  }
};

template <class Args>
std::int64_t total_tokens(const Args& args) {
  return args.offsets != nullptr ? std::int64_t{args.shape.tokens} : args.shape.sequences * args.shape.tokens;
}

/// What both passes read. Returns the extent of a pool of states.
template <class T, class State, template <class, class> class Args>
extent check_conv_inputs(checker& check, const Args<T, State>& args, bool indexed) {
  const recurrent_state_shape& shape = args.shape;
  check.enumerator("state.layout", args.state.layout, conv_state_layout::history_first);
  if (indexed || args.state.slots != integer::unset) check.size("state.slots", args.state.slots, 0, INT32_MAX);
  if (args.state.length != integer::unset) check.size("state.length", args.state.length, shape.history, 1 << 21);
  if (!check.ok()) return {};
  const state_pool pool(args.state, shape);
  const extent states = {pool.slots, pool.length * channel_count(shape), args.state.pitch};
  check.stride("state.pitch", states.stride, states.cols);
  check_parts<const T>(check, shape, total_tokens(args), {"q", "k", "v"}, {args.q, args.k, args.v}, "strides",
                       args.strides);
  check.reads("weight", args.weight, {total_tokens(args) > 0 ? channel_count(shape) : 0, shape.history + 1});
  check.reads_optional("bias", args.bias, {.cols = channel_count(shape)});
  check.reads_optional("offsets", args.offsets, {.cols = shape.sequences + 1});
  check.reads_optional("state_in", args.state_in, states);
  check.reads_optional("has_initial_state", args.has_initial_state, {.cols = shape.sequences});
  return states;
}

template <class T, class State>
checker validate(const causal_conv_forward_args<T, State>& args) {
  checker check = check_recurrent_shape("causal_conv_forward", args.shape);
  const extent states = check_conv_inputs(check, args, args.slots != nullptr || args.write_slots != nullptr);
  if (!check.ok()) return check;
  const extent sequences = {.cols = args.shape.sequences};
  check.require(args.slots != nullptr || states.rows >= sequences.cols, "state.slots", "must cover the sequences");
  check.reads_optional("slots", args.slots, sequences);
  check.reads_optional("write_slots", args.write_slots, sequences);
  check.reads_optional("draft_tokens", args.draft_tokens, sequences);
  check.reads_optional("accepted_tokens", args.accepted_tokens, sequences);
  check.require(
      args.state.length != integer::unset || (args.draft_tokens == nullptr && args.accepted_tokens == nullptr),
      "state.length", "is required with draft tokens");
  check_parts<T>(check, args.shape, total_tokens(args), {"out_q", "out_k", "out_v"},
                 {args.out_q, args.out_k, args.out_v}, "out_strides", args.out_strides);
  check.writes_optional("state_out", args.state_out, states, {"state_in"});
  return check;
}

template <class T, class State>
bool wants_input_gradient(const causal_conv_backward_args<T, State>& args) {
  return args.d_q != nullptr || args.d_k != nullptr || args.d_v != nullptr;
}

template <class T, class State>
checker validate(const causal_conv_backward_args<T, State>& args) {
  const recurrent_state_shape& shape = args.shape;
  checker check = check_recurrent_shape("causal_conv_backward", shape);
  const extent states = check_conv_inputs(check, args, false);
  if (!check.ok()) return check;
  check.require(states.rows >= shape.sequences, "state.slots", "must cover the sequences");
  check_parts<const T>(check, shape, total_tokens(args), {"d_out_q", "d_out_k", "d_out_v"},
                       {args.d_out_q, args.d_out_k, args.d_out_v}, "d_out_strides", args.d_out_strides);
  check.reads_optional("d_state_out", args.d_state_out, states);
  if (wants_input_gradient(args)) {
    check_parts<T>(check, shape, total_tokens(args), {"d_q", "d_k", "d_v"}, {args.d_q, args.d_k, args.d_v}, "d_strides",
                   args.d_strides);
  }
  check.writes_optional("d_weight", args.d_weight, {channel_count(shape), shape.history + 1});
  check.writes_optional("d_bias", args.d_bias, {.cols = channel_count(shape)});
  check.writes_optional("d_state_in", args.d_state_in, states);
  return check;
}

}  // namespace kernels::detail
