// The GPU's coordinate table, and how to search it.
//
// Space is cut into bricks of 4x4x4 cells. A hash table finds a brick; the brick has a 64-bit mask of its occupied
// cells, whose rows are stored together in the order of the mask. A surface puts some 15 voxels in a brick, so one
// probe answers for many taps. Every array is sized by the rows, whatever the extent of the grid.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include <kernels/detail/device/pack.cuh>
#include <kernels/neighbor_map/args.hpp>

namespace kernels::detail::neighbor_map {

/// An empty bucket, or a cell whose row is not known yet. As int32 it is no_neighbor.
inline constexpr std::uint32_t vacant = 0xffffffffU;

struct alignas(16) voxel {
  std::int32_t batch, x, y, z;

  KERNELS_DEVICE voxel brick_key() const { return {batch, x >> 2, y >> 2, z >> 2}; }
  KERNELS_DEVICE int cell() const { return (x & 3) * 16 + (y & 3) * 4 + (z & 3); }
  KERNELS_DEVICE bool same_as(const voxel& other) const {
    return ((batch ^ other.batch) | (x ^ other.x) | (y ^ other.y) | (z ^ other.z)) == 0;
  }
};

struct alignas(16) brick_cells {
  std::uint64_t mask = 0;
  std::uint32_t first = 0;  ///< where its rows start in cell_rows

  /// Where the cell's row is in cell_rows, or no_neighbor.
  KERNELS_DEVICE std::int32_t place_of(int cell) const {
    const std::uint64_t up_to_cell = mask << (63 - cell);
    return static_cast<std::int64_t>(up_to_cell) < 0 ? static_cast<std::int32_t>(first) + (__popcll(up_to_cell) - 1)
                                                     : no_neighbor;
  }
};

/// One 32-byte sector. A brick is stored at the index of the row that claimed its bucket, and the bucket holds that
/// index.
struct alignas(32) brick {
  voxel key;
  brick_cells cells;
};

KERNELS_DEVICE voxel load_voxel(const std::int32_t* coords, std::int64_t row) {
  const std::int32_t* at = coords + 4 * row;
  if (is_aligned(coords, sizeof(voxel))) return *reinterpret_cast<const voxel*>(at);
  return {at[0], at[1], at[2], at[3]};
}

KERNELS_DEVICE void store_voxel(std::int32_t* coords, std::int64_t row, const voxel& at) {
  std::int32_t* target = coords + 4 * row;
  if (is_aligned(coords, sizeof(voxel))) {
    *reinterpret_cast<voxel*>(target) = at;
  } else {
    target[0] = at.batch;
    target[1] = at.x;
    target[2] = at.y;
    target[3] = at.z;
  }
}

/// The table with its true number of buckets, which every search needs.
KERNELS_DEVICE brick_table opened(brick_table table) {
  if (table.buckets_in_use != nullptr) table.bucket_count = *table.buckets_in_use;
  return table;
}

/// One of `count` numbers. Each coordinate is scrambled on its own before they are added. In a plain weighted sum, the
/// points of some lattice would all collide. A thread's eight bricks share most of these steps.
KERNELS_DEVICE std::uint32_t hashed(const voxel& key, std::uint32_t count) {
  const auto scrambled = [](std::uint32_t value, std::uint32_t odd) {
    value = (value ^ (value >> 16)) * odd;
    return (value ^ (value >> 15)) * 0xc2b2ae3dU;
  };
  const std::uint32_t sum = scrambled(key.batch, 0xd6e8feb9U) + scrambled(key.x, 0x9e3779b1U) +
                            scrambled(key.y, 0xa54ff53bU) + scrambled(key.z, 0xbb67ae85U);
  return __umulhi((sum ^ (sum >> 15)) * 0x85ebca77U, count);
}

KERNELS_DEVICE std::uint32_t home_bucket(const brick_table& table, const voxel& key) {
  return hashed(key, table.bucket_count);
}

KERNELS_DEVICE std::uint32_t next_bucket(const brick_table& table, std::uint32_t bucket) {
  return bucket + 1 == table.bucket_count ? 0 : bucket + 1;
}

/// A search, split in two so that a thread can start several before it waits for any.
struct brick_search {
  std::uint32_t bucket = 0, owner = vacant;

  KERNELS_DEVICE void start(const brick_table& table, const voxel& key) {
    bucket = home_bucket(table, key);
    owner = table.buckets[bucket];
  }

  /// No cells if there is no such brick, or if the search was not started.
  KERNELS_DEVICE brick_cells finish(const brick_table& table, const voxel& key) {
    while (owner != vacant) {
      const brick candidate = table.bricks[owner];
      if (candidate.key.same_as(key)) return candidate.cells;
      bucket = next_bucket(table, bucket);
      owner = table.buckets[bucket];
    }
    return {};
  }
};

KERNELS_DEVICE std::int32_t row_at(const brick_table& table, std::int32_t place) {
  return place < 0 ? no_neighbor : static_cast<std::int32_t>(table.cell_rows[place]);
}

KERNELS_DEVICE std::int32_t find_row(const brick_table& table, const voxel& at) {
  if (table.bucket_count == 0) return no_neighbor;
  brick_search search;
  search.start(table, at.brick_key());
  return row_at(table, search.finish(table, at.brick_key()).place_of(at.cell()));
}

}  // namespace kernels::detail::neighbor_map
