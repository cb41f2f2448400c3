// BatchNorm over rows, LayerNorm and RMSNorm over channels, and norms over each sample, with their gradients. This
// header needs no CUDA Toolkit; sparse_norm.cuh adds the `gpu` executor.
//
// With a `row_count`, which is in the executor's memory, `rows` is a capacity: later rows are neither read nor written.
// An array that is written must not overlap another, except where a call says so; column slices of one matrix do not
// overlap if their columns differ. Arithmetic is in compute_t<T> or wider, and results are rounded once.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <kernels/core.hpp>
#include <kernels/run.hpp>
#include <kernels/sparse_norm/args.hpp>
#include <kernels/sparse_norm/sample_args.hpp>

namespace kernels {

///   output[i, c] = activation((input[i, c] - mean[c]) / sqrt(variance[c] + eps) * gamma[c] + beta[c] + residual[i, c])
///
/// A batch's variance divides by its rows, and the one that enters running_variance by one fewer. So one row has the
/// variance 0, and leaves running_variance alone. No rows have the mean 0, and leave both running statistics alone.
/// `output` may be `input` or `residual`, if the backward pass will not need them.
template <element T, norm_parameter_of<T> W = T>
status batch_norm_forward(cpu_reference, const batch_norm_forward_args<T, W>& args);

/// The gradients of batch_norm_forward. Either d_input or d_residual may be d_output.
template <element T, norm_parameter_of<T> W = T>
status batch_norm_backward(cpu_reference, const batch_norm_backward_args<T, W>& args);

///   output[i, c] = activation((input[i, c] - mean[i]) / sqrt(variance[i] + eps) * gamma[c] + beta[c])
///
/// `output` may be `input`, if the backward pass will not need it.
template <element T, norm_parameter_of<T> W = T>
status layer_norm_forward(cpu_reference, const layer_norm_forward_args<T, W>& args);

/// The gradients of layer_norm_forward. It finds each row's statistics again. d_input may be d_output.
template <element T, norm_parameter_of<T> W = T>
status layer_norm_backward(cpu_reference, const layer_norm_backward_args<T, W>& args);

///   output[i, c] = (input[i, c] - mean) / sqrt(variance + eps) * gamma[c] + beta[c]
///
/// The statistics are over the rows of i's sample and the channels of c's group. With one channel in a group it is
/// InstanceNorm, and else GroupNorm. A row in no sample gets 0. `output` may be `input`.
template <element T>
status sample_norm_forward(cpu_reference, const sample_norm_forward_args<T>& args);

/// The gradients of sample_norm_forward. d_input may be d_output.
template <element T>
status sample_norm_backward(cpu_reference, const sample_norm_backward_args<T>& args);

}  // namespace kernels

// The bodies.
#include <kernels/sparse_norm/detail/batch/reference.hpp>
#include <kernels/sparse_norm/detail/calls.hpp>
#include <kernels/sparse_norm/detail/layer/reference.hpp>
#include <kernels/sparse_norm/detail/sample/reference.hpp>

#include <kernels/detail/restore_macros.hpp>
