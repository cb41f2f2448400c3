// One name for every call. Each family's header includes this one. Needs no CUDA Toolkit.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <concepts>

#include <kernels/core.hpp>

namespace kernels {

struct compiled_gpu;

namespace detail {

template <class T>
concept executor =
    std::same_as<T, gpu> || std::same_as<T, compiled_gpu> || std::same_as<T, cpu_reference> || std::same_as<T, cpu>;

/// The first parameter of each `call_for` in FAMILY/detail/calls.hpp. It makes lookup find them, though they are
/// declared after `run`.
struct by_arguments {};

}  // namespace detail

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
