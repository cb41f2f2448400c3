// Every call of the library under one name, chosen by its arguments' type, from plain C++.
//
// A family's header under calls/ specialises `entry`; its .cu files instantiate `gpu_entry`.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <type_traits>

#include <kernels/core.hpp>
#include <support/device.hpp>

namespace kernels::support {

/// Has `call(executor, args)`, and `storage(executor, args)` if the call builds something.
template <class Args>
struct entry;

template <class Args>
struct gpu_entry {
  static status call(const gpu& executor, const Args& args);
  static std::size_t workspace(const gpu& executor, const Args& args);
  static std::size_t storage(const gpu& executor, const Args& args);
};

template <class Executor>
inline constexpr bool is_gpu = std::is_same_v<Executor, gpu>;

template <class Executor, class Args>
struct cpu_entry {
  static status call(const Executor& executor, const Args& args) { return entry<Args>::call(executor, args); }
  static std::size_t workspace(const Executor& executor, const Args& args) { return workspace_bytes(executor, args); }
  static std::size_t storage(const Executor& executor, const Args& args) {
    return entry<Args>::storage(executor, args);
  }
};

template <class Args>
struct missing_entry {
  static status call(const gpu&, const Args&) { throw std::runtime_error(missing_gpu()); }
  static std::size_t workspace(const gpu&, const Args&) { throw std::runtime_error(missing_gpu()); }
  static std::size_t storage(const gpu&, const Args&) { throw std::runtime_error(missing_gpu()); }
};

template <class Executor, class Args>
using entry_for = std::conditional_t<!is_gpu<Executor>, cpu_entry<Executor, Args>,
                                     std::conditional_t<KERNELS_HAVE_CUDA != 0, gpu_entry<Args>, missing_entry<Args>>>;

template <class Executor, class Args>
status call(const Executor& executor, const Args& args) {
  return entry_for<Executor, Args>::call(executor, args);
}

template <class Executor, class Args>
std::size_t workspace_for(const Args& args) {
  return entry_for<Executor, Args>::workspace({}, args);
}

template <class Executor, class Args>
std::size_t storage_for(const Args& args) {
  return entry_for<Executor, Args>::storage({}, args);
}

template <class Executor>
Executor make_executor([[maybe_unused]] buffer workspace) {
  if constexpr (is_gpu<Executor>) {
    return {stream(), workspace};
  } else {
    return {};
  }
}

inline void throw_on_failure(const status& outcome) {
  if (!outcome.ok()) throw std::runtime_error(outcome.message());
}

}  // namespace kernels::support
