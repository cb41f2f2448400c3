// The rules of neighbor_map's arguments, for both executors.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/checker.hpp>
#include <kernels/neighbor_map/args.hpp>

namespace kernels::detail {

inline constexpr std::int64_t max_channels = 1 << 20;

inline bool valid_row_count(std::int64_t rows) { return rows >= 0 && rows <= max_sparse_rows; }

inline std::int64_t tap_count(size3 kernel) { return kernel.x * kernel.y * kernel.z; }

/// A table or a plan that the call reads.
inline void check_built(checker& check, const char* name, const built_storage& storage, built_storage::owner reader) {
  check.require(storage.built_on != built_storage::owner::nobody, name, "has not been built");
  check.require(storage.built_on == reader, name, "was built by another kind of executor");
  check.reads(name, static_cast<const std::byte*>(storage.memory.data),
              {.cols = static_cast<std::int64_t>(storage.memory.bytes)});
}

/// Returns the number of taps.
inline std::int64_t check_kernel(checker& check, const char* name, size3 kernel) {
  std::int64_t taps = 1;
  for (const std::int64_t size : {kernel.x, kernel.y, kernel.z}) {
    check.size(name, size, 1);
    check.require(size <= max_taps / taps, name, "must have fewer than 2^23 taps");
    if (check.ok()) taps *= size;
  }
  return taps;
}

inline void check_axes(checker& check, const char* name, size3 sizes, std::int64_t least,
                       std::int64_t most = INT32_MAX) {
  for (const std::int64_t size : {sizes.x, sizes.y, sizes.z}) check.size(name, size, least, most);
}

inline checker validate(const neighbor_map_args& args) {
  checker check("build_neighbor_map");
  check.size("rows", args.rows, 0, max_sparse_rows);
  for (const std::int64_t size : {args.kernel.x, args.kernel.y, args.kernel.z}) {
    check.require(size > 0 && size % 2 == 1, "kernel", "must be odd and positive on every axis");
  }
  const std::int64_t taps = check_kernel(check, "kernel", args.kernel);
  check_axes(check, "dilation", args.dilation, 1);
  check.reads_optional("row_count", args.row_count, {});
  check.reads("coords", args.coords, {args.rows, 4});
  check.writes("neighbors", args.neighbors, {args.rows, taps});
  check.writes_optional("duplicate_rows", args.duplicate_rows, {});
  return check;
}

inline checker validate(const coordinate_table_args& args, std::size_t storage_bytes) {
  checker check("build_coordinate_table");
  check.size("rows", args.rows, 0, max_sparse_rows);
  check.reads("coords", args.coords, {args.rows, 4});
  check.reads_optional("row_count", args.row_count, {});
  check.scratch("storage", args.storage, storage_bytes);
  check.require(args.table != nullptr, "table", "must not be null");
  return check;
}

inline checker validate(const coordinate_lookup_args& args, built_storage::owner reader) {
  checker check("lookup_coordinates");
  check.require(args.table != nullptr, "table", "must not be null");
  if (args.table != nullptr) check_built(check, "table", table_access::storage(*args.table), reader);
  check.size("queries", args.queries);
  check.reads("coords", args.coords, {args.queries, 4});
  check.reads_optional("query_count", args.query_count, {});
  check.writes("rows", args.rows, {args.queries});
  return check;
}

}  // namespace kernels::detail
