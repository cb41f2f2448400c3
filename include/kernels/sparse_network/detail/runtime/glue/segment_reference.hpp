// The calls of segment_args.hpp on the CPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <span>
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
  const row_segments& out = args.segments;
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

inline std::span<const std::int32_t> members_of(const row_segments& segments, std::int64_t segment) {
  return {segments.members + segments.starts[segment], segments.members + segments.starts[segment + 1]};
}

template <class T>
status perform(cpu_reference, const reduce_segments_args<T>& args) {
  const segmented_features<T>& of = args.of;
  for (std::int64_t segment = 0; segment < of.out_rows.used(); ++segment) {
    const std::span<const std::int32_t> members = members_of(of.segments, segment);
    for (std::int64_t c = 0; c < of.channels; ++c) {
      double sum = 0, largest = 0;
      std::int32_t chosen = no_neighbor;
      for (const std::int32_t row : members) {
        const double value = to_compute(of.input[row * of.input_stride + c]);
        sum += value;
        if (chosen != no_neighbor && (std::isnan(largest) || value <= largest)) continue;
        largest = value;
        chosen = row;
      }
      if (of.kind == reduction::average && !members.empty()) sum /= static_cast<double>(members.size());
      of.output[segment * of.output_stride + c] = round_to<T>(of.kind == reduction::max ? largest : sum);
      if (of.chosen_rows != nullptr) of.chosen_rows[segment * of.channels + c] = chosen;
    }
  }
  return {};
}

template <class T>
status perform(cpu_reference, const spread_segments_args<T>& args) {
  const segmented_features<T>& of = args.of;
  for (std::int64_t row = 0; row < of.rows.used(); ++row) {
    const std::int64_t segment = of.segments.segment_of[row];
    for (std::int64_t c = 0; c < of.channels; ++c) {
      double value = 0;
      if (segment != no_neighbor && (of.kind != reduction::max || of.chosen_rows[segment * of.channels + c] == row)) {
        value = to_compute(of.input[segment * of.input_stride + c]);
        if (of.kind == reduction::average) value /= static_cast<double>(members_of(of.segments, segment).size());
      }
      of.output[row * of.output_stride + c] = round_to<T>(value);
    }
  }
  return {};
}

}  // namespace kernels::detail::sparse_network
