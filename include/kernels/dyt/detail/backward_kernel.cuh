// The backward pass. A warp walks down one strip, writing dx and keeping a sum per position in registers; its block
// then leaves partial sums, which a second kernel adds up per channel. Every order of addition is fixed.
#pragma once

#include <cstdint>

#include <kernels/detail/device/reduce.cuh>
#include <kernels/detail/format.hpp>
#include <kernels/dyt/detail/forward_kernel.cuh>
#include <kernels/dyt/detail/lane.cuh>
#include <kernels/dyt/functor.hpp>

namespace kernels::detail::dyt {

/// (dgamma, dbeta) or (dalpha, dshift).
template <class Compute>
struct alignas(2 * sizeof(Compute)) sum_pair {
  Compute first, second;

  KERNELS_DEVICE void operator+=(const sum_pair& other) {
    first += other.first;
    second += other.second;
  }

  /// Every lane gets the sum of its team of `lanes`, a power of two.
  KERNELS_DEVICE void add_lanes(int lanes) {
    for (int distance = 1; distance < lanes; distance *= 2)
      *this += {__shfl_xor_sync(all_lanes, first, distance), __shfl_xor_sync(all_lanes, second, distance)};
  }
};

/// The partial sums of the channels are [copies, cols, inner]. With no copies, the first kernel writes the totals.
struct dyt_sum_layout {
  std::int64_t copies;
  int inner;
  std::int64_t scalars;
  int of_split = 0;  ///< for leave_channel_sum: the sums from one split to the next
};

template <class T, class W>
struct dyt_backward_problem {
  dyt_lines lines;
  strided<const T> x, dy;
  strided<const T> addend;  ///< optional: what is added to dx
  strided<T> dx;
  const W *alpha, *shift, *gamma;
  W *dalpha, *dshift, *dgamma, *dbeta;
  dyt_accumulate accumulate;
  dyt_sum_layout layout;
  sum_pair<compute_t<T>>* channel_sums;  ///< null if no sum is wanted
  sum_pair<compute_t<T>>* scalar_sums;
};

template <class W, class Compute>
KERNELS_DEVICE void store_gradient(W* array, int index, Compute value, bool accumulate) {
  if (array != nullptr) array[index] = round_to<W>(accumulate ? to_compute(array[index]) + value : value);
}

/// The sum of a channel, or of a part of one that `index` counts, over the lines or rows of one `split`.
template <class T, class W>
KERNELS_DEVICE void leave_channel_sum(const dyt_backward_problem<T, W>& problem, int split, int index,
                                      sum_pair<compute_t<T>> sum) {
  if (problem.layout.copies > 0) {
    problem.channel_sums[std::int64_t{split} * problem.layout.of_split + index] = sum;
  } else {
    store_gradient(problem.dgamma, index, sum.first, problem.accumulate.dgamma);
    store_gradient(problem.dbeta, index, sum.second, problem.accumulate.dbeta);
  }
}

/// Adds up the threads' terms of dalpha and dshift.
template <dyt_function Function, class T, class W>
KERNELS_DEVICE void leave_scalar_sum(const dyt_backward_problem<T, W>& problem, sum_pair<compute_t<T>> sum) {
  sum.first = block_sum(sum.first);
  if constexpr (Function == dyt_function::erf) {
    __syncthreads();
    sum.second = block_sum(sum.second);
  }
  if (thread_index() == 0) problem.scalar_sums[block_index()] = sum;
}

/// Without `Adds`, any addend is read only when it is needed, which saves registers.
template <class T, dyt_function Function, bool Vectors, bool Adds>
struct backward_lane {
  using compute = compute_t<T>;
  using lane_type = dyt_lane<T, Vectors>;
  static constexpr int size = lane_type::size;
  static constexpr int batch = Vectors && !is_double<T> && !Adds ? dyt_turn : 2;  ///< lines in flight

  lane_type lane;
  dyt_backward_functor<T, Function> functor = {};
  compute gamma[size] = {};
  bool has_parameters = false;
  sum_pair<compute> channel[size] = {}, scalar[size] = {};

  /// Takes `Count` lines, `step` apart.
  template <bool Whole, int Count, class Problem>
  KERNELS_DEVICE void take(const Problem& problem, std::int64_t first, int step) {
    typename lane_type::values x[Count], dy[Count], addend[Count];
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      x[k] = lane.template load<Whole>(problem.x, first + k * step);
      dy[k] = lane.template load<Whole>(problem.dy, first + k * step);
      if constexpr (Adds) addend[k] = lane.template load<Whole>(problem.addend, first + k * step);
    }
    if (!has_parameters) {  // read only now, so that they are in flight together with the first lines
      const auto alpha = *problem.alpha;
      const auto gathered = lane.gather(problem.gamma, 1);
#pragma unroll
      for (int i = 0; i < size; ++i) gamma[i] = to_compute(gathered.get(i));
      functor = load_functor<decltype(functor)>(&alpha, problem.shift);
      has_parameters = true;
    }
#pragma unroll
    for (int k = 0; k < Count; ++k) {
      if (lane.template mask<Whole>(first + k * step) == 0) break;
      compute dx[size];
#pragma unroll
      for (int i = 0; i < size; ++i) {
        const auto terms = functor(to_compute(x[k].get(i)), to_compute(dy[k].get(i)), gamma[i]);
        dx[i] = terms.dx;
        channel[i] += {terms.dgamma, terms.dbeta};
        scalar[i].first += terms.dalpha;
        if constexpr (Function == dyt_function::erf) scalar[i].second += terms.dshift;
      }
      if (problem.dx.data == nullptr) continue;
      if (Adds || problem.addend.data != nullptr) {
        const auto before = Adds ? addend[k] : lane.template load<Whole>(problem.addend, first + k * step);
#pragma unroll
        for (int i = 0; i < size; ++i) dx[i] += to_compute(before.get(i));
      }
      lane.template store<Whole>(problem.dx, first + k * step, round_pack<T>(dx));
    }
  }
};

/// Adds the warps' sums by position, and leaves the block's partial sums.
template <class T, class W, dyt_function Function, bool Vectors, bool Adds>
KERNELS_DEVICE void leave_partial_sums(const dyt_backward_problem<T, W>& problem, const dyt_backward_config& config,
                                       const backward_lane<T, Function, Vectors, Adds>& own, int tile, int split) {
  using pair = sum_pair<compute_t<T>>;
  using lane_type = dyt_lane<T, Vectors>;
  __shared__ pair channel_sums[dyt_warps * lane_type::strip];
  __shared__ pair scalar_sums[dyt_warps * lane_type::strip];
#pragma unroll
  for (int i = 0; i < lane_type::size; ++i) {
    channel_sums[warp_index() * lane_type::strip + lane_type::offset(i)] = own.channel[i];
    scalar_sums[warp_index() * lane_type::strip + lane_type::offset(i)] = own.scalar[i];
  }
  __syncthreads();

  const int positions = config.strip_warps * lane_type::strip;
  const int merge = config.merge;
  const int merge_bits = __ffs(merge) - 1;
  pair scalars = {};
#pragma unroll 1
  for (int offset = thread_index(); offset < positions; offset += dyt_threads) {
    pair sum = {};
#pragma unroll
    for (int k = 0; k < dyt_warps; ++k) {
      if (k * config.strip_warps >= dyt_warps) continue;
      sum += channel_sums[k * positions + offset];
      scalars += scalar_sums[k * positions + offset];
    }
    sum.add_lanes(merge);
    const int position = tile * positions + offset;
    if ((position & (merge - 1)) == 0 && position < problem.lines.length)
      leave_channel_sum(problem, split, position >> merge_bits, sum);
  }
  scalars.first = warp_sum(scalars.first);
  if constexpr (Function == dyt_function::erf) scalars.second = warp_sum(scalars.second);
  if (lane_index() == 0) problem.scalar_sums[std::int64_t{block_index()} * dyt_warps + warp_index()] = scalars;
}

template <class T, class W, dyt_function Function, bool Vectors, bool Adds>
static __global__ void __launch_bounds__(dyt_threads, dyt_backward_resident)
    dyt_backward_kernel(const __grid_constant__ dyt_backward_problem<T, W> problem,
                        const __grid_constant__ dyt_backward_config config) {
  using walker = backward_lane<T, Function, Vectors, Adds>;
  const int tile = block_index() % config.tiles;
  const int split = block_index() / config.tiles;
  const int line_warps = dyt_warps / config.strip_warps;
  walker own = {{problem.lines, tile * config.strip_warps + warp_index() % config.strip_warps}};
  await_previous_kernel();

  // Blocks take turns, so that the whole device sweeps memory together.
  const int turn = dyt_turn * line_warps;
  for (std::int64_t line = split * turn + warp_index() / config.strip_warps; own.lane.template mask<false>(line) != 0;
       line += config.splits * turn) {
    if (own.lane.whole_before(line + turn - line_warps + 1)) {
#pragma unroll 1
      for (int k = 0; k < dyt_turn; k += walker::batch)
        own.template take<true, walker::batch>(problem, line + k * line_warps, line_warps);
    } else {
#pragma unroll 1
      for (int k = 0; k < dyt_turn && own.lane.template mask<false>(line + k * line_warps) != 0; k += 2) {
        own.template take<false, 2>(problem, line + k * line_warps, line_warps);
      }
    }
  }
  if (problem.channel_sums != nullptr) leave_partial_sums(problem, config, own, tile, split);
}

inline constexpr int dyt_finish_threads = 512;

/// Each block but the last completes `channels` channels, a power of two; the last completes dalpha and dshift.
template <class T, class W>
static __global__ void __launch_bounds__(dyt_finish_threads)
    dyt_finish_kernel(const __grid_constant__ dyt_backward_problem<T, W> problem, int channels) {
  using pair = sum_pair<compute_t<T>>;
  __shared__ pair shared[dyt_finish_threads];
  const dyt_lines& lines = problem.lines;
  const bool scalars = block_index() == block_count() - 1;
  if (scalars) channels = 1;
  const int channel = scalars ? 0 : block_index() * channels + thread_index() % channels;

  const pair* sums = scalars ? problem.scalar_sums : problem.channel_sums;
  const int cols = scalars ? 1 : lines.cols;
  const int inner = scalars ? 1 : problem.layout.inner;
  const std::int64_t copies = scalars ? problem.layout.scalars : problem.layout.copies;
  const auto terms = static_cast<unsigned>(channel < cols ? copies * inner : 0);
  const unsigned step = dyt_finish_threads / channels;
  const unsigned first_term = thread_index() / channels;
  const auto load = [&](unsigned term) {
    const unsigned copy = inner == 1 ? term : term / inner;
    return sums[(std::int64_t{copy} * cols + channel) * inner + (term - copy * inner)];
  };
  await_previous_kernel();
  pair sum = {};
  if (terms <= step) {
    if (first_term < terms) sum = load(first_term);
  } else {
#pragma unroll 1
    for (unsigned term = first_term; term < terms; term += 8 * step) {
      pair parts[8] = {};
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (term + i * step < terms) parts[i] = load(term + i * step);
      }
#pragma unroll
      for (int i = 0; i < 8; ++i) sum += parts[i];
    }
  }
  for (int half = warp_size / 2; half >= channels; half /= 2) {
    sum += {__shfl_down_sync(all_lanes, sum.first, half), __shfl_down_sync(all_lanes, sum.second, half)};
  }
  if (channels < dyt_finish_threads) {
    shared[thread_index()] = sum;
    __syncthreads();
    const int apart = max(channels, warp_size);
#pragma unroll
    for (int k = 1; k < dyt_finish_threads / warp_size; ++k) {
      if (thread_index() < channels && k * apart < dyt_finish_threads) sum += shared[thread_index() + k * apart];
    }
  }
  if (thread_index() >= channels || channel >= cols) return;

  const dyt_accumulate& adds = problem.accumulate;
  store_gradient(scalars ? problem.dalpha : problem.dgamma, channel, sum.first, scalars ? adds.dalpha : adds.dgamma);
  store_gradient(scalars ? problem.dshift : problem.dbeta, channel, sum.second, scalars ? adds.dshift : adds.dbeta);
}

}  // namespace kernels::detail::dyt
