// adam.hpp's calls on the `gpu` executor. What each computes is documented there.
//
// They are static templates, so a source file compiles only the kernels that it calls, for its own architectures.
// Where a call has no type, `Lazy` makes it a template; leave it out.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>

#include <kernels/adam.hpp>

namespace kernels {

template <element T, element Grad = T, element State = compute_t<T>>
static status adam_step(const gpu& executor, const adam_args<T, Grad, State>& args);

template <element T, element Grad = T, element State = compute_t<T>>
static status adam_step_list(const gpu& executor, const adam_list_args<T, Grad, State>& args);

template <element T, element Grad = T, element State = compute_t<T>>
static status adam_grad_norm(const gpu& executor, const adam_grad_norm_args<T, Grad, State>& args);

template <int Lazy = 0>
static status adam_advance_steps(const gpu& executor, const adam_advance_args& args);

template <int Lazy = 0>
static status adam_convert_state(const gpu& executor, const adam_convert_args& args);

/// 8 bytes for each 8,192 elements (4,096 doubles) of each tensor.
template <class T, class Grad, class State>
std::size_t workspace_bytes(const gpu&, const adam_grad_norm_args<T, Grad, State>& args);

}  // namespace kernels

// The bodies.
#include <kernels/adam/detail/launch.cuh>

#include <kernels/detail/restore_macros.hpp>
