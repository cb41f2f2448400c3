// Builds a plan.
//   1. make_keys gives each row a key from the mask of the taps that it has.
//   2. Up to three passes of the radix sort bring rows of similar masks together.
//   3. fill_tiles, with a block per tile, lists the taps that the tile's rows use, and the input rows under each.
//   4. One more pass sorts the tiles into the order of work.
// A plan of one tile, or without `sort_rows`, takes step 3 alone.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include <kernels/detail/device/pack.cuh>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/detail/scan/radix_pass.cuh>
#include <kernels/sparse_conv/args.hpp>
#include <kernels/sparse_conv/detail/plan/layout.hpp>
#include <kernels/sparse_conv/detail/plan/places.cuh>
#include <kernels/sparse_conv/detail/plan/tuning.hpp>

namespace kernels::detail::sparse_conv {

inline constexpr int key_passes = 3;
inline constexpr int key_bits = key_passes * radix_bits;
static_assert(key_bits <= 32, "a keyed_index has a key of 32 bits");

struct plan_scratch {
  radix_shape rows, tiles;
  keyed_index *sorted, *spare;
  int* chunk_counts;
  std::int64_t run_counters;  ///< for all passes
  int* run_counts;
  place_order places;

  plan_scratch(carver& memory, std::int64_t count, bool by_place = false, bool for_halos = false)
      : rows{count, span_rows / radix_chunk},
        tiles{ceil_div(count, tile_rows), span_rows / tile_rows / radix_chunk},
        sorted(memory.take<keyed_index>(count)),
        spare(memory.take<keyed_index>(count)),
        chunk_counts(memory.take<int>(rows.chunk_counters())),
        run_counters(key_passes * rows.run_counters() + tiles.run_counters()),
        run_counts(memory.take<int>(run_counters)),
        places(memory, by_place ? count : 0, for_halos) {}
};

struct map_view {
  counted_rows rows;
  int taps;
  const std::int32_t* neighbors;
  /// If `*reordered` is not 0, the plan takes the rows as if they came in this order.
  const keyed_index* order = nullptr;
  const std::int32_t* reordered = nullptr;

  KERNELS_DEVICE std::int32_t row_at(std::int64_t position) const {
    return order != nullptr && *reordered != 0 ? order[position].index : static_cast<std::int32_t>(position);
  }
};

/// The taps of a 3x3x3 kernel, from the lowest bit of a row's sort key to the highest. Tiles come out fullest when the
/// taps that the fewest rows have decide first. The centre and the faces are the commonest, and the corners the rarest.
template <int Lazy>
static __device__ const std::uint8_t taps_by_rarity[key_bits] = {
    13, 10, 14, 16, 4,  22, 12,                   // the centre, then the faces
    15, 25, 1,  17, 11, 21, 3,  9, 5, 7, 19, 23,  // edges
    26, 24, 18, 8,  6,  20, 2,  0};               // corners

/// The tap behind a bit of the sort key. A kernel with more taps than the key has bits is sampled evenly.
template <int Lazy>
KERNELS_DEVICE int tap_of_key_bit(int bit, int taps) {
  return taps == key_bits ? taps_by_rarity<Lazy>[bit] : bit * taps / min(taps, key_bits);
}

/// A row's key is the rank of its mask in the Gray code, where neighbours in the order differ by one tap.
KERNELS_DEVICE std::uint32_t gray_rank(std::uint32_t mask) {
#pragma unroll
  for (int shift = 1; shift < warp_size; shift *= 2) mask ^= mask >> shift;
  return mask;
}

template <int Lazy, bool Ordered>
static __global__ void __launch_bounds__(128) make_keys(map_view map, plan_scratch scratch) {
  const int lane = lane_index();
  const bool has_bit = lane < min(map.taps, key_bits);
  const int tap = has_bit ? tap_of_key_bit<Lazy>(lane, map.taps) : 0;
  await_previous_kernel();
  const std::int64_t row = grid_thread_index();
  for (std::int64_t i = row; i < scratch.run_counters; i += grid_thread_count()) scratch.run_counts[i] = 0;

  const std::int64_t first_row = row - lane;
  const std::int64_t map_rows = map.rows.used();
  if (first_row >= map_rows) return;
  const int rows = has_bit ? static_cast<int>(min(map_rows - first_row, std::int64_t{warp_size})) : 0;
  const std::int32_t* column = map.neighbors + (Ordered ? 0 : first_row * map.taps) + tap;
  const std::int32_t own = Ordered && row < map_rows ? map.row_at(row) : 0;
  std::int32_t entries[warp_size];
#pragma unroll
  for (int i = 0; i < warp_size; ++i) {
    const std::int64_t offset = Ordered ? std::int64_t{__shfl_sync(all_lanes, own, i)} * map.taps : i * map.taps;
    entries[i] = i < rows ? column[offset] : no_neighbor;
  }
  std::uint32_t key = 0;
#pragma unroll
  for (int i = 0; i < warp_size; ++i) {
    const std::uint32_t mask = __ballot_sync(all_lanes, entries[i] >= 0);
    if (i == lane) key = mask;
  }
  if (row < map_rows) scratch.sorted[row] = {gray_rank(key), static_cast<std::int32_t>(row)};
}

/// A tile's key in the tile order. A region is a range of rows, in the map's order, and a tile belongs to that of
/// `sample_row`. Regions come in turn. Within one, tiles go by the number of taps that they list, their "weight", so
/// that those dealt out together cost about the same. That order ascends and descends in alternate regions, which
/// avoids a jump between two, and descends in the last, so that the kernel ends on light tiles.
KERNELS_DEVICE std::uint32_t order_key(std::int64_t map_rows, int taps, int listed, std::int32_t sample_row,
                                       plan_regions sizes) {
  const int position = sample_row % span_rows;
  const int rows = static_cast<int>(min(map_rows - (sample_row - position), std::int64_t{span_rows}));
  const int regions = has_regions(rows, sizes) ? rows / sizes.rows : 1;
  const int region = position * regions / rows;
  const int weight = listed * (weight_classes - 1) / taps;
  const int digit = region * weight_classes + ((regions - region) % 2 == 0 ? weight : weight_classes - 1 - weight);
  return static_cast<std::uint32_t>(listed) << radix_bits | static_cast<std::uint32_t>(digit);
}

KERNELS_DEVICE std::uint16_t place_of(std::int64_t rank, std::int64_t rows) {
  return static_cast<std::uint16_t>(min(rank, rows - 1) * radix_digits / rows);
}

/// A block fills a tile: a warp reads a group of rows, a lane per tap, and shared memory transposes them.
/// Without `sorted`, rows keep their order.
template <int Lazy>
static __global__ void __launch_bounds__(tile_groups* warp_size)
    fill_tiles(map_view map, const keyed_index* sorted, plan_layout plan, keyed_index* tile_keys,
               plan_regions regions) {
  __shared__ alignas(16) std::int32_t by_tap[warp_size][tile_rows + 4];
  __shared__ std::uint32_t group_masks[tile_groups];
  await_previous_kernel();
  const int tile = block_index();
  const std::int64_t map_rows = map.rows.used();
  if (grid_thread_index() == 0 && map.order == nullptr) *plan.reordered = 0;
  if (std::int64_t{tile} * tile_rows >= map_rows) {
    if (thread_index() == 0) plan.tile_order[tile] = no_tile();
    return;
  }
  const int group = warp_index();
  const int lane = lane_index();
  const int tile_row = group * group_rows + lane % group_rows;
  const std::int64_t position = std::int64_t{tile} * tile_rows + tile_row;
  std::int32_t rank = 0, row = no_neighbor;
  if (position < map_rows) {
    rank = sorted != nullptr ? sorted[position].index : static_cast<std::int32_t>(position);
    row = map.row_at(rank);
  }
  if (lane < group_rows) plan.outputs_of(tile)[tile_row] = row;
  if (lane == group_rows / 2) plan.group_places[position / group_rows] = place_of(rank, map_rows);

  int listed = 0;
  for (int first_tap = 0; first_tap < map.taps; first_tap += warp_size) {
    const int tap = first_tap + lane;
    pack<std::int32_t, group_rows> entries;
    std::int32_t all = no_neighbor;
#pragma unroll
    for (int i = 0; i < group_rows; ++i) {
      const std::int64_t source = __shfl_sync(all_lanes, row, i);
      entries.set(i, source >= 0 && tap < map.taps ? map.neighbors[source * map.taps + tap] : no_neighbor);
    }
#pragma unroll
    for (int i = 0; i < group_rows; ++i) all &= entries.get(i);
    const std::uint32_t group_mask = __ballot_sync(all_lanes, all >= 0);
    if (first_tap > 0) __syncthreads();
    store_aligned<group_rows>(&by_tap[lane][group * group_rows], entries);
    if (lane == 0) group_masks[group] = group_mask;
    __syncthreads();

    std::int32_t groups = 0;
#pragma unroll
    for (int g = 0; g < tile_groups; ++g) groups |= static_cast<std::int32_t>((group_masks[g] >> lane & 1U) << g);
    const std::uint32_t mask = __ballot_sync(all_lanes, groups != 0);
    const auto position_of = [&](int bit) { return listed + __popc(mask & ((1U << bit) - 1)); };
    if (group == 0 && groups != 0) plan.taps_of(tile)[position_of(lane)] = tap << tile_groups | groups;
    for (int bit = group; bit < warp_size; bit += tile_groups) {
      if ((mask >> bit & 1U) == 0) continue;
      store_aligned<4>(plan.inputs_of(tile, position_of(bit)) + 4 * lane, load_aligned<4>(&by_tap[bit][4 * lane]));
    }
    listed += __popc(mask);
  }
  if (thread_index() == 0) tile_keys[tile] = {order_key(map_rows, map.taps, listed, rank, regions), tile};
}

/// A block fills a tile of a plan in which each row reads the input of its own number.
template <int Lazy>
static __global__ void __launch_bounds__(tile_rows) fill_identity_tiles(counted_rows rows, plan_layout plan) {
  await_previous_kernel();
  const int tile = block_index();
  const auto used = static_cast<int>(min(rows.used() - std::int64_t{tile} * tile_rows, std::int64_t{tile_rows}));
  if (thread_index() == 0) plan.tile_order[tile] = used > 0 ? keyed_index{1U << radix_bits, tile} : no_tile();
  if (grid_thread_index() == 0) *plan.reordered = 0;
  if (used <= 0) return;
  if (thread_index() == 0) plan.taps_of(tile)[0] = (1 << ceil_div(used, group_rows)) - 1;
  const std::int32_t row = thread_index() < used ? static_cast<std::int32_t>(grid_thread_index()) : no_neighbor;
  plan.outputs_of(tile)[thread_index()] = row;
  plan.inputs_of(tile, 0)[thread_index()] = row;
  if (thread_index() % group_rows == 0)
    plan.group_places[grid_thread_index() / group_rows] = place_of(grid_thread_index(), rows.used());
}

template <int Lazy>
static void build_unsorted_plan(launcher& launch, const map_view& map, const plan_layout& plan) {
  launch(fill_tiles<Lazy>, {.blocks = plan.tiles, .threads = tile_groups * warp_size}, map, nullptr, plan,
         plan.tile_order, regions_for(launch.device()));
}

/// With `Reordered`, the map has an `order`.
template <int Lazy, bool Reordered = false>
static void build_sorted_plan(launcher& launch, const map_view& map, const plan_layout& plan, plan_scratch scratch) {
  if (plan.tiles <= 1) {
    build_unsorted_plan<Lazy>(launch, map, plan);
    return;
  }
  launch(make_keys<Lazy, Reordered>, thread_per_item(map.rows.capacity, 128), map, scratch);
  int* run_counts = scratch.run_counts;
  for (int shift = 0; shift < std::min(map.taps, key_bits); shift += radix_bits) {
    sort_by_digit<keyed_index>(launch, {map.rows, 0, scratch.rows.span_chunks, shift, scratch.sorted, scratch.spare,
                                        scratch.chunk_counts, run_counts});
    std::swap(scratch.sorted, scratch.spare);
    run_counts += scratch.rows.run_counters();
  }
  launch(fill_tiles<Lazy>, {.blocks = plan.tiles, .threads = tile_groups * warp_size}, map, scratch.sorted, plan,
         scratch.spare, regions_for(launch.device()));
  sort_by_digit<keyed_index>(launch, {map.rows, tile_shift, scratch.tiles.span_chunks, 0, scratch.spare,
                                      plan.tile_order, scratch.chunk_counts, run_counts});
}

/// The same, but rows that are shuffled and many, or that get halos, are first put in order of place.
template <int Lazy>
static void build_placed_plan(launcher& launch, map_view map, const plan_layout& plan, const plan_scratch& scratch,
                              const std::int32_t* coords) {
  const bool many = plan.tiles > 1 && has_regions(map.rows.capacity, regions_for(launch.device()));
  if (coords == nullptr || !(many || scratch.places.along_curve)) {
    build_sorted_plan<Lazy>(launch, map, plan, scratch);
    return;
  }
  sort_by_place<Lazy>(launch, coords, map.rows, scratch.places, scratch.spare, scratch.chunk_counts, plan);
  map.order = scratch.places.rows;
  map.reordered = plan.reordered;
  build_sorted_plan<Lazy, true>(launch, map, plan, scratch);
}

}  // namespace kernels::detail::sparse_conv
