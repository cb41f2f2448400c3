// neighbor_map on the CPU: sort the coordinates, then search them.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include <kernels/detail/host/carver.hpp>
#include <kernels/neighbor_map/args.hpp>
#include <kernels/neighbor_map/detail/validate.hpp>

namespace kernels {
namespace detail {

using wide_coordinate = std::array<std::int64_t, 4>;

struct located_row {
  wide_coordinate at;
  std::int32_t row;
  auto operator<=>(const located_row&) const = default;
};

struct sorted_rows {
  std::span<located_row> entries;

  explicit sorted_rows(std::span<located_row> memory) : entries(memory) {}
  sorted_rows(carver& memory, std::int64_t rows) {
    if (auto* first = memory.take<located_row>(rows)) entries = {first, static_cast<std::size_t>(rows)};
  }

  static wide_coordinate coordinate(const std::int32_t* coords, std::int64_t row) {
    return {coords[4 * row], coords[4 * row + 1], coords[4 * row + 2], coords[4 * row + 3]};
  }

  /// Entries beyond `rows` answer no_neighbor, at a place that no search reaches.
  void fill(const std::int32_t* coords, std::int64_t rows) const {
    for (std::int32_t row = 0; located_row& entry : entries) {
      entry = row < rows ? located_row{coordinate(coords, row), row} : located_row{{INT64_MAX}, no_neighbor};
      ++row;
    }
    std::sort(entries.begin(), entries.end());
  }

  [[nodiscard]] std::int32_t lowest_row_at(const wide_coordinate& at) const {
    const auto found = std::lower_bound(entries.begin(), entries.end(), located_row{at, 0});
    return found != entries.end() && found->at == at ? found->row : no_neighbor;
  }
};

/// A table in memory of its own.
class row_finder {
 public:
  row_finder(const std::int32_t* coords, std::int64_t rows) : entries_(static_cast<std::size_t>(rows)) {
    sorted_rows(entries_).fill(coords, rows);
  }

  std::int32_t operator()(const wide_coordinate& at) { return sorted_rows(entries_).lowest_row_at(at); }

 private:
  std::vector<located_row> entries_;
};

}  // namespace detail

inline std::size_t workspace_bytes(cpu_reference, const neighbor_map_args&) { return 0; }
inline std::size_t workspace_bytes(cpu_reference, const coordinate_table_args&) { return 0; }
inline std::size_t workspace_bytes(cpu_reference, const coordinate_lookup_args&) { return 0; }

inline std::size_t table_bytes(cpu_reference, const coordinate_table_args& args) {
  return detail::valid_row_count(args.rows) ? detail::carved_bytes<detail::sorted_rows>(args.rows) : 0;
}

inline status build_neighbor_map(cpu_reference, const neighbor_map_args& args) {
  if (const auto check = detail::validate(args); !check.ok()) return check.result();
  const std::int64_t rows = detail::counted_rows{args.rows, args.row_count}.used();
  detail::row_finder row_at(args.coords, rows);

  std::int32_t duplicates = 0;
  std::int32_t* neighbor = args.neighbors;
  for (std::int32_t row = 0; row < rows; ++row) {
    const auto [batch, x, y, z] = detail::sorted_rows::coordinate(args.coords, row);
    const bool duplicate = row_at({batch, x, y, z}) != row;
    if (duplicate) ++duplicates;
    for (std::int64_t i = -args.kernel.x / 2; i <= args.kernel.x / 2; ++i) {
      for (std::int64_t j = -args.kernel.y / 2; j <= args.kernel.y / 2; ++j) {
        for (std::int64_t k = -args.kernel.z / 2; k <= args.kernel.z / 2; ++k) {
          if (duplicate) {
            *neighbor++ = i == 0 && j == 0 && k == 0 ? row : no_neighbor;
          } else {
            *neighbor++ = row_at({batch, x + i * args.dilation.x, y + j * args.dilation.y, z + k * args.dilation.z});
          }
        }
      }
    }
  }
  if (args.duplicate_rows != nullptr) *args.duplicate_rows = duplicates;
  return {};
}

inline status build_coordinate_table(cpu_reference executor, const coordinate_table_args& args) {
  const std::size_t bytes = table_bytes(executor, args);
  if (const auto check = detail::validate(args, bytes); !check.ok()) return check.result();
  detail::carver memory(args.storage.data);
  detail::sorted_rows(memory, args.rows).fill(args.coords, detail::counted_rows{args.rows, args.row_count}.used());
  *args.table = detail::table_access::make(args.rows, {detail::built_storage::owner::host, {args.storage.data, bytes}});
  return {};
}

inline status lookup_coordinates(cpu_reference, const coordinate_lookup_args& args) {
  if (const auto check = detail::validate(args, detail::built_storage::owner::host); !check.ok()) return check.result();
  detail::carver memory(detail::table_access::storage(*args.table).memory.data);
  const detail::sorted_rows sorted(memory, args.table->rows());
  const std::int64_t queries = detail::counted_rows{args.queries, args.query_count}.used();
  for (std::int64_t i = 0; i < queries; ++i) {
    args.rows[i] = sorted.lowest_row_at(detail::sorted_rows::coordinate(args.coords, i));
  }
  return {};
}

}  // namespace kernels
