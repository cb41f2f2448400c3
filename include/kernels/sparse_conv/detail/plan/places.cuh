// Puts shuffled rows in order of place, before a plan sorts them by their taps.
//
// Space is cut into cubes, and one pass of the radix sort brings the rows of each cube together. The cubes go by a
// hash, so the extent of the grid need not be known. Rows that come in some order of place already keep that order.
#pragma once

#include <cstdint>

#include <kernels/detail/scan/radix_pass.cuh>
#include <kernels/neighbor_map/detail/table/search.cuh>
#include <kernels/sparse_conv/detail/plan/layout.hpp>
#include <kernels/sparse_conv/detail/plan/tuning.hpp>

namespace kernels::detail::sparse_conv {

struct place_order {
  radix_shape shape;
  keyed_index* rows;  ///< in order of place
  std::int64_t run_counters;
  int* run_counts;

  place_order(carver& memory, std::int64_t count)
      : shape(one_span(count)),
        rows(memory.take<keyed_index>(count)),
        run_counters(shape.run_counters()),
        run_counts(memory.take<int>(run_counters)) {}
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

template <int Lazy>
static __global__ void __launch_bounds__(place_threads)
    make_place_keys(const std::int32_t* coords, counted_rows counted, place_order order, keyed_index* keys,
                    std::int32_t* reordered) {
  await_previous_kernel();
  const std::int64_t rows = counted.used();
  const std::int64_t moved = is_shuffled(coords, rows) ? rows : 0;
  if (grid_thread_index() == 0) *reordered = static_cast<std::int32_t>(moved);
  for (std::int64_t i = grid_thread_index(); i < order.run_counters; i += grid_thread_count()) order.run_counts[i] = 0;
  for (std::int64_t row = grid_thread_index(); row < moved; row += grid_thread_count()) {
    const auto at = neighbor_map::load_voxel(coords, row);
    keys[row] = {
        neighbor_map::hashed({at.batch, at.x >> cube_shift, at.y >> cube_shift, at.z >> cube_shift}, radix_digits),
        static_cast<std::int32_t>(row)};
  }
}

/// `keys` and `chunk_counts` are scratch.
template <int Lazy>
static void sort_by_place(launcher& launch, const std::int32_t* coords, counted_rows rows, const place_order& order,
                          keyed_index* keys, int* chunk_counts, const plan_layout& plan) {
  launch_shape shape = thread_per_item(rows.capacity, place_threads);
  shape.blocks = std::min<std::int64_t>(shape.blocks, launch.device().wave({place_threads, 8}));
  launch(make_place_keys<Lazy>, shape, coords, rows, order, keys, plan.reordered);
  sort_by_digit<keyed_index>(launch, {{rows.capacity, plan.reordered},
                                      0,
                                      order.shape.span_chunks,
                                      0,
                                      keys,
                                      order.rows,
                                      chunk_counts,
                                      order.run_counts});
}

}  // namespace kernels::detail::sparse_conv
