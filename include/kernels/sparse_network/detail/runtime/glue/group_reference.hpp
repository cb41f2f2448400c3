// The calls of group_args.hpp on the CPU.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include <kernels/neighbor_map/detail/sorted_rows.hpp>
#include <kernels/sparse_network/detail/runtime/glue/group_args.hpp>

namespace kernels::detail::sparse_network {

inline status perform(cpu_reference, const append_voxels_args& args) {
  for (std::int64_t i = 0; i < 4 * args.rows.used(); ++i) args.write(i);
  args.finish();
  return {};
}

inline status perform(cpu_reference, const group_rows_args& args) {
  const row_groups& out = args.groups;
  std::map<neighbor_map::wide_coordinate, std::vector<std::int32_t>> groups;
  for (std::int64_t batch = 0; batch < args.batches && args.every_batch; ++batch) groups.try_emplace({batch});
  std::int32_t dropped = 0;
  for (std::int32_t row = 0; row < args.rows.used(); ++row) {
    const auto own = neighbor_map::sorted_rows::coordinate(args.coords, row);
    neighbor_map::wide_coordinate at = {own[0]};
    for (int i = 0; i < 3; ++i) at[i + 1] = args.columns[i] == 0 ? 0 : own[args.columns[i]];
    if (out.group_of != nullptr) out.group_of[row] = no_neighbor;
    if (neighbor_map::is_inside(at, args.batches, args.grid)) {
      groups[at].push_back(row);
    } else {
      ++dropped;
    }
  }
  if (args.produced != nullptr)
    *args.produced = neighbor_map::report_rows(static_cast<std::int32_t>(groups.size()), args.out_capacity, dropped);
  std::int32_t group = 0, position = 0;
  for (const auto& [at, members] : groups) {
    if (group == args.out_capacity) break;
    if (args.out_coords != nullptr) neighbor_map::store_coordinate(args.out_coords, group, at);
    if (out.group_of != nullptr) {
      out.starts[group] = position;
      for (const std::int32_t row : members) out.group_of[out.members[position++] = row] = group;
      out.starts[group + 1] = position;
    }
    ++group;
  }
  return {};
}

inline std::span<const std::int32_t> members_of(const row_groups& groups, std::int64_t group) {
  return {groups.members + groups.starts[group], groups.members + groups.starts[group + 1]};
}

template <class T>
status perform(cpu_reference, const reduce_groups_args<T>& args) {
  const grouped_features<T>& of = args.of;
  for (std::int64_t group = 0; group < of.out_rows.used(); ++group) {
    const std::span<const std::int32_t> members = members_of(of.groups, group);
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
      of.output[group * of.output_stride + c] = round_to<T>(of.kind == reduction::max ? largest : sum);
      if (of.chosen_rows != nullptr) of.chosen_rows[group * of.channels + c] = chosen;
    }
  }
  return {};
}

template <class T>
status perform(cpu_reference, const spread_groups_args<T>& args) {
  const grouped_features<T>& of = args.of;
  for (std::int64_t row = 0; row < of.rows.used(); ++row) {
    const std::int64_t group = of.groups.group_of[row];
    for (std::int64_t c = 0; c < of.channels; ++c) {
      double value = 0;
      if (group != no_neighbor && (of.kind != reduction::max || of.chosen_rows[group * of.channels + c] == row)) {
        value = to_compute(of.input[group * of.input_stride + c]);
        if (of.kind == reduction::average) value /= static_cast<double>(members_of(of.groups, group).size());
      }
      of.output[row * of.output_stride + c] = round_to<T>(value);
    }
  }
  return {};
}

}  // namespace kernels::detail::sparse_network
