// Every call on the GPU, from code that a plain C++ compiler builds. Link the CMake target kernels::compiled, which
// holds the kernels. What each call computes is documented in its family's header.
//
// A call that the target does not hold fails to link, with an undefined `in_compiled_target<its arguments>`. Add its
// type to KERNELS_COMPILED_TYPES or its family to KERNELS_COMPILED_FAMILIES, or see compiled.cuh.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>

#include <kernels/detail/compiled_call.hpp>
#include <kernels/kernels.hpp>

namespace kernels {

/// `gpu`, for calls that were compiled beforehand. It runs the same kernels, and the two can share plans and tables.
/// Only an epilogue of your own needs `gpu`.
struct compiled_gpu {
  CUstream_st* stream = nullptr;  ///< a cudaStream_t
  buffer workspace = {};          ///< at least workspace_bytes(executor, args); its contents do not matter
};

// These give the sizes that they give for `gpu`.

template <class Args>
static std::size_t workspace_bytes(const compiled_gpu& executor, const Args& args) {
  using formats = detail::in_formats_t<Args>;
  return detail::in_compiled_target<formats>::workspace({executor.stream}, detail::bit_cast<formats>(args));
}

static inline std::size_t plan_bytes(const compiled_gpu& executor, const sparse_conv_plan_args& args) {
  return detail::in_compiled_target<sparse_conv_plan_args>::storage({executor.stream}, args);
}

static inline std::size_t table_bytes(const compiled_gpu& executor, const coordinate_table_args& args) {
  return detail::in_compiled_target<coordinate_table_args>::storage({executor.stream}, args);
}

// adam.hpp

template <element T, element Grad = T, element State = compute_t<T>>
static status adam_step(const compiled_gpu& executor, const adam_args<T, Grad, State>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, element Grad = T, element State = compute_t<T>>
static status adam_step_list(const compiled_gpu& executor, const adam_list_args<T, Grad, State>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, element Grad = T, element State = compute_t<T>>
static status adam_grad_norm(const compiled_gpu& executor, const adam_grad_norm_args<T, Grad, State>& args) {
  return detail::call_compiled(executor, args);
}

static inline status adam_advance_steps(const compiled_gpu& executor, const adam_advance_args& args) {
  return detail::call_compiled(executor, args);
}

// dyt.hpp

template <element T, detail::dyt::dyt_parameter<T> W = T>
static status dyt_forward(const compiled_gpu& executor, const dyt_forward_args<T, W>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, detail::dyt::dyt_parameter<T> W = T>
static status dyt_backward(const compiled_gpu& executor, const dyt_backward_args<T, W>& args) {
  return detail::call_compiled(executor, args);
}

// neighbor_map.hpp

static inline status build_neighbor_map(const compiled_gpu& executor, const neighbor_map_args& args) {
  return detail::call_compiled(executor, args);
}

static inline status list_repeats(const compiled_gpu& executor, const list_repeats_args& args) {
  return detail::call_compiled(executor, args);
}

static inline status check_coordinates(const compiled_gpu& executor, const check_coordinates_args& args) {
  return detail::call_compiled(executor, args);
}

static inline status build_strided_map(const compiled_gpu& executor, const strided_map_args& args) {
  return detail::call_compiled(executor, args);
}

static inline status build_map_onto(const compiled_gpu& executor, const map_onto_args& args) {
  return detail::call_compiled(executor, args);
}

static inline status transpose_neighbor_map(const compiled_gpu& executor, const transpose_map_args& args) {
  return detail::call_compiled(executor, args);
}

static inline status build_coordinate_table(const compiled_gpu& executor, const coordinate_table_args& args) {
  return detail::call_compiled(executor, args);
}

static inline status lookup_coordinates(const compiled_gpu& executor, const coordinate_lookup_args& args) {
  return detail::call_compiled(executor, args);
}

template <element T>
static status voxelize(const compiled_gpu& executor, const voxelize_args<T>& args) {
  return detail::call_compiled(executor, args);
}

static inline status subdivide_voxels(const compiled_gpu& executor, const subdivide_args& args) {
  return detail::call_compiled(executor, args);
}

// sparse_conv.hpp

static inline status build_sparse_conv_plan(const compiled_gpu& executor, const sparse_conv_plan_args& args) {
  return detail::call_compiled(executor, args);
}

template <element T>
static status sparse_conv_forward(const compiled_gpu& executor, const sparse_conv_forward_args<T>& args) {
  return detail::call_compiled(executor, args);
}

template <element T>
static status fold_batch_norm(const compiled_gpu& executor, const fold_batch_norm_args<T>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, gradient_of<T> W = T>
static status sparse_conv_backward(const compiled_gpu& executor, const sparse_conv_backward_args<T, W>& args) {
  return detail::call_compiled(executor, args);
}

template <element T>
static status sparse_conv_epilogue_backward(const compiled_gpu& executor,
                                            const sparse_conv_epilogue_backward_args<T>& args) {
  return detail::call_compiled(executor, args);
}

template <element T>
static status grouped_conv_forward(const compiled_gpu& executor, const grouped_conv_forward_args<T>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, gradient_of<T> W = T>
static status grouped_conv_backward(const compiled_gpu& executor, const grouped_conv_backward_args<T, W>& args) {
  return detail::call_compiled(executor, args);
}

template <element T>
static status sparse_pool_forward(const compiled_gpu& executor, const sparse_pool_forward_args<T>& args) {
  return detail::call_compiled(executor, args);
}

template <element T>
static status sparse_pool_backward(const compiled_gpu& executor, const sparse_pool_backward_args<T>& args) {
  return detail::call_compiled(executor, args);
}

template <element T>
static status sparse_to_dense(const compiled_gpu& executor, const sparse_to_dense_args<T>& args) {
  return detail::call_compiled(executor, args);
}

template <element T>
static status dense_to_sparse(const compiled_gpu& executor, const dense_to_sparse_args<T>& args) {
  return detail::call_compiled(executor, args);
}

// sparse_norm.hpp

template <element T, norm_parameter_of<T> W = T>
static status batch_norm_forward(const compiled_gpu& executor, const batch_norm_forward_args<T, W>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, norm_parameter_of<T> W = T>
static status batch_norm_backward(const compiled_gpu& executor, const batch_norm_backward_args<T, W>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, norm_parameter_of<T> W = T>
static status layer_norm_forward(const compiled_gpu& executor, const layer_norm_forward_args<T, W>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, norm_parameter_of<T> W = T>
static status layer_norm_backward(const compiled_gpu& executor, const layer_norm_backward_args<T, W>& args) {
  return detail::call_compiled(executor, args);
}

// recurrent_state.hpp

template <element T>
static status recurrent_state_forward(const compiled_gpu& executor, const recurrent_state_forward_args<T>& args) {
  return detail::call_compiled(executor, args);
}

template <element T>
static status recurrent_state_backward(const compiled_gpu& executor, const recurrent_state_backward_args<T>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, element State = T>
static status causal_conv_forward(const compiled_gpu& executor, const causal_conv_forward_args<T, State>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, element State = T>
static status causal_conv_backward(const compiled_gpu& executor, const causal_conv_backward_args<T, State>& args) {
  return detail::call_compiled(executor, args);
}

template <element T, element State = compute_t<T>>
static status gated_delta_step(const compiled_gpu& executor, const gated_delta_args<T, State>& args) {
  return detail::call_compiled(executor, args);
}

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
