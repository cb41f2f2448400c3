// Sparse convolution, its gradients, groups, pooling, and dense tensors. This header needs no CUDA Toolkit;
// sparse_conv.cuh adds the `gpu` executor. docs/guides/concepts.md explains the words.
//
// Row counts work as in neighbor_map.hpp. An array that is written must not overlap another, except where a call says
// so; column slices of one matrix do not overlap if their columns differ. Sums are in compute_t<T>, and rounded once.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <array>
#include <cstddef>

#include <kernels/core.hpp>
#include <kernels/neighbor_map.hpp>
#include <kernels/run.hpp>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/backward_args.hpp>
#include <kernels/sparse_conv/dense_args.hpp>
#include <kernels/sparse_conv/grouped_args.hpp>
#include <kernels/sparse_conv/level.hpp>
#include <kernels/sparse_conv/pool_args.hpp>
#include <kernels/sparse_conv/quantized_args.hpp>
#include <kernels/sparse_conv/segment_args.hpp>
#include <kernels/sparse_conv/summing_args.hpp>

namespace kernels {

/// Rearranges a map for the convolution, in `storage`, and sets `*plan` to it. Build it again when the map changes.
inline status build_sparse_conv_plan(cpu_reference, const sparse_conv_plan_args& args);

/// The size of that storage, from `rows`, `taps` and `halos` alone. The reference reads the map itself, and needs none.
inline std::size_t plan_bytes(cpu_reference, const sparse_conv_plan_args&) { return 0; }

/// Whether these layers gain more from halos than it takes to build them, over a 3x3x3 submanifold map without
/// dilation. It is an estimate for scanned surfaces, from the sizes and the device alone. The reference has no halos.
inline bool halos_repay(cpu_reference, const halos_repay_args&) { return false; }

/// The sizes of a matrix of int32 that holds a plan without halos, on any executor. It is for frameworks that trace
/// shapes: it only adds and divides, so `Size` may be a symbolic integer. It exceeds plan_bytes by 4% and 512 rows at
/// most.
template <class Size>
constexpr std::array<Size, 2> plan_bound(const Size& rows, const Size& taps) {
  return {rows + rows / 32 + 512, taps + 1};
}

///   sum          = sum over t, c of weight[o, t, c] * input[neighbors[i, t], c]
///   output[i, o] = epilogue(activation((sum + bias[o]) * scale[o] + shift[o] + residual[i, o]), i, o)
///
/// An entry of `neighbors` outside [0, in_rows) adds nothing. `output` may be `residual`. Weights must be finite: the
/// GPU multiplies them by 0 for a missing neighbour.
template <element T, class Epilogue = no_epilogue>
status sparse_conv_forward(cpu_reference, const sparse_conv_forward_args<T>& args, Epilogue epilogue = {});

/// sparse_conv_forward, which also takes the sums that a BatchNorm needs of its rounded output. The norm then reads
/// that output once instead of twice.
template <element T>
status summing_conv_forward(cpu_reference, const summing_conv_args<T>& args);

/// In how many parts that call leaves its sums. It is 0 if the layer's kernel takes none: use sparse_conv_forward then.
/// The GPU takes them of most large 16-bit layers with up to 32 outputs, and on Hopper with up to 96.
template <element T>
std::size_t summing_parts(cpu_reference, const summing_conv_args<T>& /*args*/) {
  return 1;
}

///   codes[i, c] = input[i, c] * code_factor[c]
///
/// It rounds to nearest, ties to even, and saturates. A NaN stays one in float8_e4m3, and becomes 0 in int8.
inline status quantize_rows(cpu_reference, const quantize_rows_args& args);

/// sparse_conv_forward on inputs and weights of 8 bits:
///
///   sum          = sum over t, c of weight[o, t, c] * input[neighbors[i, t], c]
///   output[i, o] = activation(sum * scale[o] + shift[o] + residual[i, o] * residual_scale[o])
///   codes[i, o]  = that, before it is rounded, * code_factor[o]
///
/// The sums of int8 are exact. Results of 8 and of 16 bits saturate, and either may be `residual`. Weights must not be
/// NaN. On the GPU, int8 needs sm_80 and float8_e4m3 needs sm_89.
inline status quantized_conv_forward(cpu_reference, const quantized_conv_args& args);

/// The `scale` and `shift` that make the convolution's epilogue a BatchNorm with fixed statistics:
///
///   scale = gamma / sqrt(variance + eps)     shift = beta - mean * scale
template <element T>
status fold_batch_norm(cpu_reference, const fold_batch_norm_args<T>& args);

/// The gradients of  bias[o] + sum over t, c of weight[o, t, c] * input[neighbors[i, t], c],  given d_output:
///
///   d_input[j, c]     = sum over (i, t) with neighbors[i, t] = j, and over o, of weight[o, t, c] * d_output[i, o]
///   d_weight[o, t, c] = sum over i of d_output[i, o] * input[neighbors[i, t], c]
///   d_bias[o]         = sum over i of d_output[i, o]
///
/// For d_input, no two rows of `neighbors` may name one input under one tap, unless `first_rows` or `repeated_inputs`
/// says so. This library's maps have such rows only under repeat_rule::shared. Only the reference checks that, and that
/// `symmetric` is true of the map. Weights must be finite. A d_output that is not may spoil the d_weight of taps that
/// its row does not have.
template <element T, gradient_of<T> W = T>
status sparse_conv_backward(cpu_reference, const sparse_conv_backward_args<T, W>& args);

/// Takes d_output back through the convolution's epilogue, whose `scale` and `shift` are constants:
///
///   d_residual = d_output * activation'(its argument)     d_sum = d_residual * scale
///
/// sparse_conv_backward goes on from d_sum, and gives d_bias too. Either result may be d_output.
template <element T>
status sparse_conv_epilogue_backward(cpu_reference, const sparse_conv_epilogue_backward_args<T>& args);

/// sparse_conv_forward, with both sets of channels cut into `groups` equal parts. An output reads only the inputs of
/// its own part.
///
/// With a group for each channel, in and out, the layer is depthwise. The GPU then needs `neighbors`, ignores `force`,
/// and reads only the halos of a plan. Other groups run as ordinary layers that have zeros between them, so on the GPU
/// an input that is not finite may spoil the other groups of the rows that read it.
template <element T>
status grouped_conv_forward(cpu_reference, const grouped_conv_forward_args<T>& args);

/// The gradients of that, as in sparse_conv_backward. With `repeated_inputs`, a depthwise d_input runs as other groups
/// do.
template <element T, gradient_of<T> W = T>
status grouped_conv_backward(cpu_reference, const grouped_conv_backward_args<T, W>& args);

/// Each output row gets the maximum or the average of its neighbours, channel by channel; 0 if it has none. An entry
/// of the map that is not an input row in use is a missing neighbour.
template <element T>
status sparse_pool_forward(cpu_reference, const sparse_pool_forward_args<T>& args);

/// The gradient of sparse_pool_forward, over the map's transpose.
template <element T>
status sparse_pool_backward(cpu_reference, const sparse_pool_backward_args<T>& args);

/// Each segment gets the sum, the average or the maximum of its rows, channel by channel; 0 if it has none.
template <element T>
status reduce_segments(cpu_reference, const reduce_segments_args<T>& args);

/// The gradient of reduce_segments. For a sum, each row gets its segment's features, so it is also a broadcast, whose
/// gradient is that sum. A row in no segment gets 0.
template <element T>
status spread_segments(cpu_reference, const spread_segments_args<T>& args);

///   output[i] = sum over t of weights[i, t] * input[neighbors[i, t]]
///
/// An entry that is not an input row in use adds nothing. Any number of entries may name one row.
template <element T>
status gather_rows(cpu_reference, const gather_rows_args<T>& args);

/// The gradient of its input. Over a point map, it spreads the points' features onto the voxels.
template <element T>
status gather_rows_backward(cpu_reference, const gather_rows_backward_args<T>& args);

/// Writes the whole tensor: each cell gets the bits of the lowest row at it, or zeros. Rows outside it have no cell;
/// check_coordinates counts them.
template <element T>
status sparse_to_dense(cpu_reference, const sparse_to_dense_args<T>& args);

/// Each row gets the bits of its cell, or zeros if it is outside the tensor. If no coordinate repeats, or with
/// `first_rows`, this and sparse_to_dense are each other's gradient.
template <element T>
status dense_to_sparse(cpu_reference, const dense_to_sparse_args<T>& args);

}  // namespace kernels

// The bodies.
#include <kernels/sparse_conv/detail/backward/reference.hpp>
#include <kernels/sparse_conv/detail/calls.hpp>
#include <kernels/sparse_conv/detail/dense/reference.hpp>
#include <kernels/sparse_conv/detail/epilogue/reference.hpp>
#include <kernels/sparse_conv/detail/fold/reference.hpp>
#include <kernels/sparse_conv/detail/forward/reference.hpp>
#include <kernels/sparse_conv/detail/gather/reference.hpp>
#include <kernels/sparse_conv/detail/grouped/reference.hpp>
#include <kernels/sparse_conv/detail/plan/reference.hpp>
#include <kernels/sparse_conv/detail/pool/reference.hpp>
#include <kernels/sparse_conv/detail/quantized/reference.hpp>
#include <kernels/sparse_conv/detail/segments/reference.hpp>
#include <kernels/sparse_conv/detail/summing/reference.hpp>

#include <kernels/detail/restore_macros.hpp>
