// The contract of the neighbor_map family.
//
//   status build_neighbor_map(executor, neighbor_map_args)
//   status build_coordinate_table(executor, coordinate_table_args)
//   status lookup_coordinates(executor, coordinate_lookup_args)
//   size_t table_bytes(executor, coordinate_table_args)
//   size_t workspace_bytes(executor, any of the three)
//
// Coordinates are rows of (batch, x, y, z): any int32 values, in any order. Nothing wraps around at the ends of
// int32. Of the rows that repeat a coordinate, the lowest takes part. No output may overlap another array.
//
// Every number of rows has an optional `count` beside it: one int32 in the executor's memory, which is read when the
// call runs. The number is then a capacity, and the count is clamped to it. Later rows are neither read nor written.
//
// Maps between two sets of voxels are in strided_args.hpp; making voxels, in voxel_args.hpp.
#pragma once

#include <cstdint>

#include <kernels/core.hpp>

namespace kernels {

inline constexpr std::int32_t no_neighbor = -1;

/// Rows are numbered in int32.
inline constexpr std::int64_t max_sparse_rows = INT32_MAX;
inline constexpr std::int64_t max_taps = (1 << 23) - 1;

struct size3 {
  integer x = {}, y = {}, z = {};
};

struct offset3 {
  std::int64_t x = 0, y = 0, z = 0;
};

/// Where a tap looks, relative to its row: tap = (kx * kernel.y + ky) * kernel.z + kz.
KERNELS_HOST_DEVICE constexpr offset3 tap_offset(int tap, size3 kernel, size3 dilation = {1, 1, 1}) {
  const auto ny = static_cast<int>(kernel.y);
  const auto nz = static_cast<int>(kernel.z);
  return {(tap / nz / ny - kernel.x / 2) * dilation.x, (tap / nz % ny - ny / 2) * dilation.y,
          (tap % nz - nz / 2) * dilation.z};
}

/// neighbors[i, tap] is the row at coords[i] + tap_offset(tap) in the same batch, or no_neighbor.
/// A row that repeats a lower row's coordinate has only its centre tap, which is the row itself.
struct neighbor_map_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};
  const std::int32_t* coords = nullptr;    ///< [rows, 4]
  size3 kernel = {3, 3, 3};                ///< odd
  size3 dilation = {1, 1, 1};              ///< from 1
  std::int32_t* neighbors = nullptr;       ///< [rows, taps]
  std::int32_t* duplicate_rows = nullptr;  ///< optional [1]: how many rows repeat a lower row
  const std::int32_t* row_count = nullptr;
};

namespace detail {

/// The part of a caller's storage that a table or a plan occupies, and who can read it.
struct built_storage {
  enum class owner { nobody, host, device };
  owner built_on = owner::nobody;
  buffer memory = {};
};

/// What a coordinate table on the GPU consists of; see brick_table.cuh.
struct brick;
struct brick_table {
  std::uint32_t slot_count = 0;
  std::uint32_t* slots = nullptr;
  brick* bricks = nullptr;
  std::uint32_t* cell_rows = nullptr;
  std::uint32_t* slots_in_use = nullptr;  ///< if the rows were counted on the device, this replaces slot_count
};

struct table_access;

}  // namespace detail

/// Finds rows by coordinate. A small value that points into the storage it was built in, and not into `coords`.
/// Pass it to a kernel by value.
class coordinate_table {
 public:
  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t rows() const { return rows_; }

 private:
  friend struct detail::table_access;
  std::int64_t rows_ = 0;
  detail::built_storage storage_;
  detail::brick_table bricks_;
};

struct coordinate_table_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};
  const std::int32_t* coords = nullptr;  ///< [rows, 4]
  buffer storage = {};                   ///< table_bytes(executor, args) long; its contents are private
  coordinate_table* table = nullptr;     ///< on the host
  const std::int32_t* row_count = nullptr;
};

/// rows[i] is the lowest row of the table at coords[i], or no_neighbor.
struct coordinate_lookup_args {
  detail::named_fields named_ = detail::named_fields();
  const coordinate_table* table = nullptr;  ///< on the host; built by the same kind of executor
  integer queries = {};
  const std::int32_t* coords = nullptr;  ///< [queries, 4]
  std::int32_t* rows = nullptr;          ///< [queries]
  const std::int32_t* query_count = nullptr;
};

namespace detail {

struct table_access {
  static coordinate_table make(std::int64_t rows, built_storage storage, brick_table bricks = {}) {
    coordinate_table table;
    table.rows_ = rows;
    table.storage_ = storage;
    table.bricks_ = bricks;
    return table;
  }
  static const built_storage& storage(const coordinate_table& table) { return table.storage_; }
  KERNELS_HOST_DEVICE static const brick_table& bricks(const coordinate_table& table) { return table.bricks_; }
};

}  // namespace detail
}  // namespace kernels
