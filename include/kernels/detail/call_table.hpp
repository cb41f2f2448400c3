// What a row of a family's table of calls, in FAMILY/detail/calls.hpp, gives to its call.
//
// A table is a macro that takes the names of two others, and has a row for each call:
//
//   CALL(name, its arguments, workspace)                  a call without an element type
//   TYPED_CALL(name, its arguments, workspace, mixes)     a call whose arguments are a template
//
// `workspace` is uses_workspace if the family's .cuh has a workspace_bytes for the call, and else no_workspace. `mixes`
// is one of the aliases below. The preprocessor is the table's only reader. It makes from it kernels::run and the
// default of workspace_bytes here, the calls on `compiled_gpu` in compiled.hpp, and their kernels in compiled.cuh.
#pragma once

#include <type_traits>

#include <kernels/run.hpp>

namespace kernels::detail {

using uses_workspace = std::true_type;
using no_workspace = std::false_type;

template <class... Args>
struct argument_list {};

// The forms of a call that kernels::compiled holds for the element type T.

template <template <class...> class Args, class T>
using one_type = argument_list<Args<T>>;

/// Also with float parameters, gradients or states beside a 16-bit T.
template <template <class...> class Args, class T>
using or_with_float = argument_list<Args<T>, Args<T, compute_t<T>>>;

}  // namespace kernels::detail

// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names and types
#define KERNELS_REGISTER(name, arguments, workspace)      \
  workspace workspace_of(by_arguments, const arguments&); \
  static status call_for(by_arguments, const executor auto& on, const arguments& args) { return name(on, args); }

#define KERNELS_REGISTER_TYPED(name, arguments, workspace, ...)                                \
  template <class... T>                                                                        \
  workspace workspace_of(by_arguments, const arguments<T...>&);                                \
  template <class... T>                                                                        \
  static status call_for(by_arguments, const executor auto& on, const arguments<T...>& args) { \
    return name(on, args);                                                                     \
  }
// NOLINTEND(bugprone-macro-parentheses)
