// A coordinate table on the CPU: the rows, sorted by coordinate.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map/detail/sorted_rows.hpp>
#include <kernels/neighbor_map/detail/table/validate.hpp>

namespace kernels {

inline std::size_t table_bytes(cpu_reference, const coordinate_table_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  return valid_row_count(args.rows) ? carved_bytes<sorted_rows>(args.rows) : 0;
}

inline status build_coordinate_table(cpu_reference executor, const coordinate_table_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  const std::size_t bytes = table_bytes(executor, args);
  if (const auto check = validate(args, bytes); !check.ok()) return check.result();
  carver memory(args.storage.data);
  sorted_rows(memory, args.rows).fill(args.coords, counted_rows{args.rows, args.row_count}.used());
  *args.table = table_access::make(args.rows, {built_storage::owner::host, {args.storage.data, bytes}});
  return {};
}

inline status lookup_coordinates(cpu_reference, const coordinate_lookup_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args, built_storage::owner::host); !check.ok()) return check.result();
  carver memory(table_access::storage(*args.table).memory.data);
  const sorted_rows sorted(memory, args.table->rows());
  const std::int64_t queries = counted_rows{args.queries, args.query_count}.used();
  for (std::int64_t i = 0; i < queries; ++i) {
    args.rows[i] = sorted.lowest_row_at(sorted_rows::coordinate(args.coords, i));
  }
  return {};
}

}  // namespace kernels
