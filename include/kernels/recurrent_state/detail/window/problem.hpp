// The state update as the gpu and cpu executors see it: a plain transpose of the bulk of the tokens, and for each
// channel the ends of its window. One thread has both ends, which is what makes a state safe to update in place.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/format.hpp>
#include <kernels/recurrent_state/detail/parts.hpp>

namespace kernels::detail::recurrent_state {

/// Forward, tokens are read and windows written. Backward, the reverse, and the states are those of the gradients.
template <class T, bool Forward>
struct window_problem {
  using token = std::conditional_t<Forward, const T, T>;
  using entry = std::conditional_t<Forward, T, const T>;

  token_parts<token> parts;
  entry* windows;
  const T* read_state;
  T* written_state;
  std::int64_t sequences, tokens, history, channels;
  std::int64_t bulk;  ///< the first tokens, which no state reaches; 0 if they are too few to be worth a transpose

  window_problem(const recurrent_state_shape& shape, token_parts<token> token_arrays, entry* window_array,
                 const T* from, T* to)
      : parts(token_arrays),
        windows(window_array),
        read_state(from),
        written_state(to),
        sequences(shape.sequences),
        tokens(shape.tokens),
        history(shape.history),
        channels(channel_count(shape)),
        bulk(tokens - history < 8 ? 0 : tokens - history) {}

  [[nodiscard]] KERNELS_HOST_DEVICE entry* window(std::int64_t s, int c) const {
    return windows + (s * channels + c) * (history + tokens);
  }

  /// Whether it is a step of decoding in which every array moves in aligned runs of this many channels.
  [[nodiscard]] bool is_one_token_in_runs_of(int size) const {
    const auto aligned = [&](const T* data) { return is_aligned(data, size * sizeof(T)); };
    return tokens == 1 && history >= 1 && history <= 3 && parts.has_runs_of(size) && aligned(windows) &&
           aligned(read_state) && aligned(written_state);
  }

  /// Everything of one channel but its bulk.
  KERNELS_HOST_DEVICE void finish_ends(std::int64_t s, int c) const {
    entry* own = window(s, c);
    const std::int64_t state = (s * channels + c) * history;
    const auto token_at = [&](std::int64_t t) -> token& { return parts.channel(c)[s * tokens + t]; };
    if constexpr (Forward) {
      // Ascending, an entry of the state is read before it is overwritten.
      const auto move = [&](std::int64_t position, T value) {
        own[position] = value;
        if (position >= tokens) written_state[state + position - tokens] = value;
      };
      for (std::int64_t h = 0; h < history; ++h) move(h, read_state[state + h]);
      for (std::int64_t t = bulk; t < tokens; ++t) move(history + t, token_at(t));
    } else {
      const auto gradient = [&](std::int64_t position) {
        if (read_state == nullptr || position < tokens) return own[position];
        return round_to<T>(to_compute(own[position]) + to_compute(read_state[state + position - tokens]));
      };
      for (std::int64_t t = bulk; t < tokens; ++t) token_at(t) = gradient(history + t);
      for (std::int64_t h = history - 1; h >= 0; --h) written_state[state + h] = gradient(h);
    }
  }
};

template <class T>
window_problem<format_t<T>, true> problem_of(const recurrent_state_forward_args<T>& args) {
  return {args.shape, parts_of(args.shape, as_format(args.q), as_format(args.k), as_format(args.v), args.strides),
          as_format(args.conv_x), as_format(args.state_in), as_format(args.state_out)};
}

template <class T>
window_problem<format_t<T>, false> problem_of(const recurrent_state_backward_args<T>& args) {
  return {args.shape, parts_of(args.shape, as_format(args.d_q), as_format(args.d_k), as_format(args.d_v), args.strides),
          as_format(args.d_conv_x), as_format(args.d_state_out), as_format(args.d_state_in)};
}

/// Tiles of `channels` x `tokens` that cover the bulk. None straddles two parts, and tokens vary fastest.
struct bulk_tiling {
  int channels, tokens;
  int first_tile[4] = {};  ///< of each part, across
  std::int64_t down;

  struct tile {
    std::int64_t sequence, token;
    int part, column, channels, tokens;
  };

  /// They cover `slack` more tokens than there are, and are as short as their number allows, in multiples of `granule`.
  template <class Problem>
  bulk_tiling(const Problem& problem, int tile_channels, int most_tokens, int granule, int slack = 0)
      : channels(tile_channels),
        tokens(most_tokens),
        down(problem.bulk > 0 ? ceil_div(problem.bulk + slack, most_tokens) : 0) {
    if (down > 0) tokens = static_cast<int>(round_up(ceil_div(problem.bulk + slack, down), granule));
    for (int i = 0; i < 3; ++i) first_tile[i + 1] = first_tile[i] + ceil_div(problem.parts.of[i].dim, channels);
  }

  [[nodiscard]] std::int64_t count(std::int64_t sequences) const { return sequences * down * first_tile[3]; }

  template <class Problem, class Index>
  KERNELS_HOST_DEVICE tile at(const Problem& problem, Index index) const {
    const Index strip = index / static_cast<Index>(down);
    const auto across = static_cast<int>(strip % first_tile[3]);
    const int part = across < first_tile[1] ? 0 : across < first_tile[2] ? 1 : 2;
    const int column = (across - first_tile[part]) * channels;
    const std::int64_t token = std::int64_t{index % static_cast<Index>(down)} * tokens;
    const int columns_left = problem.parts.of[part].dim - column;
    return {strip / first_tile[3],
            token,
            part,
            column,
            columns_left < channels ? columns_left : channels,
            problem.bulk - token < tokens ? static_cast<int>(problem.bulk - token) : tokens};
  }
};

}  // namespace kernels::detail::recurrent_state
