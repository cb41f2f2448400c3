// The typed calls of segment_args.hpp on the GPU, in a fixed order.
//
// A thread reduces one run of channels over one slice of a segment. Small segments, as merging makes, are one slice.
// Large ones, as batches are, have many, whose tallies a warp then joins.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/device/row_runs.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/detail/host/carver.hpp>
#include <kernels/sparse_network/detail/runtime/glue/segment_args.hpp>

namespace kernels {
namespace detail::sparse_network {

/// Of one channel over some rows: their sum, or their maximum and its row.
template <class Compute>
struct segment_tally {
  Compute value = 0;
  std::int32_t row = no_neighbor;

  KERNELS_DEVICE void join(reduction kind, const segment_tally& other) {
    if (kind != reduction::max) {
      value += other.value;
      return;
    }
    const bool ties = other.value == value || (isnan(other.value) && isnan(value));
    const bool wins = ties ? other.row < row : other.value > value || isnan(other.value);
    if (other.row != no_neighbor && (row == no_neighbor || wins)) *this = other;
  }
};

template <class T>
struct segment_slices {
  using tally = segment_tally<compute_t<T>>;
  static constexpr int run = vector_elements<T>, rows_per_slice = 32, most_slices = 4096;

  int slices, runs;
  tally* tallies;  ///< [segments, slices, runs, run], if there is more than one slice

  segment_slices(carver& memory, const segmented_features<T>& of)
      : slices(static_cast<int>(std::clamp<std::int64_t>(
            of.rows.capacity / std::max<std::int64_t>(of.out_rows.capacity, 1) / rows_per_slice, 1, most_slices))),
        runs(static_cast<int>(ceil_div(of.channels, run))),
        tallies(memory.take<tally>(slices > 1 ? of.out_rows.capacity * slices * runs * run : 0)) {}
};

template <class T>
KERNELS_DEVICE void finish_segment(const segmented_features<T>& of, const run_matrix<T>& output, std::int64_t segment,
                                   int channel, const segment_tally<compute_t<T>> (&tallies)[vector_elements<T>]) {
  const int count = of.kind == reduction::average ? of.segments.starts[segment + 1] - of.segments.starts[segment] : 1;
  compute_t<T> values[vector_elements<T>];
#pragma unroll
  for (int i = 0; i < vector_elements<T>; ++i) {
    values[i] = tallies[i].value / static_cast<compute_t<T>>(max(count, 1));
    if (of.chosen_rows != nullptr && channel + i < of.channels)
      of.chosen_rows[segment * of.channels + channel + i] = tallies[i].row;
  }
  output.store(segment, channel, round_pack<T>(values));
}

template <class T>
static __global__ void reduce_slices(segmented_features<T> of, segment_slices<T> work, run_matrix<const T> input,
                                     run_matrix<T> output) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  const std::int64_t items = of.out_rows.used() * work.slices * work.runs;
  for (std::int64_t item = grid_thread_index(); item < items; item += grid_thread_count()) {
    const std::int64_t segment = item / work.runs / work.slices, slice = item / work.runs % work.slices;
    const std::int64_t start = of.segments.starts[segment], count = of.segments.starts[segment + 1] - start;
    const int channel = static_cast<int>(item % work.runs) * n;
    segment_tally<compute_t<T>> tallies[n];
    for (std::int64_t at = count * slice / work.slices; at < count * (slice + 1) / work.slices; ++at) {
      const std::int32_t row = of.segments.members[start + at];
      const run_of<T> values = input.load(row, channel);
#pragma unroll
      for (int i = 0; i < n; ++i) tallies[i].join(of.kind, {to_compute(values.get(i)), row});
    }
    if (work.slices == 1) finish_segment(of, output, segment, channel, tallies);
#pragma unroll
    for (int i = 0; i < n && work.slices > 1; ++i) work.tallies[item * n + i] = tallies[i];
  }
}

template <class T>
static __global__ void join_slices(segmented_features<T> of, segment_slices<T> work, run_matrix<T> output) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  const std::int64_t items = of.out_rows.used() * work.runs;
  for (std::int64_t item = grid_thread_index() / warp_size; item < items; item += grid_thread_count() / warp_size) {
    const std::int64_t segment = item / work.runs, run = item % work.runs;
    segment_tally<compute_t<T>> tallies[n];
    for (int slice = lane_index(); slice < work.slices; slice += warp_size) {
#pragma unroll
      for (int i = 0; i < n; ++i)
        tallies[i].join(of.kind, work.tallies[((segment * work.slices + slice) * work.runs + run) * n + i]);
    }
    for (int distance = warp_size / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (auto& own : tallies)
        own.join(of.kind,
                 {__shfl_xor_sync(all_lanes, own.value, distance), __shfl_xor_sync(all_lanes, own.row, distance)});
    }
    if (lane_index() == 0) finish_segment(of, output, segment, static_cast<int>(run) * n, tallies);
  }
}

template <class T>
static __global__ void spread_segments(segmented_features<T> of, run_matrix<const T> input, run_matrix<T> output) {
  await_previous_kernel();
  output.for_each_run(of.rows.used(), [&](std::int64_t row, int channel) {
    const std::int64_t segment = of.segments.segment_of[row];
    if (segment == no_neighbor) return output.store(row, channel, {});
    const int count = of.kind == reduction::average ? of.segments.starts[segment + 1] - of.segments.starts[segment] : 1;
    run_values<T> values;
    unpack<T>(input.load(segment, channel), values);
    update_each(values, [&](compute_t<T> value, int, int i) {
      const bool is_passed_over = of.kind == reduction::max && channel + i < of.channels &&
                                  of.chosen_rows[segment * of.channels + channel + i] != row;
      return is_passed_over ? 0 : value / static_cast<compute_t<T>>(count);
    });
    output.store(row, channel, round_pack<T>(values[0]));
  });
}

template <class T>
static status perform(const gpu& executor, const reduce_segments_args<T>& given) {
  using F = format_t<T>;
  const auto of = bit_cast<segmented_features<F>>(given.of);
  carver memory(executor.workspace.data);
  const segment_slices<F> work(memory, of);
  const run_matrix output(of.output, of.output_stride, of.channels);
  const std::int64_t runs = of.out_rows.capacity * work.runs;
  auto launch = make_launcher(executor);
  launch(reduce_slices<F>, launch.looping_over(runs * work.slices), of, work,
         run_matrix(of.input, of.input_stride, of.channels), output);
  if (work.slices > 1) launch(join_slices<F>, launch.looping_over(runs * warp_size), of, work, output);
  return launch.result("reduction");
}

template <class T>
static status perform(const gpu& executor, const spread_segments_args<T>& given) {
  using F = format_t<T>;
  const auto of = bit_cast<segmented_features<F>>(given.of);
  const run_matrix output(of.output, of.output_stride, of.channels);
  auto launch = make_launcher(executor);
  launch(spread_segments<F>, launch.looping_over(of.rows.capacity * output.runs_per_row()), of,
         run_matrix(of.input, of.input_stride, of.channels), output);
  return launch.result("broadcast");
}

}  // namespace detail::sparse_network

template <class T>
std::size_t workspace_bytes(const gpu&, const detail::sparse_network::reduce_segments_args<T>& args) {
  return detail::carved_bytes<detail::sparse_network::segment_slices<T>>(args.of);
}

}  // namespace kernels
