// Maps between two sets of voxels on the CPU: try every tap of every input, and sort the outputs.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include <kernels/neighbor_map/detail/repeats/validate.hpp>
#include <kernels/neighbor_map/detail/sorted_rows.hpp>
#include <kernels/neighbor_map/detail/strided/validate.hpp>

namespace kernels {
namespace detail::neighbor_map {

/// The cell that `tap` joins an input to, if any.
inline std::optional<wide_coordinate> output_through(const conv_window& window, wide_coordinate at, std::int64_t tap) {
  std::size_t column = 3;
  for (const auto axis : {&size3::z, &size3::y, &size3::x}) {
    const std::int64_t offset = tap % window.kernel.*axis * window.dilation.*axis - window.padding.*axis;
    tap /= window.kernel.*axis;
    std::int64_t& cell = at[column--];
    if (!window.transposed && (cell - offset) % window.stride.*axis != 0) return std::nullopt;
    cell = window.transposed ? cell * window.stride.*axis + offset : (cell - offset) / window.stride.*axis;
  }
  return at;
}

/// Whether every cell that the window joins an input to has coordinates in int32.
inline bool stays_in_int32(const conv_window& window, const wide_coordinate& at) {
  for (std::int64_t tap = 0; tap < tap_count(window.kernel); ++tap) {
    const auto out = output_through(window, at, tap);
    if (out && (std::ranges::min(*out) < INT32_MIN || std::ranges::max(*out) > INT32_MAX)) return false;
  }
  return true;
}

}  // namespace detail::neighbor_map

inline status build_strided_map(cpu_reference, const strided_map_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t in_rows = counted_rows{args.in_rows, args.in_count}.used();
  const std::int64_t taps = tap_count(args.window.kernel);
  size3 out_grid = out_grid_of(args);
  if (const std::int32_t* limit = args.out_limit) {
    for (integer* size : {&out_grid.x, &out_grid.y, &out_grid.z}) *size = std::min<std::int64_t>(*size, *limit++);
  }
  const auto for_each_pair = [&](auto use) {
    std::int32_t dropped = 0;
    for (std::int32_t row = 0; row < in_rows; ++row) {
      const auto at = sorted_rows::coordinate(args.in_coords, row);
      const bool inside = args.no_grid ? stays_in_int32(args.window, at) : is_inside(at, args.batches, args.grid);
      dropped += inside ? 0 : 1;
      for (std::int64_t tap = 0; inside && tap < taps; ++tap) {
        const auto out = output_through(args.window, at, tap);
        if (out && (args.no_grid || is_inside(*out, args.batches, out_grid))) use(*out, tap, row);
      }
    }
    return dropped;
  };

  std::vector<located_row> reached;
  const std::int32_t dropped =
      for_each_pair([&](const wide_coordinate& out, auto, auto) { reached.push_back({out, 0}); });
  const sorted_rows outputs(reached);
  outputs.sort();
  std::int32_t needed = 0;
  for (std::size_t i = 0; i < reached.size(); ++i) {
    if (i == 0 || reached[i].at != reached[i - 1].at) ++needed;
    reached[i].row = needed - 1;
    if (needed <= args.out_capacity) store_coordinate(args.out_coords, needed - 1, reached[i].at);
  }
  *args.produced = report_rows(needed, args.out_capacity, dropped);
  if (args.coords_only) return {};

  std::fill_n(args.neighbors, args.produced->count * taps, no_neighbor);
  for_each_pair([&](const wide_coordinate& out, std::int64_t tap, std::int32_t row) {
    const std::int64_t output = outputs.lowest_row_at(out);
    if (output < args.out_capacity && args.neighbors[output * taps + tap] == no_neighbor)
      args.neighbors[output * taps + tap] = row;
  });
  return {};
}

inline status build_map_onto(cpu_reference, const map_onto_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t in_rows = counted_rows{args.in_rows, args.in_count}.used();
  const std::int64_t out_rows = counted_rows{args.out_rows, args.out_count}.used();
  const std::int64_t taps = tap_count(args.window.kernel);
  row_finder output_at(args.out_coords, out_rows);
  std::fill_n(args.neighbors, out_rows * taps, no_neighbor);
  for (std::int32_t row = 0; row < in_rows; ++row) {
    for (std::int64_t tap = 0; tap < taps; ++tap) {
      const auto at = output_through(args.window, sorted_rows::coordinate(args.in_coords, row), tap);
      const std::int64_t out = at ? output_at(*at) : no_neighbor;
      if (out != no_neighbor && args.neighbors[out * taps + tap] == no_neighbor) args.neighbors[out * taps + tap] = row;
    }
  }
  std::int32_t duplicates = 0;
  for (std::int32_t row = 0; row < out_rows; ++row) {
    const std::int32_t first_row = output_at(sorted_rows::coordinate(args.out_coords, row));
    if (args.first_rows != nullptr) args.first_rows[row] = first_row;
    if (first_row == row) continue;
    ++duplicates;
    if (args.on_repeat == repeat_rule::shared)
      std::copy_n(args.neighbors + first_row * taps, taps, args.neighbors + row * taps);
  }
  if (args.duplicate_rows != nullptr) *args.duplicate_rows = duplicates;
  return {};
}

inline status transpose_neighbor_map(cpu_reference, const transpose_map_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  if (const auto check = validate(args); !check.ok()) return check.result();
  const std::int64_t in_rows = counted_rows{args.in_rows, args.in_count}.used();
  const std::int64_t out_rows = counted_rows{args.out_rows, args.out_count}.used();
  std::fill_n(args.transposed, in_rows * args.taps, no_neighbor);
  std::uint32_t lost = 0;
  for (std::int32_t i = 0; i < out_rows; ++i) {
    for (std::int64_t t = 0; t < args.taps; ++t) {
      const std::int64_t j = args.neighbors[i * args.taps + t];
      if (j < 0 || j >= in_rows) continue;
      if (std::int32_t& entry = args.transposed[j * args.taps + t]; entry == no_neighbor) {
        entry = i;
      } else {
        ++lost;
      }
    }
  }
  for (std::int64_t j = 0; j < in_rows && args.first_rows != nullptr; ++j) {
    if (!is_repeat(args.first_rows, j)) continue;
    std::copy_n(args.transposed + args.first_rows[j] * args.taps, args.taps, args.transposed + j * args.taps);
  }
  if (args.lost_pairs != nullptr) *args.lost_pairs = static_cast<std::int32_t>(lost);
  return {};
}

}  // namespace kernels
