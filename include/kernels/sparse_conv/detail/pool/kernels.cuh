// Pooling. Both passes gather, so that neither needs atomics: the backward one over the transposed map.
#pragma once

#include <cstdint>

#include <kernels/detail/device/row_runs.cuh>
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

/// `saved` is the chosen taps of max pooling, or the neighbour counts of average pooling.
template <class T, pooling Kind>
static __global__ void pool_backward(row_map transposed, run_matrix<const T> d_output, run_matrix<T> d_input,
                                     const std::int32_t* saved) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  d_input.for_each_run(transposed.rows.used(), [&](std::int64_t row, int channel) {
    compute_t<T> sums[n] = {};
    const auto load = [&](std::uint32_t source) { return d_output.load(source, channel); };
    transposed.gather(row, load, [&](int tap, std::int64_t source, const pack<T, n>& grads) {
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
static __global__ void pool_backward_to_ties(row_map transposed, run_matrix<const T> d_output, run_matrix<T> d_input,
                                             run_matrix<const T> input, run_matrix<const T> output) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  d_input.for_each_run(transposed.rows.used(), [&](std::int64_t row, int channel) {
    compute_t<T> sums[n] = {};
    const pack<T, n> own = input.load(row, channel);
    const auto load = [&](std::uint32_t source) { return d_output.load(source, channel); };
    transposed.gather(row, load, [&](int, std::int64_t source, const pack<T, n>& gradients) {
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
