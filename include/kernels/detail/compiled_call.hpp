// The boundary between code that a plain C++ compiler builds and the kernels in kernels::compiled.
#pragma once

#include <concepts>
#include <cstddef>

#include <kernels/core.hpp>
#include <kernels/detail/host/device_traits.hpp>
#include <kernels/run.hpp>

namespace kernels::detail {

/// Declared here, defined in compiled.cuh, and instantiated by the target's sources. The linker names it when a call
/// is missing from the target.
template <class Args>
struct KERNELS_PER_LIBRARY in_compiled_target {
  static status call(const gpu& executor, const Args& args);
  static std::size_t workspace(const gpu& executor, const Args& args);
  static std::size_t storage(const gpu& executor, const Args& args);
  static device_traits device(const gpu& executor);
};

/// The same arguments with each element type replaced by its format, so that __half and float16 share their code.
template <class Args>
struct in_formats {
  using type = Args;
};

template <template <class...> class Args, class... T>
struct in_formats<Args<T...>> {
  using type = Args<format_t<T>...>;
};

template <class Args>
using in_formats_t = typename in_formats<Args>::type;

/// Inline, so that an unoptimised build does not emit, and then fail to link, the calls that a file never makes.
template <class Args>
static inline status call_compiled(const std::same_as<compiled_gpu> auto& on, const Args& args) {
  using formats = in_formats_t<Args>;
  return in_compiled_target<formats>::call({on.stream, on.workspace}, bit_cast<formats>(args));
}

}  // namespace kernels::detail
