// Builds the halos of a plan, from its rows in order along a Morton curve.
//   1. fill_patches, with a block for each 256 of them, sorts those by their taps, and numbers their distinct inputs.
//   2. order_patches sorts the patches into the order of work, and judges whether they are sparse.
// Slots are numbered in whatever order the threads find them. No sum depends on that.
#pragma once

#include <cstdint>

#include <kernels/detail/device/bit_set.cuh>
#include <kernels/detail/device/block_sort.cuh>
#include <kernels/sparse_conv/detail/halo/layout.hpp>
#include <kernels/sparse_conv/detail/plan/build.cuh>

namespace kernels::detail::sparse_conv {

inline constexpr int stretch_patches = 512;

/// Halos are sparse if a quarter has more than this share of a tile's taps. Rooms and meshes have about 140%, and a
/// sweep of LiDAR at full resolution 185% or more.
inline constexpr int sparse_percent = 160;

/// A set of input rows, each with a slot, in shared memory. A whole block fills it.
class slot_table {
 public:
  KERNELS_DEVICE void clear() {
    for (int i = thread_index(); i < buckets; i += patch_rows) rows_[i] = no_neighbor;
    if (thread_index() == 0) slots_ = zero_slots;
  }

  /// Lists a new row at its slot. Returns the row's bucket.
  KERNELS_DEVICE int insert(std::int32_t row, std::int32_t* list) {
    int bucket = static_cast<int>(static_cast<std::uint32_t>(row) * 0x9e3779b1U >> (32 - bucket_bits));
    std::int32_t found = atomicCAS(rows_ + bucket, no_neighbor, row);
    while (found != no_neighbor && found != row) {
      bucket = (bucket + 1) % buckets;
      found = atomicCAS(rows_ + bucket, no_neighbor, row);
    }
    if (found == no_neighbor) {
      const int slot = atomicAdd(&slots_, 1);
      offsets_[bucket] = static_cast<std::uint16_t>(slot_offset(slot));
      list[slot - zero_slots] = row;
    }
    return bucket;
  }

  [[nodiscard]] KERNELS_DEVICE std::int32_t row_in(int bucket) const { return rows_[bucket]; }
  [[nodiscard]] KERNELS_DEVICE int offset_in(int bucket) const { return offsets_[bucket]; }
  [[nodiscard]] KERNELS_DEVICE int slots() const { return *static_cast<const volatile int*>(&slots_); }

 private:
  static constexpr int bucket_bits = 11, buckets = 1 << bucket_bits;
  static_assert(most_slots + patch_rows < buckets, "every thread may insert once more after the slots have run out");

  std::int32_t rows_[buckets];
  std::uint16_t offsets_[buckets];
  int slots_;
};

/// Replaces the entries of a row's line of the map, under these taps, by their buckets. If the slots run out, it
/// leaves the line as it was, and returns false. The whole block takes part.
KERNELS_DEVICE bool find_slots(slot_table& table, std::int32_t* line, std::uint32_t taps, std::int32_t* list) {
  table.clear();
  __syncthreads();
  std::uint32_t rest = taps;
  while (__any_sync(all_lanes, rest != 0) && !__any_sync(all_lanes, table.slots() > most_slots)) {
    if (const int tap = take_lowest(rest); tap >= 0) line[tap] = table.insert(line[tap], list);
  }
  __syncthreads();
  if (table.slots() <= most_slots) return true;
  for (taps ^= rest; taps != 0;) {
    std::int32_t& entry = line[take_lowest(taps)];
    entry = table.row_in(entry);
  }
  return false;
}

/// A thread writes its row's place in each of its quarter's lists.
KERNELS_DEVICE void write_lists(const slot_table& table, const std::int32_t* buckets, std::uint32_t taps,
                                std::uint16_t* lists) {
  for (lists += list_place(thread_index()); taps != 0; lists += quarter_rows) {
    const std::int32_t bucket = buckets[take_lowest(taps)];
    const int offset = bucket >= 0 ? table.offset_in(bucket) : slot_bytes;
    // Two adjacent rows are read at once, so one that is absent takes the zeros in the other's free banks.
    const int other = __shfl_xor_sync(all_lanes, offset, 1);
    *lists = static_cast<std::uint16_t>(bucket >= 0 ? offset : ~other & slot_bytes);
  }
}

/// A warp copies its rows' lines of the map, a lane per tap. Returns how many of them have this lane's tap.
KERNELS_DEVICE int read_lines(const std::int32_t* neighbors, int taps, std::int32_t row,
                              std::int32_t (*lines)[most_halo_taps]) {
  std::int32_t column[warp_size];
#pragma unroll
  for (int i = 0; i < warp_size; ++i) {
    const std::int64_t source = __shfl_sync(all_lanes, row, i);
    column[i] = lane_index() < taps && source >= 0 ? neighbors[source * taps + lane_index()] : no_neighbor;
  }
  int present = warp_size;
#pragma unroll
  for (int i = 0; i < warp_size; ++i) {
    if (lane_index() < most_halo_taps) lines[i][lane_index()] = column[i];
    present += column[i] >> 31;
  }
  return present;
}

/// A row's key for the sort. As in tiles, the taps that the fewest rows have decide first; but each patch has its own
/// such taps. `count` is that of this lane's tap.
KERNELS_DEVICE std::uint32_t patch_key(std::uint32_t row_taps, int count) {
  const int own = count * warp_size + lane_index();
  int rank = 0;
#pragma unroll
  for (int tap = 0; tap < most_halo_taps; ++tap) rank += __shfl_sync(all_lanes, own, tap) > own ? 1 : 0;
  std::uint32_t mask = 0;
#pragma unroll
  for (int tap = 0; tap < most_halo_taps; ++tap) mask |= (row_taps >> tap & 1U) << __shfl_sync(all_lanes, rank, tap);
  return gray_rank(mask) >> (most_halo_taps - 24) << 8U | threadIdx.x;  // the commonest make room for the row's number
}

template <int Lazy>
static __global__ void __launch_bounds__(patch_rows)
    fill_patches(const std::int32_t* neighbors, const keyed_index* sorted, halo_layout halos) {
  constexpr int warps = patch_rows / warp_size;
  __shared__ std::int32_t lines[patch_rows][most_halo_taps];
  __shared__ std::uint32_t exchange[2][patch_rows], unsorted_taps[patch_rows], warp_taps[warps];
  __shared__ int counts[warps][warp_size];
  __shared__ slot_table table;
  const int patch = block_index();
  await_previous_kernel();
  const std::int64_t rows = *halos.used_rows - std::int64_t{patch} * patch_rows;
  if (rows <= 0) return;
  const auto row_at = [&](int i) {
    return i < rows ? sorted[std::int64_t{patch} * patch_rows + i].index : no_neighbor;
  };

  counts[warp_index()][lane_index()] =
      read_lines(neighbors, halos.taps, row_at(thread_index()), lines + warp_index() * warp_size);
  __syncthreads();
  std::uint32_t row_taps = 0;
#pragma unroll
  for (int tap = 0; tap < most_halo_taps; ++tap) row_taps |= lines[thread_index()][tap] >= 0 ? 1U << tap : 0;
  unsorted_taps[thread_index()] = row_taps;
  int count = 0;
  for (const auto& of_warp : counts) count += of_warp[lane_index()];
  const auto own = static_cast<int>(sorted_in_block(patch_key(row_taps, count), exchange) % patch_rows);
  halos.outputs_of(patch)[thread_index()] = row_at(own);

  row_taps = unsorted_taps[own];
  const std::uint32_t group_taps = united(row_taps, group_rows);
  const std::uint32_t both_groups = group_taps | __shfl_xor_sync(all_lanes, group_taps, group_rows);
  if (lane_index() == 0) warp_taps[warp_index()] = both_groups;
  __syncthreads();
  std::uint32_t taps_left = 0;
  for (const std::uint32_t taps : warp_taps) taps_left |= taps;

  // A part takes all the taps that are left. While their halo does not fit, it takes half as many.
  halo_part* part = halos.parts_of(patch);
  for (part_outline outline = {.patch = patch, .taps = taps_left};; __syncthreads()) {
    const int length = __popc(outline.taps);
    if (!find_slots(table, lines[own], row_taps & outline.taps, halos.input_rows + halos.start_of(outline))) {
      outline.taps = lowest_bits(taps_left, (length + 1) / 2);
      continue;
    }
    quarter_lists quarter = {};
    outline.lists = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const std::uint32_t taps = (warp_taps[2 * i] | warp_taps[2 * i + 1]) & outline.taps;
      if (i == thread_index() / quarter_rows) quarter = {taps, outline.lists};
      outline.lists += __popc(taps);
    }
    write_lists(table, lines[own], quarter.taps, halos.lists + halos.start_of(outline) + quarter.first * quarter_rows);
    taps_left ^= outline.taps;
    outline.slots = static_cast<std::uint16_t>(table.slots());
    outline.is_last = taps_left == 0 ? 1 : 0;
    if (thread_index() % group_rows == 0) part->taps.of_groups[thread_index() / group_rows] = group_taps & outline.taps;
    if (thread_index() % quarter_rows == 0) part->taps.quarters[thread_index() / quarter_rows] = quarter;
    if (thread_index() == 0) part->outline = outline;
    if (taps_left == 0) return;
    outline.earlier_taps += length;
    outline.taps = lowest_bits(taps_left, length);
    ++part;
  }
}

KERNELS_DEVICE std::uint32_t lists_of(const halo_layout& halos, std::int64_t patch) {
  const halo_part* part = halos.parts_of(static_cast<int>(patch));
  std::uint32_t lists = part->outline.lists;
  while (part->outline.is_last == 0) lists += (++part)->outline.lists;
  return lists;
}

/// Every block looks at the same sample, and so has the same answer.
KERNELS_DEVICE void judge_halos(const halo_layout& halos, const plan_layout& plan) {
  __shared__ int balance;
  if (thread_index() == 0) balance = 0;
  __syncthreads();
  if (const std::int64_t rows = *halos.used_rows; rows > 0) {
    const std::int64_t row = rows * thread_index() / stretch_patches;
    atomicAdd(&balance, 25 * static_cast<int>(lists_of(halos, row / patch_rows)) -
                            sparse_percent * listed_taps(plan.tile_order[row / tile_rows]));
  }
  __syncthreads();
  if (grid_thread_index() == 0) *halos.are_sparse = balance > 0 ? 1 : 0;
  for (std::int64_t i = grid_thread_index(); i < plan.tiles; i += grid_thread_count())
    halos.standby_order[i] = balance > 0 ? plan.tile_order[i] : no_tile();
}

/// Patches that are dealt out together should cost about the same, and lie together. So a block sorts a stretch of the
/// curve by cost. That order ascends and descends in alternate stretches, and descends in the last.
template <int Lazy>
static __global__ void __launch_bounds__(stretch_patches) order_patches(halo_layout halos, plan_layout plan) {
  __shared__ std::uint32_t exchange[2][stretch_patches];
  await_previous_kernel();
  judge_halos(halos, plan);
  const int first = block_index() * stretch_patches, left = ceil_div(*halos.used_rows, patch_rows) - first;
  if (left <= 0) return;
  std::uint32_t key = UINT32_MAX;
  if (thread_index() < left) {
    const std::uint32_t cost = lists_of(halos, first + thread_index());
    key = (ceil_div(left, stretch_patches) % 2 == 0 ? cost : 4 * most_halo_taps - cost) * stretch_patches + threadIdx.x;
  }
  const auto patch = static_cast<int>(sorted_in_block(key, exchange) % stretch_patches);
  if (thread_index() < left) halos.order[first + thread_index()] = halos.parts_of(first + patch)->outline;
}

template <int Lazy>
static void build_halos(launcher& launch, const std::int32_t* neighbors, const keyed_index* sorted,
                        const halo_layout& halos, const plan_layout& plan) {
  launch(fill_patches<Lazy>, {halos.patches, patch_rows}, neighbors, sorted, halos);
  launch(order_patches<Lazy>, thread_per_item(halos.patches, stretch_patches), halos, plan);
}

}  // namespace kernels::detail::sparse_conv
