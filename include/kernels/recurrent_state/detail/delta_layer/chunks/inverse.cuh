// The inverse of I - N, for a strictly lower triangular N of 64 x 64, by one team on mma.sync.
//   1. Each warp inverts its 16 x 16 fragment of the diagonal. If X is the inverse for blocks of one size, and M is
//   what
//      blocks of twice that size add to N, then X + X M X is the inverse for those.
//   2. Each warp finds the rest of its rows from right to left: X_ij = (sum over m > j of X_im N_mj) X_jj.
// Every step's result is a part of the inverse, so nothing large cancels, as it would in a sum of powers of N when keys
// are nearly equal. It all happens in float16, whose range suffices for that reason, and which has the digits of TF32.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/delta_layer/chunks/panels.cuh>

namespace kernels::detail::recurrent_state {

/// Two matrices of 8 x 8.
using two_blocks = std::uint32_t[2];

/// sums[i] += a[i] * b[i]^T
KERNELS_DEVICE void multiply_blocks(two_blocks& sums, const two_blocks& a, const two_blocks& b) {
  ptx::mma_in_float16(sums, {a[0], 0, 0, a[1]}, b[0], b[1]);
}

/// `panel` holds the warp's rows of N. Their diagonal is ignored.
KERNELS_DEVICE void invert_diagonal(fragment& inverse, std::uint32_t panel, int warp) {
  fragment own, transposed;
  load_fragment(own, panel, warp, warp);
  load_right<along::rows>(transposed, panel, warp, warp);
  // Words 0 and 3 are the blocks on the diagonal. In them, this lane has a row and a pair of columns.
  const int row = lane_index() / 4, pair = lane_index() % 4;
  constexpr std::uint32_t one = 0x3c00;
  const auto of_two = [&](std::uint32_t word) {
    return row / 2 != pair ? 0 : row % 2 == 0 ? one : (word & 0xffffU) | one << 16;
  };
  two_blocks x = {of_two(own[0]), of_two(own[3])};
#pragma unroll
  for (int size = 2; size < 8; size *= 2) {
    const bool is_added = (row / size ^ 2 * pair / size) == 1;
    const two_blocks x_transposed = {ptx::transposed_matrix(x[0]), ptx::transposed_matrix(x[1])};
    two_blocks partial = {};
    multiply_blocks(partial, x, {is_added ? transposed[0] : 0, is_added ? transposed[3] : 0});
    multiply_blocks(x, partial, x_transposed);
  }
  const std::uint32_t first_transposed = ptx::transposed_matrix(x[0]);
  two_blocks partial = {}, below = {};
  multiply_blocks(partial, x, {0, transposed[1]});
  multiply_blocks(below, partial, {0, first_transposed});
  inverse[0] = x[0];
  inverse[1] = below[1];
  inverse[2] = 0;
  inverse[3] = x[1];
}

/// sums += a * b, for a `b` from load_right.
KERNELS_DEVICE void multiply_in_float16(two_blocks (&sums)[2], const fragment& a, const fragment& b) {
  ptx::mma_in_float16(sums[0], a, b[0], b[1]);
  ptx::mma_in_float16(sums[1], a, b[2], b[3]);
}

/// Replaces N in float16, of which each warp has just stored its rows in `panel`, by the inverse in T.
template <class T>
KERNELS_DEVICE void invert_panel(std::uint32_t panel, int team) {
  const int warp = team_warp();
  fragment diagonal;
  __syncwarp();
  invert_diagonal(diagonal, panel, warp);
  __syncwarp();
  ptx::store_matrices<false>(fragment_address<false>(panel, warp, warp), diagonal);
  synchronise_team(team);
  fragment right[4][3];
#pragma unroll
  for (int i = 11; i >= 0; --i) {
    if (i % 4 >= i / 4) load_right<along::rows>(right[i % 4][i / 4], panel, i % 4, i / 4);
  }
  synchronise_team(team);

  factor found;
#pragma unroll
  for (int j = 3; j >= 0; --j) {
    two_blocks sums[2] = {}, block[2] = {};
#pragma unroll
    for (int m = 3; m > j; --m) multiply_in_float16(sums, found[m], right[m][j]);
    if (j < 3) multiply_in_float16(block, {sums[0][0], sums[0][1], sums[1][0], sums[1][1]}, right[j][j % 3]);
#pragma unroll
    for (int i = 0; i < 4; ++i) found[j][i] = j == warp ? diagonal[i] : block[i / 2][i % 2];
  }
  if constexpr (is_bfloat16<T>) fill_factor<T>(found, [&](int e) { return element_of<float16>(found, e); });
  store_factor(panel, found);
}

}  // namespace kernels::detail::recurrent_state
