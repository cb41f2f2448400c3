// Every call on the GPU, from code that a plain C++ compiler builds. Link the CMake target kernels::compiled, which
// holds the kernels. What each call computes is documented in its family's header.
//
// A call that the target does not hold fails to link, with an undefined `in_compiled_target<its arguments>`. Add its
// type to KERNELS_COMPILED_TYPES or its family to KERNELS_COMPILED_FAMILIES, or see compiled.cuh.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>

#include <kernels/detail/compiled_call.hpp>
#include <kernels/kernels.hpp>
#include <kernels/sparse_conv/detail/halo/gains.hpp>

namespace kernels {

/// `gpu`, for calls that were compiled beforehand. It runs the same kernels, and the two can share plans and tables.
/// Only an epilogue of your own needs `gpu`.
struct compiled_gpu {
  CUstream_st* stream = nullptr;  ///< a cudaStream_t
  buffer workspace = {};          ///< at least workspace_bytes(executor, args); its contents do not matter
};

// These give the sizes that they give for `gpu`.

template <detail::takes_gpu_workspace Args>
static std::size_t workspace_bytes(const compiled_gpu& executor, const Args& args) {
  using formats = detail::in_formats_t<Args>;
  return detail::in_compiled_target<formats>::workspace({executor.stream}, detail::bit_cast<formats>(args));
}

static inline std::size_t plan_bytes(const compiled_gpu& executor, const sparse_conv_plan_args& args) {
  return detail::in_compiled_target<sparse_conv_plan_args>::storage({executor.stream}, args);
}

static inline bool halos_repay(const compiled_gpu& executor, const halos_repay_args& args) {
  return detail::sparse_conv::halos_repay_on(
      detail::in_compiled_target<sparse_conv_plan_args>::device({executor.stream}), args);
}

static inline std::size_t table_bytes(const compiled_gpu& executor, const coordinate_table_args& args) {
  return detail::in_compiled_target<coordinate_table_args>::storage({executor.stream}, args);
}

template <element T>
static std::size_t summing_parts(const compiled_gpu& executor, const summing_conv_args<T>& args) {
  using formats = detail::in_formats_t<summing_conv_args<T>>;
  return detail::in_compiled_target<formats>::storage({executor.stream}, detail::bit_cast<formats>(args));
}

// Each call of the families, with the name and the template arguments that it has for `gpu`.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types
#define KERNELS_ON_COMPILED(name, arguments, ...)                                  \
  static inline status name(const compiled_gpu& executor, const arguments& args) { \
    return detail::call_compiled(executor, args);                                  \
  }
#define KERNELS_TYPED_ON_COMPILED(name, arguments, ...)                           \
  template <element... T>                                                         \
  static status name(const compiled_gpu& executor, const arguments<T...>& args) { \
    return detail::call_compiled(executor, args);                                 \
  }
// NOLINTEND(bugprone-macro-parentheses)

KERNELS_ADAM_CALLS(KERNELS_ON_COMPILED, KERNELS_TYPED_ON_COMPILED)
KERNELS_DYT_CALLS(KERNELS_ON_COMPILED, KERNELS_TYPED_ON_COMPILED)
KERNELS_NEIGHBOR_MAP_CALLS(KERNELS_ON_COMPILED, KERNELS_TYPED_ON_COMPILED)
KERNELS_RECURRENT_STATE_CALLS(KERNELS_ON_COMPILED, KERNELS_TYPED_ON_COMPILED)
KERNELS_SPARSE_CONV_CALLS(KERNELS_ON_COMPILED, KERNELS_TYPED_ON_COMPILED)
KERNELS_SPARSE_NORM_CALLS(KERNELS_ON_COMPILED, KERNELS_TYPED_ON_COMPILED)
#undef KERNELS_ON_COMPILED
#undef KERNELS_TYPED_ON_COMPILED

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
