// The causal convolution of one token per sequence: a thread moves a run of channels of `Count` sequences, state and
// all, as vectors.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/forward_kernel.cuh>

namespace kernels::detail::recurrent_state {

/// A run's state is `History` vectors in either layout; this is where entry h of channel i is among their elements.
template <int History, bool HistoryFirst>
KERNELS_DEVICE constexpr int state_element(int h, int i) {
  return HistoryFirst ? h * causal_run + i : i * History + h;
}

template <int Width, int Count, bool HistoryFirst, class T, class State>
static __global__ void __launch_bounds__(causal_threads)
    causal_decode_kernel(const __grid_constant__ causal_forward_problem<T, State> problem, causal_grid grid) {
  constexpr int history = Width - 1;
  const auto& in = problem.in;
  const int c = grid.column(block_index()) * causal_run;
  const int first = grid.row(block_index()) * Count;
  const auto x = in.x.channel(c);
  const auto out = problem.out.channel(c);
  const std::int64_t own = c * in.pool.channel_step;
  const std::int64_t vector_step = HistoryFirst ? in.pool.entry_step : causal_run;
  // The addresses are worked out, and the parameters fetched, while the previous kernel still runs.
  launch_next_kernel();
  asm volatile("" ::"l"(&x[first]), "l"(&out[first]), "l"(in.state_in + own), "l"(problem.state_out + own),
               "l"(in.weight), "l"(problem.slots), "l"(in.pool.pitch));
  await_previous_kernel();
  if (c >= in.channels) return;

  int write_slots[Count];
  bool live[Count];
  channel_run<T> tokens[Count] = {};
  channel_run<State> states[Count][history] = {};
#pragma unroll
  for (int k = 0; k < Count; ++k) {
    const int s = min(first + k, in.sequences - 1);
    const int slot = problem.slot(s);
    write_slots[k] = problem.write_slot(s, slot);
    live[k] = first + k < in.sequences && in.pool.has(slot);
    if (live[k]) tokens[k] = load_aligned<causal_run>(&x[s]);
    if (!live[k] || in.state_in == nullptr || !in.has_state(s)) continue;
#pragma unroll
    for (int h = 0; h < history; ++h)
      states[k][h] = load_aligned<causal_run>(in.state_in + slot * in.pool.pitch + own + h * vector_step);
  }
  run_filter<Width, T> filter(in, c);

#pragma unroll
  for (int k = 0; k < Count; ++k) {
    float kept[history][causal_run];
#pragma unroll
    for (int e = 0; e < history * causal_run; ++e) {
      const int at = state_element<history, HistoryFirst>(e / causal_run, e % causal_run);
      filter.window[e / causal_run + 1][e % causal_run] =
          static_cast<float>(to_compute(states[k][at / causal_run].get(at % causal_run)));
    }
    filter.push(tokens[k]);
    if (first + k < in.sequences)
      store_aligned<causal_run>(&out[first + k], live[k] ? filter.output(in) : channel_run<T>{});
    if (!live[k] || problem.state_out == nullptr || !in.pool.has(write_slots[k])) continue;
#pragma unroll
    for (int e = 0; e < history * causal_run; ++e) {
      const int at = state_element<history, HistoryFirst>(e / causal_run, e % causal_run);
      kept[at / causal_run][at % causal_run] = filter.window[e / causal_run + 1][e % causal_run];
    }
#pragma unroll
    for (int h = 0; h < history; ++h) {
      store_aligned<causal_run>(problem.state_out + write_slots[k] * in.pool.pitch + own + h * vector_step,
                                round_pack<State>(kept[h]));
    }
  }
}

}  // namespace kernels::detail::recurrent_state
