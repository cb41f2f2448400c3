// How the step and the norm walk memory: tensors are cut into blocks' chunks, and a thread takes a few runs of
// adjacent elements, each with a mask of those that exist and are visible.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/launcher.cuh>

namespace kernels::detail::adam {

/// A tensor's elements. Runs start `lead` elements before the first, which aligns a slice of a larger buffer.
struct tensor_span {
  std::int64_t count;
  const std::uint8_t* visible;
  std::uint32_t row_width;
  std::uint8_t lead;
  bool aligned;  ///< whether every run of every array is, as a vector
};

/// The tensors of one launch. They travel as kernel parameters, so a list needs no device memory and no copy.
template <class Tensor, int Capacity>
struct tensor_batch {
  int size = 0;
  int first_block[Capacity + 1];
  Tensor tensors[Capacity];

  tensor_batch() { first_block[0] = 0; }

  [[nodiscard]] int blocks() const { return first_block[size]; }
  [[nodiscard]] bool has_room(std::int64_t more_blocks) const {
    return size < Capacity && more_blocks <= INT32_MAX - blocks();
  }

  void push(const Tensor& tensor, std::int64_t more_blocks) {
    tensors[size] = tensor;
    first_block[size + 1] = blocks() + static_cast<int>(more_blocks);
    ++size;
  }

  /// The index of this block's tensor.
  KERNELS_DEVICE int own_tensor() const {
    int low = 0;
    for (int high = size; high - low > 1;) {
      const int middle = (low + high) / 2;
      (first_block[middle] <= block_index() ? low : high) = middle;
    }
    return low;
  }
};

/// A warp has `Runs` x 32 adjacent runs of N elements.
template <int N, int Runs, int Threads>
class thread_walk {
 public:
  static constexpr int warp_elements = N * Runs * warp_size;
  static constexpr int block_elements = N * Runs * Threads;
  static_assert(N * Runs <= 32);

  static std::int64_t blocks(const tensor_span& span) {
    return span.count == 0 ? 0 : ceil_div(span.count + span.lead, block_elements);
  }

  KERNELS_DEVICE thread_walk(const tensor_span& span, int chunk) : span_(span) {
    const std::int64_t start = std::int64_t{chunk} * block_elements + warp_index() * warp_elements - span.lead;
    const std::int64_t left = span.count - start;
    start_ = start;
    begin_ = start < 0 ? static_cast<int>(-start) : 0;
    end_ = left < warp_elements ? static_cast<int>(left < 0 ? 0 : left) : warp_elements;
  }

  KERNELS_DEVICE std::int64_t index(int run) const { return start_ + offset(run); }

  /// Whether the run may move as a vector.
  KERNELS_DEVICE bool whole(int run) const { return span_.aligned && offset(run) >= begin_ && offset(run) + N <= end_; }

  /// Must come before each_row.
  KERNELS_DEVICE void locate_rows() {
    first_row_ = (start_ + begin_) / span_.row_width;
    first_column_ = static_cast<std::uint32_t>(start_ + begin_ - first_row_ * span_.row_width);
  }

  /// Calls use(i, row) for each element of the run that exists.
  template <class Use>
  KERNELS_DEVICE void each_row(int run, Use use) const {
    const std::uint32_t position = first_column_ + max(offset(run) - begin_, 0);
    std::uint32_t row = position / span_.row_width;
    std::uint32_t column = position - row * span_.row_width;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (offset(run) + i < begin_ || offset(run) + i >= end_) continue;
      use(i, first_row_ + row);
      if (++column == span_.row_width) {
        column = 0;
        ++row;
      }
    }
  }

  /// N bits for each run.
  KERNELS_DEVICE std::uint32_t existing_elements() const {
    std::uint32_t masks = 0;
#pragma unroll
    for (int run = 0; run < Runs; ++run) {
      const auto below = [&](int limit) { return (1U << min(max(limit - offset(run), 0), N)) - 1; };
      masks |= (below(end_) & ~below(begin_)) << (run * N);
    }
    return masks;
  }

  /// Likewise. If the span has a visibility mask, locate_rows must have been called.
  KERNELS_DEVICE std::uint32_t visible_elements() const {
    const sight seen = span_.visible == nullptr ? sight::all : look_at_rows();
    if (seen == sight::all) return existing_elements();
    std::uint32_t masks = 0;
    if (seen == sight::some) {
#pragma unroll
      for (int run = 0; run < Runs; ++run) {
        each_row(run, [&](int i, std::int64_t row) { masks |= (span_.visible[row] != 0 ? 1U : 0U) << (run * N + i); });
      }
    }
    return masks;
  }

  KERNELS_DEVICE static unsigned mask_of(std::uint32_t masks, int run) { return masks >> (run * N) & all_of<N>; }

  /// Loads the runs that have a visible element, all before any is used.
  template <class T>
  KERNELS_DEVICE void load(const T* array, std::uint32_t masks, pack<T, N> (&values)[Runs]) const {
#pragma unroll
    for (int run = 0; run < Runs; ++run) {
      const unsigned mask = mask_of(masks, run);
      values[run] = load_masked<N>(array + index(run), mask, whole(run) && mask != 0);
    }
  }

 private:
  KERNELS_DEVICE static int offset(int run) { return (run * warp_size + lane_index()) * N; }

  enum class sight { none, some, all };

  /// A quick look by the whole warp, whose rows are often all hidden or all visible.
  KERNELS_DEVICE sight look_at_rows() const {
    if (end_ <= begin_) return sight::none;
    const auto rows = static_cast<int>((first_column_ + (end_ - begin_ - 1)) / span_.row_width) + 1;
    unsigned seen = 0;
#pragma unroll 4
    for (int row = lane_index(); row < rows; row += warp_size) seen |= span_.visible[first_row_ + row] != 0 ? 1 : 2;
    if (__any_sync(all_lanes, seen & 1U) == 0) return sight::none;
    return __any_sync(all_lanes, seen & 2U) != 0 ? sight::some : sight::all;
  }

  const tensor_span& span_;
  std::int64_t start_, first_row_ = 0;
  int begin_, end_;
  std::uint32_t first_column_ = 0;
};

/// The span of a tensor whose arrays (null ones aside) are walked in runs of N.
template <int N, class Args, class First, class... Others>
tensor_span span_of(const Args& args, const First* first, const Others*... others) {
  const auto phase = []<class T>(const T* array) { return reinterpret_cast<std::uintptr_t>(array) / sizeof(T) % N; };
  const bool aligned = ((others == nullptr || phase(others) == phase(first)) && ...);
  return {args.count, args.visible, static_cast<std::uint32_t>(args.row_width),
          static_cast<std::uint8_t>(aligned ? phase(first) : 0), aligned};
}

}  // namespace kernels::detail::adam
