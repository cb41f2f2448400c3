// Both passes with channels first, where a team of lanes keeps to the planes of one channel. It needs one gamma, and
// leaves one pair of sums, whatever the planes' size.
#pragma once

#include <cstdint>

#include <kernels/detail/device/element_line.cuh>
#include <kernels/dyt/detail/backward_kernel.cuh>

namespace kernels::detail::dyt {

/// Neighbouring teams are neighbours in memory.
struct plane_team {
  int channel, lane;
  std::int64_t split;
  bool exists;

  KERNELS_DEVICE explicit plane_team(const dyt_planes& planes) : lane(thread_index() & ((1 << planes.lane_bits) - 1)) {
    const std::int64_t team = grid_thread_index() >> planes.lane_bits;
    const std::int64_t faster = planes.chunks > 1 ? planes.splits : planes.cols;
    const std::int64_t outer = team / faster;
    channel = static_cast<int>(planes.chunks > 1 ? outer : team - outer * faster);
    split = planes.chunks > 1 ? team - outer * faster : outer;
    exists = team < planes.splits * planes.cols;
  }
};

/// A lane's vectors of one chunk. They are those that would be aligned in a packed, aligned tensor.
template <class T>
class plane_chunk {
 public:
  static constexpr int size = vector_elements<T>;

  KERNELS_DEVICE plane_chunk(const dyt_planes& planes, const plane_team& team, std::int64_t item)
      : row_(item / planes.chunks),
        start_(team.channel * planes.inner),
        inner_(planes.inner),
        step_(size << planes.lane_bits) {
    const unsigned lead = (static_cast<unsigned>(row_) * planes.cols * inner_ + start_) % size;
    first_ = static_cast<int>(item - row_ * planes.chunks) * dyt_plane_vectors * step_ + team.lane * size -
             static_cast<int>(lead);
  }

  KERNELS_DEVICE int first(int k) const { return first_ + k * step_; }

  /// An array that is absent has no elements.
  template <class Element>
  KERNELS_DEVICE element_line<Element> of(strided<Element> array) const {
    return {array.data + row_ * array.stride + start_, array.data != nullptr ? inner_ : 0};
  }

  KERNELS_DEVICE void load(strided<const T> array, pack<T, size> (&values)[dyt_plane_vectors]) const {
#pragma unroll
    for (int k = 0; k < dyt_plane_vectors; ++k) values[k] = of(array).load(first(k));
  }

 private:
  std::int64_t row_;
  int start_, inner_, step_, first_;
};

template <class T, class W, dyt_function Function>
static __global__ void __launch_bounds__(dyt_threads, is_double<T> ? 2 : dyt_forward_resident)
    dyt_planes_forward_kernel(const __grid_constant__ dyt_forward_problem<T, W> problem, dyt_planes planes) {
  constexpr int size = vector_elements<T>;
  const plane_team team(planes);
  const plane_chunk<T> chunk(planes, team, team.split);
  await_previous_kernel();
  if (!team.exists) return;
  pack<T, size> x[dyt_plane_vectors], residual[dyt_plane_vectors];
  chunk.load(problem.x, x);
  if (problem.residual.data != nullptr) chunk.load(problem.residual, residual);
  const W gamma = problem.gamma != nullptr ? problem.gamma[team.channel] : round_to<W>(1.0F);
  const W beta = problem.beta != nullptr ? problem.beta[team.channel] : W{};
  const auto functor = load_functor<dyt_functor<T, Function>>(problem.alpha, problem.shift);
#pragma unroll
  for (int k = 0; k < dyt_plane_vectors; ++k) {
    if (chunk.first(k) >= planes.inner) break;
    compute_t<T> y[size];
    if (problem.residual.data != nullptr) {
      add_runs(x[k], residual[k], y);
      x[k] = round_pack<T>(y);
      chunk.of(problem.sum).store(chunk.first(k), y);
    }
#pragma unroll
    for (int i = 0; i < size; ++i) y[i] = functor(to_compute(x[k].get(i)), to_compute(gamma), to_compute(beta));
    chunk.of(problem.y).store(chunk.first(k), y);
  }
}

template <class T, class W, dyt_function Function>
static __global__ void __launch_bounds__(dyt_threads, is_double<T> ? 2 : dyt_planes_resident)
    dyt_planes_backward_kernel(const __grid_constant__ dyt_backward_problem<T, W> problem, dyt_planes planes) {
  using compute = compute_t<T>;
  constexpr int size = vector_elements<T>;
  const plane_team team(planes);
  sum_pair<compute> channel = {}, scalar = {};
  await_previous_kernel();
#pragma unroll 1
  for (std::int64_t item = team.split; team.exists && item < planes.items; item += planes.splits) {
    const plane_chunk<T> chunk(planes, team, item);
    pack<T, size> x[dyt_plane_vectors], dy[dyt_plane_vectors];
    chunk.load(problem.x, x);
    chunk.load(problem.dy, dy);
    const W gamma = problem.gamma != nullptr ? problem.gamma[team.channel] : round_to<W>(1.0F);
    const auto functor = load_functor<dyt_backward_functor<T, Function>>(problem.alpha, problem.shift);
    // Each chunk is added up apart, so that a long sum loses less.
    sum_pair<compute> of_channel = {}, of_scalar = {};
#pragma unroll
    for (int k = 0; k < dyt_plane_vectors; ++k) {
      if (chunk.first(k) >= planes.inner) break;
      compute dx[size];
#pragma unroll
      for (int i = 0; i < size; ++i) {
        const auto terms = functor(to_compute(x[k].get(i)), to_compute(dy[k].get(i)), to_compute(gamma));
        dx[i] = terms.dx;
        of_channel += {terms.dgamma, terms.dbeta};
        of_scalar += {terms.dalpha, Function == dyt_function::erf ? terms.dshift : 0};
      }
      if (problem.addend.data != nullptr) {
        const auto addend = chunk.of(problem.addend).load(chunk.first(k));
#pragma unroll
        for (int i = 0; i < size; ++i) dx[i] += to_compute(addend.get(i));
      }
      chunk.of(problem.dx).store(chunk.first(k), dx);
    }
    channel += of_channel;
    scalar += of_scalar;
  }
  if (problem.channel_sums == nullptr) return;
  channel.add_lanes(1 << planes.lane_bits);
  if (team.exists && team.lane == 0) problem.channel_sums[grid_thread_index() >> planes.lane_bits] = channel;
  leave_scalar_sum<Function>(problem, scalar);
}

}  // namespace kernels::detail::dyt
