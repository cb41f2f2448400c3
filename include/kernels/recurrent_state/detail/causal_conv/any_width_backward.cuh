// The backward pass for any width, type and layout. A block takes a chunk of all the tokens, for some channels. It
// recomputes the sums, keeps their gradients in shared memory, and from those writes the tokens' gradients and leaves
// partial sums for the weights and the bias. A second kernel serves the sequences that have no tokens.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/window_strip.cuh>

namespace kernels::detail::recurrent_state {

/// The positions whose gradients a tile of `tokens` sums finds. The rest of it is its overlap with the next.
KERNELS_HOST_DEVICE constexpr int own_positions(int tokens, int history) {
  return history < tokens / 2 ? tokens - history : tokens / 2;
}

/// A block's view of the backward pass: `lanes` channels, a power of two, by as many strips as it has threads for.
template <class T, class Other>
struct backward_tile {
  using compute = compute_t<T>;
  using value = tagged<compute>;
  using strip = window_strip<T, Other>;
  static constexpr int padded_size = tile_threads * (strip_tokens + 1);  // a gap after each strip spreads the banks

  const causal_backward_problem<T, Other>& problem;
  compute (&sum_gradients)[padded_size];
  compute (&shares)[strip_tokens][tile_threads];
  int lanes, lane, c;
  bool exists;  ///< whether c is a channel; if not, the thread repeats another's work and stores nothing
  std::int64_t chunk;

  KERNELS_DEVICE int tokens() const { return (tile_threads >> (__ffs(lanes) - 1)) * strip_tokens; }
  KERNELS_DEVICE int first() const { return (thread_index() >> (__ffs(lanes) - 1)) * strip_tokens; }
  KERNELS_DEVICE compute& cell(unsigned t) const { return sum_gradients[(t + t / strip_tokens) * lanes + lane]; }

  /// Adds the threads' shares, in a fixed order, to `count` partial sums from the `first_sum`-th on.
  KERNELS_DEVICE void add_to_partial_sums(int first_sum, int count, compute (&own)[strip_tokens]) const {
    for (int distance = warp_size / 2; distance >= lanes; distance /= 2) {
#pragma unroll
      for (compute& share : own) share += __shfl_xor_sync(all_lanes, share, distance);
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < strip_tokens; ++j) shares[j][thread_index()] = own[j];
    __syncthreads();
    for (int j = first() / strip_tokens; j < count && exists; j += tokens() / strip_tokens) {
      compute* partial_sum = problem.partial_sum(chunk, first_sum + j, c);
      const compute before = *partial_sum;
      compute total = 0;
      for (int other = lane; other < tile_threads; other += max(lanes, warp_size)) total += shares[j][other];
      *partial_sum = before + total;
    }
  }

  /// `dz` are the gradients of the strip's sums, of which the first `own` are this tile's to count.
  KERNELS_DEVICE void add_weight_gradients(const strip& sums, value (&dz)[strip_tokens], int own) const {
    constexpr int matches_none = INT32_MIN;
    const int width = problem.in.history + 1;
    compute of_bias[strip_tokens] = {};
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i) {
      if (i >= own || dz[i].document < 0) dz[i] = value{0, matches_none};
      of_bias[0] += dz[i].value;
    }
    // The bias's sum follows the last tap's, and goes with it if their group has room.
    if (width % strip_tokens == 0) add_to_partial_sums(width, 1, of_bias);
    slide<value>(
        width, [&](int k, auto& values) { sums.fill(k, values); },
        [&](int tap, const value(&values)[2 * strip_tokens]) {
          compute of_taps[strip_tokens] = {};
#pragma unroll
          for (int e = 0; e < strip_tokens * strip_tokens; ++e) {
            const int j = e % strip_tokens, i = e / strip_tokens;
            if (dz[i].document == values[j + i].document) of_taps[j] += dz[i].value * values[j + i].value;
          }
#pragma unroll
          for (int j = 1; j < strip_tokens; ++j) of_taps[j] = tap + j == width ? of_bias[0] : of_taps[j];
          add_to_partial_sums(tap, min(width + 1 - tap, strip_tokens), of_taps);
        });
  }

  /// The gradients of `own` positions of a window, from `begin` on. They come from the sums that many and `history`
  /// more, which a very wide filter takes in several rounds.
  KERNELS_DEVICE void take(const channel_window<T, Other>& window, std::int64_t begin, int own) const {
    const auto& in = problem.in;
    const window_place& place = window.place;
    const strip positions = {window, begin + first()};
    value found[strip_tokens];
    positions.tag(positions.first, found);
    for (int round = 0; round < own + in.history; round += tokens()) {
      const strip sums = {window, positions.first - in.history + round};
      const auto d_out = problem.d_out.channel(c, place.s, place.tokens.begin);
      value dz[strip_tokens];
      if (round + first() < own + in.history) sums.add_up(dz);
      __syncthreads();
#pragma unroll
      for (int i = 0; i < strip_tokens; ++i) {
        if (dz[i].document >= 0)
          dz[i].value = to_compute(d_out[sums.first + i]) * in.activation_derivative(dz[i].value);
        cell(first() + i) = dz[i].value;
      }
      __syncthreads();
      if (round == 0 && problem.partial_sums != nullptr) add_weight_gradients(sums, dz, own - first());
      if (first() >= own) continue;
      positions.template add_products<true>(found, [&](int k, value(&values)[strip_tokens]) {
        const int t = first() + k - round;
        positions.tag(positions.first + k, values);
#pragma unroll
        for (int i = 0; i < strip_tokens; ++i) values[i].value = t >= 0 && t < tokens() ? cell(t + i) : 0;
      });
    }
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i) {
      if (exists && first() + i < own) store(place, positions.first + i, found[i].value);
    }
  }

  KERNELS_DEVICE void store(const window_place& place, std::int64_t position, compute from_sums) const {
    const int count = place.tokens.size();
    if (position < problem.in.history) {
      problem.store_state_gradient(place.s, c, static_cast<int>(position), count, from_sums);
    } else if (problem.wants_dx) {
      problem.dx.channel(c, place.s, place.tokens.begin)[window_token(position, problem.in.history)] =
          round_to<T>(from_sums + problem.from_final_state(place.s, c, position, count));
    }
  }
};

/// A block takes a chunk of all the tokens, and with a sequence's first token its initial state.
template <class T, class Other>
static __global__ void __launch_bounds__(tile_threads, 2)
    any_width_backward_kernel(const __grid_constant__ causal_backward_problem<T, Other> problem, int lanes,
                              std::int64_t chunk_tokens) {
  using tile_type = backward_tile<T, Other>;
  __shared__ compute_t<T> sum_gradients[tile_type::padded_size], shares[strip_tokens][tile_threads];
  const auto& in = problem.in;
  const int across = ceil_div(in.channels, lanes);
  const int lane = thread_index() % lanes;
  const int c = block_index() % across * lanes + lane;
  const tile_type tile = {problem, sum_gradients,           shares,          lanes,
                          lane,    min(c, in.channels - 1), c < in.channels, block_index() / across};
  await_previous_kernel();
  if (problem.partial_sums != nullptr && thread_index() < lanes && tile.exists) {
    for (int j = 0; j <= in.history + 1; ++j) *problem.partial_sum(tile.chunk, j, c) = 0;
  }
  const int most = own_positions(tile.tokens(), in.history);
  const token_range chunk = {tile.chunk * chunk_tokens, (tile.chunk + 1) * chunk_tokens};
  in.sequences.each_within(chunk, [&](int s, token_range whole, token_range part) {
    const window_place place = problem.place(s, whole);
    const std::int64_t end = part.end - whole.begin + in.history;
    const bool with_state = part.begin == whole.begin && problem.d_state_in.exists();
    for (std::int64_t begin = with_state ? 0 : end - part.size(); begin < end; begin += most)
      tile.take({in, place, tile.c}, begin, static_cast<int>(min(end - begin, std::int64_t{most})));
  });
}

/// A sequence without tokens is in no chunk. Its state's gradient passes through.
template <class T, class Other>
static __global__ void empty_sequences_kernel(const __grid_constant__ causal_backward_problem<T, Other> problem) {
  const auto& in = problem.in;
  const std::int64_t s = grid_thread_index() / in.channels;
  await_previous_kernel();
  if (s >= in.sequences.count || in.sequences[static_cast<int>(s)].size() > 0) return;
  for (int h = 0; h < in.history; ++h)
    problem.store_state_gradient(static_cast<int>(s), static_cast<int>(grid_thread_index() - s * in.channels), h, 0, 0);
}

}  // namespace kernels::detail::recurrent_state
