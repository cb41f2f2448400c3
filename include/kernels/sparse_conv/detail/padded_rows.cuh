// A copy of a matrix whose rows are whole vectors of 16 bytes, for the kernels that gather nothing smaller.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/launcher.cuh>

namespace kernels::detail::sparse_conv {

template <class T>
struct matrix_rows {
  const T* data;
  std::int64_t stride;
};

/// A thread writes a vector at a time. Zeros follow a row's last channel.
template <class T>
static __global__ void pad_rows(matrix_rows<T> source, counted_rows rows, int channels, T* target) {
  constexpr int n = vector_elements<T>;
  const int row_vectors = ceil_div(channels, n);
  await_previous_kernel();
  const std::int64_t vectors = rows.used() * row_vectors;
  for (std::int64_t i = grid_thread_index(); i < vectors; i += grid_thread_count()) {
    const std::int64_t row = i / row_vectors;
    const int channel = static_cast<int>(i - row * row_vectors) * n;
    store_aligned<n>(target + i * n, load_elements<n>(source.data + row * source.stride + channel, channels - channel));
  }
}

/// Room for the copy, if one is `wanted`.
template <class T>
class padded_rows {
 public:
  padded_rows(carver& memory, bool wanted, counted_rows rows, std::int64_t channels)
      : rows_(rows),
        channels_(static_cast<int>(channels)),
        pitch_(wanted ? round_up(channels_, vector_elements<T>) : 0),
        copy_(memory.take<T>(rows.capacity * pitch_)) {}

  /// Makes the copy and returns it, or returns `source` if none is wanted.
  matrix_rows<T> of(launcher& launch, matrix_rows<T> source) const {
    if (pitch_ == 0) return source;
    launch(pad_rows<T>, launch.looping_over(rows_.capacity * pitch_ / vector_elements<T>), source, rows_, channels_,
           copy_);
    return {copy_, pitch_};
  }

 private:
  counted_rows rows_;
  int channels_, pitch_;
  T* copy_;
};

}  // namespace kernels::detail::sparse_conv
