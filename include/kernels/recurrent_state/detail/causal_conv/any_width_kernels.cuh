// The causal convolution for any width, type and layout, in time that is linear in the width. A thread has a strip of
// one channel's tokens, and slides the window past them, so that each value it loads serves them all.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/recurrent_state/detail/causal_conv/problem.cuh>

namespace kernels::detail::recurrent_state {

/// A warp has no more channels than this where it can: each costs its loads of the weights a cycle of the cache.
inline constexpr int strip_lanes = 8;

inline constexpr int strip_tokens = 8, tile_threads = 256;

/// A value with its token's document. A negative one never counts, so it also marks what is outside the sequence.
template <class Value>
struct tagged {
  Value value = 0;
  int document = -1;
};

/// Goes through `taps` in groups of a strip's length. fill(k, values) gives that many values from the k-th on. Calls
/// use(the group's first tap, values), where its tap j of the strip's token i meets values[j + i].
template <class Value, class Fill, class Use>
KERNELS_DEVICE void slide(int taps, Fill fill, Use use) {
  Value values[2 * strip_tokens], fresh[strip_tokens];
#pragma unroll 1
  for (int first = -strip_tokens; first < taps; first += strip_tokens) {
    fill(first + strip_tokens, fresh);
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i) {
      values[i] = values[strip_tokens + i];
      values[strip_tokens + i] = fresh[i];
    }
    if (first >= 0) use(first, values);
  }
}

template <class T, class Other>
struct window_strip {
  using compute = compute_t<T>;
  using value = tagged<compute>;

  const channel_window<T, Other>& window;
  std::int64_t first;  ///< its first token, which may be outside the sequence

  /// The documents of the strip's length of positions from `position` on.
  KERNELS_DEVICE void tag(std::int64_t position, value (&values)[strip_tokens]) const {
    const unsigned inside = mask_of(position, 0);
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i) values[i].document = (inside >> i & 1U) != 0 ? 0 : -1;
    if (window.in.document_ids == nullptr) return;
    const unsigned tokens = mask_of(position, window.in.history);
    const std::int32_t* ids =
        window.in.document_ids + window.place.tokens.begin + window_token(position, window.in.history);
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i) {
      if ((tokens >> i & 1U) != 0) values[i].document = max(ids[i], -1);
    }
  }

  KERNELS_DEVICE void fill(int k, value (&values)[strip_tokens]) const {
    const std::int64_t position = first + k;
    const unsigned tokens = mask_of(position, window.in.history);
    const T* source = &window.x[window_token(position, window.in.history)];
    T loaded[strip_tokens] = {};
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i, source += window.x.stride) {
      if ((tokens >> i & 1U) != 0) loaded[i] = *source;
    }
    tag(position, values);
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i) values[i].value = to_compute(loaded[i]);
    if (!window.place.reads_state || position >= window.in.history) return;
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i) {
      if (position + i >= 0 && position + i < window.in.history) values[i].value = window[position + i];
    }
  }

  /// Adds to each sum the products of the taps and the values that `source` gives. With `Reversed`, the last tap is
  /// first.
  template <bool Reversed, class Fill>
  KERNELS_DEVICE void add_products(value (&sums)[strip_tokens], Fill source) const {
    const int width = window.in.history + 1;
    slide<value>(width, source, [&](int tap, const value(&values)[2 * strip_tokens]) {
      compute weights[strip_tokens];
      window.in.weight.visit([&]<class W>(const W* all) {
        W loaded[strip_tokens] = {};
        all += std::int64_t{window.c} * width + (Reversed ? width - 1 - tap : tap);
#pragma unroll
        for (int j = 0; j < strip_tokens; ++j) {
          if (tap + j < width) loaded[j] = all[Reversed ? -j : j];
        }
#pragma unroll
        for (int j = 0; j < strip_tokens; ++j) weights[j] = to_compute(loaded[j]);
      });
#pragma unroll
      for (int j = 0; j < strip_tokens; ++j) {
        if (tap + j >= width) break;
#pragma unroll
        for (int i = 0; i < strip_tokens; ++i) {
          if (sums[i].document == values[j + i].document)
            sums[i].value = rounded::multiply_add(weights[j], values[j + i].value, sums[i].value);
        }
      }
    });
#pragma unroll
    for (value& sum : sums) sum.value = sum.document >= 0 ? sum.value : 0;
  }

  /// The sums of the strip's tokens. Padding gets 0.
  KERNELS_DEVICE void add_up(value (&sums)[strip_tokens]) const {
    const compute bias = window.in.bias.value_or(window.c, 0);
    tag(first + window.in.history, sums);
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i) sums[i] = value{bias, first + i >= 0 ? sums[i].document : -1};
    add_products<false>(sums, [&](int k, auto& values) { fill(k, values); });
  }

 private:
  /// Which of the positions from `position` on are from `least` to the end of the window.
  KERNELS_DEVICE unsigned mask_of(std::int64_t position, int least) const {
    const auto clamped = [&](std::int64_t limit) {
      return static_cast<int>(min(max(limit - position, std::int64_t{0}), std::int64_t{strip_tokens}));
    };
    return mask_between<strip_tokens>(clamped(least),
                                      clamped(std::int64_t{window.in.history} + window.place.tokens.size()));
  }
};

/// Writes the outputs alone. A warp has `lanes` channels, a power of two, of adjacent strips; there are `across` such
/// groups of channels, and `down` of strips. Neighbouring warps are neighbours in memory, in either layout.
template <class T, class Other>
static __global__ void __launch_bounds__(tile_threads, 3)
    any_width_forward_kernel(const __grid_constant__ causal_forward_problem<T, Other> problem, int lanes, int across,
                             std::int64_t down, int tokens_of_strip, bool tokens_last) {
  const auto& in = problem.in;
  const std::int64_t warp = grid_thread_index() / warp_size;
  const std::int64_t outer = warp / (tokens_last ? down : across);
  const std::int64_t inner = warp - outer * (tokens_last ? down : across);
  const int lane_bits = __ffs(lanes) - 1;
  const std::int64_t strip = (tokens_last ? inner : outer) * (warp_size >> lane_bits) + (lane_index() >> lane_bits);
  const int c = static_cast<int>(tokens_last ? outer : inner) * lanes + (lane_index() & (lanes - 1));
  await_previous_kernel();
  if (warp >= across * down || c >= in.channels) return;
  const token_range own = {strip * tokens_of_strip, (strip + 1) * tokens_of_strip};
  in.sequences.each_within(own, [&](int s, token_range whole, token_range part) {
    const sequence_head head(problem, s);
    const channel_window<T, Other> window = {in, head, c};
    tagged<compute_t<T>> sums[strip_tokens];
    if (!head.padding) window_strip<T, Other>{window, part.begin - whole.begin}.add_up(sums);
    const auto out = problem.out.channel(c, s, part.begin);
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i) {
      if (i < part.size()) out[i] = round_to<T>(in.activate(sums[i].value));
    }
  });
}

/// Follows a kernel that writes no state. With `redoes_outputs`, that one took the state for zeros.
template <class T, class Other>
static __global__ void causal_state_kernel(const __grid_constant__ causal_forward_problem<T, Other> problem,
                                           bool redoes_outputs) {
  const auto& in = problem.in;
  const std::int64_t s = grid_thread_index() / in.channels;
  const auto c = static_cast<int>(grid_thread_index() - s * in.channels);
  await_previous_kernel();
  if (s >= in.sequences.count) return;
  const sequence_head head(problem, static_cast<int>(s));
  const channel_window<T, Other> window = {in, head, c};
  for (int t = 0; redoes_outputs && head.reads_state && t < min(head.tokens.size(), in.history); ++t)
    problem.out.channel(c, s, head.tokens.begin)[t] = round_to<T>(in.activate(window.sum(t)));
  head.each_kept(in, c,
                 [&](std::int64_t position, std::int64_t target) { problem.state_out.set(target, window[position]); });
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
        if (dz[i].document >= 0) dz[i].value = to_compute(d_out[sums.first + i]) * in.activation_slope(dz[i].value);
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
  const int most = max(tile.tokens() - in.history, tile.tokens() / 2);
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
