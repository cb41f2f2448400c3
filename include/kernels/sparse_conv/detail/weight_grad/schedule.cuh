// Shares a weight gradient's work among blocks. Only the device knows how many rows use each tap.
//
// For each strip, it lists the plan's groups of 16 rows that use any of the strip's taps. A strip then gets pieces in
// proportion to its list. Long lists are sorted by row and the pieces take turns along them, so all blocks sweep the
// rows together and share the L2 cache.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/scan/enumerate.cuh>
#include <kernels/detail/scan/radix_pass.cuh>
#include <kernels/sparse_conv/detail/plan/layout.hpp>
#include <kernels/sparse_conv/detail/weight_grad/lists.hpp>

namespace kernels::detail::sparse_conv {

/// A group is numbered tile * tile_groups + its place in the tile.
inline constexpr std::int32_t no_group = -1;

/// One pass of a radix sort puts the groups nearly in order of row.
struct group_sort {
  radix_shape shape;
  keyed_index *keys, *sorted;
  std::int64_t run_counters;
  int *chunk_counts, *run_counts;

  group_sort(carver& memory, std::int64_t groups)
      : shape(one_span(groups)),
        keys(memory.take<keyed_index>(groups)),
        sorted(memory.take<keyed_index>(groups)),
        run_counters(shape.run_counters()),
        chunk_counts(memory.take<int>(shape.chunk_counters())),
        run_counts(memory.take<int>(run_counters)) {}
};

/// The lists, and the scratch for making them.
struct grad_schedule : grad_lists {
  enumeration listing;
  group_sort order;

  grad_schedule(carver& memory, const grad_lists& lists, std::int64_t rows)
      : grad_lists(lists),
        listing(memory, most_groups()),
        order(memory, config.sort_groups ? ceil_div(rows, group_rows) : 0) {}
};

/// Finds a tap in a tile's list. Returns its position there, above a bit for each group that uses it; 0 if it is
/// absent.
KERNELS_DEVICE std::int32_t place_of_tap(const plan_layout& plan, keyed_index tile, int tap) {
  // The list ascends, so tap t is at position t or before it, by at most the number of taps that the list lacks.
  int low = max(tap - (plan.taps - listed_taps(tile)), 0);
  int high = min(tap + 1, listed_taps(tile));
  std::int32_t place = 0;
  while (low < high) {
    const int middle = (low + high) / 2;
    const std::int32_t entry = plan.taps_of(tile.index)[middle];
    if (tap_of(entry) == tap) place = middle << tile_groups | (entry & ((1 << tile_groups) - 1));
    if (tap_of(entry) <= tap) low = middle + 1;
    if (tap_of(entry) >= tap) high = middle;
  }
  return place;
}

/// Groups are sorted by the place of their middle row, so that all strips read the same rows at about the same time.
/// But a tap is commoner in some parts of a scene than in others, so in plain order some strips would run ahead. The
/// rows are therefore cut into 16 parts, which are visited in bit-reversed order: 0, 8, 4, 12 and so on.
KERNELS_DEVICE void make_group_keys(const plan_layout& plan, std::int64_t rows, const group_sort& order) {
  for (std::int64_t i = grid_thread_index(); i < order.run_counters; i += grid_thread_count()) order.run_counts[i] = 0;
  for (std::int64_t group = grid_thread_index(); group * group_rows < rows; group += grid_thread_count()) {
    const std::uint32_t part = plan.group_places[group];
    constexpr std::uint32_t sixteenth = radix_digits / 16;
    order.keys[group] = {(__brev(part / sixteenth) >> 28) * sixteenth + part % sixteenth,
                         static_cast<std::int32_t>(group)};
  }
}

template <int Lazy>
static __global__ void survey_plan(plan_layout plan, counted_rows rows, grad_schedule schedule) {
  await_previous_kernel();
  if (schedule.config.sort_groups) make_group_keys(plan, rows.used(), schedule.order);
  const std::int64_t tiles = ceil_div(rows.used(), tile_rows);
  for (std::int64_t i = grid_thread_index(); i < tiles * plan.taps; i += grid_thread_count()) {
    const auto band = static_cast<int>(i / tiles);
    const keyed_index tile = plan.tile_order[i % tiles];
    schedule.places_of(band)[tile.index] = place_of_tap(plan, tile, schedule.config.columns.tap_in(band));
  }
}

/// Makes the lists, as a source for enumerate.cuh with an item for each strip and group. Without rows, one unused group
/// starts each list.
struct strip_groups {
  counted_rows rows;
  grad_schedule schedule;

  KERNELS_DEVICE int groups() const { return max(static_cast<int>(ceil_div(rows.used(), group_rows)), 1); }
  KERNELS_DEVICE std::int64_t items() const { return std::int64_t{groups()} * schedule.config.strips; }
  KERNELS_DEVICE std::int32_t group_of(int item) const {
    return schedule.config.sort_groups ? schedule.order.sorted[item % groups()].index : item % groups();
  }

  KERNELS_DEVICE int outputs_of(std::int64_t item) const {
    if (rows.used() == 0) return 0;
    const weight_grad_config& config = schedule.config;
    const std::int32_t group = group_of(static_cast<int>(item));
    const int column = static_cast<int>(item) / groups() * config.width;
    const int last_band = min((column + config.width - 1) / config.columns.pitch, config.columns.taps - 1);
    std::int32_t users = 0;
#pragma unroll 8
    for (int band = column / config.columns.pitch; band <= last_band; ++band) {
      users |= schedule.places_of(band)[group / tile_groups];
    }
    return uses_group(users, group % tile_groups) ? 1 : 0;
  }

  KERNELS_DEVICE void emit(std::int64_t wide_item, int place, int outputs) const {
    const auto item = static_cast<int>(wide_item);
    if (item % groups() == 0) schedule.list_starts[item / groups()] = place;
    if (outputs != 0) schedule.groups[place] = group_of(item);
  }
};

struct list_end_report {
  int* end;
  KERNELS_DEVICE void operator()(item_tally total) const { *end = total.outputs(); }
};

inline constexpr int sharing_threads = 512;

/// The fewest groups per piece for which the pieces suffice. Every thread tries a value; the last one's always does.
KERNELS_DEVICE int groups_per_piece(const grad_schedule& schedule) {
  __shared__ int best;
  const int strips = schedule.config.strips;
  const int total = max(schedule.list_starts[strips], 1);
  const std::int64_t even = max(ceil_div(total, schedule.config.pieces), least_groups_per_block);
  const auto quota = static_cast<unsigned>(min(even + even * thread_index() / 128, std::int64_t{total}));
  if (thread_index() == 0) best = total;
  __syncthreads();
  unsigned pieces = 0;
#pragma unroll 4
  for (int strip = 0; strip < strips; ++strip) {
    pieces +=
        (static_cast<unsigned>(schedule.list_starts[strip + 1] - schedule.list_starts[strip]) + quota - 1) / quota;
  }
  if (pieces <= static_cast<unsigned>(schedule.config.pieces)) atomicMin(&best, static_cast<int>(quota));
  __syncthreads();
  return best;
}

/// Of each 512 strips, the longest pieces come first, so that short ones fill the last wave of blocks.
template <int Lazy>
static __global__ void __launch_bounds__(sharing_threads) share_pieces(grad_schedule schedule) {
  __shared__ int2 loads[sharing_threads];  // groups per piece, pieces
  await_previous_kernel();
  const int quota = groups_per_piece(schedule);
  int used = 0;
  for (int first = 0; first < schedule.config.strips; first += sharing_threads) {
    const int strips = min(schedule.config.strips - first, sharing_threads);
    const int strip = first + thread_index();
    const bool exists = thread_index() < strips;
    const int begin = exists ? schedule.list_starts[strip] : 0;
    const int end = exists ? schedule.list_starts[strip + 1] : 0;
    const int turns = ceil_div(end - begin, quota);
    const int load = (end - begin) / max(turns, 1);
    __syncthreads();
    loads[thread_index()] = int2{load, turns};
    __syncthreads();
    int place = used;
    for (int other = 0; other < strips; ++other) {
      if (loads[other].x > load || (loads[other].x == load && other < thread_index())) place += loads[other].y;
      used += loads[other].y;
    }
    if (exists) schedule.shares[strip] = {place, turns};
    for (int turn = 0; turn < turns; ++turn) schedule.pieces[place + turn] = {begin, end, turn, turns, strip};
  }
  for (int piece = used + thread_index(); piece < schedule.config.pieces; piece += sharing_threads) {
    schedule.pieces[piece] = {};
  }
}

template <int Lazy>
static void build_grad_schedule(launcher& launch, const plan_layout& plan, counted_rows rows,
                                const grad_schedule& schedule) {
  launch(survey_plan<Lazy>, launch.looping_over(std::int64_t{plan.tiles} * std::max(plan.taps, tile_groups)), plan,
         rows, schedule);
  if (const group_sort& order = schedule.order; schedule.config.sort_groups) {
    sort_by_digit<keyed_index>(launch, {rows, group_shift, order.shape.span_chunks, 0, order.keys, order.sorted,
                                        order.chunk_counts, order.run_counts});
  }
  const strip_groups source = {rows, schedule};
  count_outputs(launch, schedule.listing, source, list_end_report{schedule.list_starts + schedule.config.strips});
  emit_outputs(launch, schedule.listing, source);
  launch(share_pieces<Lazy>, {1, sharing_threads}, schedule);
}

}  // namespace kernels::detail::sparse_conv
