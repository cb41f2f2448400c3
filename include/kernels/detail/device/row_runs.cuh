// Matrices whose rows a kernel moves in runs of 16 bytes, one run per thread.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/checker.hpp>
#include <kernels/detail/host/launcher.cuh>

namespace kernels::detail {

template <class T>
using run_of = pack<T, vector_elements<T>>;

/// A run's values. It has the one row that `activate` expects.
template <class T>
using run_values = compute_t<T>[1][vector_elements<T>];

template <class T>
KERNELS_DEVICE void unpack(const run_of<T>& run, run_values<T>& values) {
#pragma unroll
  for (int i = 0; i < vector_elements<T>; ++i) values[0][i] = to_compute(run.get(i));
}

/// N values of an array that has one per channel, from a multiple of N; zeros past its end.
template <int N, class T>
KERNELS_DEVICE pack<T, N> load_channels(const T* values, int channel, int channels) {
  return load_run<N>(values + channel, channels - channel, channel + N <= channels && is_aligned(values, vector_bytes));
}

template <class T>
struct run_matrix {
  using value = std::remove_const_t<T>;
  static constexpr int run = vector_elements<value>;

  T* data;
  std::int64_t stride;
  int channels;
  bool aligned;

  run_matrix(T* first, std::int64_t given_stride, std::int64_t columns)
      : data(first),
        stride(row_stride(given_stride, columns)),
        channels(static_cast<int>(columns)),
        aligned(common_alignment({first}, {stride}, sizeof(T)) == vector_bytes) {}

  [[nodiscard]] KERNELS_HOST_DEVICE int runs_per_row() const { return ceil_div(channels, run); }

  /// Whether every run is a whole, aligned vector, and a row's offset takes one multiplication. True if it is absent.
  [[nodiscard]] bool has_whole_runs() const {
    return data == nullptr || (aligned && channels % run == 0 && stride <= UINT32_MAX / std::int64_t{sizeof(T)});
  }

  /// For such a matrix.
  KERNELS_DEVICE T* whole_run(std::uint32_t row, int channel) const {
    const std::uint64_t offset = std::uint64_t{row} * static_cast<std::uint32_t>(stride * sizeof(T));
    return reinterpret_cast<T*>(
        reinterpret_cast<std::conditional_t<std::is_const_v<T>, const char, char>*>(data + channel) + offset);
  }

  /// Calls use(row, first channel) for this thread's share of the first `rows` rows.
  template <class Use>
  KERNELS_DEVICE void for_each_run(std::int64_t rows, Use use) const {
    for (std::int64_t i = grid_thread_index(); i < rows * runs_per_row(); i += grid_thread_count()) {
      use(i / runs_per_row(), static_cast<int>(i % runs_per_row()) * run);
    }
  }

  KERNELS_DEVICE pack<value, run> load(std::int64_t row, int channel) const {
    return load_run<run>(data + row * stride + channel, channels - channel, aligned && channel + run <= channels);
  }

  /// `Whole` says that has_whole_runs.
  template <bool Whole = false>
  KERNELS_DEVICE void store(std::int64_t row, int channel, const pack<value, run>& values) const {
    if constexpr (Whole) {
      store_aligned<run>(whole_run(static_cast<std::uint32_t>(row), channel), values);
    } else if (aligned && channel + run <= channels) {
      store_aligned<run>(data + row * stride + channel, values);
    } else {
      store_elements<run>(data + row * stride + channel, values, channels - channel);
    }
  }
};

}  // namespace kernels::detail
