// The rules of the arguments in strided_args.hpp, for both executors.
#pragma once

#include <cstdint>
#include <numeric>

#include <kernels/neighbor_map/detail/validate.hpp>
#include <kernels/neighbor_map/strided_args.hpp>

namespace kernels::detail::neighbor_map {

inline void check_window(checker& check, const conv_window& window) {
  check_kernel(check, "window.kernel", window.kernel);
  check_axes(check, "window.stride", window.stride, 1);
  check_axes(check, "window.padding", window.padding, 0);
  check_axes(check, "window.dilation", window.dilation, 1);
}

inline size3 out_grid_of(const strided_map_args& args) {
  size3 grid = output_grid(args.grid, args.window);
  for (const auto axis : {&size3::x, &size3::y, &size3::z}) {
    if (args.out_grid.*axis != integer::unset) grid.*axis = args.out_grid.*axis;
  }
  return grid;
}

/// The most taps through which one input reaches outputs.
inline std::int64_t most_pairs_per_input(const conv_window& window) {
  std::int64_t pairs = 1;
  for (const auto axis : {&size3::x, &size3::y, &size3::z}) {
    const std::int64_t stride = window.stride.*axis;
    const std::int64_t period = window.transposed ? 1 : stride / std::gcd(stride, std::int64_t{window.dilation.*axis});
    pairs *= ceil_div(std::int64_t{window.kernel.*axis}, period);
  }
  return pairs;
}

inline std::int64_t most_pairs(const strided_map_args& args) {
  return args.in_rows * most_pairs_per_input(args.window);
}

inline checker validate_shape(const strided_map_args& args) {
  checker check("build_strided_map");
  check.size("in_rows", args.in_rows, 0, max_sparse_rows);
  if (args.no_grid) {
    for (const integer size :
         {args.batches, args.grid.x, args.grid.y, args.grid.z, args.out_grid.x, args.out_grid.y, args.out_grid.z})
      check.require(size == integer::unset, "no_grid", "excludes batches, grid and out_grid");
  } else {
    check_grid(check, "grid", args.batches, args.grid);
  }
  check_window(check, args.window);
  check.size("out_capacity", args.out_capacity, 0, max_sparse_rows);
  if (!check.ok()) return check;
  if (!args.no_grid) check_grid(check, "out_grid", args.batches, out_grid_of(args));
  check.require(most_pairs(args) <= INT32_MAX, "in_rows", "x the outputs that one input can reach must be under 2^31");
  return check;
}

inline checker validate(const strided_map_args& args) {
  checker check = validate_shape(args);
  if (!check.ok()) return check;
  check.reads("in_coords", args.in_coords, {args.in_rows, 4});
  check.reads_optional("in_count", args.in_count, {});
  check.require(!args.no_grid || args.out_limit == nullptr, "no_grid", "excludes out_limit");
  check.reads_optional("out_limit", args.out_limit, {.cols = 3});
  check.writes("out_coords", args.out_coords, {args.out_capacity, 4});
  check.require(!args.coords_only || args.neighbors == nullptr, "neighbors", "must be null with coords_only");
  if (!args.coords_only) check.writes("neighbors", args.neighbors, {args.out_capacity, tap_count(args.window.kernel)});
  check.writes("produced", args.produced, {});
  return check;
}

inline checker validate(const map_onto_args& args) {
  checker check("build_map_onto");
  check_rows(check, args);
  check_window(check, args.window);
  check.enumerator("on_repeat", args.on_repeat, repeat_rule::shared);
  if (!check.ok()) return check;
  check_counts(check, args);
  check.reads("in_coords", args.in_coords, {args.in_rows, 4});
  check.reads("out_coords", args.out_coords, {args.out_rows, 4});
  check.writes("neighbors", args.neighbors, {args.out_rows, tap_count(args.window.kernel)});
  check.writes_optional("first_rows", args.first_rows, {args.out_rows});
  check.writes_optional("duplicate_rows", args.duplicate_rows, {});
  return check;
}

inline checker validate(const transpose_map_args& args) {
  checker check("transpose_neighbor_map");
  check_rows(check, args);
  check.size("taps", args.taps, 1, max_taps);
  check_counts(check, args);
  check.reads("neighbors", args.neighbors, {args.out_rows, args.taps});
  check.reads_optional("first_rows", args.first_rows, {args.in_rows});
  check.writes("transposed", args.transposed, {args.in_rows, args.taps});
  check.writes_optional("lost_pairs", args.lost_pairs, {});
  return check;
}

}  // namespace kernels::detail::neighbor_map
