// rowwise_args on the GPU. A thread makes one run of the output. Where channels keep their places, it also reads runs.
#pragma once

#include <cstdint>

#include <kernels/detail/device/activation.cuh>
#include <kernels/detail/device/row_runs.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/sparse_network/detail/runtime/glue/rowwise_args.hpp>

namespace kernels::detail::sparse_network {

template <bool Coarse, class Compute>
KERNELS_DEVICE Compute element_of(row_function function, Compute a, Compute b) {
  switch (function) {
    case row_function::sigmoid: return sigmoid<Coarse>(a);
    case row_function::tanh: return tanh(a);
    case row_function::sigmoid_gradient: return a * b * (1 - b);
    case row_function::tanh_gradient: return a * (1 - b * b);
    default: return a * b;
  }
}

template <class T>
static __global__ void map_elements(row_function function, counted_rows rows, run_matrix<const T> a,
                                    run_matrix<const T> b, run_matrix<T> output) {
  await_previous_kernel();
  output.for_each_run(rows.used(), [&](std::int64_t row, int channel) {
    run_values<T> values, others;
    unpack<T>(a.load(row, channel), values);
    unpack<T>(b.data != nullptr ? b.load(row, channel) : run_of<T>{}, others);
    update_each(values,
                [&](compute_t<T> own, int, int i) { return element_of<is_16_bit<T>>(function, own, others[0][i]); });
    output.store(row, channel, round_pack<T>(values[0]));
  });
}

/// Channel c is the sum of `summed` inputs from c / repeats * summed + offset. Those past a row's ends count as zero.
template <class T>
static __global__ void move_channels(counted_rows rows, int summed, int repeats, int offset, run_matrix<const T> input,
                                     run_matrix<T> output) {
  await_previous_kernel();
  output.for_each_run(rows.used(), [&](std::int64_t row, int channel) {
    const T* own = input.data + row * input.stride;
    run_values<T> values = {};
    update_each(values, [&](compute_t<T> sum, int, int i) {
      const int first = (channel + i) / repeats * summed + offset;
      for (int c = max(first, 0); c < min(first + summed, input.channels); ++c) sum += to_compute(own[c]);
      return sum;
    });
    output.store(row, channel, round_pack<T>(values[0]));
  });
}

template <class T>
static status perform(const gpu& executor, const rowwise_args<T>& given) {
  using F = format_t<T>;
  const auto args = bit_cast<rowwise_args<F>>(given);
  const run_matrix a(args.a, args.a_stride, args.in_channels);
  const run_matrix output(args.output, args.output_stride, args.out_channels);
  auto launch = make_launcher(executor);
  const auto threads = launch.looping_over(args.rows.capacity * output.runs_per_row());
  if (args.function >= row_function::shift) {
    launch(move_channels<F>, threads, args.rows, args.function == row_function::sum ? a.channels / output.channels : 1,
           args.function == row_function::repeat ? output.channels / a.channels : 1, static_cast<int>(args.offset), a,
           output);
  } else {
    launch(map_elements<F>, threads, args.function, args.rows, a, run_matrix(args.b, args.b_stride, args.in_channels),
           output);
  }
  return launch.result("rowwise");
}

}  // namespace kernels::detail::sparse_network
