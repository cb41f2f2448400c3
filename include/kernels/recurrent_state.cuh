// recurrent_state.hpp's calls on the `gpu` executor. What each computes is documented there.
//
// They are static templates, so a source file compiles only the kernels that it calls, for its own architectures.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>

#include <kernels/recurrent_state.hpp>

namespace kernels {

template <element T>
static status recurrent_state_forward(const gpu& executor, const recurrent_state_forward_args<T>& args);

template <element T>
static status recurrent_state_backward(const gpu& executor, const recurrent_state_backward_args<T>& args);

template <element T, element State = T>
static status causal_conv_forward(const gpu& executor, const causal_conv_forward_args<T, State>& args);

template <element T, element State = T>
static status causal_conv_backward(const gpu& executor, const causal_conv_backward_args<T, State>& args);

// The definitions of these three give State the default of compute_t<T>: nvcc would repeat it there.

template <element T, element State>
static status gated_delta_step(const gpu& executor, const gated_delta_args<T, State>& args);

template <element T, element State>
static status gated_delta_forward(const gpu& executor, const gated_delta_forward_args<T, State>& args);

template <element T, element State>
static status gated_delta_backward(const gpu& executor, const gated_delta_backward_args<T, State>& args);

/// For the current device. It grows with the tokens, and asks of the pointers only which are null.
template <class T, class State>
static std::size_t workspace_bytes(const gpu& executor, const gated_delta_backward_args<T, State>& args);

/// For the current device. The only pointer that it looks at is `offsets`. It stops growing with the tokens, and only
/// the gradients of the weights and the bias use it.
template <class T, class State>
static std::size_t workspace_bytes(const gpu& executor, const causal_conv_backward_args<T, State>& args);

}  // namespace kernels

// The bodies.
#include <kernels/recurrent_state/detail/causal_conv/launch_backward.cuh>
#include <kernels/recurrent_state/detail/causal_conv/launch_forward.cuh>
#include <kernels/recurrent_state/detail/delta_layer/launch_backward.cuh>
#include <kernels/recurrent_state/detail/gated_delta/launch.cuh>
#include <kernels/recurrent_state/detail/window/launch.cuh>

#include <kernels/detail/restore_macros.hpp>
