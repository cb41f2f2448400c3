// The table of dyt's calls. detail/call_table.hpp explains its columns.
#pragma once

#include <kernels/detail/call_table.hpp>
#include <kernels/dyt/args.hpp>

#define KERNELS_DYT_CALLS(CALL, TYPED_CALL)                              \
  TYPED_CALL(dyt_forward, dyt_forward_args, no_workspace, or_with_float) \
  TYPED_CALL(dyt_backward, dyt_backward_args, uses_workspace, or_with_float)

namespace kernels::detail {

KERNELS_DYT_CALLS(KERNELS_REGISTER, KERNELS_REGISTER_TYPED)

}  // namespace kernels::detail
