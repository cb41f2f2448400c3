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

}  // namespace kernels::detail::recurrent_state
