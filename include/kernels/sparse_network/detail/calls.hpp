// The network's calls through kernels::run, and without their template argument.
#pragma once

#include <cstddef>
#include <type_traits>

#include <kernels/run.hpp>
#include <kernels/sparse_network/detail/runtime/program.hpp>

namespace kernels {

// T cannot be deduced from a braced list. But with an overload for each type, `.network` fits only one.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types
#define KERNELS_CALL_FOR_TYPE(call, arguments, T)                  \
  template <detail::network_executor Executor>                     \
  static auto call(const Executor& on, const arguments<T>& args) { \
    return call<detail::dependent<T, Executor>>(on, args);         \
  }
#define KERNELS_CALLS_FOR_TYPE(T)                                 \
  KERNELS_CALL_FOR_TYPE(network_bytes, build_network_args, T)     \
  KERNELS_CALL_FOR_TYPE(build_network, build_network_args, T)     \
  KERNELS_CALL_FOR_TYPE(load_weights, load_weights_args, T)       \
  KERNELS_CALL_FOR_TYPE(network_forward, network_forward_args, T) \
  KERNELS_CALL_FOR_TYPE(read_network_report, network_report_args, T)
// NOLINTEND(bugprone-macro-parentheses)

namespace detail {

/// T, but not looked at until a template is used: __half may be incomplete.
template <class T, class Executor>
using dependent = std::conditional_t<std::is_void_v<Executor>, void, T>;

template <class T>
static status call_for(by_arguments, const network_executor auto& on, const build_network_args<T>& args) {
  return build_network<T>(on, args);
}

template <class T>
static status call_for(by_arguments, const network_executor auto& on, const load_weights_args<T>& args) {
  return load_weights<T>(on, args);
}

template <class T>
static status call_for(by_arguments, const network_executor auto& on, const network_forward_args<T>& args) {
  return network_forward<T>(on, args);
}

template <class T>
static status call_for(by_arguments, const network_executor auto& on, const network_report_args<T>& args) {
  return read_network_report<T>(on, args);
}

template <class Args>
concept network_call = requires(const Args& args) { sparse_network::network_access::program_of(*args.network); };

}  // namespace detail

// All of a network's memory is in its storage.
template <detail::network_call Args>
std::size_t workspace_bytes(cpu_reference, const Args&) {
  return 0;
}
template <detail::network_call Args>
std::size_t workspace_bytes(const gpu&, const Args&) {
  return 0;
}
template <detail::network_call Args>
std::size_t workspace_bytes(const compiled_gpu&, const Args&) {
  return 0;
}

KERNELS_CALLS_FOR_TYPE(float16)
KERNELS_CALLS_FOR_TYPE(bfloat16)
KERNELS_CALLS_FOR_TYPE(float)
KERNELS_CALLS_FOR_TYPE(double)
KERNELS_CALLS_FOR_TYPE(__half)
KERNELS_CALLS_FOR_TYPE(__nv_bfloat16)
#undef KERNELS_CALLS_FOR_TYPE
#undef KERNELS_CALL_FOR_TYPE

}  // namespace kernels
