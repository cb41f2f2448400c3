// Pooling on the GPU. Both passes gather, so that neither needs atomics: the backward one over the transposed map.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/device/row_runs.cuh>
#include <kernels/detail/host/carver.hpp>
#include <kernels/neighbor_map/args.hpp>
#include <kernels/sparse_conv/detail/pool/validate.hpp>

namespace kernels {
namespace detail {

/// A map from each of `rows` to some of `sources`.
struct pool_map {
  counted_rows rows, sources;
  int taps;
  const std::int32_t* entries;

  /// Calls use(tap, source, load(source)) in order of tap, with several loads in flight.
  template <class Load, class Use>
  KERNELS_DEVICE void gather(std::int64_t row, Load load, Use use) const {
    constexpr int batch = 4;
    const auto limit = static_cast<std::uint32_t>(sources.used());
    for (int first = 0; first < taps; first += batch) {
      std::uint32_t found[batch];
      decltype(load(0U)) values[batch] = {};
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        found[i] = first + i < taps ? static_cast<std::uint32_t>(entries[row * taps + first + i]) : limit;
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (found[i] < limit) values[i] = load(found[i]);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        if (found[i] < limit) use(first + i, found[i], values[i]);
      }
    }
  }
};

template <class T, pooling Kind>
static __global__ void pool_forward(pool_map map, run_matrix<const T> input, run_matrix<T> output,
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
static __global__ void count_neighbors(pool_map map, std::int32_t* counts) {
  await_previous_kernel();
  for (std::int64_t row = grid_thread_index(); row < map.rows.used(); row += grid_thread_count()) {
    int count = 0;
    map.gather(row, [](std::uint32_t) { return 1; }, [&](int, std::uint32_t, int one) { count += one; });
    counts[row] = count;
  }
}

/// `saved` is the chosen taps of max pooling, or the neighbour counts of average pooling.
template <class T, pooling Kind>
static __global__ void pool_backward(pool_map transposed, run_matrix<const T> d_output, run_matrix<T> d_input,
                                     const std::int32_t* saved) {
  constexpr int n = vector_elements<T>;
  await_previous_kernel();
  d_input.for_each_run(transposed.rows.used(), [&](std::int64_t row, int channel) {
    compute_t<T> sums[n] = {};
    const auto load = [&](std::uint32_t source) { return d_output.load(source, channel); };
    transposed.gather(row, load, [&](int tap, std::int64_t source, const pack<T, n>& slopes) {
#pragma unroll
      for (int i = 0; i < n; ++i) {
        if constexpr (Kind == pooling::average) {
          sums[i] += to_compute(slopes.get(i)) / static_cast<compute_t<T>>(saved[source]);
        } else if (channel + i < d_input.channels && saved[source * d_input.channels + channel + i] == tap) {
          sums[i] += to_compute(slopes.get(i));
        }
      }
    });
    d_input.store(row, channel, round_pack<T>(sums));
  });
}

template <class Args>
pool_map forward_map(const Args& args) {
  return {{args.out_rows, args.out_count}, {args.in_rows, args.in_count}, static_cast<int>(args.taps), args.neighbors};
}

struct pool_workspace {
  std::int32_t* counts;

  pool_workspace(carver& memory, pooling kind, std::int64_t out_rows)
      : counts(memory.take<std::int32_t>(kind == pooling::average ? out_rows : 0)) {}
};

}  // namespace detail

template <element T>
std::size_t workspace_bytes(const gpu&, const sparse_pool_forward_args<T>&) {
  return 0;
}

template <element T>
std::size_t workspace_bytes(const gpu&, const sparse_pool_backward_args<T>& args) {
  return detail::valid_row_count(args.out_rows) ? detail::carved_bytes<detail::pool_workspace>(args.kind, args.out_rows)
                                                : 0;
}

template <element T>
static status sparse_pool_forward(const gpu& executor, const sparse_pool_forward_args<T>& args) {
  const auto check = detail::validate(args);
  if (!check.ok()) return check.result();
  using format = format_t<T>;
  const detail::run_matrix input(detail::as_format(args.input), args.input_stride, args.channels);
  const detail::run_matrix output(detail::as_format(args.output), args.output_stride, args.channels);
  auto launch = detail::make_launcher(executor);
  launch(args.kind == pooling::max ? detail::pool_forward<format, pooling::max>
                                   : detail::pool_forward<format, pooling::average>,
         launch.looping_over(args.out_rows * output.runs_per_row()), detail::forward_map(args), input, output,
         args.chosen_taps);
  return launch.result(check.call());
}

template <element T>
static status sparse_pool_backward(const gpu& executor, const sparse_pool_backward_args<T>& args) {
  auto check = detail::validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  using format = format_t<T>;
  const detail::run_matrix d_output(detail::as_format(args.d_output), args.d_output_stride, args.channels);
  const detail::run_matrix d_input(detail::as_format(args.d_input), args.d_input_stride, args.channels);
  const detail::pool_map map = detail::forward_map(args);
  const detail::pool_map transposed = {map.sources, map.rows, map.taps, args.transposed};
  auto launch = detail::make_launcher(executor);
  const detail::launch_shape shape = launch.looping_over(args.in_rows * d_input.runs_per_row());
  if (args.kind == pooling::max) {
    launch(detail::pool_backward<format, pooling::max>, shape, transposed, d_output, d_input, args.chosen_taps);
  } else {
    detail::carver memory(executor.workspace.data);
    const detail::pool_workspace workspace(memory, args.kind, args.out_rows);
    launch(detail::count_neighbors<0>, launch.looping_over(args.out_rows), map, workspace.counts);
    launch(detail::pool_backward<format, pooling::average>, shape, transposed, d_output, d_input, workspace.counts);
  }
  return launch.result(check.call());
}

}  // namespace kernels
