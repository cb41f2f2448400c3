// Which kernel serves a causal convolution, in either pass.
#pragma once

#include <type_traits>

#include <kernels/recurrent_state/detail/causal_conv/problem.cuh>
#include <kernels/recurrent_state/detail/causal_conv/tuning.hpp>

namespace kernels::detail::recurrent_state {

template <class First, class Second>
bool is_run_aligned(const either<First, Second>& array, int run) {
  return is_aligned(array.first, run * sizeof(First)) && is_aligned(array.second, run * sizeof(Second));
}

/// Whether the inputs, and the other sets of tokens, move in aligned runs of this many channels.
template <class T, class Other, class... Parts>
bool have_runs_of(int run, const causal_inputs<T, Other>& in, const Parts&... others) {
  return in.x.has_runs_of(run) && (others.has_runs_of(run) && ...) && is_run_aligned(in.weight, run) &&
         is_run_aligned(in.bias, run);
}

/// The kernels with the filter in registers take floats.
template <class T, class Other>
bool fits_registers(const causal_inputs<T, Other>& in) {
  return !is_double<T> && in.history < widest_in_registers;
}

/// Calls use.operator()<Width, Run, Documents>() for the kernel that walks down tokens whose channels are last. With
/// wide filters, a thread has registers for `WideRun` channels. The kernels for documents also serve without them.
template <int WideRun, class T, class Other, class Use, class... Parts>
static void with_walk(Use use, const causal_inputs<T, Other>& in, const Parts&... others) {
  const bool documents = in.document_ids != nullptr;
  if (in.history < width_step && have_runs_of(causal_run, in, others...)) {
    const bool fills_blocks = in.channels > causal_run * causal_threads / 2;
    if (fills_blocks && !documents) return use.template operator()<width_step, causal_run, false>();
    return use.template operator()<width_step, causal_run, true>();
  }
  if (in.history < width_step && !documents) {
    if (have_runs_of(2, in, others...)) return use.template operator()<width_step, 2, false>();
    return use.template operator()<width_step, 1, false>();
  }
  if (!documents && have_runs_of(WideRun, in, others...))
    return use.template operator()<widest_in_registers, WideRun, false>();
  use.template operator()<widest_in_registers, 1, true>();
}

/// The vectors of a line whose tokens are last, with one more if the lines do not all start on one.
template <class T>
int vectors_of_line(const token_parts<T>& parts, int tokens) {
  bool aligned = tokens % vector_elements<T> == 0;
  for (const auto& part : parts.of) {
    aligned = aligned && (part.dim == 0 || common_alignment({part.data}, {part.channel_stride, part.sequence_gap},
                                                            sizeof(T)) == vector_bytes);
  }
  return static_cast<int>(ceil_div(std::int64_t{tokens} + (aligned ? 0 : vector_elements<T> - 1), vector_elements<T>));
}

}  // namespace kernels::detail::recurrent_state
