// The calls of segment_args.hpp on the CPU.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

#include <kernels/neighbor_map/detail/sorted_rows.hpp>
#include <kernels/sparse_network/detail/runtime/glue/segment_args.hpp>

namespace kernels::detail::sparse_network {

inline status perform(cpu_reference, const append_voxels_args& args) {
  for (std::int64_t i = 0; i < 4 * args.rows.used(); ++i) args.write(i);
  args.finish();
  return {};
}

inline status perform(cpu_reference, const segment_rows_args& args) {
  const segment_arrays& out = args.segments;
  std::map<neighbor_map::wide_coordinate, std::vector<std::int32_t>> segments;
  for (std::int64_t batch = 0; batch < args.batches && args.every_batch; ++batch) segments.try_emplace({batch});
  std::int32_t dropped = 0;
  for (std::int32_t row = 0; row < args.rows.used(); ++row) {
    const auto own = neighbor_map::sorted_rows::coordinate(args.coords, row);
    neighbor_map::wide_coordinate at = {own[0]};
    for (int i = 0; i < 3; ++i) at[i + 1] = args.columns[i] == 0 ? 0 : own[args.columns[i]];
    if (out.segment_of != nullptr) out.segment_of[row] = no_neighbor;
    if (neighbor_map::is_inside(at, args.batches, args.grid)) {
      segments[at].push_back(row);
    } else {
      ++dropped;
    }
  }
  if (args.produced != nullptr)
    *args.produced = neighbor_map::report_rows(static_cast<std::int32_t>(segments.size()), args.out_capacity, dropped);
  std::int32_t segment = 0, position = 0;
  for (const auto& [at, members] : segments) {
    if (segment == args.out_capacity) break;
    if (args.out_coords != nullptr) neighbor_map::store_coordinate(args.out_coords, segment, at);
    if (out.segment_of != nullptr) {
      out.starts[segment] = position;
      for (const std::int32_t row : members) out.segment_of[out.members[position++] = row] = segment;
      out.starts[segment + 1] = position;
    }
    ++segment;
  }
  return {};
}

}  // namespace kernels::detail::sparse_network
