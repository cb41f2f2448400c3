// Compiles a call for the `compiled_gpu` executor. The sources of kernels::compiled are made of this, and a .cu file of
// your own can add a mix of element types that the target lacks, or stand in for the target without CMake:
//
//   #include <kernels/adam.cuh>
//   #include <kernels/compiled.cuh>
//   KERNELS_COMPILE(kernels::adam_args<float, kernels::float16, kernels::bfloat16>);
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>

#include <kernels/detail/compiled_call.hpp>

/// Takes a call's type of arguments. Use it at file scope, once in a program for each such type.
#define KERNELS_COMPILE(...) \
  template struct ::kernels::detail::in_compiled_target<::kernels::detail::in_formats_t<__VA_ARGS__>>

namespace kernels::detail {

template <class Args>
status in_compiled_target<Args>::call(const gpu& executor, const Args& args) {
  return run(executor, args);
}

template <class Args>
std::size_t in_compiled_target<Args>::workspace(const gpu& executor, const Args& args) {
  return workspace_bytes(executor, args);
}

template <class Args>
std::size_t in_compiled_target<Args>::storage([[maybe_unused]] const gpu& executor, [[maybe_unused]] const Args& args) {
  if constexpr (requires { plan_bytes(executor, args); }) {
    return plan_bytes(executor, args);
  } else if constexpr (requires { table_bytes(executor, args); }) {
    return table_bytes(executor, args);
  } else {
    return 0;
  }
}

}  // namespace kernels::detail

#include <kernels/detail/restore_macros.hpp>
