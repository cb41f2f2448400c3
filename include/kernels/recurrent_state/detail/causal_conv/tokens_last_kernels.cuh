// The causal convolution with tokens last, from a state of zeros. A thread takes vectors of one channel's tokens.
//
// A line of tokens may start anywhere, so its vectors are counted from the aligned address before the line that is
// written. A line that is read usually has the same misalignment; if not, it moves element by element.
#pragma once

#include <cstdint>

#include <kernels/detail/device/element_line.cuh>
#include <kernels/detail/device/reduce.cuh>
#include <kernels/recurrent_state/detail/causal_conv/run_filter.cuh>

namespace kernels::detail::recurrent_state {

/// Tokens are counted in int, and a little past the end of a line.
inline constexpr int longest_line = 1 << 30;

inline constexpr int vectors_per_thread = 4;  // in the forward pass

/// The launch bound of the backward pass.
KERNELS_HOST_DEVICE constexpr int line_resident(int width) { return width > width_step ? 5 : 7; }

template <int Width>
using line_filter = walk_filter<Width, 1, false>;

/// The vectors before its own that a window reaches into.
template <int Width, class T>
inline constexpr int halo_vectors = (Width - 2) / vector_elements<T> + 1;

/// A vector of tokens, after those that its windows reach into.
template <int Width, class T>
struct vector_with_halo {
  static constexpr int n = vector_elements<T>, halo = halo_vectors<Width, T>;
  pack<T, n> vectors[halo + 1];

  KERNELS_DEVICE void load(const element_line<const T>& x, int t) {
#pragma unroll
    for (int v = 0; v <= halo; ++v) vectors[v] = x.load(t + (v - halo) * n);
  }

  /// Calls use(i) with the filter's window at each token i of the vector.
  template <class Use>
  KERNELS_DEVICE void each_window(line_filter<Width>& filter, Use use) const {
#pragma unroll
    for (int e = halo * n - (Width - 1); e < (halo + 1) * n; ++e) {
      filter.push(single<T>{vectors[e / n].get(e % n)});
      if (e >= halo * n) use(e - halo * n);
    }
  }
};

/// A line is shared among `teams` of `lanes` threads, a power of two.
template <int Width, class T, class Other>
static __global__ void __launch_bounds__(causal_threads)
    tokens_last_forward_kernel(const __grid_constant__ causal_forward_problem<T, Other> problem, int lane_bits,
                               unsigned teams, unsigned teams_of_sequence, unsigned blocks_of_sequence) {
  const auto& in = problem.in;
  const auto s = static_cast<int>(blockIdx.x / blocks_of_sequence);
  const unsigned team = blockIdx.x % blocks_of_sequence * (causal_threads >> lane_bits) + (threadIdx.x >> lane_bits);
  const auto c = static_cast<int>(team / teams);
  const auto first =
      static_cast<int>((team % teams * vectors_per_thread << lane_bits) + threadIdx.x % (1U << lane_bits));
  await_previous_kernel();
  if (team >= teams_of_sequence) return;
  const std::int64_t first_token = std::int64_t{s} * in.sequences.tokens;
  const bool padding = !in.pool.has(problem.slot(s));
  const element_line<const T> x = {in.x.channel(c, s, first_token).data, padding ? 0 : in.sequences.tokens};
  const element_line<T> out = {problem.out.channel(c, s, first_token).data, in.sequences.tokens};
  if (out.first_of(first) >= out.count) return;

  vector_with_halo<Width, T> held[vectors_per_thread];
#pragma unroll
  for (int k = 0; k < vectors_per_thread; ++k) held[k].load(x, out.first_of(first + (k << lane_bits)));
  line_filter<Width> filter(in, c);
#pragma unroll
  for (int k = 0; k < vectors_per_thread; ++k) {
    const int t = out.first_of(first + (k << lane_bits));
    if (t >= out.count) break;
    float y[vector_elements<T>] = {};
    if (!padding) held[k].each_window(filter, [&](int i) { y[i] = in.activate(filter.sum(0)); });
    out.store(t, y);
  }
}

/// A warp takes a chunk of one channel's vectors, across the ends of the sequences, which have `vectors` each. A
/// token's gradient needs those of the next sums, so the last lanes only work for the others.
template <int Width, class T, class Other>
static __global__ void __launch_bounds__(causal_threads, line_resident(Width))
    tokens_last_backward_kernel(const __grid_constant__ causal_backward_problem<T, Other> problem, int vectors,
                                int chunks, std::int64_t chunk_vectors) {
  constexpr int n = vector_elements<T>, step = warp_size - halo_vectors<Width, T>;
  const auto& in = problem.in;
  const std::int64_t warp = grid_thread_index() / warp_size;
  const std::int64_t chunk = warp % chunks;
  await_previous_kernel();
  if (warp / chunks >= in.channels) return;
  const auto c = static_cast<int>(warp / chunks);
  line_filter<Width> filter(in, c);
  float sums[Width + 1] = {};
  auto s = static_cast<int>(min((chunk * chunk_vectors + lane_index()) / vectors, std::int64_t{in.sequences.count}));
  auto v = static_cast<int>((chunk * chunk_vectors + lane_index()) % vectors);
  element_line<const T> x, d_out;
  element_line<T> dx;
  const auto enter_sequence = [&] {
    const int count = s < in.sequences.count ? in.sequences.tokens : 0;
    x = element_line<const T>{in.x.channel(c, s, std::int64_t{s} * count).data, count};
    d_out = element_line<const T>{problem.d_out.channel(c, s, std::int64_t{s} * count).data, count};
    dx = element_line<T>{problem.dx.channel(c, s, std::int64_t{s} * count).data, count};
  };
  enter_sequence();
  for (std::int64_t left = chunk_vectors; left > 0; left -= step, v += step) {
    if (v >= vectors) {
      s += min(v / vectors, in.sequences.count - s);
      v %= vectors;
      enter_sequence();
    }
    const int t = problem.wants_dx ? dx.first_of(v) : x.first_of(v);
    const bool is_own = lane_index() < step && lane_index() < left;
    vector_with_halo<Width, T> held;
    held.load(x, t);
    const auto gradients = d_out.load(t);
    const unsigned present = x.mask_at(t);

    float dz[n + Width - 1];
    held.each_window(filter, [&](int i) {
      const bool exists = (present >> i & 1U) != 0;
      dz[i] = exists ? to_compute(gradients.get(i)) * in.activation_derivative(filter.sum(0)) : 0;
      if (!is_own || !exists) return;
#pragma unroll
      for (int j = 0; j < Width; ++j) sums[j] = fmaf(filter.window[j][0], dz[i], sums[j]);
      sums[Width] += dz[i];
    });
#pragma unroll
    for (int i = n; i < n + Width - 1; ++i) {
      const float later = __shfl_down_sync(all_lanes, dz[i % n], i / n);
      dz[i] = v + i / n < vectors ? later : 0;
    }
    float found[n] = {};
#pragma unroll
    for (int e = 0; e < n * Width; ++e) {
      const int i = e % n, j = e / n;
      if (filter.uses(j)) found[i] = fmaf(filter.weight[j][0], dz[i + Width - 1 - j], found[i]);
    }
    if (is_own && problem.wants_dx) dx.store(t, found);
  }
#pragma unroll
  for (int j = 0; j <= Width; ++j) {
    const float total = warp_sum(sums[j]);
    if (j >= filter.skipped && lane_index() == 0 && problem.partial_sums != nullptr)
      *problem.partial_sum(chunk, j - filter.skipped, c) = total;
  }
}

}  // namespace kernels::detail::recurrent_state
