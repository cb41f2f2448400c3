// The causal convolution's forward pass with channels last, for sequences of any length.
//
// The first blocks are the heads: a thread has some channels of a sequence, and writes its first `Width` outputs, which
// need the initial state, and then the final state. Nothing else touches a state, so it can change in place. The other
// blocks take chunks of all the tokens, across the ends of sequences, so the grid does not depend on their lengths.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/run_filter.cuh>

namespace kernels::detail::recurrent_state {

struct forward_grids {
  causal_grid heads, chunks;
  int head_blocks, chunk_tokens;
  bool state_runs;  ///< whether an entry of a run's state is one aligned vector
};

template <int Width, int Run, bool Documents, class T, class Other>
KERNELS_DEVICE void forward_head(const causal_forward_problem<T, Other>& problem, int s, int c, bool state_runs) {
  const auto& in = problem.in;
  const sequence_head head(problem, s);
  const auto x = in.x.channel(c);
  const auto load_token = [&](std::int64_t t) { return load_channel_run<Run>(&x[head.tokens.begin + t]); };
  const int count = head.tokens.size();

  channel_run<T, Run> tokens[Width] = {};
#pragma unroll
  for (int t = 0; t < Width; ++t) {
    if (!head.padding && t < count) tokens[t] = load_token(t);
  }
  if (count > 0) {
    walk_filter<Width, Run, Documents> filter(in, c);
    if (head.reads_state) filter.load_state(in, head, c, 0, state_runs);
#pragma unroll
    for (int t = 0; t < Width; ++t) {
      if (t >= count) break;
      filter.push(tokens[t], Documents ? in.document(head.tokens.begin + t) : 0);
      float y[Run] = {};
      if (!head.padding) filter.output(in, y);
      store_channel_run(&problem.out.channel(c)[head.tokens.begin + t], y);
    }
  }

  head.each_kept(in, c, [&](std::int64_t position, std::int64_t target) {
    float entry[1][Run] = {};
    auto& values = entry[0];
    if (position >= in.history) {
      widen_run(load_token(window_token(position, in.history)), values);
    } else if (head.reads_state) {
      const std::int64_t source = head.state_index(in.pool, c, static_cast<int>(position));
      in.state_in.visit([&](const auto* states) {
        load_entries(states, [&](int) { return source; }, 1, static_cast<int>(in.pool.channel_step), state_runs, entry);
      });
    }
    problem.state_out.visit([&]<class State>(State* states) {
      if (state_runs) return store_channel_run(states + target, values);
#pragma unroll
      for (int i = 0; i < Run; ++i) states[target + i * in.pool.channel_step] = round_to<State>(values[i]);
    });
  });
}

/// The outputs that come after the head, which need no state: their whole window is new tokens.
template <int Width, int Run, bool Documents, class T, class Other>
KERNELS_DEVICE void forward_body(const causal_forward_problem<T, Other>& problem, int c, token_range tokens) {
  constexpr int batch = Run < causal_run ? 16 / Run : 16 / sizeof(T);
  const auto& in = problem.in;
  const auto x = in.x.channel(c);
  const auto out = problem.out.channel(c);
  const T* source = &x[tokens.begin];
  T* target = &out[tokens.begin];
  int left = tokens.size();
  channel_run<T, Run> before[Width - 1], next[batch];
  const auto load = [&] {
#pragma unroll
    for (int k = 0; k < batch; ++k, source += x.stride) {
      if (k < left) next[k] = load_channel_run<Run>(source);
    }
    left -= batch;
  };
#pragma unroll
  for (int j = 1; j < Width; ++j) before[j - 1] = load_channel_run<Run>(source - (Width - j) * x.stride);
  load();
  walk_filter<Width, Run, Documents> filter(in, c);
  const std::int32_t* documents = in.document_ids + tokens.begin;
  const bool has_documents = Documents && in.document_ids != nullptr;
#pragma unroll
  for (int j = 1; j < Width; ++j) filter.push(before[j - 1], has_documents ? documents[j - Width] : 0);
  // The next batch is in flight while this one is computed.
  for (; left > -batch; documents += batch) {  // NOLINT(bugprone-infinite-loop): load() lowers `left`
    const int count = left + batch;
    channel_run<T, Run> current[batch];
#pragma unroll
    for (int k = 0; k < batch; ++k) current[k] = next[k];
    load();
#pragma unroll
    for (int k = 0; k < batch; ++k, target += out.stride) {
      filter.push(current[k], has_documents && k < count ? documents[k] : 0);
      float y[Run];
      filter.output(in, y);
      if (k < count) store_channel_run(target, y);
    }
  }
}

template <int Width, int Run, bool Documents, class T, class Other>
static __global__ void __launch_bounds__(causal_threads, causal_resident(Width, Run))
    causal_forward_kernel(const __grid_constant__ causal_forward_problem<T, Other> problem,
                          const __grid_constant__ forward_grids grids) {
  const auto& in = problem.in;
  const int block = block_index() - grids.head_blocks;
  const causal_grid& grid = block < 0 ? grids.heads : grids.chunks;
  const auto own = grid.at<packs_rows(Width, Run, Documents)>(block < 0 ? block_index() : block, thread_index());
  const int c = own.run * Run;
  await_previous_kernel();
  if (c >= in.channels || own.row >= grid.rows) return;
  if (block < 0) return forward_head<Width, Run, Documents>(problem, static_cast<int>(own.row), c, grids.state_runs);
  const std::int64_t first = own.row * grids.chunk_tokens;
  in.sequences.each_within({first, first + grids.chunk_tokens}, [&](int s, token_range whole, token_range part) {
    part.begin = max(part.begin, whole.begin + Width);
    if (part.begin >= part.end) return;
    if (in.pool.has(problem.slot(s))) return forward_body<Width, Run, Documents>(problem, c, part);
    const float zeros[Run] = {};
    for (std::int64_t t = part.begin; t < part.end; ++t) store_channel_run(&problem.out.channel(c)[t], zeros);
  });
}

}  // namespace kernels::detail::recurrent_state
