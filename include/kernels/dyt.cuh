// dyt.hpp's calls on the `gpu` executor. What each computes is documented there.
//
// They are static templates, so a source file compiles only the kernels that it calls, for its own architectures.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>

#include <kernels/dyt.hpp>

namespace kernels {

template <element T, detail::dyt::dyt_parameter<T> W = T>
static status dyt_forward(const gpu& executor, const dyt_forward_args<T, W>& args);

template <element T, detail::dyt::dyt_parameter<T> W = T>
static status dyt_backward(const gpu& executor, const dyt_backward_args<T, W>& args);

/// For the current device. It stops growing with the rows, and a call that wants only dx does not use it.
template <class T, class W>
static std::size_t workspace_bytes(const gpu& executor, const dyt_backward_args<T, W>& args);

}  // namespace kernels

// The bodies.
#include <kernels/dyt/detail/launch.cuh>

#include <kernels/detail/restore_macros.hpp>
