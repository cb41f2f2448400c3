// Stores rows of 16-bit values that do not start at a multiple of 16 bytes.
//
// The L2 cache takes a write of 2 bytes no faster than one of 32. So lanes pass values on to their neighbours until
// each holds an aligned vector, and only the two ends of a row go in smaller pieces.
#pragma once

#include <cstdint>

#include <kernels/detail/device/grid.cuh>
#include <kernels/detail/device/pack.cuh>

namespace kernels::detail::sparse_conv {

/// Eight adjacent elements of the sixteen in `low` and `high`, from element `first` on, which is below 8.
template <class T>
KERNELS_DEVICE pack<T, 8> elements_from(const pack<T, 8>& low, const pack<T, 8>& high, int first) {
  std::uint32_t words[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) words[i] = i < 4 ? low.word[i] : high.word[i - 4];
#pragma unroll
  for (int i = 0; i < 6; ++i) words[i] = (first & 4) != 0 ? words[i + 2] : words[i];
#pragma unroll
  for (int i = 0; i < 5; ++i) words[i] = (first & 2) != 0 ? words[i + 1] : words[i];
  pack<T, 8> result;
#pragma unroll
  for (int i = 0; i < 4; ++i) result.word[i] = __funnelshift_r(words[i], words[i + 1], 16 * first);
  return result;
}

/// Stores the first `count` elements, fewer than 8, in aligned pieces. They start at a multiple of 16 bytes.
template <class T>
KERNELS_DEVICE void store_tail(T* target, const pack<T, 8>& values, int count) {
  const bool four = (count & 4) != 0;
  if (four) store_aligned<4>(target, {values.word[0], values.word[1]});
  pack<T, 2> next = {four ? values.word[2] : values.word[0]};
  if ((count & 2) != 0) {
    store_aligned<2>(target + (count & 4), next);
    next = {four ? values.word[3] : values.word[1]};
  }
  if ((count & 1) != 0) target[count & 6] = next.get(0);
}

/// Likewise for elements that end at a multiple of 16 bytes.
template <class T>
KERNELS_DEVICE void store_head(T* target, const pack<T, 8>& values, int count) {
  if ((count & 1) != 0) target[0] = values.get(0);
  const pack<T, 8> even = elements_from(values, {}, count & 1);
  const bool two = (count & 2) != 0;
  if (two) store_aligned<2>(target + (count & 1), {even.word[0]});
  if ((count & 4) != 0) {
    store_aligned<4>(target + (count & 3), {two ? even.word[1] : even.word[0], two ? even.word[2] : even.word[1]});
  }
}

/// The four lanes of a quad store the first `count` elements of a row. Lane q holds 8 of every 32, from 8 q on. The
/// whole warp must take part.
template <class T, int Slices>
KERNELS_DEVICE void store_skewed(T* row, int count, const pack<T, 8> (&values)[Slices]) {
  const int own = lane_index() % 4;
  const auto lead = static_cast<int>((0 - reinterpret_cast<std::uintptr_t>(row)) % vector_bytes / sizeof(T));
  count = min(count, 32 * Slices);
  pack<T, 8> last = {};
  int last_start = count;
#pragma unroll
  for (int s = 0; s < Slices; ++s) {
    pack<T, 8> next;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t offered = own == 0 && s + 1 < Slices ? values[(s + 1) % Slices].word[i] : values[s].word[i];
      next.word[i] = __shfl_sync(all_lanes, offered, own + 1, 4);
    }
    const pack<T, 8> aligned = elements_from(values[s], next, lead);
    const int start = lead + 32 * s + 8 * own;
    if (start + 8 <= count) {
      store_aligned<8>(row + start, aligned);
    } else if (start < count) {
      last = aligned;
      last_start = start;
    }
  }
  store_tail(row + last_start, last, count - last_start);
  store_head(row, values[0], own == 0 && count >= lead ? lead : 0);
  if (own == 0 && count > 0 && count < lead) store_elements<8>(row, values[0], count);
}

}  // namespace kernels::detail::sparse_conv
