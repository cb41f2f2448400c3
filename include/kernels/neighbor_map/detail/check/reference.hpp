// check_coordinates on the CPU.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/check/validate.hpp>
#include <kernels/neighbor_map/detail/sorted_rows.hpp>

namespace kernels {

inline status check_coordinates(cpu_reference, const check_coordinates_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  for (std::int64_t row = 0; row < counted_rows{args.rows, args.row_count}.used(); ++row) {
    const auto at = sorted_rows::coordinate(args.coords, row);
    const bool outside = has_grid(args) && !is_inside(at, args.batches, args.grid);
    if (outside || (args.expected != nullptr && at != sorted_rows::coordinate(args.expected, row))) ++*args.faults;
  }
  return {};
}

}  // namespace kernels
