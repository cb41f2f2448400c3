// Copies of matrices whose rows are whole vectors, for the kernels that gather nothing smaller.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/checker.hpp>
#include <kernels/detail/host/launcher.cuh>

namespace kernels::detail::sparse_conv {

/// Up to 8 bytes from any address, read as the one or two aligned words that they lie in. They are read once, so
/// they leave the cache to the copy.
class straddling_run {
 public:
  straddling_run() = default;

  KERNELS_DEVICE straddling_run(const void* place, int bytes)
      : skip_(static_cast<int>(reinterpret_cast<std::uintptr_t>(place) % 8)), bytes_(min(max(bytes, 0), 8)) {
    const auto* words = reinterpret_cast<const unsigned long long*>(static_cast<const char*>(place) - skip_);
    if (bytes_ > 0) low_ = __ldcs(words);
    if (skip_ + bytes_ > 8) high_ = __ldcs(words + 1);
  }

  /// The bytes, then zeros.
  [[nodiscard]] KERNELS_DEVICE std::uint64_t value() const {
    const std::uint64_t all = low_ >> (8 * skip_) | high_ << 1 << (63 - 8 * skip_);
    return bytes_ == 8 ? all : all & ((std::uint64_t{1} << (8 * bytes_)) - 1);
  }

 private:
  int skip_ = 0, bytes_ = 0;
  std::uint64_t low_ = 0, high_ = 0;
};

/// A matrix, and room for a copy in which zeros fill each row up to `pitch`. With a pitch of 0 there is no copy.
template <class T>
struct padded_rows {
  const T* source;
  std::int64_t source_stride;
  counted_rows rows;
  int channels, pitch;
  T* copy;

  padded_rows(carver& memory, const T* matrix, std::int64_t given_stride, counted_rows row_count,
              std::int64_t channel_count, int copy_pitch)
      : source(matrix),
        source_stride(row_stride(given_stride, channel_count)),
        rows(row_count),
        channels(static_cast<int>(channel_count)),
        pitch(copy_pitch),
        copy(memory.take<T>(rows.capacity * pitch)) {}

  /// What a kernel reads: the copy if there is one.
  [[nodiscard]] const T* data() const { return pitch == 0 ? source : copy; }
  [[nodiscard]] std::int64_t stride() const { return pitch == 0 ? source_stride : pitch; }

  /// A block copies whole rows, and a thread a few runs of 8 bytes, which is the shortest pitch.
  static constexpr int threads = 256, thread_runs = 4, run = vector_elements<T> / 2;

  [[nodiscard]] KERNELS_HOST_DEVICE int block_rows() const {
    return pitch < threads * thread_runs * run ? threads * thread_runs * run / pitch : 1;
  }
  [[nodiscard]] std::int64_t blocks() const { return pitch == 0 ? 0 : ceil_div(rows.capacity, block_rows()); }

  KERNELS_DEVICE void fill(std::int64_t block) const {
    const std::int64_t first_row = block * block_rows();
    // Aligned words reach past the ends of a row, by fewer rows than a run has elements.
    constexpr int margin = run < 4 ? 4 : run;
    if (first_row >= margin && first_row + block_rows() + margin <= rows.capacity) {
      fill_rows<true>(first_row);
    } else {
      fill_rows<false>(first_row);
    }
  }

  template <bool ByWords>
  KERNELS_DEVICE void fill_rows(std::int64_t first_row) const {
    const int row_runs = pitch / run;
    const int runs =
        static_cast<int>(max(min(rows.used() - first_row, std::int64_t{block_rows()}), std::int64_t{0})) * row_runs;
    const T* from = source + first_row * source_stride;
    T* to = copy + first_row * pitch;
    const int row_step = threads / row_runs;
    const int channel_step = threads % row_runs * run;
    int row = thread_index() / row_runs;
    int channel = thread_index() % row_runs * run;
    for (int first = thread_index(); first < runs; first += threads * thread_runs) {
      std::conditional_t<ByWords, straddling_run, pack<T, run>> values[thread_runs];
#pragma unroll
      for (int i = 0; i < thread_runs; ++i) {
        const int count = first + i * threads < runs ? channels - channel : 0;
        const T* place = from + row * source_stride + channel;
        if constexpr (ByWords) {
          values[i] = {place, min(count, run) * static_cast<int>(sizeof(T))};
        } else {
          values[i] = load_elements<run>(place, count);
        }
        channel += channel_step;
        row += row_step + (channel >= pitch ? 1 : 0);
        channel -= channel >= pitch ? pitch : 0;
      }
#pragma unroll
      for (int i = 0; i < thread_runs; ++i) {
        if (first + i * threads >= runs) break;
        T* place = to + (first + i * threads) * run;
        if constexpr (ByWords) {
          store_aligned<run>(place, bit_cast<pack<T, run>>(values[i].value()));
        } else {
          store_aligned<run>(place, values[i]);
        }
      }
    }
  }
};

template <class T>
static __global__ void __launch_bounds__(padded_rows<T>::threads)
    pad_rows(const __grid_constant__ padded_rows<T> first, const __grid_constant__ padded_rows<T> second,
             int first_blocks) {
  await_previous_kernel();
  const padded_rows<T>& own = block_index() < first_blocks ? first : second;
  own.fill(block_index() - (block_index() < first_blocks ? 0 : first_blocks));
}

/// Makes the copies that are wanted, in one launch.
template <class T>
static void launch_padding(launcher& launch, const padded_rows<T>& first, const padded_rows<T>& second) {
  if constexpr (!is_double<T>) {
    launch(pad_rows<T>, {first.blocks() + second.blocks(), padded_rows<T>::threads}, first, second,
           static_cast<int>(first.blocks()));
  }
}

}  // namespace kernels::detail::sparse_conv
