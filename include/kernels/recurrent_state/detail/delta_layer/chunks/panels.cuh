// Products of 64 x 64 matrices by a team of four warps, each of which has 16 rows. They are wgmma on Hopper, and
// mma.sync elsewhere, with the same layouts. On Hopper a product runs until await_products.
#pragma once

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/detail/ptx/mbarrier.cuh>
#include <kernels/detail/ptx/mma.cuh>
#include <kernels/detail/ptx/wgmma.cuh>
#include <kernels/recurrent_state/detail/delta_layer/tuning.hpp>

namespace kernels::detail::recurrent_state {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool has_wgmma = true;
#else
inline constexpr bool has_wgmma = false;
#endif

/// A thread's share of a matrix in float. Element e is in row own_row(e / 2 % 2) and column own_column(e).
using tile = float[32];

/// 16 x 16 elements of 16 bits, in pairs. Word i has elements 2 i and the next of the eight that a tile has there.
using fragment = std::uint32_t[4];

/// A tile in 16 bits, as the left factor of a product.
using factor = fragment[4];

KERNELS_DEVICE int team_warp() { return warp_index() % 4; }
KERNELS_DEVICE int team_thread() { return thread_index() % team_threads; }
KERNELS_DEVICE int own_team() { return __shfl_sync(all_lanes, thread_index() / team_threads, 0); }
KERNELS_DEVICE int own_row(int half) { return 16 * team_warp() + 8 * half + lane_index() / 4; }
KERNELS_DEVICE int own_column(int e) { return e / 4 * 8 + lane_index() % 4 * 2 + e % 2; }

/// Teams that do this at the same time must give different numbers, from 0 on.
KERNELS_DEVICE void synchronise_team(int number) {
  asm volatile("bar.sync %0, %1;" ::"r"(1 + number), "n"(team_threads) : "memory");
}

/// This lane's address for the fragment in that place of a panel, or of its transpose.
template <bool Transposed>
KERNELS_DEVICE std::uint32_t fragment_address(std::uint32_t panel, int row, int column) {
  const int lane = lane_index();
  return panel + (Transposed ? swizzled_offset(16 * column + lane / 16 * 8 + lane % 8, 2 * row + lane / 8 % 2)
                             : swizzled_offset(16 * row + lane % 16, 2 * column + lane / 16));
}

template <bool Transposed = false>
KERNELS_DEVICE void load_fragment(fragment& words, std::uint32_t panel, int row, int column) {
  (Transposed ? ptx::load_matrices_transposed : ptx::load_matrices)(words,
                                                                    fragment_address<Transposed>(panel, row, column));
}

template <bool Transposed = false>
KERNELS_DEVICE void load_factor(factor& words, std::uint32_t panel) {
#pragma unroll
  for (int i = 0; i < 4; ++i) load_fragment<Transposed>(words[i], panel, team_warp(), i);
}

template <bool Transposed = false>
KERNELS_DEVICE void store_factor(std::uint32_t panel, const factor& words) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    ptx::store_matrices<Transposed>(fragment_address<Transposed>(panel, team_warp(), i), words[i]);
}

template <class T>
KERNELS_DEVICE std::uint32_t rounded_pair(float first, float second) {
  return round_pack<T>({first, second}).word[0];
}

/// Element e of a factor.
template <class T>
KERNELS_DEVICE float element_of(const factor& words, int e) {
  const std::uint32_t word = words[e / 8][e / 2 % 4];
  if constexpr (is_bfloat16<T>) return __uint_as_float(e % 2 == 0 ? word << 16 : word & 0xffff0000U);
  return to_compute(pack<T, 2>{{word}}.get(e % 2));
}

/// Rounds element(e), for each e.
template <class T, class Element>
KERNELS_DEVICE void fill_factor(factor& words, Element element) {
#pragma unroll
  for (int i = 0; i < 16; ++i) words[i / 4][i % 4] = rounded_pair<T>(element(2 * i), element(2 * i + 1));
}

template <class T>
KERNELS_DEVICE void round_tile(factor& words, const tile& values) {
  fill_factor<T>(words, [&](int e) { return values[e]; });
}

/// Sums a number over the four lanes that share a row.
KERNELS_DEVICE float row_sum(float value) {
  value += __shfl_xor_sync(all_lanes, value, 1);
  return value + __shfl_xor_sync(all_lanes, value, 2);
}

/// For the thread's two rows.
KERNELS_DEVICE void take_diagonal(float (&diagonal)[2], const tile& values) {
  const int row = lane_index() / 4;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    float own = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      // The compiler would turn plain choices into an index, and move the tile to local memory for it.
      asm("{ .reg .pred chosen; setp.eq.s32 chosen, %2, %3; selp.f32 %0, %1, %0, chosen; }"
          : "+f"(own)
          : "f"(values[i / 2 * 8 + 6 * half + i % 2]), "r"(2 * team_warp() + row % 2), "r"(i));
    }
    diagonal[half] = __shfl_sync(all_lanes, own, 4 * row + row / 2);
  }
}

/// What a product sums over in its right factor. A kept panel has no swizzle: it is the words of its team's factor, by
/// warp, then by word, then by lane.
enum class along { columns, rows, kept_rows };

/// A fragment of a right factor, for mma: part k of the sum, and part n of the result's columns.
template <along Inner>
KERNELS_DEVICE void load_right(fragment& words, std::uint32_t panel, int k, int n) {
  if constexpr (Inner == along::columns) {
    ptx::load_matrices(words, fragment_address<true>(panel, k, n));
  } else {
    ptx::load_matrices_transposed(words, Inner == along::rows
                                             ? fragment_address<false>(panel, k, n)
                                             : panel + ((4 * k + n) * warp_size + lane_index()) * vector_bytes);
  }
}

/// sums[16 x 16] += a * b, by one warp.
template <class T>
KERNELS_DEVICE void multiply_fragments(float* sums, const fragment& a, const fragment& b) {
  ptx::mma<T>(sums, a, b[0], b[1]);
  ptx::mma<T>(sums + 4, a, b[2], b[3]);
}

/// sums += a * b^T along the columns, and sums += a * b along the rows.
template <class T, along Inner, bool Wgmma = has_wgmma>
KERNELS_DEVICE void multiply(tile& sums, factor& a, std::uint32_t b) {
  if constexpr (Wgmma) {
    ptx::pin(sums);
#pragma unroll
    for (fragment& words : a) ptx::pin(words);
    ptx::wgmma_begin();
  }
#pragma unroll
  for (int k = 0; k < 4; ++k) {
    if constexpr (Wgmma && Inner != along::columns) {
      const std::uint64_t first =
          Inner == along::rows ? ptx::transposed_operand(b, panel_bytes) : ptx::blocked_operand(b);
      ptx::wgmma_by_transposed<T>(sums, a[k], first + k * step_bytes);
    } else if constexpr (Wgmma) {
      ptx::wgmma<T>(sums, a[k], ptx::swizzled_operand(b) + 2 * k);
    } else {
#pragma unroll
      for (int n = 0; n < 4; ++n) {
        fragment right;
        load_right<Inner>(right, b, k, n);
        multiply_fragments<T>(sums + 8 * n, a[k], right);
      }
    }
  }
}

/// sums += a * b^T, for two panels.
template <class T, bool Wgmma = has_wgmma>
KERNELS_DEVICE void multiply_panels(tile& sums, std::uint32_t a, std::uint32_t b) {
  if constexpr (Wgmma) {
    ptx::pin(sums);
    ptx::wgmma_begin();
#pragma unroll
    for (int k = 0; k < 4; ++k) ptx::wgmma<T>(sums, ptx::swizzled_operand(a) + 2 * k, ptx::swizzled_operand(b) + 2 * k);
  } else {
    factor left;
    load_factor(left, a);
    multiply<T, along::columns, false>(sums, left, b);
  }
}

/// Makes a batch of the products since the last one.
KERNELS_DEVICE void commit_products() {
  if constexpr (has_wgmma) ptx::wgmma_commit();
}

/// Waits for all but the last `Pending` batches, which makes these sums usable.
template <int Pending, class... Sums>
KERNELS_DEVICE void await_products(Sums&... sums) {
  if constexpr (has_wgmma) {
    ptx::wgmma_wait<Pending>();
    (ptx::pin(sums), ...);
  }
}

template <int Pending, int Panels>
KERNELS_DEVICE void await_products(tile (&sums)[Panels]) {
  await_products<Pending>();
#pragma unroll
  for (tile& part : sums) ptx::pin(part);
}

/// A thread that has written panels calls this before the barrier after which wgmma or the copy engine uses them.
KERNELS_DEVICE void publish_panels() {
  if constexpr (has_wgmma) ptx::fence_async_proxy();
}

KERNELS_DEVICE std::uint32_t panel_after(std::uint32_t first, int panels) { return first + panels * panel_bytes; }

}  // namespace kernels::detail::recurrent_state
