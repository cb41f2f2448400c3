// What the causal convolution's kernels share: sequences, the one order of summation, and runs of four channels.
//
// `Width` is the filter's width in the fast kernels, which take runs of channels, and 0 in those for any width and
// alignment, which take single channels.
#pragma once

#include <cstdint>

#include <kernels/detail/device/activation.cuh>
#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/device/rounded.hpp>
#include <kernels/detail/format.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/recurrent_state/detail/causal_conv/tuning.hpp>
#include <kernels/recurrent_state/detail/causal_conv/validate.hpp>

namespace kernels::detail::recurrent_state {

struct token_range {
  std::int64_t begin, end;
};

template <class T, class State>
struct causal_inputs {
  using compute = compute_t<T>;

  token_parts<const T> x;
  const T *weight, *bias;
  const std::int32_t* offsets;
  const State* state_in;
  const std::uint8_t* has_initial_state;
  state_pool pool;
  std::int64_t tokens;  ///< in all
  int sequences, tokens_each, history, channels;
  bool silu;

  KERNELS_DEVICE token_range sequence(int s) const {
    if (offsets == nullptr) return {std::int64_t{s} * tokens_each, std::int64_t{s + 1} * tokens_each};
    const int begin = min(max(offsets[s], 0), tokens_each);
    return {begin, min(max(offsets[s + 1], begin), tokens_each)};
  }

  /// Calls use(s, the sequence, its tokens within `chunk`) for each sequence that has some.
  template <class Use>
  KERNELS_DEVICE void each_sequence(token_range chunk, Use use) const {
    int s = 0;
    if (offsets == nullptr) {
      s = static_cast<int>(chunk.begin / tokens_each);
    } else {
      for (int high = sequences; high - s > 1;) {
        const int middle = s + (high - s) / 2;
        (offsets[middle] <= chunk.begin ? s : high) = middle;
      }
    }
    for (; s < sequences; ++s) {
      const token_range whole = sequence(s);
      const token_range part = {max(whole.begin, chunk.begin), min(whole.end, chunk.end)};
      if (part.begin < part.end) use(s, whole, part);
      if (whole.end >= chunk.end) break;
    }
  }

  KERNELS_DEVICE bool has_state(int s) const { return has_initial_state == nullptr || has_initial_state[s] != 0; }

  KERNELS_DEVICE compute activate(compute z) const { return silu ? rounded::multiply(z, sigmoid<is_16_bit<T>>(z)) : z; }

  KERNELS_DEVICE compute activation_slope(compute z) const {
    if (!silu) return 1;
    const compute share = sigmoid<is_16_bit<T>>(z);
    return share * (1 + z * (1 - share));
  }
};

/// One channel of one sequence, read from memory as it is needed.
template <int Width, class T, class State>
struct channel_window {
  using compute = compute_t<T>;

  const causal_inputs<T, State>& in;
  int c;
  channel_view<const T> x;          ///< from the sequence's first token
  channel_view<const State> state;  ///< null for zeros

  KERNELS_DEVICE channel_window(const causal_inputs<T, State>& inputs, int s, int channel, std::int64_t first_token,
                                int slot, int first_entry = 0)
      : in(inputs),
        c(channel),
        x(inputs.x.channel(channel)),
        state(inputs.pool.channel(inputs.state_in, slot, channel)) {
    x.data += first_token * x.stride;
    state.data = in.state_in != nullptr && in.has_state(s) ? state.data + first_entry * state.stride : nullptr;
  }

  KERNELS_DEVICE int history() const { return Width > 0 ? Width - 1 : in.history; }
  KERNELS_DEVICE compute weight(int j) const { return to_compute(in.weight[std::int64_t{c} * (history() + 1) + j]); }

  KERNELS_DEVICE compute operator[](std::int64_t position) const {
    if (position >= history()) return to_compute(x[window_token(position, history())]);
    return state.data != nullptr ? static_cast<compute>(to_compute(state[position])) : 0;
  }

  KERNELS_DEVICE compute sum(std::int64_t t) const {
    compute z = in.bias != nullptr ? to_compute(in.bias[c]) : 0;
    for (int j = 0; j <= history(); ++j) z = rounded::multiply_add(weight(j), (*this)[t + j], z);
    return z;
  }
};

template <class T>
using channel_run = pack<T, causal_run>;

/// The filters of a run of channels, and their latest values, in registers.
template <int Width, class T>
struct run_filter {
  float weight[causal_run][Width], bias[causal_run] = {};
  float window[Width][causal_run] = {};

  template <class Inputs>
  KERNELS_DEVICE run_filter(const Inputs& in, int c) {
    channel_run<T> loaded[Width];
    channel_run<T> biases = {};
#pragma unroll
    for (int j = 0; j < Width; ++j)
      loaded[j] = load_aligned<causal_run>(in.weight + std::int64_t{c} * Width + j * causal_run);
    if (in.bias != nullptr) biases = load_aligned<causal_run>(in.bias + c);
#pragma unroll
    for (int k = 0; k < causal_run * Width; ++k)
      weight[k / Width][k % Width] = to_compute(loaded[k / causal_run].get(k % causal_run));
#pragma unroll
    for (int i = 0; i < causal_run; ++i) bias[i] = to_compute(biases.get(i));
  }

  template <class Element>
  KERNELS_DEVICE void push(const channel_run<Element>& values) {
#pragma unroll
    for (int i = 0; i < causal_run; ++i) {
#pragma unroll
      for (int j = 1; j < Width; ++j) window[j - 1][i] = window[j][i];
      window[Width - 1][i] = static_cast<float>(to_compute(values.get(i)));
    }
  }

  KERNELS_DEVICE float sum(int i) const {
    float z = bias[i];
#pragma unroll
    for (int j = 0; j < Width; ++j) z = rounded::multiply_add(weight[i][j], window[j][i], z);
    return z;
  }

  template <class Inputs>
  KERNELS_DEVICE channel_run<T> output(const Inputs& in) const {
    float y[causal_run];
#pragma unroll
    for (int i = 0; i < causal_run; ++i) y[i] = in.activate(sum(i));
    return round_pack<T>(y);
  }
};

/// A grid of `rows` by blocks across the channels.
struct causal_grid {
  int across;
  std::int64_t rows;

  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t blocks() const { return across * rows; }
  KERNELS_DEVICE int row(int block) const { return block / across; }
  KERNELS_DEVICE int column(int block) const { return block % across * causal_threads + thread_index(); }
};

}  // namespace kernels::detail::recurrent_state
