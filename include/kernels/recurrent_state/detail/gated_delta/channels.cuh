// The convolution before the delta rule: a warp's channels of q, k or v. A small step waits for little but their
// loads, so those go in batches, and none is widened before all have been issued.
#pragma once

#include <cstdint>

#include <kernels/detail/device/activation.cuh>
#include <kernels/detail/device/pack.cuh>
#include <kernels/recurrent_state/detail/gated_delta/problem.cuh>

namespace kernels::detail::recurrent_state {

inline constexpr int usual_width = 4;

/// A lane's share of `count` adjacent items: N of them, as far as they exist.
template <int N>
struct lane_share {
  int count;

  KERNELS_DEVICE static int first() { return lane_index() * N; }

  template <class Use>
  KERNELS_DEVICE void each(Use use) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (first() + i < count) use(i);
    }
  }

  /// From the lane's first item on; zeros for those that do not exist.
  template <class T>
  KERNELS_DEVICE void load(const T* source, T (&values)[N], int step = 1) const {
#pragma unroll
    for (T& value : values) value = T{};
    each([&](int i) { values[i] = source[i * step]; });
  }

  template <class Parameter, class Value>
  KERNELS_DEVICE void load_parameter(const Parameter& array, int index, Value absent, Value (&values)[N]) const {
#pragma unroll
    for (Value& value : values) value = absent;
    if (!array.exists()) return;
    array.visit([&]<class W>(const W* data) {
      W loaded[N];
      load(data + index, loaded);
#pragma unroll
      for (int i = 0; i < N; ++i) values[i] = to_compute(loaded[i]);
    });
  }
};

/// Where a lane's channels are, of `count` from `column` of that part.
template <class Problem, int N>
struct channel_places {
  using element = typename Problem::element;
  using compute = typename Problem::compute;

  const Problem& problem;
  const delta_sequence& sequence;
  lane_share<N> share;
  int channel, channel_step, kept;
  std::int64_t stride;
  const element* tokens;
  element* state;

  KERNELS_DEVICE channel_places(const Problem& call, const delta_sequence& own, int part, int column, int count)
      : problem(call),
        sequence(own),
        share{count},
        channel(part * problem.key_heads * problem.keys + column + share.first()),
        channel_step(static_cast<int>(problem.pool.channel_step)),
        kept(problem.older_entries + problem.history),
        stride(problem.parts[part].stride),
        tokens(problem.parts[part].at(sequence.tokens.begin, column + share.first())),
        state(problem.conv_state + sequence.slot * problem.pool.pitch + std::int64_t{channel} * channel_step) {}

  KERNELS_DEVICE element* entry(int h) const {
    return state + std::int64_t{h} * static_cast<int>(problem.pool.entry_step);
  }

  KERNELS_DEVICE static void activate(compute (&values)[N]) {
#pragma unroll
    for (compute& value : values) value = rounded::multiply(value, sigmoid<is_16_bit<element>>(value));
  }
};

/// For any width, alignment and number of tokens.
template <class Problem, int N>
class any_channels {
  using element = typename Problem::element;
  using compute = typename Problem::compute;
  static constexpr int batch = 4;

 public:
  KERNELS_DEVICE any_channels(const Problem& problem, const delta_sequence& sequence, int part, int column, int count)
      : at_(problem, sequence, part, column, count) {}

  /// Token t's values, and zeros for the channels past the count.
  KERNELS_DEVICE void convolve(int t, compute (&values)[N]) const {
    const Problem& problem = at_.problem;
    const int width = problem.history + 1;
    at_.share.load_parameter(problem.conv_bias, at_.channel, compute{0}, values);
#pragma unroll 1
    for (int first = 0; first < width; first += batch) {
      element window[batch][N];
#pragma unroll
      for (int j = 0; j < batch; ++j) load(t - problem.history + first + j, first + j < width, window[j]);
      if (!problem.conv_weight.exists()) {
#pragma unroll
        for (int i = 0; i < N; ++i) values[i] = to_compute(window[0][i]);
        return;
      }
      problem.conv_weight.visit([&]<class W>(const W* weights) {
        W factors[batch][N];
#pragma unroll
        for (int j = 0; j < batch; ++j)
          share_if(first + j < width).load(weights + std::int64_t{at_.channel} * width + first + j, factors[j], width);
#pragma unroll
        for (int e = 0; e < batch * N; ++e) {
          const compute factor = to_compute(factors[e / N][e % N]);
          values[e % N] = rounded::multiply_add(factor, to_compute(window[e / N][e % N]), values[e % N]);
        }
      });
    }
    at_.activate(values);
  }

  /// Ascending, an entry is read before it is overwritten.
  KERNELS_DEVICE void update_state() const {
    const int written = at_.problem.conv_weight.exists() ? at_.kept + at_.sequence.drafts : 0;
#pragma unroll 1
    for (int first = 0; first < written; first += batch) {
      element entries[batch][N];
#pragma unroll
      for (int h = 0; h < batch; ++h)
        load(at_.sequence.tokens.size() - written + first + h, first + h < written, entries[h]);
#pragma unroll
      for (int h = 0; h < batch; ++h)
        share_if(first + h < written).each([&](int i) { at_.entry(first + h)[i * at_.channel_step] = entries[h][i]; });
    }
  }

 private:
  KERNELS_DEVICE lane_share<N> share_if(bool wanted) const { return {wanted ? at_.share.count : 0}; }

  /// Token t, which if it is negative is in the state.
  KERNELS_DEVICE void load(int t, bool wanted, element (&values)[N]) const {
    share_if(wanted && (t >= 0 || at_.sequence.has_state))
        .load(t >= 0 ? at_.tokens + t * at_.stride : at_.entry(at_.kept + at_.sequence.accepted + t), values,
              t >= 0 ? 1 : at_.channel_step);
  }

  channel_places<Problem, N> at_;
};

/// For the usual width and aligned runs. It gives the same bits.
template <class Problem, bool OneToken>
class usual_channels {
  using element = typename Problem::element;
  static constexpr int n = 4, history = usual_width - 1;
  using run = pack<element, n>;

 public:
  KERNELS_DEVICE usual_channels(const Problem& problem, const delta_sequence& sequence, int part, int column, int count)
      : at_(problem, sequence, part, column, count) {}

  KERNELS_DEVICE void convolve(int t, float (&values)[n]) const {
    pack<element, n * usual_width> weights = {};
    if (exists())
      weights = load_aligned<n * usual_width>(at_.problem.conv_weight.first + std::int64_t{at_.channel} * usual_width);
    run window[usual_width];
    load(t - history, window);
    at_.share.load_parameter(at_.problem.conv_bias, at_.channel, 0.0F, values);
#pragma unroll
    for (int e = 0; e < n * usual_width; ++e) {
      const int i = e / usual_width;
      values[i] =
          rounded::multiply_add(to_compute(weights.get(e)), to_compute(window[e % usual_width].get(i)), values[i]);
    }
    at_.activate(values);
  }

  /// It starts to load before `wait`, and stores after it. Ascending, an entry is read before it is overwritten.
  template <class Wait>
  KERNELS_DEVICE void update_state(Wait wait) const {
    const int written = at_.kept + at_.sequence.drafts, tokens = OneToken ? 1 : at_.sequence.tokens.size();
    run window[usual_width];
    int first = OneToken ? written - usual_width : 0;
    load(OneToken ? -history : tokens - written, window);
    wait();
    store(first, written, window);
#pragma unroll 1
    while (!OneToken && (first += usual_width) < written) {
      load(tokens - written + first, window);
      store(first, written, window);
    }
  }

 private:
  KERNELS_DEVICE bool exists() const { return at_.share.first() < at_.share.count; }

  /// The tokens from `first` on, of which the negative ones are in the state. Those that do not exist are zeros.
  KERNELS_DEVICE void load(int first, run (&window)[usual_width]) const {
#pragma unroll
    for (run& values : window) values = run{};
    if (!exists()) return;
#pragma unroll
    for (int j = 0; j < usual_width; ++j) {
      if (first + j >= 0 && (OneToken || first + j < at_.sequence.tokens.size()))
        window[j] = load_aligned<n>(at_.tokens + (first + j) * at_.stride);
    }
    if (!at_.sequence.has_state || first >= 0) return;
    const int entry = at_.kept + at_.sequence.accepted + first;
    if (at_.channel_step == 1) {
#pragma unroll
      for (int j = 0; j < usual_width; ++j) {
        if (first + j < 0) window[j] = load_aligned<n>(at_.entry(entry + j));
      }
    } else {
#pragma unroll
      for (int e = 0; e < usual_width * n; ++e) {
        const int j = e % usual_width, i = e / usual_width;
        if (first + j < 0) window[j].set(i, at_.state[i * at_.channel_step + entry + j]);
      }
    }
  }

  /// To the entries from `first` on that are between 0 and `end`.
  KERNELS_DEVICE void store(int first, int end, const run (&window)[usual_width]) const {
#pragma unroll
    for (int j = 0; j < usual_width; ++j) {
      const int h = first + j;
      if (h < 0 || h >= end) continue;
      if (exists() && at_.channel_step == 1) store_global<n>(at_.entry(h), window[j]);
      if (at_.channel_step > 1) at_.share.each([&](int i) { at_.state[i * at_.channel_step + h] = window[j].get(i); });
    }
  }

  channel_places<Problem, n> at_;
};

}  // namespace kernels::detail::recurrent_state
