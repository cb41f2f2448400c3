// Completes the weight gradient: adds up the blocks' partial sums, and rounds them.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/sparse_conv/detail/weight_grad/problem.cuh>

namespace kernels::detail::sparse_conv {

template <class W>
struct weight_grad_target {
  W* d_weight;
  int in_channels, out_channels;
  bool accumulate, aligned;
};

inline constexpr int grad_reduce_run = 4;  // columns per thread

/// How many adjacent lanes share the pieces of a run.
inline int grad_reduce_lanes(const weight_grad_config& config) {
  const int each = config.pieces / std::max(config.strips, 1);
  return each >= 64 ? 16 : each >= 16 ? 4 : each >= 8 ? 2 : 1;
}

/// Adds the pieces of each strip, always in the same order.
template <class W>
static __global__ void __launch_bounds__(256)
    reduce_weight_grad(const compute_t<W>* partial_sums, grad_lists schedule, int lanes, weight_grad_target<W> target) {
  constexpr int n = grad_reduce_run;
  const weight_grad_config& config = schedule.config;
  const int row_runs = config.columns.count() / n;
  const std::int64_t number = grid_thread_index() >> (__ffs(lanes) - 1);
  const int lane = lane_index() & (lanes - 1);
  const auto row = static_cast<int>(number / row_runs);
  const int column = static_cast<int>(number - std::int64_t{row} * row_runs) * n;
  const input_run run(config.columns, column);
  const int count = target.in_channels - run.channel;
  const bool exists = row < target.out_channels && count > 0;
  await_previous_kernel();
  const strip_share share = exists ? schedule.share_of(column / config.width) : strip_share{};

  compute_t<W> sums[n] = {};
  const std::int64_t piece_sums = std::int64_t{config.row_tiles} * config.height * config.width;
  const std::int64_t first = share.first_piece * piece_sums + std::int64_t{row} * config.width + column % config.width;
  // Loads in fours, so that a few pieces take one trip to memory.
  for (int piece = lane; piece < share.pieces; piece += 4 * lanes) {
    pack<compute_t<W>, n> parts[4] = {};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int own = piece + i * lanes;
      if (own < share.pieces) parts[i] = load_aligned<n>(partial_sums + first + own * piece_sums);
    }
#pragma unroll
    for (int i = 0; i < 4 * n; ++i) sums[i % n] += parts[i / n].get(i % n);
  }
  for (int distance = 1; distance < lanes; distance *= 2) {
#pragma unroll
    for (auto& sum : sums) sum += __shfl_xor_sync(all_lanes, sum, distance);
  }
  if (!exists || lane != 0) return;

  const std::int64_t tap = std::int64_t{row} * config.columns.taps + config.columns.tap_in(run.band);
  W* place = target.d_weight + tap * target.in_channels + run.channel;
  if (target.accumulate) {
    const auto earlier = load_run<n>(place, count, target.aligned);
#pragma unroll
    for (int i = 0; i < n; ++i) sums[i] += to_compute(earlier.get(i));
  }
  if (target.aligned) {
    store_aligned<n>(place, round_pack<W>(sums));
  } else {
    store_elements<n>(place, round_pack<W>(sums), count);
  }
}

}  // namespace kernels::detail::sparse_conv
