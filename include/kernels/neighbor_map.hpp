// Neighbour maps, coordinate lookup and making voxels. This header needs no CUDA Toolkit; neighbor_map.cuh adds the
// `gpu` executor. docs/guides/concepts.md explains the words.
//
// Coordinates are rows of (batch, x, y, z): any int32 values, in any order. Nothing wraps around at the ends of
// int32. Of the rows that repeat a coordinate, the lowest takes part. No output may overlap another array.
//
// Every number of rows has an optional count beside it: one int32 in the executor's memory, which is read when the
// call runs. The number is then a capacity, and the count is clamped to it. Later rows are neither read nor written.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <concepts>
#include <cstddef>

#include <kernels/core.hpp>
#include <kernels/neighbor_map/args.hpp>
#include <kernels/neighbor_map/grouping_args.hpp>
#include <kernels/neighbor_map/strided_args.hpp>
#include <kernels/neighbor_map/voxel_args.hpp>
#include <kernels/run.hpp>

namespace kernels {

/// The submanifold map, whose outputs are its inputs: neighbors[i, tap] is the row at coords[i] + tap_offset(tap) in
/// the same batch, or no_neighbor. A row that repeats a lower row's coordinate is its own centre tap, and `on_repeat`
/// decides its other taps.
inline status build_neighbor_map(cpu_reference, const neighbor_map_args& args);

/// Lists the rows that have a lower first row, in order of that, and then of their own number. sparse_conv_backward
/// needs the list for a map under repeat_rule::shared.
inline status list_repeats(cpu_reference, const list_repeats_args& args);

/// Adds to `faults` the number of rows that are outside the batches or the grid, or that differ from those `expected`.
inline status check_coordinates(cpu_reference, const check_coordinates_args& args);

/// Makes every cell of the output grid that a tap joins to an input row, once, in order of (batch, x, y, z), and the
/// map from them to the inputs. Rows outside the batches or the grid are dropped; `no_grid` lifts those bounds.
inline status build_strided_map(cpu_reference, const strided_map_args& args);

/// The map of a window onto output coordinates that the caller gives. There is no grid. `on_repeat` decides what
/// an output row reads if it repeats a lower one.
inline status build_map_onto(cpu_reference, const map_onto_args& args);

/// transposed[j, t] is the row i with neighbors[i, t] = j, or no_neighbor. A convolution over it is the inverse
/// convolution. Of several such rows, as under repeat_rule::shared, the lowest is kept.
inline status transpose_neighbor_map(cpu_reference, const transpose_map_args& args);

/// Builds a table that finds rows by coordinate, in `storage`, and sets `*table` to it.
inline status build_coordinate_table(cpu_reference executor, const coordinate_table_args& args);

/// The size of that storage, from `rows` alone; 0 if that is invalid.
inline std::size_t table_bytes(cpu_reference, const coordinate_table_args& args);

/// rows[i] is the lowest row of the table at coords[i], or no_neighbor.
inline status lookup_coordinates(cpu_reference, const coordinate_lookup_args& args);

/// Makes the cells that hold a point, in order of (batch, x, y, z), each with the mean of its points. On each axis a
/// point's cell is floor((p - origin) / cell_size), each step rounded in float. A point is dropped if it is outside
/// the batches or the grid, or if any of its channels is NaN.
template <element T>
status voxelize(cpu_reference, const voxelize_args<T>& args);

/// Voxels that keep their points, as the data loaders of LiDAR detectors make them, on the host only. Voxels are in the
/// order of their first points, and each keeps its first `points_per_voxel`. Cells are found as in voxelize, but in T.
/// A point is dropped if it is outside the grid, or its position is NaN.
template <std::floating_point T>
status bin_points(cpu_reference, const bin_points_args<T>& args);

/// The same, fast, on one thread.
template <std::floating_point T>
status bin_points(const cpu&, const bin_points_args<T>& args);

/// Bit k of a row's mask makes the child at 2 * (x, y, z) + (k % 2, k / 2 % 2, k / 4), as in TRELLIS.2. Children are in
/// order of parent, then k. A row is dropped if twice its coordinates are not in int32.
inline status subdivide_voxels(cpu_reference, const subdivide_args& args);

/// Makes the distinct voxels floor((x, y, z) / stride), in the order of their lowest rows. It needs no grid. So it
/// removes repeats, or downsamples. Given several sets of voxels one after another, it makes their union.
inline status distinct_voxels(cpu_reference, const distinct_voxels_args& args);

/// The same, fast, on one thread.
inline status distinct_voxels(const cpu&, const distinct_voxels_args& args);

/// Keeps the rows whose `keep` is not 0, in their order. gather_rows moves their features by `kept_rows`, and moves the
/// gradient back by `row_voxels`.
inline status prune_voxels(cpu_reference, const prune_voxels_args& args);

/// Lists the rows of each segment: those of segment s are members[starts[s]] to members[starts[s + 1] - 1], ascending.
inline status list_segments(cpu_reference, const list_segments_args& args);

/// For each point, the rows of the voxels at the corners of its cell, and their multilinear weights, for gather_rows.
/// The last axis runs fastest. A corner without a voxel gets no_neighbor and the weight 0, as do all corners of a point
/// that is not finite.
template <element T>
status build_point_map(cpu_reference, const point_map_args<T>& args);

}  // namespace kernels

// The bodies.
#include <kernels/neighbor_map/detail/bins/cpu.hpp>
#include <kernels/neighbor_map/detail/bins/reference.hpp>
#include <kernels/neighbor_map/detail/calls.hpp>
#include <kernels/neighbor_map/detail/check/reference.hpp>
#include <kernels/neighbor_map/detail/distinct/cpu.hpp>
#include <kernels/neighbor_map/detail/distinct/reference.hpp>
#include <kernels/neighbor_map/detail/points/reference.hpp>
#include <kernels/neighbor_map/detail/repeats/reference.hpp>
#include <kernels/neighbor_map/detail/segments/reference.hpp>
#include <kernels/neighbor_map/detail/strided/reference.hpp>
#include <kernels/neighbor_map/detail/submanifold/reference.hpp>
#include <kernels/neighbor_map/detail/table/reference.hpp>
#include <kernels/neighbor_map/detail/voxels/reference.hpp>

#include <kernels/detail/restore_macros.hpp>
