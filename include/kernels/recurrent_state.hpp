// The short causal convolution of Gated DeltaNet and Mamba layers, its state, and the gated delta rule. This header
// needs no CUDA Toolkit; recurrent_state.cuh adds the `gpu` executor.
//
// The channels are q's, then k's, then v's. A channel's window is its `history` entries of state, followed by the
// sequence's tokens. Outputs must not overlap inputs, except where a field says so.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <kernels/core.hpp>
#include <kernels/recurrent_state/args.hpp>
#include <kernels/recurrent_state/conv_args.hpp>
#include <kernels/recurrent_state/delta_layer_args.hpp>
#include <kernels/recurrent_state/gated_delta_args.hpp>
#include <kernels/run.hpp>

namespace kernels {

/// Writes each channel's window, and the new state. Every executor gives the same bits.
///   conv_x[s, c, :] = state_in[s, c, :] followed by (q|k|v)[s, :, c];   state_out = its last `history` entries
template <element T>
status recurrent_state_forward(cpu_reference, const recurrent_state_forward_args<T>& args);
template <element T>
static status recurrent_state_forward(const cpu& executor, const recurrent_state_forward_args<T>& args);

/// The gradients of the state and the tokens. Where d_conv_x and d_state_out both reach a value, their sum is rounded
/// once.
template <element T>
status recurrent_state_backward(cpu_reference, const recurrent_state_backward_args<T>& args);
template <element T>
static status recurrent_state_backward(const cpu& executor, const recurrent_state_backward_args<T>& args);

/// Convolves each window, and writes the new state, in one pass:
///   out[t, c] = activation(bias[c] + sum over j <= history of weight[c, j] * window[c, t + j])
///
/// Products and sums are in compute_t<T>, in that order, so the bits do not depend on how a sequence is cut into calls
/// as long as State holds every value of T. The arrays of int32 and uint8 are in the executor's memory and are not
/// validated. A value out of range is clamped or, for a slot, ignored as its field says, and never leads outside an
/// array.
template <element T, element State = T>
status causal_conv_forward(cpu_reference, const causal_conv_forward_args<T, State>& args);

/// The gradients of the tokens, the weights, the bias and the initial state. Each is optional, d_q, d_k and d_v
/// together, and is overwritten. Sequence s has slot s of every state.
template <element T, element State = T>
status causal_conv_backward(cpu_reference, const causal_conv_backward_args<T, State>& args);

/// A Gated DeltaNet layer between its projections, for inference, in one launch. Both states are updated in place.
/// For each token and value head h, which uses key head h / (value_heads / key_heads), with S as [values, keys]:
///   q, k, v = silu(causal convolution)                                     if there is one
///   q = q / sqrt(sum q^2 + 1e-6) / sqrt(key_size);   k = k / sqrt(sum k^2 + 1e-6)
///   S = S * exp(-exp(a_log[h]) * softplus(a + dt_bias))                    by head, or by key channel
///   S = S + sigmoid(b) * (v - S k) k^T;   o = S q
///   out = norm.weight * o / sqrt(mean o^2 + eps) * gate(z)                 if there is a norm, and else o
///
/// Nothing is rounded to T on the way. With a State of compute_t<T>, the bits depend neither on how a sequence is cut
/// into calls nor on the other sequences. After drafts, they are the bits of having run only the accepted
/// ones. The tokens of a sequence are taken in turn, so give a prompt to gated_delta_forward.
template <element T, element State = compute_t<T>>
status gated_delta_step(cpu_reference, const gated_delta_args<T, State>& args);

/// The step's rule and norm over whole sequences, with a decay for each head, and without the convolution. Its state
/// has the step's format.
///
/// On the GPU, 16-bit tokens go through the tensor cores in chunks of 64: the state stays in float, and the factors of
/// each product are rounded to T. Other types, and sequences of a few tokens, are taken a token at a time.
template <element T, element State = compute_t<T>>
status gated_delta_forward(cpu_reference, const gated_delta_forward_args<T, State>& args);

/// Its gradients, from the same inputs: the forward pass keeps nothing. Sequence s has slot s of every state.
template <element T, element State = compute_t<T>>
status gated_delta_backward(cpu_reference, const gated_delta_backward_args<T, State>& args);

}  // namespace kernels

// The bodies.
#include <kernels/recurrent_state/detail/calls.hpp>
#include <kernels/recurrent_state/detail/causal_conv/reference.hpp>
#include <kernels/recurrent_state/detail/delta_layer/reference_backward.hpp>
#include <kernels/recurrent_state/detail/gated_delta/reference.hpp>
#include <kernels/recurrent_state/detail/window/cpu.hpp>
#include <kernels/recurrent_state/detail/window/reference.hpp>

#include <kernels/detail/restore_macros.hpp>
