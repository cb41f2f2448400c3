// neighbor_map.hpp's calls on the `gpu` executor. What each computes is documented there.
//
// They are static templates, so a source file compiles only the kernels that it calls, for its own architectures.
// Where a call has no type, `Lazy` makes it a template; leave it out.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map.hpp>

namespace kernels {

template <int Lazy = 0>
static status build_neighbor_map(const gpu& executor, const neighbor_map_args& args);

template <int Lazy = 0>
static status list_repeats(const gpu& executor, const list_repeats_args& args);

template <int Lazy = 0>
static status check_coordinates(const gpu& executor, const check_coordinates_args& args);

template <int Lazy = 0>
static status build_strided_map(const gpu& executor, const strided_map_args& args);

template <int Lazy = 0>
static status build_map_onto(const gpu& executor, const map_onto_args& args);

template <int Lazy = 0>
static status transpose_neighbor_map(const gpu& executor, const transpose_map_args& args);

template <int Lazy = 0>
static status build_coordinate_table(const gpu& executor, const coordinate_table_args& args);

/// 44 bytes per row.
inline std::size_t table_bytes(const gpu&, const coordinate_table_args& args);

template <int Lazy = 0>
static status lookup_coordinates(const gpu& executor, const coordinate_lookup_args& args);

/// For your own kernels: the lowest row at a coordinate, or no_neighbor. The table must have been built on the GPU.
KERNELS_DEVICE std::int32_t find_row(const coordinate_table& table, std::int32_t batch, std::int32_t x, std::int32_t y,
                                     std::int32_t z);

template <element T, int Lazy = 0>
static status voxelize(const gpu& executor, const voxelize_args<T>& args);

template <int Lazy = 0>
static status subdivide_voxels(const gpu& executor, const subdivide_args& args);

template <int Lazy = 0>
static status distinct_voxels(const gpu& executor, const distinct_voxels_args& args);

template <int Lazy = 0>
static status prune_voxels(const gpu& executor, const prune_voxels_args& args);

template <int Lazy = 0>
static status list_segments(const gpu& executor, const list_segments_args& args);

template <element T>
static status build_point_map(const gpu& executor, const point_map_args<T>& args);

// The workspace is in proportion to the rows, whatever the grid or the device; 0 if a size is invalid.
inline std::size_t workspace_bytes(const gpu&, const neighbor_map_args& args);
inline std::size_t workspace_bytes(const gpu&, const list_repeats_args& args);
inline std::size_t workspace_bytes(const gpu&, const strided_map_args& args);
inline std::size_t workspace_bytes(const gpu&, const map_onto_args& args);
inline std::size_t workspace_bytes(const gpu&, const coordinate_table_args& args);
inline std::size_t workspace_bytes(const gpu&, const subdivide_args& args);
inline std::size_t workspace_bytes(const gpu&, const distinct_voxels_args& args);
inline std::size_t workspace_bytes(const gpu&, const prune_voxels_args& args);
inline std::size_t workspace_bytes(const gpu&, const list_segments_args& args);
template <element T>
std::size_t workspace_bytes(const gpu&, const voxelize_args<T>& args);

}  // namespace kernels

// The bodies.
#include <kernels/neighbor_map/detail/check/launch.cuh>
#include <kernels/neighbor_map/detail/distinct/launch.cuh>
#include <kernels/neighbor_map/detail/points/launch.cuh>
#include <kernels/neighbor_map/detail/repeats/launch.cuh>
#include <kernels/neighbor_map/detail/segments/launch.cuh>
#include <kernels/neighbor_map/detail/strided/launch.cuh>
#include <kernels/neighbor_map/detail/submanifold/launch.cuh>
#include <kernels/neighbor_map/detail/table/launch.cuh>
#include <kernels/neighbor_map/detail/voxels/launch.cuh>

#include <kernels/detail/restore_macros.hpp>
