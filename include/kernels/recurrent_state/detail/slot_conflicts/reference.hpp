// `mark_slot_conflicts` on the CPU: it counts each slot's writers.
#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <map>

#include <kernels/recurrent_state/detail/reference.hpp>
#include <kernels/recurrent_state/detail/slot_conflicts/problem.hpp>

namespace kernels::detail::recurrent_state {

/// `args` describes the sequences.
template <class T, class State, class Args>
void mark_slot_conflicts(const slot_problem<T, State>& problem, const Args& args) {
  if (!problem.is_asked) return;
  const auto exists = [&](std::int64_t slot) { return slot >= 0 && slot < problem.slot_count; };
  const auto read_by = [&](std::int64_t s) { return entry_or(problem.slots, s, s); };
  const auto written_by = [&](std::int64_t s) { return entry_or(problem.write_slots, s, read_by(s)); };
  std::map<std::int64_t, std::int64_t> writers;
  for (std::int64_t s = 0; s < args.shape.sequences; ++s) {
    if (exists(read_by(s)) && exists(written_by(s))) ++writers[written_by(s)];
  }

  const auto spoil = []<class Element>(Element& value) {
    value = round_to<Element>(std::numeric_limits<double>::quiet_NaN());
  };
  for (std::int64_t s = 0; s < args.shape.sequences; ++s) {
    const std::int64_t read = read_by(s), written = written_by(s);
    const bool reads = problem.reads_what_it_writes && entry_or(problem.has_state, s, 1) != 0;
    const bool conflicts = writers[written] > 1 || (reads && read != written && writers[read] > 0);
    if (!exists(read) || !conflicts) continue;
    const reference_sequence tokens(args, s);
    for (int c = 0; c < problem.out.channels(); ++c) {
      for (std::int64_t t = 0; t < tokens.count; ++t) spoil(problem.out.channel(c, s, tokens.first)[t]);
    }
    if (!exists(written)) continue;
    std::for_each_n(problem.state.data + written * problem.state.pitch, problem.state.size, spoil);
    for (std::int64_t i = 0; i < problem.second_state.size; ++i)
      spoil(problem.second_state.data[written * problem.second_state.pitch + i]);
  }
}

}  // namespace kernels::detail::recurrent_state
