// How a lane brings its part of some scattered rows into a stage in shared memory.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/detail/swizzle.hpp>

namespace kernels::detail::sparse_conv {

/// Copies 16 bytes into a stage, of which `count` elements exist. If `Aligned`, that is all of them or none.
template <bool Aligned, class T>
KERNELS_DEVICE void copy_chunk(std::uint32_t target, const T* source, int count) {
  if constexpr (Aligned) {
    ptx::copy_or_zero(target, source, count > 0);
  } else {
    ptx::store_shared(target, load_elements<vector_elements<T>>(source, count).word);
  }
}

/// One lane's 16 bytes of some rows of a matrix.
template <class T, bool Aligned = true>
class gathered_chunk {
 public:
  /// `count` is how many channels there are from `first` on. `row` and `chunk` say where in the stage the rows go.
  /// Every 8 chunks make a panel, of `panel_bytes`.
  KERNELS_DEVICE gathered_chunk(const T* first, std::int64_t stride, std::int64_t rows, int count, int panel_bytes,
                                int row, int chunk)
      : source_(reinterpret_cast<const char*>(first)),
        pitch_(static_cast<pitch_type>(stride * sizeof(T))),
        row_limit_(static_cast<std::uint32_t>(count > 0 ? rows : 0)),
        offset_(static_cast<std::uint32_t>(chunk / 8 * panel_bytes + swizzled_offset(row, chunk % 8))),
        count_(Aligned ? 1 : count) {}

  /// The first row is a multiple of N, or of 8.
  template <int N>
  KERNELS_DEVICE void copy(std::uint32_t panels, const pack<std::int32_t, N>& rows, bool present = true) const {
    const std::uint32_t limit = present ? row_limit_ : 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      copy_chunk<Aligned>(((panels + offset_) ^ (i % 8 * vector_bytes)) + i * step_bytes,
                          reinterpret_cast<const T*>(source_ + std::uint64_t{rows.word[i]} * pitch_),
                          rows.word[i] < limit ? count_ : 0);
    }
  }

 private:
  using pitch_type = std::conditional_t<Aligned, std::uint32_t, std::uint64_t>;
  const char* source_;
  pitch_type pitch_;
  std::uint32_t row_limit_, offset_;
  int count_;
};

}  // namespace kernels::detail::sparse_conv
