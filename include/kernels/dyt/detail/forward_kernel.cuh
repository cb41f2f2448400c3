// The forward pass: a warp takes one strip of a few lines, and all its loads are in flight together.
#pragma once

#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/dyt/detail/lane.cuh>
#include <kernels/dyt/functor.hpp>

namespace kernels::detail::dyt {

template <class T, class W>
struct dyt_forward_problem {
  dyt_lines lines;
  strided<const T> x, residual;
  strided<T> sum, y;
  const W *alpha, *shift, *gamma, *beta;
};

template <class Functor, class W>
KERNELS_DEVICE Functor load_functor(const W* alpha, const W* shift) {
  return {to_compute(*alpha), shift != nullptr ? to_compute(*shift) : 0};
}

/// The sums, not yet rounded.
template <class T, int N>
KERNELS_DEVICE void add_runs(const pack<T, N>& x, const pack<T, N>& residual, compute_t<T> (&sums)[N]) {
#pragma unroll
  for (int i = 0; i < N; ++i) sums[i] = to_compute(x.get(i)) + to_compute(residual.get(i));
}

template <bool Whole, int Lines, bool Residual, dyt_function Function, class T, class W, class Lane>
KERNELS_DEVICE void forward_lines(const dyt_forward_problem<T, W>& problem, const Lane& lane, std::int64_t first) {
  using compute = compute_t<T>;
  typename Lane::values x[Lines], residual[Lines];
#pragma unroll
  for (int k = 0; k < Lines; ++k) {
    x[k] = lane.template load<Whole>(problem.x, first + k);
    if constexpr (Residual) residual[k] = lane.template load<Whole>(problem.residual, first + k);
  }
  const auto gamma = lane.gather(problem.gamma, 1);
  const auto beta = lane.gather(problem.beta, 0);
  const auto functor = load_functor<dyt_functor<T, Function>>(problem.alpha, problem.shift);
#pragma unroll
  for (int k = 0; k < Lines; ++k) {
    compute y[Lane::size];
    if constexpr (Residual) {
      add_runs(x[k], residual[k], y);
      x[k] = round_pack<T>(y);
      if (problem.sum.data != nullptr) lane.template store<Whole>(problem.sum, first + k, x[k]);
    }
#pragma unroll
    for (int i = 0; i < Lane::size; ++i)
      y[i] = functor(to_compute(x[k].get(i)), to_compute(gamma.get(i)), to_compute(beta.get(i)));
    lane.template store<Whole>(problem.y, first + k, round_pack<T>(y));
  }
}

template <class T, class W, dyt_function Function, bool Vectors, int Lines, bool Residual = false>
static __global__ void __launch_bounds__(dyt_threads, is_double<T> || !Vectors ? 2 : dyt_forward_resident)
    dyt_forward_kernel(const __grid_constant__ dyt_forward_problem<T, W> problem) {
  const auto strips = static_cast<unsigned>(problem.lines.strips);
  const unsigned warp = blockIdx.x * dyt_warps + warp_index();
  const std::int64_t first = std::int64_t{warp / strips} * Lines;
  const dyt_lane<T, Vectors> lane(problem.lines, static_cast<int>(warp % strips));
  await_previous_kernel();
  if (lane.whole_before(first + Lines)) {
    forward_lines<true, Lines, Residual, Function>(problem, lane, first);
  } else {
    forward_lines<false, Lines, Residual, Function>(problem, lane, first);
  }
}

}  // namespace kernels::detail::dyt
