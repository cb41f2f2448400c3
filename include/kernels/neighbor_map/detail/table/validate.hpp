// The rules of a coordinate table's arguments, for every executor.
#pragma once

#include <cstddef>

#include <kernels/neighbor_map/detail/table/access.hpp>
#include <kernels/neighbor_map/detail/validate.hpp>

namespace kernels::detail::neighbor_map {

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

}  // namespace kernels::detail::neighbor_map
