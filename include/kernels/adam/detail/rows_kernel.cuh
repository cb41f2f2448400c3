// The Adam step on the visible ones of narrow rows, such as those of Gaussians. A block lists its visible rows, and
// then its threads take their elements in turn. So no thread idles on a hidden row, however the rows are scattered.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/adam/detail/update.cuh>
#include <kernels/detail/device/small_divisor.cuh>

namespace kernels::detail::adam {

inline constexpr int rows_threads = 256, most_rows_of_thread = 8;
static_assert(rows_threads * most_rows_of_thread <= 1 << 16, "a block lists its rows in 16 bits");

/// A block's rows have at most this many elements: enough to fill it when a tenth are visible.
inline constexpr int rows_block_elements = 12'288;

KERNELS_HOST_DEVICE constexpr int block_rows(std::uint32_t row_width) {
  const int fitting = rows_block_elements / static_cast<int>(row_width) / warp_size * warp_size;
  return fitting < rows_threads * most_rows_of_thread ? fitting : rows_threads * most_rows_of_thread;
}

inline std::int64_t blocks_of_rows(const tensor_span& span) {
  return ceil_div(span.count / span.row_width, block_rows(span.row_width));
}

/// N separate elements, of which the first `count` exist.
template <int N>
struct listed_access {
  std::int64_t first;
  int offsets[N], count;

  KERNELS_DEVICE std::int64_t index_of(int i) const { return first + offsets[i]; }

  template <class T>
  KERNELS_DEVICE pack<T, N> load(const T* array) const {
    pack<T, N> values = {};
#pragma unroll
    for (int i = 0; i < N; ++i) values.set(i, (array + first)[offsets[i]]);
    return values;
  }

  template <class T>
  KERNELS_DEVICE void store(T* array, const pack<T, N>& values) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i < count) (array + first)[offsets[i]] = values.get(i);
    }
  }
};

/// Appends the warp's visible rows, in order, to `list`. The warps' own order is arbitrary, and changes no result.
KERNELS_DEVICE void list_visible(const std::uint8_t* visible, int rows, std::uint16_t* list, int& length) {
  const int passes = ceil_div(rows, rows_threads);
  const int first = warp_index() * passes * warp_size + lane_index();
  std::uint8_t flags[most_rows_of_thread] = {};
#pragma unroll
  for (int k = 0; k < most_rows_of_thread; ++k) {
    if (k < passes && first + k * warp_size < rows) flags[k] = visible[first + k * warp_size];
  }
  __syncthreads();  // after which `length` is 0
  unsigned seen[most_rows_of_thread];
  int place = 0;
#pragma unroll
  for (int k = 0; k < most_rows_of_thread; ++k) place += __popc(seen[k] = __ballot_sync(all_lanes, flags[k] != 0));
  if (place == 0) return;
  place = __shfl_sync(all_lanes, lane_index() == 0 ? atomicAdd(&length, place) : 0, 0);
#pragma unroll
  for (int k = 0; k < most_rows_of_thread; ++k) {
    if (flags[k] != 0)
      list[place + __popc(seen[k] & ((1U << lane_index()) - 1))] = static_cast<std::uint16_t>(first + k * warp_size);
    place += __popc(seen[k]);
  }
}

/// The elements that a thread takes at a time. Scattered rows gain from more, where the registers hold them.
template <class Tensor, bool Extras>
inline constexpr int listed_run = is_float<typename Tensor::compute> && !Extras ? 8 : 4;

/// Without `Extras`, no tensor has any of the optional arrays.
template <class Tensor, int Capacity, int Groups, bool Extras>
static __global__ void __launch_bounds__(rows_threads, is_float<typename Tensor::compute> ? (Extras ? 4 : 3) : 2)
    rows_adam_kernel(const __grid_constant__ step_batch<Tensor, Capacity, Groups> batch) {
  constexpr int n = listed_run<Tensor, Extras>;
  __shared__ std::uint16_t list[rows_threads * most_rows_of_thread];
  __shared__ int length;
  __shared__ step_constants<typename Tensor::compute> constants;
  using correction = row_correction<typename Tensor::compute>;
  __shared__ correction corrections[rows_threads / warp_size][n * warp_size];
  const int index = batch.own_tensor();
  const Tensor& tensor = batch.tensors[index];
  const auto& group = batch.groups[tensor.group];
  const auto width = static_cast<int>(tensor.span.row_width);
  const std::int64_t first_row = std::int64_t{block_index() - batch.first_block[index]} * block_rows(width);
  const int rows =
      static_cast<int>(min(tensor.span.count - first_row * width, std::int64_t{block_rows(width)} * width)) / width;
  await_previous_kernel();
  if (thread_index() == 0) length = 0;
  list_visible(tensor.span.visible + first_row, rows, list, length);
  if (thread_index() == rows_threads - 1) constants = constants_of(group, tensor.step_count);
  __syncthreads();
  const int elements = constants.skip && !group.settings.zero_grad ? 0 : length * width;
  const small_divisor by_width = {width};

  for (int begin = warp_index() * n * warp_size; begin < elements; begin += n * rows_threads) {
    // An element that does not exist repeats the last, so that no load needs a condition.
    const int last = min(begin + n * warp_size, elements) - 1;
    listed_access<n> access = {first_row * width, {}, (last - begin - lane_index() + warp_size) / warp_size};
    const auto element = [&](int i) { return min(begin + i * warp_size + lane_index(), last); };
#pragma unroll
    for (int i = 0; i < n; ++i) {
      const int place = by_width.quotient(element(i));
      access.offsets[i] = element(i) + (list[place] - place) * width;
    }
    // A correction costs more than an update, so the warp works out each of its rows' once.
    const int first_place = by_width.quotient(begin);
    const auto get_constants = [&]() -> const auto& {
      if (!Extras || tensor.row_steps == nullptr) return constants;
      __syncwarp();
#pragma unroll 1
      for (int k = lane_index(); first_place + k <= by_width.quotient(last); k += warp_size) {
        corrections[warp_index()][k] =
            correction::of(group, constants.lr, tensor.row_steps[first_row + list[first_place + k]]);
      }
      __syncwarp();
      return constants;
    };
    const pack<std::remove_pointer_t<decltype(Tensor::grad)>, n>* const no_kept_grad = nullptr;
    update_run<Extras>(tensor, group, get_constants, access, no_kept_grad, [&](int i, auto& functor) {
      const correction& own = corrections[warp_index()][by_width.quotient(element(i)) - first_place];
      own.apply(functor);
      return own.steps;
    });
  }
}

}  // namespace kernels::detail::adam
