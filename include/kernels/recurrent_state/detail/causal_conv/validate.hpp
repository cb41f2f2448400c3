// The rules of the causal convolution's arguments, for every executor.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/state_pool.hpp>
#include <kernels/recurrent_state/detail/validate.hpp>

namespace kernels::detail::recurrent_state {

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

}  // namespace kernels::detail::recurrent_state
