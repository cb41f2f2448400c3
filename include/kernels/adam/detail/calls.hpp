// The table of adam's calls. detail/call_table.hpp explains its columns.
#pragma once

#include <kernels/adam/args.hpp>
#include <kernels/detail/call_table.hpp>

#define KERNELS_ADAM_CALLS(CALL, TYPED_CALL)                                  \
  TYPED_CALL(adam_step, adam_args, no_workspace, adam_mixes)                  \
  TYPED_CALL(adam_step_list, adam_list_args, no_workspace, adam_mixes)        \
  TYPED_CALL(adam_grad_norm, adam_grad_norm_args, uses_workspace, adam_mixes) \
  CALL(adam_advance_steps, adam_advance_args, no_workspace)                   \
  CALL(adam_convert_state, adam_convert_args, no_workspace)

namespace kernels::detail {

/// Only bfloat16 has the range to hold the moments too.
template <template <class...> class Args, class T>
using adam_mixes = std::conditional_t<std::is_same_v<T, bfloat16>,
                                      argument_list<Args<T>, Args<T, float>, Args<T, T, T>, Args<T, float, T>>,
                                      or_with_float<Args, T>>;

KERNELS_ADAM_CALLS(KERNELS_REGISTER, KERNELS_REGISTER_TYPED)

}  // namespace kernels::detail
