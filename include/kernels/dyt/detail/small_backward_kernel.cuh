// The backward pass of a few rows, as in decoding. Its time is that of fetching and stepping through instructions, so
// it has as few as it can: a block owns 32 columns, reads single elements, and writes dgamma and dbeta itself.
#pragma once

#include <cstdint>

#include <kernels/detail/device/reduce.cuh>
#include <kernels/dyt/detail/backward_kernel.cuh>

namespace kernels::detail::dyt {

inline constexpr int dyt_small_warps = 8;

template <class T, class W, dyt_function Function>
static __global__ void __launch_bounds__(dyt_small_warps* warp_size)
    dyt_small_backward_kernel(const __grid_constant__ dyt_backward_problem<T, W> problem, int rows) {
  using compute = compute_t<T>;
  using pair = sum_pair<compute>;
  __shared__ pair shared[2][dyt_small_warps][warp_size];
  const int column = block_index() * warp_size + lane_index();
  const bool present = column < problem.lines.cols;
  pair channel = {};
  pair scalar = {};
  await_previous_kernel();
#pragma unroll 1
  for (int first = warp_index(); present && first < rows; first += 2 * dyt_small_warps) {
    T x[2] = {};
    T dy[2] = {};
    T before[2] = {};
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      const int row = first + k * dyt_small_warps;
      if (row >= rows) continue;
      x[k] = problem.x.data[row * problem.x.stride + column];
      dy[k] = problem.dy.data[row * problem.dy.stride + column];
      if (problem.addend.data != nullptr) before[k] = problem.addend.data[row * problem.addend.stride + column];
    }
    const W gamma = problem.gamma != nullptr ? problem.gamma[column] : round_to<W>(1.0F);
    const auto functor = load_functor<dyt_backward_functor<T, Function>>(problem.alpha, problem.shift);
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      const int row = first + k * dyt_small_warps;
      const auto terms = functor(to_compute(x[k]), to_compute(dy[k]), to_compute(gamma));
      channel += {terms.dgamma, terms.dbeta};
      scalar += {terms.dalpha, terms.dshift};
      if (problem.dx.data != nullptr && row < rows) {
        problem.dx.data[row * problem.dx.stride + column] = round_to<T>(terms.dx + to_compute(before[k]));
      }
    }
  }
  shared[0][warp_index()][lane_index()] = channel;
  shared[1][warp_index()][lane_index()] = scalar;
  __syncthreads();
  if (warp_index() > 1 || problem.scalar_sums == nullptr) return;

  pair sum = {};
#pragma unroll
  for (int k = 0; k < dyt_small_warps; ++k) sum += shared[warp_index()][k][lane_index()];
  if (warp_index() == 1) {
    sum = pair{warp_sum(sum.first), warp_sum(sum.second)};
    if (lane_index() == 0) problem.scalar_sums[block_index()] = sum;
  } else if (present) {
    store_gradient(problem.dgamma, column, sum.first, problem.accumulate.dgamma);
    store_gradient(problem.dbeta, column, sum.second, problem.accumulate.dbeta);
  }
}

/// One warp adds up the blocks' sums for dalpha and dshift.
template <class T, class W>
static __global__ void dyt_small_finish_kernel(const __grid_constant__ dyt_backward_problem<T, W> problem, int blocks) {
  sum_pair<compute_t<T>> sum = {};
  await_previous_kernel();
#pragma unroll 1
  for (int first = lane_index(); first < blocks; first += 8 * warp_size) {
    sum_pair<compute_t<T>> parts[8] = {};
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      if (first + i * warp_size < blocks) parts[i] = problem.scalar_sums[first + i * warp_size];
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) sum += parts[i];
  }
  const auto dalpha = warp_sum(sum.first);
  const auto dshift = warp_sum(sum.second);
  if (lane_index() != 0) return;
  store_gradient(problem.dalpha, 0, dalpha, problem.accumulate.dalpha);
  store_gradient(problem.dshift, 0, dshift, problem.accumulate.dshift);
}

}  // namespace kernels::detail::dyt
