// Completes the input gradient of a map in which several rows name one input under one tap.
//
// The transposed map keeps the lowest of those rows, and the convolution over it leaves the other pairs out. They are
// listed here and sorted by input and tap. A block then adds each input's in that order, so no atomics are needed. If
// there are none, every kernel ends at once.
#pragma once

#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/neighbor_map/detail/distinct_cells.cuh>
#include <kernels/sparse_conv/backward_args.hpp>

namespace kernels::detail::sparse_conv {

using neighbor_map::visit;

/// A pair's key is input * taps + tap: its place in the transposed map.
template <class Args>
neighbor_map::visit_scratch repeat_scratch(carver& memory, const Args& args) {
  const std::int64_t entries = args.repeated_inputs ? args.out_rows * args.taps : 0;
  return {memory, neighbor_map::numbered_cells{{1, {1, args.in_rows, args.taps}}}.sort_passes(), entries, entries};
}

/// The map's entries, as a source for enumerate.cuh. One that the transposed map lacks has an output.
struct left_out_pairs {
  counted_rows in_rows, out_rows;
  int taps;
  const std::int32_t *neighbors, *transposed;
  visit* pairs;

  KERNELS_DEVICE std::int64_t items() const { return out_rows.used() * taps; }

  KERNELS_DEVICE visit pair_at(int entry) const {
    return {static_cast<std::uint64_t>(neighbors[entry]) * taps + entry % taps, entry / taps, entry % taps};
  }

  KERNELS_DEVICE int outputs_of(std::int64_t entry) const {
    if (neighbors[entry] < 0 || neighbors[entry] >= in_rows.used()) return 0;
    const visit pair = pair_at(static_cast<int>(entry));
    return transposed[pair.key] != pair.input ? 1 : 0;
  }

  KERNELS_DEVICE void emit(std::int64_t entry, std::int32_t place, int outputs) const {
    if (outputs != 0) pairs[place] = pair_at(static_cast<int>(entry));
  }
};

template <class T>
struct repeated_pairs_problem {
  const visit* pairs;  ///< sorted; `input` holds the row of d_output
  const std::int32_t *pair_count, *transposed;
  const T *d_output, *weight;
  T* d_input;
  std::int64_t d_output_stride, d_input_stride;
  int taps, in_channels, out_channels;
  /// Adds the listed pairs to d_input. Otherwise it computes their inputs' rows afresh, which rounds them only once.
  bool accumulate;

  /// The end of the pairs with this key, which start at `first` if there are any.
  KERNELS_DEVICE int end_of(std::uint64_t key, int first) const {
    int high = *pair_count;
    if (first == high || pairs[first].key != key) return first;
    while (first < high) {
      const int middle = first + (high - first) / 2;
      if (pairs[middle].key <= key) {
        first = middle + 1;
      } else {
        high = middle;
      }
    }
    return first;
  }

  /// One channel of d_output, summed over the row `kept`, if any, and the rows of some pairs.
  KERNELS_DEVICE compute_t<T> grad(int channel, std::int32_t kept, int first, int end) const {
    double sum = kept >= 0 ? to_compute(d_output[kept * d_output_stride + channel]) : 0;
#pragma unroll 8
    for (int i = first; i < end; ++i) sum += to_compute(d_output[pairs[i].input * d_output_stride + channel]);
    return static_cast<compute_t<T>>(sum);
  }
};

inline constexpr int repeated_pairs_threads = 128;

/// One channel of an input's gradient. The whole block calls it, with the input's first pair.
template <class T>
KERNELS_DEVICE compute_t<T> sum_input_pairs(const repeated_pairs_problem<T>& problem, std::int64_t input, int first,
                                            int channel) {
  __shared__ compute_t<T> grads[repeated_pairs_threads];
  const std::int64_t weight_pitch = std::int64_t{problem.taps} * problem.in_channels;
  compute_t<T> sum = 0;
  for (int tap = 0; tap < problem.taps; ++tap) {
    const std::int64_t key = input * problem.taps + tap;
    const int end = problem.end_of(key, first);
    const std::int32_t kept = problem.accumulate ? no_neighbor : problem.transposed[key];
    for (int out = 0; out < problem.out_channels && (kept >= 0 || end > first); out += repeated_pairs_threads) {
      const int count = min(problem.out_channels - out, repeated_pairs_threads);
      __syncthreads();
      if (thread_index() < count) grads[thread_index()] = problem.grad(out + thread_index(), kept, first, end);
      __syncthreads();
      if (channel >= problem.in_channels) continue;
      const T* weights = problem.weight + out * weight_pitch + tap * problem.in_channels + channel;
#pragma unroll 8
      for (int i = 0; i < count; ++i) sum = fma(to_compute(weights[i * weight_pitch]), grads[i], sum);
    }
    first = end;
  }
  return sum;
}

template <class T>
static __global__ void __launch_bounds__(repeated_pairs_threads)
    add_repeated_pairs(const __grid_constant__ repeated_pairs_problem<T> problem) {
  await_previous_kernel();
  // A block looks at adjacent pairs, so that inputs fall evenly among the blocks however many pairs each has.
  const std::int64_t share = ceil_div(*problem.pair_count, block_count());
  const auto end = static_cast<int>(min((block_index() + 1) * share, std::int64_t{*problem.pair_count}));
  for (std::int64_t first = block_index() * share; first < end; ++first) {
    const std::uint64_t input = problem.pairs[first].key / problem.taps;
    if (first > 0 && problem.pairs[first - 1].key >= input * problem.taps) continue;
    for (int done = 0; done < problem.in_channels; done += repeated_pairs_threads) {
      const int channel = done + thread_index();
      const auto sum = sum_input_pairs(problem, static_cast<std::int64_t>(input), static_cast<int>(first), channel);
      if (channel >= problem.in_channels) continue;
      T& target = problem.d_input[input * problem.d_input_stride + channel];
      target = round_to<T>(problem.accumulate ? to_compute(target) + sum : sum);
    }
  }
}

/// After the convolution over `transposed`.
template <class T, class W>
static void launch_repeated_pairs(launcher& launch, const sparse_conv_backward_args<T, W>& args,
                                  const std::int32_t* transposed, const neighbor_map::visit_scratch& scratch) {
  if (args.out_rows == 0) return;
  const auto taps = static_cast<int>(args.taps);
  const left_out_pairs source = {
      {args.in_rows, args.in_count}, {args.out_rows, args.out_count}, taps, args.neighbors, transposed, scratch.visits};
  neighbor_map::sort_visits<0>(launch, scratch, source);
  const repeated_pairs_problem<format_t<T>> problem = {
      .pairs = scratch.sorted(),
      .pair_count = &scratch.listed->count,
      .transposed = transposed,
      .d_output = as_format(args.d_output),
      .weight = as_format(args.weight),
      .d_input = as_format(args.d_input),
      .d_output_stride = row_stride(args.d_output_stride, args.out_channels),
      .d_input_stride = row_stride(args.d_input_stride, args.in_channels),
      .taps = taps,
      .in_channels = static_cast<int>(args.in_channels),
      .out_channels = static_cast<int>(args.out_channels),
      .accumulate = args.accumulate_input};
  launch(add_repeated_pairs<format_t<T>>, {launch.looping_over(args.in_rows * 256).blocks, repeated_pairs_threads},
         problem);
}

}  // namespace kernels::detail::sparse_conv
