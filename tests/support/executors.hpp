// The executors of tests and benchmarks. Their GPU is compiled_gpu, so their own sources are plain C++.
#pragma once

#include <cstddef>
#include <stdexcept>
#include <type_traits>

#include <kernels/compiled.hpp>
#include <support/device.hpp>

#if !KERNELS_HAVE_CUDA
// Without nvcc there is no kernels::compiled. GPU tests still link, so that they are counted as skipped.
namespace kernels::detail {

template <class Args>
status in_compiled_target<Args>::call(const gpu&, const Args&) {
  throw std::runtime_error(support::missing_gpu());
}

template <class Args>
std::size_t in_compiled_target<Args>::workspace(const gpu&, const Args&) {
  throw std::runtime_error(support::missing_gpu());
}

template <class Args>
std::size_t in_compiled_target<Args>::storage(const gpu&, const Args&) {
  throw std::runtime_error(support::missing_gpu());
}

template <class Args>
device_traits in_compiled_target<Args>::device(const gpu&) {
  throw std::runtime_error(support::missing_gpu());
}

}  // namespace kernels::detail
#endif

namespace kernels::support {

template <class Executor>
inline constexpr bool is_gpu = std::is_same_v<Executor, compiled_gpu>;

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
