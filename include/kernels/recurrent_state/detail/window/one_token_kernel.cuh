// The state update for one token, as in decoding. A thread has a vector of channels, whose states and windows are then
// whole vectors too, and rearranges them in registers.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/recurrent_state/detail/window/problem.hpp>

namespace kernels::detail::recurrent_state {

inline constexpr int one_token_threads = 128;

/// Stores the runs of a warp's first `lanes` lanes, which lie end to end from `target`. They pass through shared
/// memory, so that each instruction writes whole sectors. Every lane has read its inputs by then, so the state may be
/// updated in place.
template <class T, int Count>
KERNELS_DEVICE void store_by_warp(T* target, const pack<T, Count>& run, int lanes) {
  constexpr int size = vector_elements<T>;
  __shared__ pack<T, Count> staged[one_token_threads];
  staged[thread_index()] = run;
  __syncwarp();
  const T* source = reinterpret_cast<const T*>(staged + warp_index() * warp_size);
#pragma unroll
  for (int pass = 0; pass < Count / size; ++pass) {
    const int first = (pass * warp_size + lane_index()) * size;
    if (first < lanes * Count) store_global<size>(target + first, load_aligned<size>(source + first));
  }
}

template <class T, bool Forward, int History>
static __global__ void __launch_bounds__(one_token_threads)
    one_token_kernel(const __grid_constant__ window_problem<T, Forward> problem) {
  constexpr int size = vector_elements<T>;
  constexpr int width = History + 1;
  const std::int64_t warp_row = (grid_thread_index() - lane_index()) * size;
  const std::int64_t runs_left = (problem.sequences * problem.channels - warp_row) / size;
  const auto lanes = static_cast<int>(min(runs_left, std::int64_t{warp_size}));
  const std::int64_t row = warp_row + lane_index() * size;
  const std::int64_t sequence = row / problem.channels;
  auto* const token = &problem.parts.channel(static_cast<int>(row - sequence * problem.channels))[sequence];
  await_previous_kernel();

  pack<T, size> tokens = {};
  pack<T, size * width> windows = {};
  pack<T, size * History> before = {}, after = {};
  const bool active = lane_index() < lanes;
  if (active && problem.read_state != nullptr)
    before = load_aligned<size * History>(problem.read_state + row * History);
  if constexpr (Forward) {
    if (active) tokens = load_aligned<size>(token);
  } else {
    if (active) windows = load_aligned<size * width>(problem.windows + row * width);
  }
#pragma unroll
  for (int i = 0; i < size * width; ++i) {
    const int c = i / width;
    const int position = i % width;
    if constexpr (Forward) {
      const T value = position < History ? before.get(c * History + position) : tokens.get(c);
      windows.set(i, value);
      if (position > 0) after.set(c * History + position - 1, value);
    } else {
      T value = windows.get(i);
      if (position > 0 && problem.read_state != nullptr)
        value = round_to<T>(to_compute(value) + to_compute(before.get(c * History + position - 1)));
      position < History ? after.set(c * History + position, value) : tokens.set(c, value);
    }
  }
  store_by_warp(problem.written_state + warp_row * History, after, lanes);
  if constexpr (Forward) {
    store_by_warp(problem.windows + warp_row * width, windows, lanes);
  } else {
    if (active) store_global<size, true>(token, tokens);
  }
}

}  // namespace kernels::detail::recurrent_state
