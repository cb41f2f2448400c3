// Adjacent elements that may start and end anywhere, moved as vectors where those are whole and aligned.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/device/pack.cuh>

namespace kernels::detail {

/// The elements before this one in its aligned vector.
template <class T>
KERNELS_DEVICE int lead_of(const T* element) {
  return static_cast<int>(reinterpret_cast<std::uintptr_t>(element) % vector_bytes / sizeof(T));
}

/// A vector is named by the index of its first element, which may lie outside the line.
template <class T>
struct element_line {
  using element = std::remove_const_t<T>;
  static constexpr int n = vector_elements<T>;

  T* data;
  int count;

  /// Of the v-th aligned vector that has any of the line.
  KERNELS_DEVICE int first_of(int v) const { return v * n - lead_of(data); }

  KERNELS_DEVICE unsigned mask_at(int first) const { return mask_between<n>(-first, count - first); }

  /// Zeros outside the line.
  KERNELS_DEVICE pack<element, n> load(int first) const {
    if (is_vector(first)) return load_aligned<n>(data + first);
    return first > -n && first < count ? load_masked<n>(data + first, mask_at(first), false) : pack<element, n>{};
  }

  KERNELS_DEVICE void store(int first, const compute_t<element> (&values)[n]) const {
    is_vector(first) ? store_global<n>(data + first, round_pack<T>(values))
                     : store_masked<n>(data + first, round_pack<T>(values), mask_at(first), false);
  }

 private:
  KERNELS_DEVICE bool is_vector(int first) const {
    return first >= 0 && first + n <= count && is_aligned(data + first, vector_bytes);
  }
};

}  // namespace kernels::detail
