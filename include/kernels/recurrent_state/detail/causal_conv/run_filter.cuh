// The filters of a run of adjacent channels, and their latest values, in registers.
#pragma once

#include <cstdint>

#include <kernels/detail/device/channel_run.cuh>
#include <kernels/recurrent_state/detail/causal_conv/problem.cuh>
#include <kernels/recurrent_state/detail/causal_conv/tuning.hpp>

namespace kernels::detail::recurrent_state {

/// Fills the zeros in `values` with entries of a run's state, in either layout: those that `wanted` has a bit for, at
/// offset(j) from `first`. All are loaded before any is widened, which would wait for it.
template <class State, int Count, int Run, class Offset>
KERNELS_DEVICE void load_entries(const State* first, Offset offset, unsigned wanted, int channel_step, bool are_vectors,
                                 float (&values)[Count][Run]) {
  const auto fetch = [&]<int N>() {
    channel_run<State, N> loaded[Count][Run / N] = {};
#pragma unroll
    for (int e = 0; e < Count * Run / N; ++e) {
      const int j = e / (Run / N), i = e % (Run / N);
      const State* source = first + offset(j) + i * channel_step;
      if ((wanted >> j & 1U) != 0) loaded[j][i] = load_channel_run<N>(source);
    }
#pragma unroll
    for (int e = 0; e < Count * Run; ++e) {
      const int j = e / Run, i = e % Run;
      const auto value = static_cast<float>(to_compute(loaded[j][i / N].get(i % N)));
      values[j][i] = __uint_as_float(__float_as_uint(values[j][i]) | __float_as_uint(value));
    }
  };
  are_vectors&& Run > 1 ? fetch.template operator()<Run>() : fetch.template operator()<1>();
}

/// Serves the widths from `Least` to `Width`. A narrower filter skips the oldest places of the window: a weight of zero
/// would let a NaN through. So do the tokens of another document, if it looks at `Documents`.
template <int Least, int Width, int Run, bool Documents = false>
struct run_filter {
  float weight[Width][Run] = {}, bias[Run] = {};
  float window[Width][Run] = {};
  int documents[Width] = {};
  int skipped;

  template <class Inputs>
  KERNELS_DEVICE run_filter(const Inputs& in, int c) : skipped(Width - 1 - in.history) {
    if (in.weight.second == nullptr && in.bias.second == nullptr) {
      // The usual case, with no branch between the loads.
      decltype(load_channel_run<Run>(in.bias.first)) biases = {};
      if (in.bias.first != nullptr) biases = load_channel_run<Run>(in.bias.first + c);
      load_weights(in.weight.first, c);
      widen_run(biases, bias);
      return;
    }
    if (in.bias.exists())
      in.bias.visit([&](const auto* biases) { widen_run(load_channel_run<Run>(biases + c), bias); });
    in.weight.visit([&](const auto* weights) { load_weights(weights, c); });
  }

  KERNELS_DEVICE void shift(int document) {
#pragma unroll
    for (int j = 1; j < Width; ++j) {
      documents[j - 1] = documents[j];
#pragma unroll
      for (int i = 0; i < Run; ++i) window[j - 1][i] = window[j][i];
    }
    documents[Width - 1] = document;
  }

  template <class Values>
  KERNELS_DEVICE void push(const Values& values, int document = 0) {
    shift(document);
    widen_run(values, window[Width - 1]);
  }

  /// Readies the window for a sequence's token t, with channels last.
  template <class Inputs>
  KERNELS_DEVICE void start_at(const Inputs& in, const window_place& place, int c, int t) {
    const auto x = in.x.channel(c);
#pragma unroll
    for (int j = 1; j < Width; ++j) {
      const int token = t - Width + j;
      channel_run<typename Inputs::element, Run> loaded = {};
      if (token >= 0) loaded = load_channel_run<Run>(&x[place.tokens.begin + token]);
      widen_run(loaded, window[j]);
      if (Documents) documents[j] = token >= 0 ? in.document(place.tokens.begin + token) : 0;
    }
    if (place.reads_state && t < in.history) load_state(in, place, c, t, false);
  }

  /// The part of the window before token t that is in the state.
  template <class Inputs>
  KERNELS_DEVICE void load_state(const Inputs& in, const window_place& place, int c, int t, bool are_vectors) {
    const int first_position = in.history + t - Width;
    const auto offset = [&](int j) {
      return std::int64_t{window_place::wrapped(place.first_entry + first_position + j, in.pool)} *
             static_cast<int>(in.pool.entry_step);
    };
    const unsigned wanted = mask_between<Width>(-first_position, in.history - first_position) & ~1U;
    const std::int64_t first = in.pool.index(place.slot, c);
    in.state_in.visit([&](const auto* states) {
      load_entries(states + first, offset, wanted, static_cast<int>(in.pool.channel_step), are_vectors, window);
    });
  }

  KERNELS_DEVICE bool is_padding() const { return Documents && documents[Width - 1] < 0; }

  KERNELS_DEVICE bool uses(int j) const {
    return (j >= Width - Least || j >= skipped) &&
           (!Documents || (documents[j] == documents[Width - 1] && !is_padding()));
  }

  KERNELS_DEVICE float sum(int i) const {
    float z = is_padding() ? 0 : bias[i];
#pragma unroll
    for (int j = 0; j < Width; ++j) {
      if (uses(j)) z = rounded::multiply_add(weight[j][i], window[j][i], z);
    }
    return z;
  }

  template <class Inputs>
  KERNELS_DEVICE void output(const Inputs& in, float (&y)[Run]) const {
#pragma unroll
    for (int i = 0; i < Run; ++i) y[i] = in.activate(sum(i));
  }

 private:
  /// A run's weights are `Taps` runs in memory.
  template <int Taps = Width, class W>
  KERNELS_DEVICE void load_weights(const W* weights, int c) {
    if constexpr (Taps > Least) {
      if (skipped != Width - Taps) return load_weights<Taps - 1>(weights, c);
    }
    channel_run<W, Run> loaded[Taps];
#pragma unroll
    for (int j = 0; j < Taps; ++j) loaded[j] = load_channel_run<Run>(weights + std::int64_t{c} * Taps + j * Run);
#pragma unroll
    for (int k = 0; k < Run * Taps; ++k)
      weight[Width - Taps + k % Taps][k / Taps] = to_compute(loaded[k / Run].get(k % Run));
  }
};

/// The filter of the kernels that walk down the tokens.
template <int Width, int Run, bool Documents>
using walk_filter = run_filter<Documents ? 1 : Width - width_step + 1, Width, Run, Documents>;

}  // namespace kernels::detail::recurrent_state
