// The submanifold map on the CPU: a search for every tap of every row.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/neighbor_map/detail/sorted_rows.hpp>
#include <kernels/neighbor_map/detail/submanifold/validate.hpp>

namespace kernels {

inline status build_neighbor_map(cpu_reference, const neighbor_map_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t rows = counted_rows{args.rows, args.row_count}.used();
  row_finder row_at(args.coords, rows);

  std::int32_t duplicates = 0;
  std::int32_t* neighbor = args.neighbors;
  const std::int64_t end = std::min(rows, args.part_start + part_rows_of(args));
  for (auto row = static_cast<std::int32_t>(args.part_start); row < end; ++row) {
    const auto [batch, x, y, z] = sorted_rows::coordinate(args.coords, row);
    const std::int32_t first_row = row_at({batch, x, y, z});
    if (first_row != row) ++duplicates;
    if (args.first_rows != nullptr) args.first_rows[row - args.part_start] = first_row;
    for (std::int64_t i = -args.kernel.x / 2; i <= args.kernel.x / 2; ++i) {
      for (std::int64_t j = -args.kernel.y / 2; j <= args.kernel.y / 2; ++j) {
        for (std::int64_t k = -args.kernel.z / 2; k <= args.kernel.z / 2; ++k) {
          if (i == 0 && j == 0 && k == 0) {
            *neighbor++ = row;
          } else if (first_row != row && args.on_repeat == repeat_rule::isolated) {
            *neighbor++ = no_neighbor;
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

}  // namespace kernels
