// The rules that several calls over voxels share.
#pragma once

#include <cstdint>

#include <kernels/detail/counted_rows.hpp>
#include <kernels/detail/host/checker.hpp>
#include <kernels/neighbor_map/args.hpp>

namespace kernels::detail::neighbor_map {

inline constexpr std::int64_t max_channels = 1 << 20;

inline bool valid_row_count(std::int64_t rows) { return rows >= 0 && rows <= max_sparse_rows; }

inline bool valid_channels(std::int64_t channels) { return channels >= 0 && channels <= max_channels; }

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

/// Returns the number of cells in all the batches.
inline std::int64_t check_grid(checker& check, const char* name, std::int64_t batches, size3 grid) {
  check.size("batches", batches, 0, INT32_MAX);
  check_axes(check, name, grid, 0);
  std::int64_t cells = batches;
  for (const std::int64_t size : {grid.x, grid.y, grid.z}) {
    if (check.ok()) check.require(size == 0 || cells <= INT64_MAX / size, name, "x batches must be under 2^63 cells");
    if (check.ok()) cells *= size;
  }
  return check.ok() ? cells : 0;
}

/// The rules that any call over a map between two sets of rows has.
template <class Args>
void check_rows(checker& check, const Args& args) {
  check.size("in_rows", args.in_rows, 0, max_sparse_rows);
  check.size("out_rows", args.out_rows, 0, max_sparse_rows);
}

template <class Args>
void check_counts(checker& check, const Args& args) {
  check.reads_optional("in_count", args.in_count, {});
  check.reads_optional("out_count", args.out_count, {});
}

}  // namespace kernels::detail::neighbor_map
