// The Adam optimiser. This header needs no CUDA Toolkit; adam.cuh adds the `gpu` executor.
//
// T, Grad and State are the types of the parameter, its gradient and the moments. The update is computed in
// compute_t<T>. No array that is written may overlap another, across a list too.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <kernels/adam/args.hpp>
#include <kernels/adam/functor.hpp>
#include <kernels/core.hpp>
#include <kernels/run.hpp>

namespace kernels {

/// One step on one tensor. With g the scaled gradient and t the step,
///   m = b1 m + (1 - b1) g;   v = b2 v + (1 - b2) g g;   c1 = 1 - b1^t;   c2 = 1 - b2^t
/// and the parameter then moves as options.form says.
template <element T, element Grad = T, element State = compute_t<T>>
status adam_step(cpu_reference, const adam_args<T, Grad, State>& args);

/// One step on each of many tensors, with the bits of separate calls. The GPU takes them in a few launches.
template <element T, element Grad = T, element State = compute_t<T>>
status adam_step_list(cpu_reference, const adam_list_args<T, Grad, State>& args);

/// The norm of all the gradients of a list, and what a step needs to clip them or to skip an overflow:
///   norm        = |s| sqrt(other_squares + the sum of grad^2 over the visible rows),  s = grad_scale * *scale
///   clip_scale  = s min(1, max_norm / (norm + 1e-6)), or s without clipping; for adam_scalars::grad_scale
///   skip        = 1 if norm is infinite or NaN, else 0; for adam_scalars::skip
/// Of each tensor it reads count, grad, row_width and visible.
template <element T, element Grad = T, element State = compute_t<T>>
status adam_grad_norm(cpu_reference, const adam_grad_norm_args<T, Grad, State>& args);

/// Adds 1 to each step count whose row is visible, unless *skip; a count stops at INT32_MAX. Call it before the step.
/// With one row, it advances the count that adam_scalars::step points to.
inline status adam_advance_steps(cpu_reference, const adam_advance_args& args);

/// Turns float moments and master weights into the nearest adam_args::moments and adam_args::correction, or back.
inline status adam_convert_state(cpu_reference, const adam_convert_args& args);

}  // namespace kernels

// The bodies.
#include <kernels/adam/detail/calls.hpp>
#include <kernels/adam/detail/reference.hpp>

#include <kernels/detail/restore_macros.hpp>
