// Dynamic Tanh and Derf. This header needs no CUDA Toolkit; dyt.cuh adds the `gpu` executor.
//
// T is the type of x, and W that of the parameters: T or float. Everything is computed in compute_t<T>. With gamma 1
// and no beta or shift, y and dx are within one unit in the last place for 16-bit types, and for float within 4 and 16.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <kernels/core.hpp>
#include <kernels/dyt/args.hpp>
#include <kernels/dyt/detail/parameter.hpp>
#include <kernels/dyt/functor.hpp>
#include <kernels/run.hpp>

namespace kernels {

/// y[r, c, i] = gamma[c] * f(alpha * x[r, c, i] + shift) + beta[c], where f is tanh or erf. With a residual, it has the
/// bits of an addition followed by this call.
template <element T, detail::dyt::dyt_parameter<T> W = T>
status dyt_forward(cpu_reference, const dyt_forward_args<T, W>& args);

/// The gradients of dyt_forward, given dy. Each is optional, and replaces its array unless `accumulate` says to add.
template <element T, detail::dyt::dyt_parameter<T> W = T>
status dyt_backward(cpu_reference, const dyt_backward_args<T, W>& args);

}  // namespace kernels

// The bodies.
#include <kernels/dyt/detail/calls.hpp>
#include <kernels/dyt/detail/reference.hpp>

#include <kernels/detail/restore_macros.hpp>
