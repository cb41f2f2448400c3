// sparse_conv.hpp's calls on the `gpu` executor. What each computes is documented there.
//
// They are static templates, so a source file compiles only the kernels that it calls, for its own architectures.
// Where a call has no type, `Lazy` makes it a template; leave it out.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>

#include <kernels/neighbor_map.cuh>
#include <kernels/sparse_conv.hpp>

namespace kernels {

template <int Lazy = 0>
static status build_sparse_conv_plan(const gpu& executor, const sparse_conv_plan_args& args);

/// About 4 * (taps + 1) bytes per row, or with halos 10 * (taps + 2); 0 if a size is invalid.
inline std::size_t plan_bytes(const gpu&, const sparse_conv_plan_args& args);

/// For the current device.
template <int Lazy = 0>
static bool halos_repay(const gpu& executor, const halos_repay_args& args);

/// Each epilogue compiles the convolution's kernels again.
template <element T, class Epilogue = no_epilogue>
static status sparse_conv_forward(const gpu& executor, const sparse_conv_forward_args<T>& args, Epilogue epilogue = {});

template <element T>
static status summing_conv_forward(const gpu& executor, const summing_conv_args<T>& args);

/// For the current device. Of the pointers, it looks only at their alignment.
template <element T>
static std::size_t summing_parts(const gpu& executor, const summing_conv_args<T>& args);

template <int Lazy = 0>
static status quantize_rows(const gpu& executor, const quantize_rows_args& args);

template <int Lazy = 0>
static status quantized_conv_forward(const gpu& executor, const quantized_conv_args& args);

template <element T>
static status fold_batch_norm(const gpu& executor, const fold_batch_norm_args<T>& args);

template <element T, gradient_of<T> W = T>
static status sparse_conv_backward(const gpu& executor, const sparse_conv_backward_args<T, W>& args);

template <element T>
static status sparse_conv_epilogue_backward(const gpu& executor, const sparse_conv_epilogue_backward_args<T>& args);

/// These two compile the convolution's kernels as well.
template <element T>
static status grouped_conv_forward(const gpu& executor, const grouped_conv_forward_args<T>& args);

template <element T, gradient_of<T> W = T>
static status grouped_conv_backward(const gpu& executor, const grouped_conv_backward_args<T, W>& args);

template <element T>
static status sparse_pool_forward(const gpu& executor, const sparse_pool_forward_args<T>& args);

template <element T>
static status sparse_pool_backward(const gpu& executor, const sparse_pool_backward_args<T>& args);

template <element T>
static status reduce_segments(const gpu& executor, const reduce_segments_args<T>& args);

template <element T>
static status spread_segments(const gpu& executor, const spread_segments_args<T>& args);

template <element T>
static status gather_rows(const gpu& executor, const gather_rows_args<T>& args);

template <element T>
static status gather_rows_backward(const gpu& executor, const gather_rows_backward_args<T>& args);

template <element T>
static status sparse_to_dense(const gpu& executor, const sparse_to_dense_args<T>& args);

template <element T>
static status dense_to_sparse(const gpu& executor, const dense_to_sparse_args<T>& args);

/// 25 bytes per row if the rows are to be sorted, else 0.
inline std::size_t workspace_bytes(const gpu&, const sparse_conv_plan_args& args);

/// For the current device. The only pointer that it looks at is `plan`: without one, it includes room to build one.
template <element T>
static std::size_t workspace_bytes(const gpu& executor, const sparse_conv_forward_args<T>& args);

/// Likewise. It also looks at the type of `weight`, and at the alignment of that and of `input`.
template <int Lazy = 0>
static std::size_t workspace_bytes(const gpu& executor, const quantized_conv_args& args);

/// For the current device, and for the plans and gradients that are not null. If no gradient is given, for all three.
template <element T, gradient_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const sparse_conv_backward_args<T, W>& args);

/// These three look at the pointers that the ordinary layer's do.
template <element T>
static std::size_t workspace_bytes(const gpu& executor, const summing_conv_args<T>& args);
template <element T>
static std::size_t workspace_bytes(const gpu& executor, const grouped_conv_forward_args<T>& args);

template <element T, gradient_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const grouped_conv_backward_args<T, W>& args);

/// 4 bytes per output row for the average, and 0 for the maximum.
template <element T>
std::size_t workspace_bytes(const gpu&, const sparse_pool_backward_args<T>& args);

/// 0 unless the segments have 64 rows on average.
template <element T>
std::size_t workspace_bytes(const gpu&, const reduce_segments_args<T>& args);

/// About 21 bytes per entry of the map.
template <element T>
std::size_t workspace_bytes(const gpu&, const gather_rows_backward_args<T>& args);

/// 56 bytes per row.
template <element T>
std::size_t workspace_bytes(const gpu&, const sparse_to_dense_args<T>& args);

}  // namespace kernels

// The bodies.
#include <kernels/sparse_conv/detail/backward/launch.cuh>
#include <kernels/sparse_conv/detail/dense/launch.cuh>
#include <kernels/sparse_conv/detail/epilogue/launch.cuh>
#include <kernels/sparse_conv/detail/fold/launch.cuh>
#include <kernels/sparse_conv/detail/forward/launch.cuh>
#include <kernels/sparse_conv/detail/gather/launch.cuh>
#include <kernels/sparse_conv/detail/grouped/launch.cuh>
#include <kernels/sparse_conv/detail/plan/launch.cuh>
#include <kernels/sparse_conv/detail/pool/launch.cuh>
#include <kernels/sparse_conv/detail/quantized/launch.cuh>
#include <kernels/sparse_conv/detail/quantized/rows.cuh>
#include <kernels/sparse_conv/detail/segments/launch.cuh>
#include <kernels/sparse_conv/detail/summing/launch.cuh>

#include <kernels/detail/restore_macros.hpp>
