// Both passes over a few long rows, where a block keeps to a band of whole channels. Each row may have the band at
// another alignment. So it moves as aligned vectors to and from shared memory, where threads pick their elements.
#pragma once

#include <cstdint>

#include <kernels/detail/device/element_line.cuh>
#include <kernels/detail/device/small_divisor.cuh>
#include <kernels/dyt/detail/backward_kernel.cuh>

namespace kernels::detail::dyt {

/// A block's channels and rows. A thread moves one vector of a row, and works on every dyt_threads-th position. What it
/// finds past the band's `length` means nothing.
struct band {
  int split, first_channel, channels, inner, length, rows;
  std::int64_t first_row;

  KERNELS_DEVICE band(const dyt_bands& bands, const dyt_lines& lines)
      : split(block_index() / bands.count),
        first_channel((block_index() - split * bands.count) * bands.channels),
        channels(min(bands.channels, lines.cols - first_channel)),
        inner(lines.inner),
        length(channels * inner),
        rows(min(bands.rows_of_split, bands.rows - split * bands.rows_of_split)),
        first_row(split * bands.rows_of_split) {}

  KERNELS_DEVICE static int position(int i) { return thread_index() + i * dyt_threads; }

  /// An optional array's value for each position's channel.
  template <class W, int N>
  KERNELS_DEVICE void gather(const W* array, small_divisor by_inner, float absent, W (&found)[N]) const {
#pragma unroll
    for (W& value : found) value = round_to<W>(absent);
    if (array == nullptr) return;
#pragma unroll
    for (int i = 0; i < N; ++i) found[i] = array[first_channel + min(by_inner.quotient(position(i)), channels - 1)];
  }
};

/// The last vector is there for the threads that reach past the end.
template <class T>
using band_buffer = pack<T, vector_elements<T>>[dyt_threads + 1];

/// Goes down an array, a row ahead. The vectors at a band's ends reach into its neighbours, but not out of the row.
template <class T>
class band_reader {
 public:
  KERNELS_DEVICE band_reader(const band& own, strided<const T> array, int width, band_buffer<T>& buffer)
      : buffer_(buffer),
        row_{array.data + own.first_row * array.stride, width},
        stride_(array.stride),
        column_(own.first_channel * own.inner + thread_index() * size),
        reads_(thread_index() * size < own.length + size - 1) {}

  KERNELS_DEVICE void fetch() {
    if (reads_) ahead_ = row_.load(column_ - lead_of(row_.data + column_));
  }

  /// Puts the fetched row in the buffer.
  KERNELS_DEVICE void advance() {
    buffer_[thread_index()] = ahead_;
    lead_ = lead_of(row_.data + column_);
    row_.data += stride_;
  }

  /// After a barrier.
  KERNELS_DEVICE void pick(compute_t<T> (&found)[vector_elements<T>]) const {
#pragma unroll
    for (int i = 0; i < size; ++i)
      found[i] = to_compute(reinterpret_cast<const T*>(buffer_)[lead_ + band::position(i)]);
  }

 private:
  static constexpr int size = vector_elements<T>;

  band_buffer<T>& buffer_;
  element_line<const T> row_;  // the next
  std::int64_t stride_;
  int column_, lead_ = 0;
  bool reads_;
  pack<T, size> ahead_ = {};
};

/// Goes down an optional array.
template <class T>
class band_writer {
 public:
  KERNELS_DEVICE band_writer(const band& own, strided<T> array, band_buffer<T>& buffer)
      : buffer_(buffer),
        start_(array.data + own.first_row * array.stride + own.first_channel * own.inner),
        stride_(array.stride),
        length_(array.data != nullptr ? own.length : 0) {}

  KERNELS_DEVICE void put(const pack<T, vector_elements<T>>& results) const {
#pragma unroll
    for (int i = 0; i < size; ++i) elements()[band::position(i)] = results.get(i);
  }

  /// After a barrier. The elements before and after the whole vectors have a thread each.
  KERNELS_DEVICE void flush() {
    const int lead = lead_of(start_), first = thread_index() * size - lead;
    if (first >= 0 && first + size <= length_) store_global<size>(start_ + first, buffer_[thread_index()]);
    if (thread_index() < 2 * size) {
      const int head = -lead & (size - 1), tail = max(((lead + length_) & -size) - lead, head);
      const int edge = thread_index() < size ? thread_index() : tail + thread_index() - size;
      if (edge < (thread_index() < size ? min(head, length_) : length_)) start_[edge] = elements()[edge];
    }
    start_ += stride_;
  }

 private:
  static constexpr int size = vector_elements<T>;

  KERNELS_DEVICE T* elements() const { return reinterpret_cast<T*>(buffer_) + lead_of(start_); }

  band_buffer<T>& buffer_;
  T* start_;
  std::int64_t stride_;
  int length_;
};

template <class T, class W, dyt_function Function, bool Residual>
static __global__ void __launch_bounds__(dyt_threads, is_double<T> ? 2 : dyt_bands_resident)
    dyt_bands_forward_kernel(const __grid_constant__ dyt_forward_problem<T, W> problem, dyt_bands bands,
                             small_divisor by_inner) {
  constexpr int size = vector_elements<T>;
  __shared__ band_buffer<T> xs, residuals, sums, ys;
  const band own(bands, problem.lines);
  band_reader<T> x(own, problem.x, problem.lines.width, xs),
      residual(own, problem.residual, problem.lines.width, residuals);
  band_writer<T> sum(own, problem.sum, sums), y(own, problem.y, ys);
  const auto fetch = [&] {
    x.fetch();
    if constexpr (Residual) residual.fetch();
  };
  await_previous_kernel();
  fetch();
  W gamma[size], beta[size];
  own.gather(problem.gamma, by_inner, 1, gamma);
  own.gather(problem.beta, by_inner, 0, beta);
  const auto functor = load_functor<dyt_functor<T, Function>>(problem.alpha, problem.shift);
#pragma unroll 1
  for (int left = own.rows; left > 0; --left) {
    x.advance();
    if constexpr (Residual) residual.advance();
    if (left > 1) fetch();
    __syncthreads();
    compute_t<T> values[size];
    x.pick(values);
    if constexpr (Residual) {
      compute_t<T> added[size];
      residual.pick(added);
#pragma unroll
      for (int i = 0; i < size; ++i) values[i] += added[i];
      const auto rounded = round_pack<T>(values);
      sum.put(rounded);
#pragma unroll
      for (int i = 0; i < size; ++i) values[i] = to_compute(rounded.get(i));
    }
#pragma unroll
    for (int i = 0; i < size; ++i) values[i] = functor(values[i], to_compute(gamma[i]), to_compute(beta[i]));
    y.put(round_pack<T>(values));
    __syncthreads();
    if constexpr (Residual) sum.flush();
    y.flush();
  }
}

/// Adds up each channel's positions, by a team of lanes, and leaves the block's partial sums or writes the totals.
template <class T, class W, class Pair>
KERNELS_DEVICE void leave_channel_sums(const dyt_backward_problem<T, W>& problem, const band& own, int lane_bits,
                                       const Pair (&of_positions)[vector_elements<T>]) {
  if (own.inner == 1) {
#pragma unroll
    for (int i = 0; i < vector_elements<T>; ++i) {
      if (band::position(i) < own.length)
        leave_channel_sum(problem, own.split, own.first_channel + band::position(i), of_positions[i]);
    }
    return;
  }
  __shared__ Pair shared[dyt_threads * vector_elements<T>];
#pragma unroll
  for (int i = 0; i < vector_elements<T>; ++i) shared[band::position(i)] = of_positions[i];
  __syncthreads();
  const int lanes = 1 << lane_bits, lane = thread_index() & (lanes - 1);
#pragma unroll 1
  for (int first = 0; first < own.channels; first += dyt_threads >> lane_bits) {
    const int channel = first + (thread_index() >> lane_bits);
    Pair sum = {};
#pragma unroll 4
    for (int k = lane; k < own.inner && channel < own.channels; k += lanes) sum += shared[channel * own.inner + k];
    sum.add_lanes(lanes);
    if (lane == 0 && channel < own.channels) leave_channel_sum(problem, own.split, own.first_channel + channel, sum);
  }
}

template <class T, class W, dyt_function Function, bool Adds>
static __global__ void __launch_bounds__(dyt_threads, is_double<T> ? 2 : dyt_bands_resident)
    dyt_bands_backward_kernel(const __grid_constant__ dyt_backward_problem<T, W> problem, dyt_bands bands,
                              small_divisor by_inner) {
  using compute = compute_t<T>;
  constexpr int size = vector_elements<T>;
  __shared__ band_buffer<T> xs, dys, addends, dxs;
  const band own(bands, problem.lines);
  const int width = problem.lines.width;
  band_reader<T> x(own, problem.x, width, xs), dy(own, problem.dy, width, dys),
      addend(own, problem.addend, width, addends);
  band_writer<T> dx(own, problem.dx, dxs);
  const auto fetch = [&] {
    x.fetch();
    dy.fetch();
    if constexpr (Adds) addend.fetch();
  };
  await_previous_kernel();
  fetch();
  W gamma[size];
  own.gather(problem.gamma, by_inner, 1, gamma);
  const auto functor = load_functor<dyt_backward_functor<T, Function>>(problem.alpha, problem.shift);
  sum_pair<compute> channel[size] = {}, scalar = {};
#pragma unroll 1
  for (int left = own.rows; left > 0; --left) {
    x.advance();
    dy.advance();
    if constexpr (Adds) addend.advance();
    if (left > 1) fetch();
    __syncthreads();
    compute inputs[size], grads[size], results[size];
    x.pick(inputs);
    dy.pick(grads);
    if constexpr (Adds) addend.pick(results);
#pragma unroll
    for (int i = 0; i < size; ++i) {
      const auto terms = functor(inputs[i], grads[i], to_compute(gamma[i]));
      results[i] = Adds ? terms.dx + results[i] : terms.dx;
      channel[i] += {terms.dgamma, terms.dbeta};
      if (band::position(i) >= own.length) continue;
      scalar.first += terms.dalpha;
      if constexpr (Function == dyt_function::erf) scalar.second += terms.dshift;
    }
    dx.put(round_pack<T>(results));
    __syncthreads();
    dx.flush();
  }
  if (problem.channel_sums == nullptr) return;
  leave_channel_sums(problem, own, bands.lane_bits, channel);
  leave_scalar_sum<Function>(problem, scalar);
}

}  // namespace kernels::detail::dyt
