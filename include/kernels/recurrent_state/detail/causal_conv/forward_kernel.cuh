// The causal convolution's forward pass, for sequences of any length.
//
// The first blocks are the heads: a thread has some channels of a sequence, and writes its first outputs, which
// need the initial state, and then the final state. Nothing else touches a state, so it can change in place. The other
// blocks take chunks of all the tokens, across the ends of sequences, so the grid does not depend on their lengths.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/problem.cuh>

namespace kernels::detail::recurrent_state {

template <class T, class State>
struct causal_forward_problem {
  causal_inputs<T, State> in;
  token_parts<T> out;
  State* state_out;
  const std::int32_t *slots, *write_slots, *draft_tokens, *accepted_tokens;
  bool state_runs;  ///< whether every slot of both pools starts on a whole run

  KERNELS_DEVICE int slot(int s) const { return slots != nullptr ? slots[s] : s; }
  KERNELS_DEVICE int write_slot(int s, int read_slot) const {
    return write_slots != nullptr ? write_slots[s] : read_slot;
  }
};

/// The tokens that a head takes: at least the history, and in the fast kernels a whole step of speculative decoding.
KERNELS_HOST_DEVICE constexpr int head_tokens(int width, int history) { return width > 0 ? 4 : history; }

/// What a head needs to know of its sequence.
struct sequence_head {
  std::int64_t first_token;
  int count, slot, write_slot, accepted, drafts;
  bool padding, writes_state;

  template <class Problem>
  KERNELS_DEVICE sequence_head(const Problem& problem, int s)
      : slot(problem.slot(s)), write_slot(problem.write_slot(s, slot)) {
    const token_range tokens = problem.in.sequence(s);
    const auto room = static_cast<int>(problem.in.pool.length) - problem.in.history;
    const auto clamped = [&](const std::int32_t* array, int most) {
      return array != nullptr ? min(max(array[s], 0), most) : 0;
    };
    first_token = tokens.begin;
    count = static_cast<int>(tokens.end - tokens.begin);
    accepted = clamped(problem.accepted_tokens, room);
    drafts = clamped(problem.draft_tokens, min(room, count));
    padding = !problem.in.pool.has(slot);
    writes_state = !padding && problem.state_out != nullptr && problem.in.pool.has(write_slot);
  }
};

/// It writes the state in ascending order, so that an entry is read before it is overwritten.
template <class T, class State>
KERNELS_DEVICE void forward_head_of_any_width(const causal_forward_problem<T, State>& problem, int s, int c) {
  const auto& in = problem.in;
  const sequence_head head(problem, s);
  const channel_window<0, T, State> window(in, s, c, head.first_token, head.slot, head.accepted);
  for (int t = 0; t < min(head.count, in.history); ++t) {
    problem.out.channel(c)[head.first_token + t] = head.padding ? T{} : round_to<T>(in.activate(window.sum(t)));
  }
  for (int h = 0; head.writes_state && h < in.history + head.drafts; ++h) {
    in.pool.channel(problem.state_out, head.write_slot, c)[h] =
        round_to<State>(window[std::int64_t{head.count} - head.drafts + h]);
  }
}

template <int Width, class T, class State>
KERNELS_DEVICE void forward_head(const causal_forward_problem<T, State>& problem, int s, int c) {
  constexpr int history = Width - 1;
  constexpr int batch = head_tokens(Width, history);
  const auto& in = problem.in;
  const sequence_head head(problem, s);
  const auto x = in.x.channel(c);
  const bool has_state = !head.padding && in.state_in != nullptr && in.has_state(s);
  const bool vectors = problem.state_runs && in.pool.channel_step == 1 && in.pool.entry_step > 1;
  const auto load_token = [&](std::int64_t t) { return load_aligned<causal_run>(&x[head.first_token + t]); };
  const auto load_entry = [&](int h) {
    channel_run<State> values = {};
    const State* entry = &in.pool.channel(in.state_in, head.slot, c)[head.accepted + h];
    if (has_state && vectors) values = load_aligned<causal_run>(entry);
#pragma unroll
    for (int i = 0; i < causal_run; ++i) {
      if (has_state && !vectors) values.set(i, entry[i * in.pool.channel_step]);
    }
    return values;
  };

  channel_run<State> entries[history];
  channel_run<T> tokens[batch] = {};
#pragma unroll
  for (int t = 0; t < batch; ++t) {
    if (!head.padding && t < head.count) tokens[t] = load_token(t);
  }
#pragma unroll
  for (int h = 0; h < history; ++h) entries[h] = load_entry(h);
  if (head.count > 0) {
    run_filter<Width, T> filter(in, c);
#pragma unroll
    for (int h = 0; h < history; ++h) filter.push(entries[h]);
#pragma unroll
    for (int t = 0; t < batch; ++t) {
      if (t >= head.count) break;
      filter.push(tokens[t]);
      store_aligned<causal_run>(&problem.out.channel(c)[head.first_token + t],
                                head.padding ? channel_run<T>{} : filter.output(in));
    }
  }

#pragma unroll 1
  for (int h = 0; head.writes_state && h < history + head.drafts; ++h) {
    const std::int64_t position = std::int64_t{head.count} - head.drafts + h;
    channel_run<State> values = entries[0];
#pragma unroll
    for (int k = 1; k < history; ++k) {
      if (k == position) values = entries[k];
    }
    if (position >= history) {
      const channel_run<T> token = load_token(window_token(position, history));
#pragma unroll
      for (int i = 0; i < causal_run; ++i) values.set(i, round_to<State>(to_compute(token.get(i))));
    }
    State* entry = &in.pool.channel(problem.state_out, head.write_slot, c)[h];
    if (vectors) store_aligned<causal_run>(entry, values);
#pragma unroll
    for (int i = 0; i < causal_run; ++i) {
      if (!vectors) entry[i * in.pool.channel_step] = values.get(i);
    }
  }
}

/// The outputs that come after the head, which need no state: their whole window is new tokens.
template <int Width, class T, class State>
KERNELS_DEVICE void forward_body(const causal_forward_problem<T, State>& problem, int c, token_range tokens,
                                 bool padding) {
  const auto& in = problem.in;
  const auto x = in.x.channel(c);
  const auto out = problem.out.channel(c);
  if constexpr (Width == 0) {
    const channel_window<0, T, State> window(in, 0, c, 0, 0);
    for (std::int64_t t = tokens.begin; t < tokens.end; ++t)
      out[t] = padding ? T{} : round_to<T>(in.activate(window.sum(t)));
  } else if (padding) {
    for (std::int64_t t = tokens.begin; t < tokens.end; ++t) store_aligned<causal_run>(&out[t], {});
  } else {
    constexpr int batch = 16 / sizeof(T);
    const T* source = &x[tokens.begin];
    T* target = &out[tokens.begin];
    int left = static_cast<int>(tokens.end - tokens.begin);
    channel_run<T> before[Width - 1], next[batch];
    const auto load = [&] {
#pragma unroll
      for (int k = 0; k < batch; ++k, source += x.stride) {
        if (k < left) next[k] = load_aligned<causal_run>(source);
      }
      left -= batch;
    };
#pragma unroll
    for (int j = 1; j < Width; ++j) before[j - 1] = load_aligned<causal_run>(source - (Width - j) * x.stride);
    load();
    run_filter<Width, T> filter(in, c);
#pragma unroll
    for (int j = 1; j < Width; ++j) filter.push(before[j - 1]);
    // The next batch is in flight while this one is computed.
    while (left > -batch) {  // NOLINT(bugprone-infinite-loop): load() counts it down
      const int count = left + batch;
      channel_run<T> current[batch];
#pragma unroll
      for (int k = 0; k < batch; ++k) current[k] = next[k];
      load();
#pragma unroll
      for (int k = 0; k < batch; ++k, target += out.stride) {
        filter.push(current[k]);
        const channel_run<T> result = filter.output(in);
        if (k < count) store_aligned<causal_run>(target, result);
      }
    }
  }
}

template <int Width, class T, class State>
static __global__ void __launch_bounds__(causal_threads, causal_resident)
    causal_forward_kernel(const __grid_constant__ causal_forward_problem<T, State> problem, causal_grid heads,
                          causal_grid chunks, int chunk_tokens) {
  const auto& in = problem.in;
  const int block = block_index() - static_cast<int>(heads.blocks());
  const int c = (block < 0 ? heads.column(block_index()) : chunks.column(block)) * (Width > 0 ? causal_run : 1);
  await_previous_kernel();
  if (c >= in.channels) return;
  if (block < 0) {
    if constexpr (Width > 0) {
      forward_head<Width>(problem, heads.row(block_index()), c);
    } else {
      forward_head_of_any_width(problem, heads.row(block_index()), c);
    }
    return;
  }
  const std::int64_t first = std::int64_t{chunks.row(block)} * chunk_tokens;
  in.each_sequence({first, first + chunk_tokens}, [&](int s, token_range whole, token_range part) {
    part.begin = max(part.begin, whole.begin + head_tokens(Width, in.history));
    if (part.begin < part.end) forward_body<Width>(problem, c, part, !in.pool.has(problem.slot(s)));
  });
}

}  // namespace kernels::detail::recurrent_state
