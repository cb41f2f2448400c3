// The epilogue of summing_conv_forward: it adds up each column of the rounded output, and its squares.
//
// Rows are spread over a warp's lanes, so the tensor cores add them: with Y as 16 rows of 8 columns, the product of
// [Y^T; ones] and Y has the squares on its diagonal, and the sums below. Each warp keeps totals in shared memory. At
// the end, the block adds those up in a fixed order, and writes one part.
//
// Squares in float lose a variance that is tiny beside its mean. So where a warp's first rows of a column nearly agree,
// it takes the first as that column's *pivot*, and sums the differences from it. Those are exact while the rows stay
// close.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/ptx/mma.cuh>
#include <kernels/sparse_conv/detail/forward/tuning.hpp>

namespace kernels::detail::sparse_conv {

struct output_sums {
  double* parts;
  int columns, warps;  ///< of a block, of which the last `warps` finish rows
  int shared_offset;   ///< where the kernel's own shared memory ends

  /// Each warp has a pair for every column. One more counts its rows, and says whether it has any pivot.
  [[nodiscard]] KERNELS_DEVICE float2* totals_of(int warp) const {
    extern __shared__ __align__(16) std::byte summing_memory[];
    return reinterpret_cast<float2*>(summing_memory + shared_offset) + warp * (columns + 1);
  }
  template <class T>
  [[nodiscard]] KERNELS_DEVICE T* pivots_of(int warp) const {
    return reinterpret_cast<T*>(totals_of(warps)) + warp * columns;
  }
  [[nodiscard]] KERNELS_DEVICE int own_warp() const {
    return warp_index() + warps - static_cast<int>(blockDim.x) / warp_size;
  }

  KERNELS_DEVICE void begin() const {
    for (int i = lane_index(); i <= columns; i += warp_size) totals_of(own_warp())[i] = float2{};
    __syncwarp();
  }

  /// From the first eight rows. A column without one gets 0.
  template <class Share, class T>
  KERNELS_DEVICE void choose_pivots(const Share& share, const pack<T, Share::run> (&rounded)[Share::runs]) const {
    // The bits of numbers of one sign are in order. These many steps are a sixteenth to an eighth of their size.
    constexpr int near = std::is_same_v<T, float16> ? 128 : 16;
    const unsigned same_columns = 0x11111111U << lane_index() % 4;
    std::uint32_t any = 0;
#pragma unroll
    for (int i = 0; i < Share::runs * Share::run / 2; ++i) {
      const int s = i / (Share::run / 2), word = i % (Share::run / 2);
      std::uint32_t pivots = __shfl_sync(all_lanes, rounded[s].word[word], lane_index() % 4);
      const std::uint32_t apart = __vabsdiffu2(pivots, rounded[s].word[word]);
      const bool exists = share.rows[0] >= 0;
      if ((__ballot_sync(all_lanes, !exists || (apart & 0xffffU) > near) & same_columns) != 0) pivots &= 0xffff0000U;
      if ((__ballot_sync(all_lanes, !exists || apart >> 16U > near) & same_columns) != 0) pivots &= 0xffffU;
      if (lane_index() < 4) pair_of_pivots<T>(share.column + share.column_of(s, 2 * word)) = pivots;
      any |= pivots;
    }
    const bool has_pivots = __any_sync(all_lanes, any != 0);
    if (lane_index() == 0) totals_of(own_warp())[columns].y = has_pivots ? 1 : 0;
    __syncwarp();
  }

  template <class T>
  [[nodiscard]] KERNELS_DEVICE std::uint32_t& pair_of_pivots(int column) const {
    return *reinterpret_cast<std::uint32_t*>(pivots_of<T>(own_warp()) + column);
  }

  /// `rounded[r][s]` is run s of row r of a share, as epilogue.cuh describes one. The whole warp must take part.
  template <class Share, class T>
  KERNELS_DEVICE void add(const Share& share,
                          const pack<T, Share::run> (&rounded)[Share::row_count][Share::runs]) const {
    static_assert(is_16_bit<T> && Share::row_count == 2, "a product takes 16 rows of 16 bits, two from each quad");
    constexpr std::uint32_t ones = std::is_same_v<T, float16> ? 0x3c003c00 : 0x3f803f80;
    float2* totals = totals_of(own_warp());
    const bool upper = share.rows[0] >= 0, lower = share.rows[1] >= 0;
    const int rows = (__popc(__ballot_sync(all_lanes, upper)) + __popc(__ballot_sync(all_lanes, lower))) / 4;
    const bool is_first = totals[columns].x == 0;
    __syncwarp();
    if (is_first) choose_pivots(share, rounded[0]);
    const bool has_pivots = totals[columns].y != 0;
    if (lane_index() == 0) totals[columns].x += static_cast<float>(rows);
    const bool on_diagonal = lane_index() / 8 == lane_index() % 4;
    const int odd = lane_index() / 4 % 2;
#pragma unroll
    for (int i = 0; i < Share::runs * Share::run / 2; ++i) {
      const int s = i / (Share::run / 2), word = i % (Share::run / 2);
      const std::uint32_t pivots = has_pivots ? pair_of_pivots<T>(share.column + share.column_of(s, 2 * word)) : 0;
      const std::uint32_t first =
          ptx::transposed_matrix(upper ? ptx::pair_difference<T>(rounded[0][s].word[word], pivots) : 0);
      const std::uint32_t second =
          ptx::transposed_matrix(lower ? ptx::pair_difference<T>(rounded[1][s].word[word], pivots) : 0);
      float product[4] = {};
      ptx::mma<T>(product, {first, ones, second, ones}, first, second);
      if (!on_diagonal) continue;
      float2& total = totals[share.column + share.column_of(s, 2 * word) + odd];
      total = {total.x + (odd != 0 ? product[3] : product[2]), total.y + (odd != 0 ? product[1] : product[0])};
    }
    __syncwarp();
  }

  template <class T>
  KERNELS_DEVICE void end(int channels) const {
    asm volatile("bar.sync 1, %0;" : : "r"(warps * warp_size) : "memory");
    const int channel = own_warp() * warp_size + lane_index();
    if (channel >= channels) return;
    double rows = 0, sum = 0, squares = 0;
    for (int warp = 0; warp < warps; ++warp) {
      const float2 counts = totals_of(warp)[columns], own = totals_of(warp)[channel];
      const double pivot = counts.y != 0 ? to_compute(pivots_of<T>(warp)[channel]) : 0;
      rows += counts.x;
      sum += own.x + counts.x * pivot;
      squares += own.y + (2.0 * own.x + counts.x * pivot) * pivot;
    }
    const double mean = sum / max(rows, 1.0);
    double* part = parts + block_index() * (2 * channels + 1);
    if (channel == 0) part[0] = rows;
    part[1 + 2 * channel] = mean;
    part[2 + 2 * channel] = squares < sum * mean ? 0 : squares - sum * mean;
  }
};

template <class Functor>
inline constexpr bool takes_sums = std::is_same_v<Functor, output_sums>;

/// The shared memory that an epilogue adds to a kernel's own.
template <class Functor>
int epilogue_shared_bytes([[maybe_unused]] const Functor& functor) {
  if constexpr (takes_sums<Functor>) {
    return summing_bytes(functor.columns, functor.warps);
  } else {
    return 0;
  }
}

}  // namespace kernels::detail::sparse_conv
