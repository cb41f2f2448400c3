// Builds a brick table, in four kernels.
//   1. clear_table empties the buckets.
//   2. claim_bricks: each row finds its brick's bucket, or becomes the brick's owner, and sets its cell's bit.
//   3. place_bricks gives each brick a place for each of its occupied cells.
//   4. fill_cells leaves in each place the lowest row that has the cell.
// Which row owns a brick, and where its cells are stored, depends on timing; no answer does.
#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/neighbor_map/detail/table/search.cuh>
#include <kernels/neighbor_map/detail/validate.hpp>

namespace kernels::detail::neighbor_map {

inline constexpr int table_threads = 512;

struct table_layout {
  brick_table table;

  /// Two buckets per row, since every row may have a brick of its own.
  table_layout(carver& memory, counted_rows rows)
      : table{static_cast<std::uint32_t>(2 * rows.capacity), memory.take<std::uint32_t>(2 * rows.capacity),
              memory.take<brick>(rows.capacity), memory.take<std::uint32_t>(rows.capacity),
              memory.take<std::uint32_t>(rows.capacity > 0 ? 1 : 0)} {
    if (rows.count == nullptr || rows.capacity == 0) table.buckets_in_use = nullptr;
  }
};

/// Needed only while building.
struct table_scratch {
  std::uint64_t* masks;   ///< [rows]: the mask of the brick that the row owns, else 0
  std::uint32_t* owners;  ///< [rows]: the row that owns this row's brick
  std::uint32_t* places_used;

  table_scratch(carver& memory, std::int64_t rows)
      : masks(memory.take<std::uint64_t>(rows)),
        owners(memory.take<std::uint32_t>(rows)),
        places_used(memory.take<std::uint32_t>(rows > 0 ? 1 : 0)) {}
};

struct table_build {
  counted_rows rows;
  const std::int32_t* coords;
  brick_table table;
  table_scratch scratch;
  std::int32_t* counter_to_clear;  ///< optional
};

template <int Lazy>
static __global__ void __launch_bounds__(table_threads) clear_table(table_build build) {
  await_previous_kernel();
  const std::int64_t row = grid_thread_index();
  if (row == 0 && build.counter_to_clear != nullptr) *build.counter_to_clear = 0;
  const std::int64_t rows = build.rows.used();
  if (row == 0 && build.table.buckets_in_use != nullptr)
    *build.table.buckets_in_use = static_cast<std::uint32_t>(2 * rows);
  if (row >= rows) return;
  if (row == 0) *build.scratch.places_used = 0;
  store_aligned<2>(build.table.buckets + 2 * row, {vacant, vacant});
  build.table.cell_rows[row] = vacant;
  build.scratch.masks[row] = 0;
}

template <int Lazy>
static __global__ void __launch_bounds__(table_threads) claim_bricks(table_build build) {
  await_previous_kernel();
  const std::int64_t row = grid_thread_index();
  if (row >= build.rows.used()) return;
  const brick_table table = opened(build.table);
  const voxel at = load_voxel(build.coords, row);
  const std::uint64_t bit = std::uint64_t{1} << at.cell();

  // A key has 122 bits, so a bucket is claimed with a row number, and that row's coordinate stands for the key.
  // Reading before each atomic keeps many copies of a coordinate from queueing at one address. A value that is out of
  // date only costs the atomic, since a bucket never changes owner and a mask never loses a bit.
  for (std::uint32_t bucket = home_bucket(table, at.brick_key());; bucket = next_bucket(table, bucket)) {
    std::uint32_t owner = __ldcg(table.buckets + bucket);
    if (owner == vacant) owner = atomicCAS(table.buckets + bucket, vacant, static_cast<std::uint32_t>(row));
    if (owner == vacant) owner = static_cast<std::uint32_t>(row);
    auto* mask = reinterpret_cast<unsigned long long*>(build.scratch.masks + owner);
    const std::uint64_t known = __ldcg(mask);
    if (load_voxel(build.coords, owner).brick_key().same_as(at.brick_key())) {
      if ((known & bit) == 0) atomicOr(mask, bit);
      build.scratch.owners[row] = owner;
      return;
    }
  }
}

template <int Lazy>
static __global__ void __launch_bounds__(table_threads) place_bricks(table_build build) {
  using scan = cub::BlockScan<std::uint32_t, table_threads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename scan::TempStorage scan_storage;
  __shared__ std::uint32_t block_first;
  await_previous_kernel();
  const std::int64_t row = grid_thread_index();
  const std::int64_t rows = build.rows.used();
  if (row - thread_index() >= rows) return;
  const std::uint64_t mask = row < rows ? build.scratch.masks[row] : 0;
  const voxel at = mask != 0 ? load_voxel(build.coords, row) : voxel{};

  std::uint32_t before = 0;
  std::uint32_t total = 0;
  scan(scan_storage).ExclusiveSum(static_cast<std::uint32_t>(__popcll(mask)), before, total);
  if (thread_index() == 0) block_first = atomicAdd(build.scratch.places_used, total);
  __syncthreads();
  if (mask != 0) build.table.bricks[row] = {at.brick_key(), {mask, block_first + before}};
}

template <int Lazy>
static __global__ void __launch_bounds__(table_threads) fill_cells(table_build build) {
  await_previous_kernel();
  const std::int64_t row = grid_thread_index();
  if (row >= build.rows.used()) return;
  const brick_cells cells = build.table.bricks[build.scratch.owners[row]].cells;
  const std::int32_t place = cells.place_of(load_voxel(build.coords, row).cell());
  // Of neighbouring lanes with one coordinate, only the first can hold the lowest row.
  const unsigned active = __activemask();
  const bool follows_lane = ((active << 1) >> lane_index() & 1) != 0;
  if (__shfl_up_sync(active, place, 1) == place && follows_lane) return;
  atomicMin(build.table.cell_rows + place, static_cast<std::uint32_t>(row));
}

template <int Lazy>
static void build_brick_table(launcher& launch, const table_build& build) {
  const launch_shape shape = thread_per_item(build.rows.capacity, table_threads);
  const bool only_counter = build.rows.capacity == 0 && build.counter_to_clear != nullptr;
  launch(clear_table<Lazy>, only_counter ? thread_per_item(1) : shape, build);
  launch(claim_bricks<Lazy>, shape, build);
  launch(place_bricks<Lazy>, shape, build);
  launch(fill_cells<Lazy>, shape, build);
}

/// A table that lives for one call.
struct passing_table {
  counted_rows rows;
  table_layout layout;
  table_scratch scratch;

  passing_table(carver& memory, counted_rows counted)
      : rows(counted), layout(memory, counted), scratch(memory, counted.capacity) {}
};

/// 0 if the number of rows is invalid.
inline std::size_t passing_table_bytes(std::int64_t rows) {
  return valid_row_count(rows) ? carved_bytes<passing_table>(counted_rows{rows}) : 0;
}

template <int Lazy>
static brick_table build_passing_table(launcher& launch, const passing_table& memory, const std::int32_t* coords,
                                       std::int32_t* counter_to_clear = nullptr) {
  build_brick_table<Lazy>(launch, {memory.rows, coords, memory.layout.table, memory.scratch, counter_to_clear});
  return memory.layout.table;
}

}  // namespace kernels::detail::neighbor_map
