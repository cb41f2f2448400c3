// Adds up the partial sums of the weights' and the bias's gradients, in a fixed order.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/problem.cuh>

namespace kernels::detail::recurrent_state {

inline constexpr int finish_threads = 256;

/// A block has `across` of the sums, a power of two. Its other threads share out the chunks of those.
template <class T>
static __global__ void __launch_bounds__(finish_threads)
    causal_finish_kernel(const compute_t<T>* partial_sums, int chunks, int width, int channels, int across,
                         either<T, float> d_weight, either<T, float> d_bias) {
  __shared__ compute_t<T> shares[finish_threads];
  const std::int64_t columns = std::int64_t{width + 1} * channels;
  const std::int64_t column = std::int64_t{block_index()} * across + thread_index() % across;
  await_previous_kernel();
  compute_t<T> total = 0;
#pragma unroll 16
  for (int chunk = thread_index() / across; chunk < (column < columns ? chunks : 0); chunk += finish_threads / across)
    total += partial_sums[chunk * columns + column];
  for (int half = finish_threads / 2; half >= across; half /= 2) {
    if (thread_index() >= half && thread_index() < 2 * half) shares[thread_index()] = total;
    __syncthreads();
    if (thread_index() < half) total += shares[thread_index() + half];
  }
  if (thread_index() >= across || column >= columns) return;
  const std::int64_t j = column / channels;
  const std::int64_t c = column % channels;
  j < width ? d_weight.set(c * width + j, total) : d_bias.set(c, total);
}

}  // namespace kernels::detail::recurrent_state
