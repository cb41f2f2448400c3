// The network's calls through kernels::run and without their template argument, and the table of the glue's calls.
#pragma once

#include <type_traits>

#include <kernels/detail/call_table.hpp>
#include <kernels/sparse_network/calibration.hpp>
#include <kernels/sparse_network/detail/runtime/program.hpp>

// The network's own calls are host code, so kernels::compiled holds only these. glue/args.hpp makes them.
#define KERNELS_SPARSE_NETWORK_CALLS(CALL, TYPED_CALL)                      \
  CALL(perform, sparse_network::overflow_args, no_workspace)                \
  CALL(perform, sparse_network::runtime_args, no_workspace)                 \
  CALL(perform, sparse_network::extent_args, no_workspace)                  \
  CALL(perform, sparse_network::window_extent_args, no_workspace)           \
  CALL(perform, sparse_network::append_voxels_args, no_workspace)           \
  CALL(perform, sparse_network::segment_rows_args, uses_workspace)          \
  TYPED_CALL(perform, sparse_network::admit_args, no_workspace, one_type)   \
  TYPED_CALL(perform, sparse_network::move_args, no_workspace, one_type)    \
  TYPED_CALL(perform, sparse_network::fold_args, no_workspace, one_type)    \
  TYPED_CALL(perform, sparse_network::rowwise_args, no_workspace, one_type) \
  TYPED_CALL(perform, sparse_network::epilogue_args, no_workspace, one_type)

namespace kernels {

// T cannot be deduced from a braced list. But with an overload for each type, `.network` fits only one.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types
#define KERNELS_CALL_FOR_TYPE(call, arguments, T)                  \
  template <detail::network_executor Executor>                     \
  static auto call(const Executor& on, const arguments<T>& args) { \
    return call<detail::dependent<T, Executor>>(on, args);         \
  }
#define KERNELS_CALLS_FOR_TYPE(T)                                   \
  KERNELS_CALL_FOR_TYPE(network_bytes, build_network_args, T)       \
  KERNELS_CALL_FOR_TYPE(build_network, build_network_args, T)       \
  KERNELS_CALL_FOR_TYPE(load_weights, load_weights_args, T)         \
  KERNELS_CALL_FOR_TYPE(bind_parameters, bind_parameters_args, T)   \
  KERNELS_CALL_FOR_TYPE(counting_bytes, count_network_args, T)      \
  KERNELS_CALL_FOR_TYPE(count_network_rows, count_network_args, T)  \
  KERNELS_CALL_FOR_TYPE(network_backward, network_backward_args, T) \
  KERNELS_CALL_FOR_TYPE(network_forward, network_forward_args, T)   \
  KERNELS_CALL_FOR_TYPE(read_network_report, network_report_args, T)
// NOLINTEND(bugprone-macro-parentheses)

namespace detail {

/// T, but not looked at until a template is used: __half may be incomplete.
template <class T, class Executor>
using dependent = std::conditional_t<std::is_void_v<Executor>, void, T>;

KERNELS_REGISTER_TYPED(build_network, build_network_args, no_workspace, one_type)
KERNELS_REGISTER_TYPED(load_weights, load_weights_args, no_workspace, one_type)
KERNELS_REGISTER_TYPED(calibrate_network, calibrate_network_args, no_workspace, one_type)
KERNELS_REGISTER_TYPED(bind_parameters, bind_parameters_args, no_workspace, one_type)
KERNELS_REGISTER_TYPED(count_network_rows, count_network_args, no_workspace, one_type)
KERNELS_REGISTER_TYPED(network_backward, network_backward_args, no_workspace, one_type)
KERNELS_REGISTER_TYPED(network_forward, network_forward_args, no_workspace, one_type)
KERNELS_REGISTER_TYPED(read_network_report, network_report_args, no_workspace, one_type)

}  // namespace detail

KERNELS_CALLS_FOR_TYPE(float16)
KERNELS_CALLS_FOR_TYPE(bfloat16)
KERNELS_CALLS_FOR_TYPE(float)
KERNELS_CALLS_FOR_TYPE(double)
KERNELS_CALLS_FOR_TYPE(__half)
KERNELS_CALLS_FOR_TYPE(__nv_bfloat16)
#undef KERNELS_CALLS_FOR_TYPE
#undef KERNELS_CALL_FOR_TYPE

}  // namespace kernels
