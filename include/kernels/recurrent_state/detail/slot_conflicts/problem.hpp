// What `mark_slot_conflicts` looks at, and what it overwrites, for the causal convolution and the delta rule.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/token_arrays.hpp>
#include <kernels/recurrent_state/detail/delta_layer/validate.hpp>

namespace kernels::detail::recurrent_state {

/// A pool that a call writes. If there is none, `size` is 0.
template <class Element>
struct written_pool {
  Element* data = nullptr;
  std::int64_t size = 0, pitch = 0;
};

template <class T, class State>
struct slot_problem {
  bool is_asked;
  std::int64_t slot_count;
  const std::int32_t *slots, *write_slots;
  const std::uint8_t* has_state;
  bool reads_what_it_writes;  ///< the pool is updated in place
  token_parts<T> out;
  written_pool<State> state;
  written_pool<T> second_state = {};
};

template <class T, class State>
auto written_pool_of(const causal_conv_forward_args<T, State>& args) {
  const state_pool pool(args.state, args.shape);
  return written_pool<format_t<State>>{
      as_format(args.state_out), args.state_out != nullptr ? pool.length * channel_count(args.shape) : 0, pool.pitch};
}

template <class T, class State>
slot_problem<format_t<T>, format_t<State>> slots_of(const causal_conv_forward_args<T, State>& args) {
  const auto pool = written_pool_of(args);
  return {
      .is_asked = args.mark_slot_conflicts && pool.size > 0 && (args.slots != nullptr || args.write_slots != nullptr),
      .slot_count = state_pool(args.state, args.shape).slots,
      .slots = args.slots,
      .write_slots = args.write_slots,
      .has_state = args.has_initial_state,
      .reads_what_it_writes = args.state_in == args.state_out,
      .out = outputs_in(args).parts(args),
      .state = pool};
}

template <class T, class State>
slot_problem<format_t<T>, format_t<State>> slots_of(const gated_delta_args<T, State>& args) {
  const extent pool = delta_states(args);
  return {.is_asked = args.mark_slot_conflicts && args.slots != nullptr,
          .slot_count = pool.rows,
          .slots = args.slots,
          .write_slots = nullptr,
          .has_state = args.has_initial_state,
          .reads_what_it_writes = true,
          .out = outputs_of(args),
          .state = {as_format(args.state), pool.cols, row_stride(pool.stride, pool.cols)},
          .second_state = written_pool_of(convolution_of(args))};
}

template <class T, class State>
slot_problem<format_t<T>, format_t<State>> slots_of(const gated_delta_forward_args<T, State>& args) {
  const extent pool = delta_states(args.layer);
  return {.is_asked = args.mark_slot_conflicts && args.slots != nullptr && args.state_out != nullptr,
          .slot_count = pool.rows,
          .slots = args.slots,
          .write_slots = nullptr,
          .has_state = args.layer.has_initial_state,
          .reads_what_it_writes = args.layer.state_in == args.state_out,
          .out = outputs_of(args),
          .state = {as_format(args.state_out), pool.cols, row_stride(pool.stride, pool.cols)}};
}

}  // namespace kernels::detail::recurrent_state
