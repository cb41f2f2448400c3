// The arguments of the submanifold map and of coordinate tables. The calls are in neighbor_map.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/core.hpp>
#include <kernels/detail/host/built_storage.hpp>
#include <kernels/neighbor_map/detail/table/handle.hpp>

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

/// What a row reads if it repeats the coordinate of a lower row. The lowest row at a coordinate is its "first row", and
/// the only one that other rows read. In a submanifold map, every row is its own centre tap under either rule.
enum class repeat_rule {
  isolated,  ///< nothing
  shared,    ///< all that its first row reads
};

/// For build_neighbor_map.
struct neighbor_map_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};
  const std::int32_t* coords = nullptr;    ///< [rows, 4]
  size3 kernel = {3, 3, 3};                ///< odd
  size3 dilation = {1, 1, 1};              ///< from 1
  std::int32_t* neighbors = nullptr;       ///< [rows, taps]
  std::int32_t* duplicate_rows = nullptr;  ///< optional [1]: how many rows repeat a lower row
  const std::int32_t* row_count = nullptr;
  repeat_rule on_repeat = repeat_rule::isolated;
  std::int32_t* first_rows = nullptr;  ///< optional [rows]: the lowest row at each row's coordinate
  /// Maps only `part_rows` rows from `part_start` on, or if that is unset, the rest. The outputs then cover only those.
  /// A convolution can so go part by part, without ever holding the whole map.
  integer part_start = 0, part_rows = {};
};

/// For list_repeats.
struct list_repeats_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};
  const std::int32_t* first_rows = nullptr;  ///< [rows], from a map's call
  std::int32_t* repeats = nullptr;           ///< [rows], of which `repeat_count` are written
  std::int32_t* repeat_count = nullptr;      ///< [1]
  const std::int32_t* row_count = nullptr;
};

/// For check_coordinates. Give `batches` and `grid`, or `expected`, or all three.
struct check_coordinates_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};
  const std::int32_t* coords = nullptr;  ///< [rows, 4]
  integer batches = {};
  size3 grid = {};
  const std::int32_t* expected = nullptr;  ///< optional [rows, 4]
  std::int32_t* faults = nullptr;          ///< [1]; it is added to. On the GPU it may be in pinned host memory
  const std::int32_t* row_count = nullptr;
};

/// Finds rows by coordinate. A small value that points into the storage it was built in, and not into `coords`.
/// Pass it to a kernel by value.
class coordinate_table {
 public:
  [[nodiscard]] KERNELS_HOST_DEVICE std::int64_t rows() const { return rows_; }

 private:
  friend struct detail::neighbor_map::table_access;
  std::int64_t rows_ = 0;
  detail::built_storage storage_;
  detail::neighbor_map::brick_table bricks_;
};

/// For build_coordinate_table.
struct coordinate_table_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};
  const std::int32_t* coords = nullptr;  ///< [rows, 4]
  buffer storage = {};                   ///< table_bytes(executor, args) long; its contents are private
  coordinate_table* table = nullptr;     ///< on the host
  const std::int32_t* row_count = nullptr;
};

/// For lookup_coordinates.
struct coordinate_lookup_args {
  detail::named_fields named_ = detail::named_fields();
  const coordinate_table* table = nullptr;  ///< on the host; built by the same kind of executor
  integer queries = {};
  const std::int32_t* coords = nullptr;  ///< [queries, 4]
  std::int32_t* rows = nullptr;          ///< [queries]
  const std::int32_t* query_count = nullptr;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
