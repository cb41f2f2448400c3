// The causal convolution of a token or so per sequence: a thread moves a run of channels of `Count` sequences, state
// and all, as vectors. It loads their first tokens together, and in a ragged batch any later ones in turn.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/run_filter.cuh>

namespace kernels::detail::recurrent_state {

/// A run's state of `Entries` values per channel, in as few vectors as its layout allows.
template <class State, int Entries, bool HistoryFirst>
struct run_state {
  static constexpr int n = !HistoryFirst && Entries % 2 == 0 ? 2 * causal_run : causal_run;
  static constexpr int count = Entries * causal_run / n;
  pack<State, n> vectors[count];

  /// Where entry h of channel i is among their elements.
  KERNELS_DEVICE static int place(int h, int i) { return HistoryFirst ? h * causal_run + i : i * Entries + h; }

  KERNELS_DEVICE void load(const State* first, const state_pool& pool) {
#pragma unroll
    for (int v = 0; v < count; ++v) vectors[v] = load_aligned<n>(first + v * (HistoryFirst ? pool.entry_step : n));
  }

  /// The state is the window but for its oldest place.
  KERNELS_DEVICE void fill(float (&window)[Entries + 1][causal_run]) const {
#pragma unroll
    for (int e = 0; e < Entries * causal_run; ++e) {
      const int at = place(e / causal_run, e % causal_run);
      window[e / causal_run + 1][e % causal_run] = static_cast<float>(to_compute(vectors[at / n].get(at % n)));
    }
  }

  KERNELS_DEVICE static void store(State* first, const state_pool& pool,
                                   const float (&window)[Entries + 1][causal_run]) {
    float kept[count][n];
#pragma unroll
    for (int e = 0; e < Entries * causal_run; ++e) {
      const int at = place(e / causal_run, e % causal_run);
      kept[at / n][at % n] = window[e / causal_run + 1][e % causal_run];
    }
#pragma unroll
    for (int v = 0; v < count; ++v) store_channel_run(first + v * (HistoryFirst ? pool.entry_step : n), kept[v]);
  }
};

/// The state's `Entries` are the history, or one more.
template <int Entries, int Count, bool HistoryFirst, bool Ragged, class State, class T, class Other>
static __global__ void __launch_bounds__(causal_threads, causal_resident(width_step, causal_run))
    causal_decode_kernel(const __grid_constant__ causal_forward_problem<T, Other> problem, causal_grid grid,
                         const State* state_in, State* state_out) {
  constexpr int prefetched = 8;
  const auto& in = problem.in;
  const auto place = grid.at<false>(block_index(), thread_index());
  const int c = place.run * causal_run;
  const int first = static_cast<int>(place.row) * Count;
  const auto x = in.x.channel(c);
  const auto out = problem.out.channel(c);
  const std::int64_t own = c * in.pool.channel_step;
  // The addresses are worked out, and the parameters fetched, while the previous kernel still runs.
  asm volatile("" ::"l"(&x[first]), "l"(&out[first]), "l"(state_in + own), "l"(state_out + own), "l"(in.weight.first),
               "l"(in.bias.second), "l"(in.has_initial_state), "l"(problem.slots), "l"(in.pool.pitch), "r"(in.history));
  await_previous_kernel();
  if (c >= in.channels) return;

  // The bounds of the sequences' tokens. Those past the last sequence are empty, and have no slot.
  int bounds[Count + 1], slots[Count], write_slots[Count];
#pragma unroll
  for (int k = 0; k <= Count; ++k) {
    const int s = min(first + k, in.sequences.count);
    bounds[k] = Ragged ? in.sequences.offsets[s] : s;
    if (k == Count) break;
    slots[k] = s < in.sequences.count ? problem.slot(s) : -1;
    write_slots[k] = s < in.sequences.count ? problem.write_slot(s, slots[k]) : -1;
  }
  run_state<State, Entries, HistoryFirst> states[Count] = {};
  channel_run<T, causal_run> tokens[Count] = {};
#pragma unroll
  for (int k = 0; k < Count; ++k) {
    if (in.pool.has(slots[k]) && state_in != nullptr && in.has_state(first + k))
      states[k].load(state_in + slots[k] * in.pool.pitch + own, in.pool);
  }
#pragma unroll
  for (int& bound : bounds) bound = Ragged ? min(max(bound, 0), in.sequences.tokens) : bound;
#pragma unroll
  for (int k = 0; k < Count; ++k) {
    if (in.pool.has(slots[k]) && bounds[k] < bounds[k + 1]) tokens[k] = load_aligned<causal_run>(&x[bounds[k]]);
  }
  run_filter<Entries, Entries + 1, causal_run> filter(in, c);

  const auto take_token = [&](int k, int t, bool exists) {
    filter.push(tokens[k]);
    float y[causal_run];
    filter.output(in, y);
#pragma unroll
    for (float& value : y) value = in.pool.has(slots[k]) ? value : 0;
    if (exists) store_channel_run(&out[t], y);
  };
  const auto take_sequences = [&](auto take_tokens) {
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      states[k].fill(filter.window);
      take_tokens(k);
      if (in.pool.has(slots[k]) && state_out != nullptr && in.pool.has(write_slots[k]))
        states[k].store(state_out + write_slots[k] * in.pool.pitch + own, in.pool, filter.window);
    }
  };
  bool single_tokens = true;
#pragma unroll
  for (int k = 0; k < Count; ++k) single_tokens = single_tokens && bounds[k + 1] == bounds[k] + 1;
  if (!Ragged || single_tokens)
    return take_sequences([&](int k) { take_token(k, bounds[k], Ragged || bounds[k] < bounds[k + 1]); });
  take_sequences([&](int k) {
#pragma unroll 1
    for (int t = bounds[k]; t < bounds[k + 1]; ++t) {
      take_token(k, t, true);
      if (!in.pool.has(slots[k]) || t + 1 == bounds[k + 1]) continue;
      tokens[k] = load_aligned<causal_run>(&x[t + 1]);
      if (bounds[k + 1] - t > prefetched) asm volatile("prefetch.global.L1 [%0];" ::"l"(&x[t + prefetched]));
    }
  });
}

}  // namespace kernels::detail::recurrent_state
