// Pooling. Both passes gather, so that neither needs atomics: the backward one over the transposed map.
#pragma once

#include <cstdint>

#include <kernels/detail/device/row_runs.cuh>
#include <kernels/sparse_conv/detail/repeat_list.cuh>
#include <kernels/sparse_conv/detail/row_map.cuh>
#include <kernels/sparse_conv/pool_args.hpp>

namespace kernels::detail::sparse_conv {

template <class T, pooling Kind>
static __global__ void pool_forward(row_map map, run_matrix<const T> input, run_matrix<T> output,
                                    std::int32_t* chosen_taps) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  output.for_each_run(map.rows.used(), [&](std::int64_t row, int channel) {
    compute_t<T> results[n] = {};
    int chosen[n] = {};
    int count = 0;
    const auto load = [&](std::uint32_t source) { return input.load(source, channel); };
    map.gather(row, load, [&](int tap, std::uint32_t, const pack<T, n>& values) {
#pragma unroll
      for (int i = 0; i < n; ++i) {
        const compute_t<T> value = to_compute(values.get(i));
        if constexpr (Kind == pooling::average) {
          results[i] += value;
        } else if (count == 0 || value > results[i] || (isnan(value) && !isnan(results[i]))) {
          results[i] = value;
          chosen[i] = tap;
        }
      }
      ++count;
    });
#pragma unroll
    for (int i = 0; i < n; ++i) {
      if constexpr (Kind == pooling::average) {
        results[i] /= static_cast<compute_t<T>>(max(count, 1));
      } else if (chosen_taps != nullptr && channel + i < output.channels) {
        chosen_taps[row * output.channels + channel + i] = count == 0 ? -1 : chosen[i];
      }
    }
    output.store(row, channel, round_pack<T>(results));
  });
}

template <int Lazy>
static __global__ void count_neighbors(row_map map, std::int32_t* counts) {
  await_previous_kernel();
  for (std::int64_t row = grid_thread_index(); row < map.rows.used(); row += grid_thread_count()) {
    int count = 0;
    map.gather(row, [](std::uint32_t) { return 1; }, [&](int, std::uint32_t, int one) { count += one; });
    counts[row] = count;
  }
}

/// The rows that read each input. The transposed map has the first rows, and the list has those that repeat them.
struct pool_readers {
  row_map transposed;
  repeat_list list;

  /// As row_map::gather.
  template <class Load, class Use>
  KERNELS_DEVICE void gather(std::int64_t row, Load load, Use use) const {
    const std::int64_t listed = list.first_rows == nullptr ? 0 : list.listed.used();
    transposed.gather(row, load, use);
    if (listed == 0) return;
    transposed.gather(
        row, [](std::uint32_t) { return 0; },
        [&](int tap, std::int64_t first, int) {
          if (tap == transposed.taps / 2) return;
          std::int64_t at = 0;
          for (std::int64_t end = listed; at < end;) {
            const std::int64_t middle = (at + end) / 2;
            const bool before = list.first_at(middle) < first;
            (before ? at : end) = before ? middle + 1 : middle;
          }
          for (; at < listed && list.first_at(at) == first; ++at) use(tap, list.repeats[at], load(list.repeats[at]));
        });
  }
};

/// `saved` is the chosen taps of max pooling, or the neighbour counts of average pooling.
template <class T, pooling Kind>
static __global__ void pool_backward(pool_readers readers, run_matrix<const T> d_output, run_matrix<T> d_input,
                                     const std::int32_t* saved) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  d_input.for_each_run(readers.transposed.rows.used(), [&](std::int64_t row, int channel) {
    compute_t<T> sums[n] = {};
    const auto load = [&](std::uint32_t source) { return d_output.load(source, channel); };
    readers.gather(row, load, [&](int tap, std::int64_t source, const pack<T, n>& grads) {
#pragma unroll
      for (int i = 0; i < n; ++i) {
        if constexpr (Kind == pooling::average) {
          sums[i] += to_compute(grads.get(i)) / static_cast<compute_t<T>>(saved[source]);
        } else if (channel + i < d_input.channels && saved[source * d_input.channels + channel + i] == tap) {
          sums[i] += to_compute(grads.get(i));
        }
      }
    });
    d_input.store(row, channel, round_pack<T>(sums));
  });
}

/// Max pooling's gradient, for every input that equals an output.
template <class T>
static __global__ void pool_backward_to_ties(pool_readers readers, run_matrix<const T> d_output, run_matrix<T> d_input,
                                             run_matrix<const T> input, run_matrix<const T> output) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  d_input.for_each_run(readers.transposed.rows.used(), [&](std::int64_t row, int channel) {
    compute_t<T> sums[n] = {};
    const pack<T, n> own = input.load(row, channel);
    const auto load = [&](std::uint32_t source) { return d_output.load(source, channel); };
    readers.gather(row, load, [&](int, std::int64_t source, const pack<T, n>& gradients) {
      const pack<T, n> largest = output.load(source, channel);
#pragma unroll
      for (int i = 0; i < n; ++i) {
        if (to_compute(own.get(i)) == to_compute(largest.get(i))) sums[i] += to_compute(gradients.get(i));
      }
    });
    d_input.store(row, channel, round_pack<T>(sums));
  });
}

}  // namespace kernels::detail::sparse_conv
