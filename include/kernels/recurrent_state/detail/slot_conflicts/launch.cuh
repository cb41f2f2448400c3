// `mark_slot_conflicts` on the GPU, after the call's other kernels. A block takes a sequence, and looks through the
// slots that the others write. Unless one is its own, it writes nothing.
#pragma once

#include <cmath>
#include <cstdint>

#include <kernels/recurrent_state/detail/sequences.cuh>
#include <kernels/recurrent_state/detail/slot_conflicts/problem.hpp>

namespace kernels::detail::recurrent_state {

inline constexpr int conflict_threads = 128;

template <class Element>
KERNELS_DEVICE void spoil_slot(const written_pool<Element>& pool, int slot) {
  for (std::int64_t i = thread_index(); i < pool.size; i += conflict_threads)
    pool.data[slot * pool.pitch + i] = round_to<Element>(NAN);
}

template <class T, class State>
static __global__ void __launch_bounds__(conflict_threads)
    slot_conflicts_kernel(const __grid_constant__ slot_problem<T, State> problem, sequence_list sequences) {
  await_previous_kernel();
  // Each gives -1 for none.
  const auto in_pool = [&](int slot) { return slot >= 0 && slot < problem.slot_count ? slot : -1; };
  const auto slot_of = [&](int s) { return in_pool(problem.slots != nullptr ? problem.slots[s] : s); };
  const auto written_by = [&](int s) {
    const int slot = slot_of(s);
    return slot >= 0 && problem.write_slots != nullptr ? in_pool(problem.write_slots[s]) : slot;
  };
  const int s = block_index();
  const bool reads = problem.reads_what_it_writes && (problem.has_state == nullptr || problem.has_state[s] != 0);
  const int read = reads ? slot_of(s) : -1, written = written_by(s);
  bool conflicts = false;
  for (std::int64_t other = thread_index(); other < sequences.count; other += conflict_threads) {
    const int slot = written_by(static_cast<int>(other));
    conflicts = conflicts || (other != s && slot >= 0 && (slot == read || slot == written));
  }
  if (__syncthreads_or(conflicts ? 1 : 0) == 0) return;

  const token_range tokens = sequences[s];
  for (int c = thread_index(); c < problem.out.channels(); c += conflict_threads) {
    for (int t = 0; t < tokens.size(); ++t) problem.out.channel(c, s, tokens.begin)[t] = round_to<T>(NAN);
  }
  if (written < 0) return;
  spoil_slot(problem.state, written);
  spoil_slot(problem.second_state, written);
}

template <class T, class State>
static void launch_slot_conflicts(launcher& launch, const slot_problem<T, State>& problem,
                                  const sequence_list& sequences) {
  if (problem.is_asked && sequences.count > 1)
    launch(slot_conflicts_kernel<T, State>, {sequences.count, conflict_threads}, problem, sequences);
}

}  // namespace kernels::detail::recurrent_state
