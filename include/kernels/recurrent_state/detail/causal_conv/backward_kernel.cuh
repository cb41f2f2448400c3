// The causal convolution's backward pass. It recomputes the sums from the inputs.
//
// The first blocks give the initial states' gradients. The others take chunks of all the tokens: they write the
// inputs' gradients, and leave partial sums for the weights and the bias, which a second kernel adds in order.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/problem.cuh>

namespace kernels::detail::recurrent_state {

template <class T, class State>
struct causal_backward_problem {
  using compute = compute_t<T>;

  causal_inputs<T, State> in;
  token_parts<const T> d_out;
  token_parts<T> dx;
  bool wants_dx;
  const State* d_state_out;
  State* d_state_in;
  T *d_weight, *d_bias;
  compute* partial_sums;  ///< [chunks, width + 1, channels], the bias last; null if neither is wanted

  KERNELS_DEVICE compute* partial_sum(int chunk, int j, int c) const {
    return partial_sums + (std::int64_t{chunk} * (in.history + 2) + j) * in.channels + c;
  }

  /// What the final state adds to the gradient at a position of the window.
  KERNELS_DEVICE compute from_final_state(int s, int c, std::int64_t position, std::int64_t count) const {
    if (d_state_out == nullptr || position < count) return 0;
    return static_cast<compute>(to_compute(in.pool.channel(d_state_out, s, c)[position - count]));
  }
};

/// The gradients of one channel of one sequence, each from memory.
template <int Width, class T, class State>
struct channel_gradients {
  using compute = compute_t<T>;

  const causal_backward_problem<T, State>& problem;
  int s, c;
  token_range tokens;
  channel_window<Width, T, State> window = {problem.in, s, c, tokens.begin, s};

  KERNELS_DEVICE compute of_sum(std::int64_t t) const {
    return to_compute(problem.d_out.channel(c)[tokens.begin + t]) * problem.in.activation_slope(window.sum(t));
  }

  KERNELS_DEVICE compute of_window(std::int64_t position) const {
    const std::int64_t count = tokens.end - tokens.begin;
    compute total = problem.from_final_state(s, c, position, count);
    for (std::int64_t t = max(position - window.history(), std::int64_t{0}); t <= position && t < count; ++t) {
      total += window.weight(static_cast<int>(position - t)) * of_sum(t);
    }
    return total;
  }
};

template <class T, class State>
KERNELS_DEVICE void backward_chunk_of_any_width(const causal_backward_problem<T, State>& problem, int chunk,
                                                token_range range, int c) {
  const int history = problem.in.history;
  const auto each_token = [&](auto use) {
    problem.in.each_sequence(range, [&](int s, token_range whole, token_range part) {
      const channel_gradients<0, T, State> gradients = {problem, s, c, whole};
      for (std::int64_t t = part.begin; t < part.end; ++t) use(gradients, t, t - whole.begin);
    });
  };
  if (problem.wants_dx) {
    each_token([&](const auto& gradients, std::int64_t token, std::int64_t t) {
      problem.dx.channel(c)[token] = round_to<T>(gradients.of_window(history + t));
    });
  }
  for (int j = 0; problem.partial_sums != nullptr && j <= history + 1; ++j) {
    compute_t<T> total = 0;
    each_token([&](const auto& gradients, std::int64_t, std::int64_t t) {
      total += gradients.of_sum(t) * (j > history ? 1 : gradients.window[t + j]);
    });
    *problem.partial_sum(chunk, j, c) = total;
  }
}

/// Walks a run of channels through some tokens of a sequence. A token's gradient is complete Width - 1 tokens later,
/// so the walk goes that much further.
template <int Width, class T, class State>
KERNELS_DEVICE void backward_run(const causal_backward_problem<T, State>& problem, run_filter<Width, T>& filter,
                                 float (&sums)[Width + 1][causal_run], int s, int c, token_range whole,
                                 token_range part) {
  constexpr int history = Width - 1;
  constexpr int batch = 16 / sizeof(T);
  const auto& in = problem.in;
  const auto x = in.x.channel(c);
  const auto d_out = problem.d_out.channel(c);
  const auto dx = problem.dx.channel(c);
  const auto own = static_cast<int>(part.end - part.begin);
  const auto present = static_cast<int>(min(part.end + history, whole.end) - part.begin);
#pragma unroll
  for (int i = 0; i < causal_run; ++i) {
    const channel_window<Width, T, State> window(in, s, c + i, whole.begin, s);
#pragma unroll
    for (int h = 0; h < history; ++h) filter.window[h + 1][i] = window[part.begin - whole.begin + h];
  }

  float pending[Width][causal_run] = {};  // the gradients of the window's values so far
  const T* next_x = &x[part.begin];
  const T* next_d_out = &d_out[part.begin];
  T* next_dx = dx.data + (part.begin - history) * dx.stride;
  const auto shift = [&] {
#pragma unroll
    for (int e = 0; e < Width * causal_run; ++e)
      pending[e / causal_run][e % causal_run] =
          e / causal_run < history ? pending[min(e / causal_run + 1, history)][e % causal_run] : 0;
    next_dx += dx.stride;
  };
  const auto take = [&](int t, const channel_run<T>& token, const channel_run<T>& gradient, bool counts) {
    filter.push(token);
#pragma unroll
    for (int i = 0; i < causal_run; ++i) {
      const float dz = to_compute(gradient.get(i)) * in.activation_slope(filter.sum(i));
#pragma unroll
      for (int j = 0; j < Width; ++j) {
        pending[j][i] = fmaf(filter.weight[i][j], dz, pending[j][i]);
        if (counts) sums[j][i] = fmaf(filter.window[j][i], dz, sums[j][i]);
      }
      if (counts) sums[Width][i] += dz;
    }
    if (problem.wants_dx && t >= history) store_aligned<causal_run>(next_dx, round_pack<T>(pending[0]));
    shift();
  };
  for (int t = 0; t < present; t += batch) {
    channel_run<T> tokens[batch], gradients[batch];
#pragma unroll
    for (int k = 0; k < batch; ++k, next_x += x.stride, next_d_out += d_out.stride) {
      if (t + k >= present) continue;
      tokens[k] = load_aligned<causal_run>(next_x);
      gradients[k] = load_aligned<causal_run>(next_d_out);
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
  for (int t = present - history; problem.wants_dx && t < own; ++t, shift()) {
    if (t < 0) continue;
#pragma unroll
    for (int i = 0; i < causal_run; ++i) {
      pending[0][i] +=
          problem.from_final_state(s, c + i, part.begin - whole.begin + t + history, whole.end - whole.begin);
    }
    store_aligned<causal_run>(next_dx, round_pack<T>(pending[0]));
  }
}

template <int Width, class T, class State>
static __global__ void __launch_bounds__(causal_threads, causal_resident)
    causal_backward_kernel(const __grid_constant__ causal_backward_problem<T, State> problem, causal_grid heads,
                           causal_grid chunks, std::int64_t chunk_tokens) {
  const auto& in = problem.in;
  const int block = block_index() - static_cast<int>(heads.blocks());
  await_previous_kernel();
  if (block < 0) {
    const int s = heads.row(block_index());
    const int c = heads.column(block_index());
    if (c >= in.channels) return;
    const channel_gradients<Width, T, State> gradients = {problem, s, c, in.sequence(s)};
    for (int h = 0; h < in.history; ++h)
      in.pool.channel(problem.d_state_in, s, c)[h] = round_to<State>(in.has_state(s) ? gradients.of_window(h) : 0);
    return;
  }
  const int chunk = chunks.row(block);
  const int c = chunks.column(block) * (Width > 0 ? causal_run : 1);
  const token_range range = {chunk * chunk_tokens, (chunk + 1) * chunk_tokens};
  if (c >= in.channels) return;
  if constexpr (Width == 0) {
    backward_chunk_of_any_width(problem, chunk, range, c);
  } else {
    run_filter<Width, T> filter(in, c);
    float sums[Width + 1][causal_run] = {};
    in.each_sequence(range, [&](int s, token_range whole, token_range part) {
      backward_run(problem, filter, sums, s, c, whole, part);
    });
    if (problem.partial_sums == nullptr) return;
#pragma unroll
    for (int j = 0; j <= Width; ++j)
      store_aligned<causal_run>(problem.partial_sum(chunk, j, c), round_pack<float>(sums[j]));
  }
}

template <class T, class State>
static __global__ void __launch_bounds__(causal_threads)
    causal_finish_kernel(const __grid_constant__ causal_backward_problem<T, State> problem, causal_grid grid,
                         int chunks) {
  const int j = grid.row(block_index());
  const int c = grid.column(block_index());
  const int width = problem.in.history + 1;
  await_previous_kernel();
  if (c >= problem.in.channels) return;
  compute_t<T> total = 0;
#pragma unroll 16
  for (int chunk = 0; chunk < chunks; ++chunk) total += *problem.partial_sum(chunk, j, c);
  if (j < width && problem.d_weight != nullptr) problem.d_weight[std::int64_t{c} * width + j] = round_to<T>(total);
  if (j == width && problem.d_bias != nullptr) problem.d_bias[c] = round_to<T>(total);
}

}  // namespace kernels::detail::recurrent_state
