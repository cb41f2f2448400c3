// One name for every call, and the workspace of those that need none.
// Each family's header includes this one. Needs no CUDA Toolkit.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <concepts>
#include <cstddef>
#include <utility>

#include <kernels/core.hpp>

namespace kernels {

struct compiled_gpu;

namespace detail {

template <class T>
concept executor =
    std::same_as<T, gpu> || std::same_as<T, compiled_gpu> || std::same_as<T, cpu_reference> || std::same_as<T, cpu>;

/// The first parameter of the functions that the families' tables of calls declare; see detail/call_table.hpp. It makes
/// lookup find them, though they are declared after this header.
struct by_arguments {};

template <class Args>
concept takes_gpu_workspace = decltype(workspace_of(by_arguments{}, std::declval<const Args&>()))::value;

template <class Executor, class Args>
concept needs_no_workspace = executor<Executor> && requires(const Args& args) {
  workspace_of(by_arguments{}, args);
} && (std::same_as<Executor, cpu_reference> || std::same_as<Executor, cpu> || !takes_gpu_workspace<Args>);

}  // namespace detail

/// No call needs workspace on the CPU. A call that needs some on the GPU has a workspace_bytes of its own, in its
/// family's .cuh.
template <class Executor, class Args>
  requires detail::needs_no_workspace<Executor, Args>
std::size_t workspace_bytes(const Executor& /*executor*/, const Args& /*args*/) {
  return 0;
}

/// Makes the call that `args` belongs to: run(executor, adam_args<float>{...}) is adam_step(executor, {...}). It takes
/// every executor that the call takes, and sparse_conv_forward's epilogue as a third argument.
///
/// It is as general as a function can be, so that a `run` of your own is preferred to it wherever both fit.
template <class Executor, class Args, class... Epilogue>
  requires requires(const Executor& executor, const Args& args, const Epilogue&... epilogue) {
    call_for(detail::by_arguments{}, executor, args, epilogue...);
  }
static status run(const Executor& executor, const Args& args, const Epilogue&... epilogue) {
  return call_for(detail::by_arguments{}, executor, args, epilogue...);
}

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
