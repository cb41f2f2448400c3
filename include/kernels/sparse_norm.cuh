// sparse_norm.hpp's calls on the `gpu` executor. What each computes is documented there.
//
// They are static templates, so a source file compiles only the kernels that it calls, for its own architectures.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>

#include <kernels/sparse_norm.hpp>

namespace kernels {

template <element T, norm_parameter_of<T> W = T>
static status batch_norm_forward(const gpu& executor, const batch_norm_forward_args<T, W>& args);

template <element T, norm_parameter_of<T> W = T>
static status batch_norm_backward(const gpu& executor, const batch_norm_backward_args<T, W>& args);

template <element T, norm_parameter_of<T> W = T>
static status layer_norm_forward(const gpu& executor, const layer_norm_forward_args<T, W>& args);

template <element T, norm_parameter_of<T> W = T>
static status layer_norm_backward(const gpu& executor, const layer_norm_backward_args<T, W>& args);

template <element T>
static status sample_norm_forward(const gpu& executor, const sample_norm_forward_args<T>& args);

template <element T>
static status sample_norm_backward(const gpu& executor, const sample_norm_backward_args<T>& args);

// These are for the current device, and look at no pointer. Each is 0 if a size is invalid.

/// 0 with running statistics.
template <element T, norm_parameter_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const batch_norm_forward_args<T, W>& args);

template <element T, norm_parameter_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const batch_norm_backward_args<T, W>& args);

/// 0 for rows of up to 4 KiB.
template <element T, norm_parameter_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const layer_norm_forward_args<T, W>& args);

template <element T, norm_parameter_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const layer_norm_backward_args<T, W>& args);

template <element T>
std::size_t workspace_bytes(const gpu&, const sample_norm_forward_args<T>& args);
template <element T>
std::size_t workspace_bytes(const gpu&, const sample_norm_backward_args<T>& args);

}  // namespace kernels

// The bodies.
#include <kernels/sparse_norm/detail/batch/launch.cuh>
#include <kernels/sparse_norm/detail/layer/launch.cuh>
#include <kernels/sparse_norm/detail/sample/launch.cuh>

#include <kernels/detail/restore_macros.hpp>
