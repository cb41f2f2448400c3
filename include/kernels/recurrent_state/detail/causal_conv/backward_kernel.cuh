// The causal convolution's backward pass with channels last. It recomputes the sums from the inputs.
//
// The first blocks give the initial states' gradients. The others take chunks of all the tokens: they write the
// inputs' gradients, and leave partial sums for the weights and the bias.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/run_filter.cuh>

namespace kernels::detail::recurrent_state {

/// Chunks of `size` tokens. Each `group` of them covers `group_tokens`, so its last may be shorter.
struct chunk_ranges {
  std::int64_t size, group_tokens;
  int group;

  KERNELS_DEVICE token_range operator[](int chunk) const {
    const std::int64_t begin = chunk / group * group_tokens + chunk % group * size;
    return {begin, min(begin + size, (chunk / group + 1) * group_tokens)};
  }
};

/// Only a sequence's first tokens reach its initial state.
template <int Width, class T, class Other>
KERNELS_DEVICE void backward_head(const causal_backward_problem<T, Other>& problem, int s, int c) {
  const auto& in = problem.in;
  const window_place place = problem.place(s, in.sequences[s]);
  const int count = place.tokens.size();
  float sums[Width - 1] = {};
  if (count > 0) {
    walk_filter<Width, 1, false> filter(in, c);
    filter.start_at(in, place, c, 0);
#pragma unroll
    for (int t = 0; t < Width - 1; ++t) {
      if (t >= min(count, in.history)) break;
      filter.push(load_channel_run<1>(&in.x.channel(c)[place.tokens.begin + t]));
      const float dz =
          to_compute(problem.d_out.channel(c)[place.tokens.begin + t]) * in.activation_derivative(filter.sum(0));
#pragma unroll
      for (int j = 0; t + j < Width - 1; ++j) {
        if (filter.uses(j)) sums[t + j] = fmaf(filter.weight[j][0], dz, sums[t + j]);
      }
    }
  }
  const int skipped = Width - 1 - in.history;
#pragma unroll
  for (int j = 0; j < Width - 1; ++j) {
    if (j >= skipped) problem.store_state_gradient(s, c, j - skipped, count, sums[j]);
  }
}

/// Walks a run of channels through some tokens of a sequence. A token's gradient is complete Width - 1 tokens later,
/// so the walk goes that much further.
template <int Width, int Run, bool Documents, class T, class Other>
KERNELS_DEVICE void backward_run(const causal_backward_problem<T, Other>& problem,
                                 walk_filter<Width, Run, Documents>& filter, float (&sums)[Width + 1][Run], int s,
                                 int c, token_range whole, token_range part) {
  constexpr int lag = Width - 1;
  constexpr int batch = Run == causal_run ? 16 / sizeof(T) : 8;
  const auto& in = problem.in;
  const auto x = in.x.channel(c);
  const auto d_out = problem.d_out.channel(c);
  const auto dx = problem.dx.channel(c);
  const int own = part.size();
  const auto present = static_cast<int>(min(part.end + lag, whole.end) - part.begin);
  filter.start_at(in, problem.place(s, whole), c, static_cast<int>(part.begin - whole.begin));

  float pending[Width][Run] = {};  // the gradients of the window's values so far
  const T* next_x = &x[part.begin];
  const T* next_d_out = &d_out[part.begin];
  T* next_dx = dx.data + (part.begin - lag) * dx.stride;
  const auto shift = [&] {
#pragma unroll
    for (int e = 0; e < Width * Run; ++e)
      pending[e / Run][e % Run] = e / Run < lag ? pending[min(e / Run + 1, lag)][e % Run] : 0;
    next_dx += dx.stride;
  };
  const auto take = [&](int t, const channel_run<T, Run>& token, const channel_run<T, Run>& gradient, bool counts) {
    filter.push(token, Documents ? in.document(part.begin + t) : 0);
#pragma unroll
    for (int i = 0; i < Run; ++i) {
      const float dz = to_compute(gradient.get(i)) * in.activation_derivative(filter.sum(i));
#pragma unroll
      for (int j = 0; j < Width; ++j) {
        if (filter.uses(j)) pending[j][i] = fmaf(filter.weight[j][i], dz, pending[j][i]);
        if (filter.uses(j) && counts) sums[j][i] = fmaf(filter.window[j][i], dz, sums[j][i]);
      }
      if (counts && !filter.is_padding()) sums[Width][i] += dz;
    }
    if (problem.wants_dx && t >= lag) store_channel_run(next_dx, pending[0]);
    shift();
  };
  for (int t = 0; t < present; t += batch) {
    channel_run<T, Run> tokens[batch], gradients[batch];
#pragma unroll
    for (int k = 0; k < batch; ++k, next_x += x.stride, next_d_out += d_out.stride) {
      if (t + k >= present) continue;
      tokens[k] = load_channel_run<Run>(next_x);
      gradients[k] = load_channel_run<Run>(next_d_out);
    }
    if (t + batch <= own) {
#pragma unroll
      for (int k = 0; k < batch; ++k) take(t + k, tokens[k], gradients[k], true);
    } else {
#pragma unroll
      for (int k = 0; k < batch; ++k) {
        if (t + k < present) take(t + k, tokens[k], gradients[k], t + k < own);
      }
    }
  }
  // The sequence's last tokens, which the final state reaches too.
#pragma unroll 1
  for (int t = present - lag; problem.wants_dx && t < own; ++t, shift()) {
    if (t < 0) continue;
#pragma unroll
    for (int i = 0; i < Run; ++i) {
      if (problem.d_state_out.exists())
        pending[0][i] += problem.from_final_state(s, c + i, part.begin - whole.begin + t + in.history, whole.size());
    }
    store_channel_run(next_dx, pending[0]);
  }
}

template <int Width, int Run, bool Documents, class T, class Other>
static __global__ void __launch_bounds__(causal_threads, causal_resident(Width, Run))
    causal_backward_kernel(const __grid_constant__ causal_backward_problem<T, Other> problem, causal_grid heads,
                           int head_blocks, causal_grid chunks, chunk_ranges ranges) {
  const auto& in = problem.in;
  await_previous_kernel();
  if (block_index() < head_blocks) {
    const auto own = heads.at<packs_rows(Width, Run, Documents)>(block_index(), thread_index());
    if (own.run < in.channels && own.row < heads.rows)
      backward_head<Width>(problem, static_cast<int>(own.row), own.run);
    return;
  }
  const auto own = chunks.at<packs_rows(Width, Run, Documents)>(block_index() - head_blocks, thread_index());
  const int c = own.run * Run;
  if (c >= in.channels || own.row >= chunks.rows) return;
  walk_filter<Width, Run, Documents> filter(in, c);
  float sums[Width + 1][Run] = {};
  in.sequences.each_within(ranges[static_cast<int>(own.row)], [&](int s, token_range whole, token_range part) {
    backward_run<Width, Run, Documents>(problem, filter, sums, s, c, whole, part);
  });
  if (problem.partial_sums == nullptr) return;
#pragma unroll
  for (int j = 0; j <= Width; ++j) {
    if (j >= filter.skipped) store_channel_run(problem.partial_sum(own.row, j - filter.skipped, c), sums[j]);
  }
}

}  // namespace kernels::detail::recurrent_state
