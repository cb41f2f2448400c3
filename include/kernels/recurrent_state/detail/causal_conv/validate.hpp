// The rules of the causal convolution's arguments, for every executor.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/state_pool.hpp>
#include <kernels/recurrent_state/detail/causal_conv/token_arrays.hpp>

namespace kernels::detail::recurrent_state {

/// What both passes read. Returns the extent of a pool of states.
template <class Args>
extent check_conv_inputs(checker& check, const Args& args, bool indexed, bool has_states) {
  const recurrent_state_shape& shape = args.shape;
  check.enumerator("layout", args.layout, token_layout::tokens_last);
  if (indexed || args.state.slots != integer::unset) check.size("state.slots", args.state.slots, 0, INT32_MAX);
  const extent states =
      check_state_format(check, args.state, shape, {"state.layout", "state.order", "state.length", "state.pitch"});
  if (!check.ok()) return {};
  inputs_in(args).check_with(check, args);
  const extent filters = {total_tokens(args) > 0 ? channel_count(shape) : 0, shape.history + 1};
  check_one_of(check, {"weight", "float_weight"}, args.weight, args.float_weight, filters, true);
  check_one_of(check, {"bias", "float_bias"}, args.bias, args.float_bias, {.cols = channel_count(shape)});
  check.reads_optional("offsets", args.offsets, {.cols = shape.sequences + 1});
  check.reads_optional("state_in", args.state_in, states);
  check.reads_optional("has_initial_state", args.has_initial_state, {.cols = shape.sequences});
  check.require(args.document_ids == nullptr || !has_states, "document_ids",
                "must be null with states, which do not record their document");
  check.reads_optional("document_ids", args.document_ids, {.cols = total_tokens(args)});
  return states;
}

template <class T, class State>
checker validate(const causal_conv_forward_args<T, State>& args) {
  checker check = check_recurrent_shape("causal_conv_forward", args.shape);
  const extent states = check_conv_inputs(check, args, args.slots != nullptr || args.write_slots != nullptr,
                                          args.state_in != nullptr || args.state_out != nullptr);
  if (!check.ok()) return check;
  const extent sequences = {.cols = args.shape.sequences};
  check.require(args.slots != nullptr || states.rows >= sequences.cols, "state.slots", "must cover the sequences");
  check.reads_optional("slots", args.slots, sequences);
  check.reads_optional("write_slots", args.write_slots, sequences);
  check.reads_optional("draft_tokens", args.draft_tokens, sequences);
  check.reads_optional("accepted_tokens", args.accepted_tokens, sequences);
  if (args.draft_tokens != nullptr || args.accepted_tokens != nullptr) {
    check.require(args.state.length != integer::unset, "state.length", "is required with draft tokens");
    check.require(args.state.order == conv_state_order::history_then_drafts, "state.order",
                  "must be history_then_drafts with draft tokens");
  }
  if (args.state.order == conv_state_order::circular) {
    check.reads("positions", args.positions, sequences);
  } else {
    check.require(args.positions == nullptr, "positions", "must be null unless state.order is circular");
  }
  outputs_in(args).check_with(check, args);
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
  const extent states = check_conv_inputs(
      check, args, false, args.state_in != nullptr || args.d_state_out != nullptr || args.d_state_in != nullptr);
  if (!check.ok()) return check;
  check.require(states.rows >= shape.sequences, "state.slots", "must cover the sequences");
  check.require(args.state.order == conv_state_order::history_then_drafts, "state.order",
                "must be history_then_drafts: the other orders have no gradient", errc::unsupported);
  output_gradients_in(args).check_with(check, args);
  check.reads_optional("d_state_out", args.d_state_out, states);
  if (wants_input_gradient(args)) input_gradients_in(args).check_with(check, args);
  check_one_of(check, {"d_weight", "d_float_weight"}, args.d_weight, args.d_float_weight,
               {channel_count(shape), shape.history + 1});
  check_one_of(check, {"d_bias", "d_float_bias"}, args.d_bias, args.d_float_bias, {.cols = channel_count(shape)});
  check.writes_optional("d_state_in", args.d_state_in, states);
  return check;
}

}  // namespace kernels::detail::recurrent_state
