// The table of recurrent_state's calls. detail/call_table.hpp explains its columns.
#pragma once

#include <kernels/detail/call_table.hpp>
#include <kernels/recurrent_state/args.hpp>
#include <kernels/recurrent_state/conv_args.hpp>
#include <kernels/recurrent_state/delta_layer_args.hpp>
#include <kernels/recurrent_state/gated_delta_args.hpp>

#define KERNELS_RECURRENT_STATE_CALLS(CALL, TYPED_CALL)                                       \
  TYPED_CALL(recurrent_state_forward, recurrent_state_forward_args, no_workspace, one_type)   \
  TYPED_CALL(recurrent_state_backward, recurrent_state_backward_args, no_workspace, one_type) \
  TYPED_CALL(causal_conv_forward, causal_conv_forward_args, no_workspace, or_either_float)    \
  TYPED_CALL(causal_conv_backward, causal_conv_backward_args, uses_workspace, or_with_float)  \
  TYPED_CALL(gated_delta_step, gated_delta_args, no_workspace, or_with_own_state)             \
  TYPED_CALL(gated_delta_forward, gated_delta_forward_args, no_workspace, or_with_own_state)  \
  TYPED_CALL(gated_delta_backward, gated_delta_backward_args, uses_workspace, or_with_own_state)

namespace kernels::detail {

/// Also a float state beside 16-bit tokens, and a 16-bit state beside float tokens.
template <template <class...> class Args, class T>
using or_either_float = argument_list<Args<T>, Args<T, compute_t<T>>, Args<compute_t<T>, T>>;

/// Also a state in the type of the tokens.
template <template <class...> class Args, class T>
using or_with_own_state = argument_list<Args<T>, Args<T, T>>;

KERNELS_RECURRENT_STATE_CALLS(KERNELS_REGISTER, KERNELS_REGISTER_TYPED)

}  // namespace kernels::detail
