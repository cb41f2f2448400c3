// Fills the rows in use of a matrix of int32, which cudaMemsetAsync cannot do if only the device knows their number.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/launcher.cuh>

namespace kernels::detail {

template <int Lazy>
static __global__ void fill_rows_kernel(std::int32_t* target, counted_rows rows, std::int64_t cols,
                                        std::int32_t value) {
  await_previous_kernel();
  const std::int64_t count = rows.used() * cols;
  for (std::int64_t i = grid_thread_index(); i < count; i += grid_thread_count()) target[i] = value;
}

template <int Lazy>
static void fill_rows(launcher& launch, std::int32_t* target, counted_rows rows, std::int64_t cols,
                      std::int32_t value) {
  launch(fill_rows_kernel<Lazy>, launch.looping_over(rows.capacity * cols), target, rows, cols, value);
}

}  // namespace kernels::detail
