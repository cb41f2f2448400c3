// Puts rows in order of place, before a plan sorts them by their taps.
//
// Shuffled rows take one pass of the radix sort, which brings those of each cube of space together. The cubes go by a
// hash, so the extent of the grid need not be known. Rows that come in some order of place already keep that order.
// Halos need a finer one, so for them three passes put any rows in order along a Morton curve.
#pragma once

#include <cstdint>
#include <utility>

#include <kernels/detail/device/bit_set.cuh>
#include <kernels/detail/scan/radix_pass.cuh>
#include <kernels/neighbor_map/detail/table/search.cuh>
#include <kernels/sparse_conv/detail/plan/layout.hpp>
#include <kernels/sparse_conv/detail/plan/tuning.hpp>

namespace kernels::detail::sparse_conv {

inline constexpr int curve_passes = 3;

struct place_order {
  radix_shape shape;
  bool along_curve;
  keyed_index* rows;  ///< in order of place
  std::int64_t pass_counters;
  int* run_counts;

  place_order(carver& memory, std::int64_t count, bool for_halos)
      : shape(one_span(count)),
        along_curve(for_halos),
        rows(memory.take<keyed_index>(count)),
        pass_counters(shape.run_counters()),
        run_counts(memory.take<int>(passes() * pass_counters)) {}

  [[nodiscard]] KERNELS_HOST_DEVICE int passes() const { return along_curve ? curve_passes : 1; }
};

inline constexpr int place_threads = 256;

/// Whether rows mostly lie far from the next few. Every block looks at the same sample, and so has the same answer.
KERNELS_DEVICE bool is_shuffled(const std::int32_t* coords, std::int64_t rows) {
  constexpr int followers = 8;
  if (rows <= followers) return false;
  const std::int64_t row = (rows - followers) * (thread_index() / followers) / (place_threads / followers);
  const auto a = neighbor_map::load_voxel(coords, row);
  const auto b = neighbor_map::load_voxel(coords, row + 1 + thread_index() % followers);
  const auto near = [](std::uint32_t from, std::uint32_t to) { return to - from + followers <= 2 * followers; };
  const bool together = a.batch == b.batch && near(a.x, b.x) && near(a.y, b.y) && near(a.z, b.z);
  return __syncthreads_count(together ? 1 : 0) < place_threads / 8;
}

/// How many bits tell the batches apart, by a sample of the rows. A whole warp takes part.
KERNELS_DEVICE int batch_bits(const std::int32_t* coords, std::int64_t rows) {
  const std::int32_t sampled = coords[4 * ((rows - 1) * lane_index() / (warp_size - 1))];
  return warp_size - __clz(static_cast<int>(united(sampled ^ coords[0], warp_size)));
}

/// Spreads the low 9 bits of a cell's coordinate to every third bit. A cell has sides of 4 voxels.
KERNELS_DEVICE std::uint32_t morton_bits(std::int32_t coordinate) {
  std::uint32_t bits = static_cast<std::uint32_t>(coordinate) >> 2U & 0x1ffU;
  bits = (bits | bits << 16U) & 0x030000ffU;
  bits = (bits | bits << 8U) & 0x0300f00fU;
  bits = (bits | bits << 4U) & 0x030c30c3U;
  return (bits | bits << 2U) & 0x09249249U;
}

/// A batch's rows mostly lie together in memory, so the batch takes a key's high bits. Places that are far apart may
/// share a key, which only costs time.
template <int Lazy>
static __global__ void __launch_bounds__(place_threads)
    make_place_keys(const std::int32_t* coords, counted_rows counted, place_order order, keyed_index* keys,
                    std::int32_t* reordered) {
  constexpr int least_curve_bits = 15;
  await_previous_kernel();
  const std::int64_t rows = counted.used();
  const std::int64_t moved = order.along_curve || is_shuffled(coords, rows) ? rows : 0;
  if (grid_thread_index() == 0) *reordered = static_cast<std::int32_t>(moved);
  if (moved == 0) return;
  for (std::int64_t i = grid_thread_index(); i < order.passes() * order.pass_counters; i += grid_thread_count())
    order.run_counts[i] = 0;
  const int place_bits =
      max(order.passes() * radix_bits - batch_bits(coords, rows), order.along_curve ? least_curve_bits : 0);
  for (std::int64_t row = grid_thread_index(); row < moved; row += grid_thread_count()) {
    const auto at = neighbor_map::load_voxel(coords, row);
    const std::uint32_t place =
        order.along_curve
            ? morton_bits(at.x) << 2U | morton_bits(at.y) << 1U | morton_bits(at.z)
            : neighbor_map::hashed({0, at.x >> cube_shift, at.y >> cube_shift, at.z >> cube_shift}, radix_digits);
    keys[row] = {static_cast<std::uint32_t>(at.batch) << place_bits | (place & ((1U << place_bits) - 1)),
                 static_cast<std::int32_t>(row)};
  }
}

/// `keys` and `chunk_counts` are scratch.
template <int Lazy>
static void sort_by_place(launcher& launch, const std::int32_t* coords, counted_rows rows, const place_order& order,
                          keyed_index* keys, int* chunk_counts, const plan_layout& plan) {
  static_assert(curve_passes % 2 == 1, "the last pass must write order.rows");
  launch_shape shape = thread_per_item(rows.capacity, place_threads);
  shape.blocks = std::min<std::int64_t>(shape.blocks, launch.device().wave({place_threads, 8}));
  launch(make_place_keys<Lazy>, shape, coords, rows, order, keys, plan.reordered);
  keyed_index* sorted = order.rows;
  for (int pass = 0; pass < order.passes(); ++pass, std::swap(keys, sorted)) {
    sort_by_digit<keyed_index>(launch, {{rows.capacity, plan.reordered},
                                        0,
                                        order.shape.span_chunks,
                                        pass * radix_bits,
                                        keys,
                                        sorted,
                                        chunk_counts,
                                        order.run_counts + pass * order.pass_counters});
  }
}

}  // namespace kernels::detail::sparse_conv
