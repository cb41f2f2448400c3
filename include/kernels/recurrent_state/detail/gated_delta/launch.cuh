// gated_delta_step on the GPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/recurrent_state/detail/gated_delta/step_kernel.cuh>
#include <kernels/recurrent_state/detail/other_tokens.cuh>
#include <kernels/recurrent_state/detail/slot_conflicts/launch.cuh>

namespace kernels {
namespace detail::recurrent_state {

/// Whether it has the published models' sizes, and the convolution can move vectors.
template <class T, class State>
bool is_usual_step(const delta_problem<T, State>& problem) {
  const auto has_runs = [](const void* data, std::int64_t stride) {
    return common_alignment({data}, {stride}, sizeof(T)) == vector_bytes;
  };
  return problem.keys == usual_head && problem.values == usual_head && problem.conv_weight.first != nullptr &&
         problem.history == usual_width - 1 && problem.older_entries <= 1 && has_runs(problem.conv_weight.first, 0) &&
         has_runs(problem.conv_state, problem.pool.pitch) &&
         std::all_of(problem.parts, problem.parts + 3,
                     [&](const auto& part) { return has_runs(part.data, part.stride); });
}

/// A state whose lines are not whole vectors takes the kernel for the largest heads.
template <bool KeysFirst, class T, class State>
static void launch_delta(launcher& launch, const delta_problem<T, State>& problem, const gated_delta_shape& shape) {
  const auto start = [&]<int Keys, bool Whole, step_form Form = step_form::any>() {
    using unit = state_unit<compute_t<T>, State, Keys, KeysFirst, Whole>;
    const auto kernel = gated_delta_kernel<T, State, unit, Form>;
    thread_local cluster_limit limit;
    const delta_partition partition(shape, unit::values, launch.device(),
                                    launch.fitting_cluster(kernel, unit::block_threads, limit),
                                    problem.most_drafts == 0);
    launch(kernel,
           {.blocks = shape.sequences * shape.key_heads * partition.blocks(),
            .threads = unit::block_threads,
            .cluster_blocks = partition.blocks()},
           problem, partition);
  };
  if (common_alignment({problem.state}, {problem.pitch, KeysFirst ? problem.values : problem.keys}, sizeof(State)) <
      vector_bytes)
    return start.template operator()<largest_head, false>();
  if (problem.keys > usual_head) return start.template operator()<largest_head, true>();
  if constexpr (!is_double<T>) {
    const bool one_token =
        problem.sequences.offsets == nullptr && problem.sequences.tokens == 1 && problem.most_drafts == 0;
    if (is_usual_step(problem) && one_token)
      return start.template operator()<usual_head, true, step_form::usual_token>();
    if (is_usual_step(problem)) return start.template operator()<usual_head, true, step_form::usual>();
  }
  start.template operator()<usual_head, true>();
}

}  // namespace detail::recurrent_state

template <element T, element State = compute_t<T>>
static status gated_delta_step(const gpu& executor, const gated_delta_args<T, State>& args) {
  using namespace detail;
  using namespace detail::recurrent_state;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  const delta_problem<format_t<T>, format_t<State>> problem(args, convolution_of(args));
  args.state_format.layout == delta_state_layout::keys_first ? launch_delta<true>(launch, problem, args.shape)
                                                             : launch_delta<false>(launch, problem, args.shape);
  launch_zero_tokens(launch, args, outputs_of(args));
  launch_slot_conflicts(launch, slots_of(args), sequence_list(args));
  return launch.result(check.call());
}

}  // namespace kernels
