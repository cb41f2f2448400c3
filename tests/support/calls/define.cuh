// The bodies of gpu_entry. Include it after the family's .cuh, then instantiate gpu_entry for its arguments.
#pragma once

#include <support/calls.hpp>

namespace kernels::support {

template <class Args>
status gpu_entry<Args>::call(const gpu& executor, const Args& args) {
  return entry<Args>::call(executor, args);
}

template <class Args>
std::size_t gpu_entry<Args>::workspace(const gpu& executor, const Args& args) {
  return workspace_bytes(executor, args);
}

template <class Args>
std::size_t gpu_entry<Args>::storage([[maybe_unused]] const gpu& executor, [[maybe_unused]] const Args& args) {
  if constexpr (requires { entry<Args>::storage(executor, args); }) {
    return entry<Args>::storage(executor, args);
  } else {
    return 0;
  }
}

}  // namespace kernels::support
