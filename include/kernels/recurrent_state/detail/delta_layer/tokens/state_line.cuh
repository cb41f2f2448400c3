// What the kernels that go a token at a time share. A block has 32 lines of a head's state: values, each with all its
// keys, or the other way round. Four lanes hold a line, and tokens reach them through shared memory.
#pragma once

#include <cstdint>

#include <kernels/detail/device/reduce.cuh>
#include <kernels/recurrent_state/detail/delta_layer/gates.cuh>

namespace kernels::detail::recurrent_state {

inline constexpr int line_threads = 128, block_lines = 32, staged_tokens = line_threads / warp_size;

KERNELS_DEVICE int own_line() { return warp_index() * 8 + lane_index() % 8; }
KERNELS_DEVICE int line_part() { return lane_index() / 8; }

/// A head's row of one token, spread over a warp. Lane l has elements l, l + 32 and so on, and zeros past the end.
template <class Compute, int Width = largest_head>
struct warp_row {
  static constexpr int count = Width / warp_size;
  Compute values[count] = {};

  warp_row() = default;

  template <class T>
  KERNELS_DEVICE warp_row(const T* source, int size) {
    T loaded[count] = {};
    each(size, [&](int i, int column) { loaded[i] = source[column]; });
#pragma unroll
    for (int i = 0; i < count; ++i) values[i] = to_compute(loaded[i]);
  }

  /// Calls use(i, its column) for the elements that exist.
  template <class Use>
  KERNELS_DEVICE static void each(int size, Use use) {
#pragma unroll
    for (int i = 0; i < count; ++i) {
      if (i * warp_size + lane_index() < size) use(i, i * warp_size + lane_index());
    }
  }

  [[nodiscard]] KERNELS_DEVICE Compute dot(const warp_row& other) const {
    Compute sum = 0;
#pragma unroll
    for (int i = 0; i < count; ++i) sum += values[i] * other.values[i];
    return warp_sum(sum);
  }

  /// What normalises a row of q or k.
  [[nodiscard]] KERNELS_DEVICE Compute scale(bool normalise) const {
    return normalise ? rsqrt(dot(*this) + static_cast<Compute>(key_eps)) : 1;
  }
};

/// A row in shared memory, ordered so that each of a line's lanes reads adjacent elements.
template <class Compute, int Width>
struct alignas(vector_bytes) staged_row {
  Compute parts[4][Width / 4 + vector_elements<Compute>];

  KERNELS_DEVICE void set(const warp_row<Compute, Width>& row, Compute scale = 1) {
    row.each(Width, [&](int i, int column) { parts[column % 4][column / 4] = row.values[i] * scale; });
  }
};

template <class Compute, int Width>
struct state_line {
  static constexpr int count = Width / 4;
  Compute elements[count];

  KERNELS_DEVICE static int position(int i) { return 4 * i + line_part(); }

  KERNELS_DEVICE void scale(Compute by) {
#pragma unroll
    for (Compute& element : elements) element *= by;
  }

  KERNELS_DEVICE void add(Compute times, const staged_row<Compute, Width>& row) {
#pragma unroll
    for (int i = 0; i < count; ++i) elements[i] += times * row.parts[line_part()][i];
  }

  /// other(i) belongs to element i. All four lanes get the sum.
  template <class Other>
  KERNELS_DEVICE Compute dot_with(Other other) const {
    Compute sums[4] = {};
#pragma unroll
    for (int i = 0; i < count; ++i) sums[i % 4] += elements[i] * other(i);
    Compute sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    sum += __shfl_xor_sync(all_lanes, sum, 8);
    return sum + __shfl_xor_sync(all_lanes, sum, 16);
  }

  [[nodiscard]] KERNELS_DEVICE Compute dot(const staged_row<Compute, Width>& row) const {
    return dot_with([&](int i) { return row.parts[line_part()][i]; });
  }
};

/// For each token, one warp calls stage(token, staged), and later every thread use(token, staged).
template <class Staged, class Stage, class Use>
KERNELS_DEVICE void each_staged(token_range tokens, bool reverse, Staged (&staged)[staged_tokens], Stage stage,
                                Use use) {
  const auto token = [&](std::int64_t t) { return reverse ? tokens.end - 1 - t : tokens.begin + t; };
#pragma unroll 1
  for (std::int64_t first = 0; first < tokens.size(); first += staged_tokens) {
    if (first + warp_index() < tokens.size()) stage(token(first + warp_index()), staged[warp_index()]);
    __syncthreads();
#pragma unroll 1
    for (int i = 0; i < staged_tokens && first + i < tokens.size(); ++i) use(token(first + i), staged[i]);
    __syncthreads();
  }
}

}  // namespace kernels::detail::recurrent_state
