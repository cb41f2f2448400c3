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
#pragma unroll 1
    for (int first = 0; first < at_.kept; first += batch) {
      element entries[batch][N];
#pragma unroll
      for (int h = 0; h < batch; ++h)
        load(at_.sequence.tokens.size() - at_.kept + first + h, first + h < at_.kept, entries[h]);
#pragma unroll
      for (int h = 0; h < batch; ++h)
        share_if(first + h < at_.kept).each([&](int i) { at_.entry(first + h)[i * at_.channel_step] = entries[h][i]; });
    }
  }

 private:
  KERNELS_DEVICE lane_share<N> share_if(bool wanted) const { return {wanted ? at_.share.count : 0}; }

  /// Token t, which if it is negative is in the state.
  KERNELS_DEVICE void load(int t, bool wanted, element (&values)[N]) const {
    share_if(wanted && (t >= 0 || at_.sequence.has_state))
        .load(t >= 0 ? at_.tokens + t * at_.stride : at_.entry(at_.kept + t), values, t >= 0 ? 1 : at_.channel_step);
  }

  channel_places<Problem, N> at_;
};

/// For one token, the usual width and aligned runs. It gives the same bits.
template <class Problem>
class usual_channels {
  using element = typename Problem::element;
  static constexpr int n = 4, history = usual_width - 1;
  using run = pack<element, n>;

 public:
  KERNELS_DEVICE usual_channels(const Problem& problem, const delta_sequence& sequence, int part, int column, int count)
      : at_(problem, sequence, part, column, count) {}

  KERNELS_DEVICE void convolve(int, float (&values)[n]) const {
    pack<element, n * usual_width> weights = {};
    if (exists())
      weights = load_aligned<n * usual_width>(at_.problem.conv_weight.first + std::int64_t{at_.channel} * usual_width);
    run window[usual_width];
    load(window);
    at_.share.load_parameter(at_.problem.conv_bias, at_.channel, 0.0F, values);
#pragma unroll
    for (int e = 0; e < n * usual_width; ++e) {
      const int i = e / usual_width;
      values[i] =
          rounded::multiply_add(to_compute(weights.get(e)), to_compute(window[e % usual_width].get(i)), values[i]);
    }
    at_.activate(values);
  }

  /// The new state is the window, or all of it but the oldest entry. It is loaded before `wait` and stored after it.
  template <class Wait>
  KERNELS_DEVICE void update_state(Wait wait) const {
    run window[usual_width];
    load(window);
    wait();
#pragma unroll
    for (int j = 0; j < usual_width; ++j) {
      const int h = j + at_.kept - usual_width;
      if (h >= 0 && exists() && at_.channel_step == 1) store_global<n>(at_.entry(h), window[j]);
      if (h >= 0 && at_.channel_step > 1)
        at_.share.each([&](int i) { at_.state[i * at_.channel_step + h] = window[j].get(i); });
    }
  }

 private:
  KERNELS_DEVICE bool exists() const { return at_.share.first() < at_.share.count; }

  KERNELS_DEVICE void load(run (&window)[usual_width]) const {
#pragma unroll
    for (run& values : window) values = run{};
    if (!exists()) return;
    window[history] = load_aligned<n>(at_.tokens);
    if (!at_.sequence.has_state) return;
    if (at_.channel_step == 1) {
#pragma unroll
      for (int h = 0; h < history; ++h) window[h] = load_aligned<n>(at_.entry(at_.problem.older_entries + h));
    } else {
#pragma unroll
      for (int e = 0; e < history * n; ++e)
        window[e % history].set(e / history,
                                at_.state[e / history * at_.channel_step + at_.problem.older_entries + e % history]);
    }
  }

  channel_places<Problem, n> at_;
};

}  // namespace kernels::detail::recurrent_state
