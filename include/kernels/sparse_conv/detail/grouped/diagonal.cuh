// Between the weights of groups, [outs, taps, group_ins], and those of bundles, [outs, taps, ins].
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/grouped/tuning.hpp>

namespace kernels::detail::sparse_conv {

/// The column of a bundle's row at which its group's weights start. A row is one output and one tap.
KERNELS_DEVICE int diagonal_start(const bundling& shape, std::int64_t row) {
  return static_cast<int>(row / shape.taps) / shape.group_outs % shape.groups * shape.group_ins;
}

/// A warp takes a row at a time.
template <class T>
static __global__ void spread_groups(bundling shape, std::int64_t rows, const T* grouped, T* bundled) {
  const int ins = shape.groups * shape.group_ins;
  await_previous_kernel();
  for (std::int64_t row = grid_thread_index() / warp_size; row < rows; row += grid_thread_count() / warp_size) {
    const int start = diagonal_start(shape, row);
    for (int c = lane_index(); c < ins; c += warp_size) {
      const bool inside = c >= start && c < start + shape.group_ins;
      bundled[row * ins + c] = inside ? grouped[row * shape.group_ins + c - start] : T{};
    }
  }
}

template <class W>
static __global__ void collect_groups(bundling shape, std::int64_t rows, const compute_t<W>* bundled, W* grouped,
                                      bool accumulate) {
  await_previous_kernel();
  for (std::int64_t i = grid_thread_index(); i < rows * shape.group_ins; i += grid_thread_count()) {
    const std::int64_t row = i / shape.group_ins;
    const compute_t<W> sum =
        bundled[row * shape.groups * shape.group_ins + diagonal_start(shape, row) + i % shape.group_ins];
    grouped[i] = round_to<W>(accumulate ? sum + to_compute(grouped[i]) : sum);
  }
}

}  // namespace kernels::detail::sparse_conv
