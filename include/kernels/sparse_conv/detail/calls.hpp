// The table of sparse_conv's calls. detail/call_table.hpp explains its columns.
#pragma once

#include <kernels/detail/call_table.hpp>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/backward_args.hpp>
#include <kernels/sparse_conv/dense_args.hpp>
#include <kernels/sparse_conv/grouped_args.hpp>
#include <kernels/sparse_conv/pool_args.hpp>
#include <kernels/sparse_conv/quantized_args.hpp>
#include <kernels/sparse_conv/segment_args.hpp>
#include <kernels/sparse_conv/summing_args.hpp>

#define KERNELS_SPARSE_CONV_CALLS(CALL, TYPED_CALL)                                                     \
  CALL(build_sparse_conv_plan, sparse_conv_plan_args, uses_workspace)                                   \
  CALL(quantize_rows, quantize_rows_args, no_workspace)                                                 \
  CALL(quantized_conv_forward, quantized_conv_args, uses_workspace)                                     \
  TYPED_CALL(sparse_conv_forward, sparse_conv_forward_args, uses_workspace, one_type)                   \
  TYPED_CALL(summing_conv_forward, summing_conv_args, uses_workspace, one_type)                         \
  TYPED_CALL(sparse_conv_backward, sparse_conv_backward_args, uses_workspace, or_with_float)            \
  TYPED_CALL(sparse_conv_epilogue_backward, sparse_conv_epilogue_backward_args, no_workspace, one_type) \
  TYPED_CALL(grouped_conv_forward, grouped_conv_forward_args, uses_workspace, one_type)                 \
  TYPED_CALL(grouped_conv_backward, grouped_conv_backward_args, uses_workspace, or_with_float)          \
  TYPED_CALL(fold_batch_norm, fold_batch_norm_args, no_workspace, one_type)                             \
  TYPED_CALL(sparse_pool_forward, sparse_pool_forward_args, no_workspace, one_type)                     \
  TYPED_CALL(sparse_pool_backward, sparse_pool_backward_args, uses_workspace, one_type)                 \
  TYPED_CALL(reduce_segments, reduce_segments_args, uses_workspace, one_type)                           \
  TYPED_CALL(spread_segments, spread_segments_args, no_workspace, one_type)                             \
  TYPED_CALL(gather_rows, gather_rows_args, no_workspace, one_type)                                     \
  TYPED_CALL(gather_rows_backward, gather_rows_backward_args, uses_workspace, one_type)                 \
  TYPED_CALL(sparse_to_dense, sparse_to_dense_args, uses_workspace, one_type)                           \
  TYPED_CALL(dense_to_sparse, dense_to_sparse_args, no_workspace, one_type)

namespace kernels::detail {

KERNELS_SPARSE_CONV_CALLS(KERNELS_REGISTER, KERNELS_REGISTER_TYPED)

template <class T>
static status call_for(by_arguments, const executor auto& on, const sparse_conv_forward_args<T>& args,
                       const auto& epilogue) {
  return sparse_conv_forward(on, args, epilogue);
}

}  // namespace kernels::detail
