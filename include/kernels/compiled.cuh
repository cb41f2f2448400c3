// Compiles a call for the `compiled_gpu` executor. The sources of kernels::compiled are made of this, and a .cu file of
// your own can add a mix of element types that the target lacks, or stand in for the target without CMake:
//
//   #include <kernels/adam.cuh>
//   #include <kernels/compiled.cuh>
//   KERNELS_COMPILE(kernels::adam_args<float, kernels::float16, kernels::bfloat16>);
//
// A source that defines KERNELS_LEFT_OUT as a message needs only compiled.hpp. Its calls link, and fail with that.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>
#include <type_traits>

#include <kernels/detail/call_table.hpp>
#include <kernels/detail/compiled_call.hpp>

/// Takes a call's type of arguments. Use it at file scope, once in a program for each such type.
#define KERNELS_COMPILE(...) \
  template struct ::kernels::detail::in_compiled_target<::kernels::detail::in_formats_t<__VA_ARGS__>>

/// Compiles the calls of FAMILY, such as SPARSE_CONV, for each of the element types that follow `with_untyped`. That
/// says whether to compile the calls without a type too. Use it at file scope, once in a source file.
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types
#define KERNELS_COMPILE_FAMILY(FAMILY, with_untyped, ...)                   \
  namespace kernels::detail {                                               \
  template <bool Untyped, class... T>                                       \
  void compile_##FAMILY(keep_function keep) {                               \
    KERNELS_##FAMILY##_CALLS(KERNELS_KEEP, KERNELS_KEEP_TYPED)              \
  }                                                                         \
  template void compile_##FAMILY<with_untyped, __VA_ARGS__>(keep_function); \
  }
#define KERNELS_KEEP(name, arguments, workspace) \
  keep_calls(keep, std::conditional_t<Untyped, argument_list<arguments>, argument_list<>>{});
#define KERNELS_KEEP_TYPED(name, arguments, workspace, mixes) (keep_calls(keep, mixes<arguments, T>{}), ...);
// NOLINTEND(bugprone-macro-parentheses)

namespace kernels::detail {

#ifdef KERNELS_LEFT_OUT
template <class Args>
status in_compiled_target<Args>::call(const gpu& /*executor*/, const Args& /*args*/) {
  return {errc::unsupported, "", {KERNELS_LEFT_OUT}};
}

template <class Args>
std::size_t in_compiled_target<Args>::workspace(const gpu& /*executor*/, const Args& /*args*/) {
  return 0;
}

template <class Args>
std::size_t in_compiled_target<Args>::storage(const gpu& /*executor*/, const Args& /*args*/) {
  return 0;
}

template <class Args>
device_traits in_compiled_target<Args>::device(const gpu& /*executor*/) {
  return {};
}
#else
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
  } else if constexpr (requires { summing_parts(executor, args); }) {
    return summing_parts(executor, args);
  } else {
    return 0;
  }
}

template <class Args>
device_traits in_compiled_target<Args>::device(const gpu& executor) {
  return make_launcher(executor).device();
}
#endif

using keep_function = void (*)(...);

/// Handing a function's address to unknown code makes the compiler emit it. Unlike an explicit instantiation, this may
/// name one twice, as a list of mixes does for float.
template <class... Args>
void keep_calls([[maybe_unused]] keep_function keep, argument_list<Args...> /*calls*/) {
  (keep(&in_compiled_target<Args>::call, &in_compiled_target<Args>::workspace, &in_compiled_target<Args>::storage,
        &in_compiled_target<Args>::device),
   ...);
}

}  // namespace kernels::detail

#include <kernels/detail/restore_macros.hpp>
