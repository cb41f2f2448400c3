// BatchNorm's forward pass, in three kernels. A thread keeps to one run of columns, and fetches several rows ahead.
//   1. Each block finds the moments of its rows.
//   2. Those are combined in double, in a fixed order. On a small matrix, the third kernel does this too.
//   3. The rows are normalised, last row first, to find the first kernel's rows in the L2 cache.
#pragma once

#include <cstdint>

#include <kernels/sparse_norm/detail/channel_totals.cuh>

namespace kernels::detail::sparse_norm {

/// A sum of squares cancels if the mean is far from zero. So a thread measures from its first row, and the block from
/// the mean of its first few threads, which one outlier moves little.
template <class T, bool Whole>
static __global__ void __launch_bounds__(norm_threads, batch_resident(Whole))
    take_moments(tiling tiles, counted_rows rows, run_matrix<const T> input, part_list<double> parts) {
  using value = compute_t<T>;
  constexpr int n = vector_elements<T>, origin_lines = 4;
  __shared__ ring_memory ring;
  __shared__ __align__(16) value line_means[origin_lines][norm_threads];
  const place<T> own(tiles);
  const run_matrix<const T> sources[] = {input};
  await_previous_kernel();

  const row_walk<T, 1, Whole> walk(tiles, own, rows, sources, direction::down, ring);
  value origins[n] = {};
  value sums[2][n] = {};
  int seen = 0;
  const int block_rows = walk.for_each([&](unsigned, bool present, const run_of<T>(&runs)[1]) {
    if (!present) return;
#pragma unroll
    for (int i = 0; i < n; ++i) {
      if (seen == 0) origins[i] = to_compute(runs[0].get(i));
      const value offset = to_compute(runs[0].get(i)) - origins[i];
      sums[0][i] += offset;
      sums[1][i] += offset * offset;
    }
    ++seen;
  });

  const auto count = static_cast<value>(seen);
  const value share = rounded::divide(value{1}, max(count, value{1}));
  const int column = own.channel - own.tile_channel;
  if (own.line < origin_lines) {
    value means[n];
#pragma unroll
    for (int i = 0; i < n; ++i) means[i] = origins[i] + sums[0][i] * share;
    store_aligned<n>(line_means[own.line] + column, round_pack<value>(means));
  }
  __syncthreads();
  const bool averages = min(block_rows, tiles.down) >= origin_lines;
  const auto block_origin = [&](int channel) {
    const auto of = [&](int line) { return line_means[averages ? line : 0][channel]; };
    return rounded::multiply((of(0) + of(1)) + (of(2) + of(3)), value{0.25});
  };
#pragma unroll
  for (int i = 0; i < n; ++i) {
    const value mean = sums[0][i] * share;
    const value offset = origins[i] - block_origin(column + i) + mean;
    sums[1][i] += count * offset * offset - sums[0][i] * mean;
    sums[0][i] = count * offset;
  }
  const double block_share = __drcp_rn(max(block_rows, 1));
  write_part(tiles, own, block_rows, sums, ring, parts, [&](int channel, double (&pair)[2]) {
    pair[1] -= pair[0] * pair[0] * block_share;
    pair[0] = block_origin(channel) + pair[0] * block_share;
  });
}

template <class T>
struct moment_targets {
  part_list<double> own_sums;  ///< if it has values, nothing else is written
  compute_t<T>*mean, *inverse_deviation;
  channel_values<T> running_mean, running_variance;
  double eps, momentum;
  const std::int64_t* earlier_batches;  ///< replaces `momentum`, if it is given
};

template <class Value>
KERNELS_DEVICE Value inverse_deviation_of(Value variance, Value eps) {
  return rounded::divide(Value{1}, rounded::root(variance + eps));
}

/// Returns the mean and the inverse deviation.
template <int Batch, class T>
KERNELS_DEVICE finished_pair<T> add_up_moments(part_list<const double> list, const finished_range& range,
                                               const moment_targets<T>& to) {
  using value = compute_t<T>;
  const int channel = range.channel;
  const double origin = range.exists ? list.pair(0, channel)[0] : 0;
  const bool updates = range.has_totals() && range.writes && to.running_mean.exists();
  const double old_mean = updates ? to.running_mean.get(channel) : 0;
  const double old_variance = updates ? to.running_variance.get(channel) : 0;
  const channel_totals totals = add_parts<Batch>(list, range, [&](const channel_totals& part) {
    const double offset = part.first - origin;
    return channel_totals{part.rows, part.rows * offset, part.second + part.rows * offset * offset};
  });
  if (grid_thread_index() == 0 && to.own_sums.values != nullptr) to.own_sums.rows(0) = totals.rows;
  if (!range.has_totals()) return {};

  const double per_row = __drcp_rn(max(totals.rows, 1.0));
  const double mean = origin + totals.first * per_row;
  const double squares = relu(totals.second - totals.first * totals.first * per_row);
  if (to.own_sums.values != nullptr) {
    to.own_sums.pair(0, channel)[0] = mean;
    to.own_sums.pair(0, channel)[1] = squares;
    return {};
  }
  const finished_pair<T> found = {static_cast<value>(mean), inverse_deviation_of(static_cast<value>(squares * per_row),
                                                                                 static_cast<value>(to.eps))};
  if (!range.writes) return found;
  to.mean[channel] = found.first;
  to.inverse_deviation[channel] = found.second;
  if (!updates || totals.rows == 0) return found;
  const double share = to.earlier_batches != nullptr ? 1 / static_cast<double>(*to.earlier_batches + 1) : to.momentum;
  to.running_mean.set(channel, (1 - share) * old_mean + share * mean);
  if (totals.rows > 1)
    to.running_variance.set(channel, (1 - share) * old_variance + share * squares * __drcp_rn(totals.rows - 1));
  return found;
}

template <class T>
static __global__ void __launch_bounds__(norm_threads)
    finish_moments(part_list<const double> list, moment_targets<T> to) {
  await_previous_kernel();
  add_up_moments<apart_batch>(list, finished_range(list.channels), to);
}

/// Both passes compute the activation's argument here, so that they agree on its sign.
template <class T>
struct channel_map {
  compute_t<T> mean[vector_elements<T>], scale[vector_elements<T>], shift[vector_elements<T>];

  KERNELS_DEVICE void rescale(const compute_t<T> (&inverse_deviation)[vector_elements<T>]) {
#pragma unroll
    for (int i = 0; i < vector_elements<T>; ++i) scale[i] = rounded::multiply(scale[i], inverse_deviation[i]);
  }

  KERNELS_DEVICE compute_t<T> centred(const run_of<T>& input, int i) const {
    return to_compute(input.get(i)) - mean[i];
  }

  KERNELS_DEVICE void apply(const run_of<T>& input, const run_of<T>& residual, run_values<T>& values) const {
    update_each(values, [&](compute_t<T>, int, int i) {
      return rounded::multiply_add(centred(input, i), scale[i], shift[i]) + to_compute(residual.get(i));
    });
  }
};

template <class T>
struct applied_statistics {
  channel_values<T> mean, spread;
  /// `spread` is then a variance, and no kernel of this call has run before. Else it is an inverse deviation.
  bool are_running;
  compute_t<T> eps;
  compute_t<T>* to_save;               ///< optional, for running statistics
  std::int64_t* batches;               ///< optional
  part_list<const double> parts = {};  ///< of small tiles: each block then finds its own statistics
  moment_targets<T> targets = {};
};

/// The `Sources` are the input, and then the residual.
template <class T, bool Whole, int Sources>
static __global__ void __launch_bounds__(norm_threads, batch_resident(Whole))
    apply_batch_norm(norm_problem<T> problem, applied_statistics<T> statistics, run_matrix<const T> input,
                     run_matrix<const T> residual, run_matrix<T> output) {
  constexpr int n = vector_elements<T>;
  __shared__ ring_memory ring;
  const place<T> own(problem.tiles);
  const run_matrix<const T> sources[] = {input, residual};
  // This call's previous kernel has waited for the work before it, and writes no rows. So they can be fetched while it
  // runs.
  if (statistics.are_running) await_previous_kernel();
  const row_walk<T, Sources, Whole> walk(problem.tiles, own, problem.rows, sources, direction::up, ring);
  channel_map<T> map;
  load_together<T>(own, {{problem.gamma, map.scale, 1}, {problem.beta, map.shift}});
  await_previous_kernel();

  compute_t<T> inverse_deviation[n];
  if (Whole && statistics.parts.values != nullptr) {
    finish_own_tile(problem.tiles, own, map.mean, inverse_deviation, [&](const finished_range& range) {
      return add_up_moments<tile_batch>(statistics.parts, range, statistics.targets);
    });
  } else {
    load_together<T>(own, {{statistics.mean, map.mean}, {statistics.spread, inverse_deviation}});
  }
  if (statistics.are_running) {
#pragma unroll
    for (int i = 0; i < n; ++i) {
      inverse_deviation[i] = inverse_deviation_of(inverse_deviation[i], statistics.eps);
      if (statistics.to_save == nullptr || own.slice + own.line != 0 || i >= own.count) continue;
      statistics.to_save[own.channel + i] = map.mean[i];
      statistics.to_save[problem.tiles.channels + own.channel + i] = inverse_deviation[i];
    }
  }
  map.rescale(inverse_deviation);
  walk.for_each([&](unsigned row, bool present, const run_of<T>(&runs)[Sources]) {
    if (!present) return;
    run_values<T> values = {};
    map.apply(runs[0], optional_run<1>(runs), values);
    activate<is_16_bit<T>>(problem.kind, problem.leaky_slope, values);
    output.template store<Whole>(row, own.channel, round_pack<T>(values[0]));
  });
  if (statistics.batches != nullptr && grid_thread_index() == 0) ++*statistics.batches;
}

}  // namespace kernels::detail::sparse_norm
