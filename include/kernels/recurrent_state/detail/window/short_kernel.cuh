// The state update for short sequences. A block's windows lie end to end in memory, and so do its states. It holds the
// windows in shared memory in that order, and moves them as vectors. Every state is read before any is written.
#pragma once

#include <cstdint>

#include <kernels/detail/device/channel_run.cuh>
#include <kernels/detail/device/small_divisor.cuh>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/recurrent_state/detail/window/problem.hpp>

namespace kernels::detail::recurrent_state {

inline constexpr int short_threads = 256;

/// What a block's windows may take together. They come in groups, whose tokens are read in whole sectors.
inline constexpr int short_tile_bytes = 20 * 1024, short_group = 32;

/// The tokens move in runs of `Run` channels.
template <class T, bool Forward, int Run>
struct short_tile {
  static constexpr int size = vector_elements<T>, batch = Run > 1 ? 4 : 8, group_runs = short_group / Run;

  const window_problem<T, Forward>& problem;
  T* shared;
  std::int64_t first_row;
  int rows;
  small_divisor history, tokens;
  int length = history.divisor + tokens.divisor;
  typename window_problem<T, Forward>::entry* windows = problem.windows + first_row * length;
  int lead = static_cast<int>(reinterpret_cast<std::uintptr_t>(windows) / sizeof(T) % size);
  std::int64_t first_sequence = first_row / problem.channels;

  /// Calls use(k, the run in memory, its first cell) for a batch of this thread's runs. Neighbouring lanes take a
  /// group's runs, and then its next tokens, which spreads them over the banks.
  template <class Use>
  KERNELS_DEVICE void each_run(int first, Use use) const {
#pragma unroll
    for (int k = 0; k < batch; ++k) {
      const unsigned item = first + k * short_threads + thread_index();
      const int group = tokens.quotient(item / group_runs);
      const int t = item / group_runs - group * tokens.divisor;
      const int row = group * short_group + item % group_runs * Run;
      if (row >= rows) break;
      const auto channels = static_cast<int>(problem.channels);
      const int c = static_cast<int>(first_row - first_sequence * channels) + row;
      const int later = c < channels ? 0 : c / channels;
      use(k, &problem.parts.channel(c - later * channels)[(first_sequence + later) * tokens.divisor + t],
          shared + lead + row * length + history.divisor + t);
    }
  }

  KERNELS_DEVICE int runs() const { return ceil_div(rows, short_group) * group_runs * tokens.divisor; }

  /// Calls use(index among the states, the cell of the same entry if the state began at `position` of its window).
  template <class Use>
  KERNELS_DEVICE void each_state_entry(int position, Use use) const {
#pragma unroll 6
    for (int e = thread_index(); e < rows * history.divisor; e += short_threads)
      use(first_row * history.divisor + e, shared[lead + e + history.quotient(e) * tokens.divisor + position]);
  }

  /// The states are read while the first tokens are on their way.
  KERNELS_DEVICE void read_tokens_and_states() const {
    int first = 0;
    do {
      channel_run<T, Run> held[batch];
      T* cells[batch] = {};
      if (first < runs())
        each_run(first, [&](int k, const T* run, T* cell) { held[k] = load_channel_run<Run>(run), cells[k] = cell; });
      if (first == 0) each_state_entry(0, [&](std::int64_t index, T& cell) { cell = problem.read_state[index]; });
#pragma unroll
      for (int e = 0; e < batch * Run; ++e) {
        if (cells[e / Run] != nullptr) cells[e / Run][e % Run * length] = held[e / Run].get(e % Run);
      }
    } while ((first += batch * short_threads) < runs());
  }

  KERNELS_DEVICE void write_tokens() const {
    for (int first = 0; first < runs(); first += batch * short_threads) {
      each_run(first, [&](int, T* run, const T* cell) {
        channel_run<T, Run> held = {};
#pragma unroll
        for (int i = 0; i < Run; ++i) held.set(i, cell[i * length]);
        if constexpr (Run > 1) {
          store_global<Run>(run, held);
        } else {
          *run = held.value;
        }
      });
    }
  }

  /// The vectors that lie wholly within the windows, and then the elements before and after them.
  KERNELS_DEVICE void move_windows() const {
    const int end = lead + rows * length;
    const int first_whole = min(round_up(lead, size), end), end_whole = max(end / size * size, first_whole);
#pragma unroll 5
    for (int first = first_whole + thread_index() * size; first < end_whole; first += short_threads * size) {
      if constexpr (Forward) {
        store_global<size>(windows + first - lead, load_aligned<size>(shared + first));
      } else {
        store_aligned<size>(shared + first, load_aligned<size>(windows + first - lead));
      }
    }
    const int edge = thread_index() < size ? lead + thread_index() : end_whole + thread_index() - size;
    if (edge >= (thread_index() < size ? first_whole : end)) return;
    if constexpr (Forward) {
      windows[edge - lead] = shared[edge];
    } else {
      shared[edge] = windows[edge - lead];
    }
  }
};

template <class T, bool Forward, int Run>
static __global__ void __launch_bounds__(short_threads, KERNELS_ARCH >= 800 ? 5 : 4)
    short_kernel(const __grid_constant__ window_problem<T, Forward> problem, int block_rows, small_divisor history,
                 small_divisor tokens) {
  __shared__ alignas(vector_bytes) T shared[short_tile_bytes / sizeof(T) + vector_elements<T>];
  const std::int64_t first_row = std::int64_t{block_index()} * block_rows;
  const auto rows = static_cast<int>(min(problem.sequences * problem.channels - first_row, std::int64_t{block_rows}));
  const short_tile<T, Forward, Run> tile = {problem, shared, first_row, rows, history, tokens};
  const auto write_state = [&](std::int64_t index, T value) { problem.written_state[index] = value; };
  await_previous_kernel();
  if constexpr (Forward) {
    tile.read_tokens_and_states();
    __syncthreads();
    tile.move_windows();
    tile.each_state_entry(tokens.divisor, write_state);
  } else {
    tile.move_windows();
    __syncthreads();
    if (problem.read_state != nullptr) {
      tile.each_state_entry(tokens.divisor, [&](std::int64_t index, T& cell) {
        cell = round_to<T>(to_compute(cell) + to_compute(problem.read_state[index]));
      });
      __syncthreads();
    }
    tile.write_tokens();
    tile.each_state_entry(0, write_state);
  }
}

}  // namespace kernels::detail::recurrent_state
