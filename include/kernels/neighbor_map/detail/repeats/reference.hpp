// The list of repeats on the CPU.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/neighbor_map/detail/repeats/validate.hpp>

namespace kernels {

inline status list_repeats(cpu_reference, const list_repeats_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t rows = counted_rows{args.rows, args.row_count}.used();
  std::int32_t count = 0;
  for (std::int32_t row = 0; row < rows; ++row) {
    if (is_repeat(args.first_rows, row)) args.repeats[count++] = row;
  }
  std::stable_sort(args.repeats, args.repeats + count,
                   [&](std::int32_t a, std::int32_t b) { return args.first_rows[a] < args.first_rows[b]; });
  *args.repeat_count = count;
  return {};
}

}  // namespace kernels
