// Advancing the counts of steps, before the step that reads them.
#pragma once

#include <cstdint>

#include <kernels/adam/args.hpp>
#include <kernels/detail/device/grid.cuh>

namespace kernels::detail::adam {

template <int Lazy>
static __global__ void advance_steps(adam_advance_args args) {
  await_previous_kernel();
  if (args.skip != nullptr && *args.skip != 0) return;
  for (std::int64_t row = grid_thread_index(); row < args.rows; row += grid_thread_count()) {
    if ((args.visible == nullptr || args.visible[row] != 0) && args.steps[row] < INT32_MAX) ++args.steps[row];
  }
}

/// The `step_count` of each of some tensors, with its `scalars.skip`.
template <int Capacity>
struct count_batch {
  struct entry {
    float* count;
    const std::int32_t* skip;
  };
  int size = 0;
  entry entries[Capacity];
};

template <int Capacity>
static __global__ void advance_counts(const __grid_constant__ count_batch<Capacity> batch) {
  const auto [count, skip] = batch.entries[min(grid_thread_index(), std::int64_t{batch.size - 1})];
  await_previous_kernel();
  if (grid_thread_index() >= batch.size) return;
  if (skip == nullptr || *skip == 0) *count += 1;
}

}  // namespace kernels::detail::adam
