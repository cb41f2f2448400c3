// The table of sparse_norm's calls. detail/call_table.hpp explains its columns.
#pragma once

#include <kernels/detail/call_table.hpp>
#include <kernels/sparse_norm/args.hpp>
#include <kernels/sparse_norm/sample_args.hpp>

#define KERNELS_SPARSE_NORM_CALLS(CALL, TYPED_CALL)                                        \
  TYPED_CALL(batch_norm_forward, batch_norm_forward_args, uses_workspace, or_with_float)   \
  TYPED_CALL(batch_norm_backward, batch_norm_backward_args, uses_workspace, or_with_float) \
  TYPED_CALL(layer_norm_forward, layer_norm_forward_args, uses_workspace, or_with_float)   \
  TYPED_CALL(layer_norm_backward, layer_norm_backward_args, uses_workspace, or_with_float) \
  TYPED_CALL(sample_norm_forward, sample_norm_forward_args, uses_workspace, one_type)      \
  TYPED_CALL(sample_norm_backward, sample_norm_backward_args, uses_workspace, one_type)

namespace kernels::detail {

KERNELS_SPARSE_NORM_CALLS(KERNELS_REGISTER, KERNELS_REGISTER_TYPED)

}  // namespace kernels::detail
