// Making voxels: every point visits its cell, and every parent lists its children.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/distinct_cells.cuh>
#include <kernels/neighbor_map/detail/voxels/means.cuh>
#include <kernels/neighbor_map/voxel_args.hpp>

namespace kernels::detail::neighbor_map {

/// Looks at every `step`-th channel of a point, by its bits, which --use_fast_math cannot assume away.
KERNELS_DEVICE bool has_nan(const point_cloud& cloud, std::int64_t point, int first, int step) {
  constexpr std::uint32_t infinity = 0xff000000U;
  std::uint32_t magnitude = 0;
#pragma unroll 4
  for (int c = first; c < cloud.channels; c += step) {
    magnitude = max(magnitude, bit_cast<std::uint32_t>(cloud[point][c]) << 1);
  }
  return magnitude > infinity;
}

/// A point with more channels than this is read by as many lanes together, so that their loads coalesce.
inline constexpr int lanes_per_wide_point = 8;
static_assert(warp_size % lanes_per_wide_point == 0, "a point's lanes must lie in one warp");

template <int Lazy>
static __global__ void flag_nan_points(point_cloud cloud, counted_rows rows, std::int32_t* flags) {
  constexpr int lanes = lanes_per_wide_point;
  const unsigned team = ((1U << lanes) - 1) << (lane_index() / lanes * lanes);
  await_previous_kernel();
  const std::int64_t points = rows.used();
  for (std::int64_t point = grid_thread_index() / lanes; point < points; point += grid_thread_count() / lanes) {
    const int nan = __any_sync(team, has_nan(cloud, point, lane_index() % lanes, lanes));
    if (lane_index() % lanes == 0) flags[point] = nan;
  }
}

struct point_visits {
  counted_rows rows;
  point_cloud cloud;
  const std::int32_t* batches;
  int3 position;
  point3 origin, cell_size;
  cell_grid grid;
  visit* visits;
  std::int32_t* point_voxels;
  const std::int32_t* nan_flags;  ///< from flag_nan_points; null if a thread looks at its own point

  /// The intrinsics keep their rounding under --use_fast_math.
  KERNELS_DEVICE static std::int32_t cell_of(float value, float first, float size) {
    const float cell = floorf(__fdiv_rn(__fsub_rn(value, first), size));
    return cell >= 0 && cell < 0x1p31F ? static_cast<std::int32_t>(cell) : -1;
  }

  KERNELS_DEVICE voxel voxel_of(std::int64_t i) const {
    return {batches != nullptr ? batches[i] : 0, cell_of(cloud[i][position.x], origin.x, cell_size.x),
            cell_of(cloud[i][position.y], origin.y, cell_size.y), cell_of(cloud[i][position.z], origin.z, cell_size.z)};
  }

  KERNELS_DEVICE std::int64_t items() const { return rows.used(); }

  KERNELS_DEVICE int outputs_of(std::int64_t i) const {
    const bool nan = nan_flags != nullptr ? nan_flags[i] != 0 : has_nan(cloud, i, 0, 1);
    return !nan && grid.contains(voxel_of(i)) ? 1 : dropped_item;
  }

  KERNELS_DEVICE void emit(std::int64_t i, std::int32_t place, int outputs) const {
    if (outputs != dropped_item) {
      visits[place] = {grid.number_of(voxel_of(i)), static_cast<std::int32_t>(i), 0};
    } else if (point_voxels != nullptr) {
      point_voxels[i] = no_neighbor;
    }
  }
};

struct voxel_writer {
  std::int64_t capacity;
  std::int32_t* point_voxels;
  std::int32_t* starts;  ///< where each voxel's visits begin, up to the first voxel that does not fit

  KERNELS_DEVICE void operator()(const visit& point, std::int64_t position, std::int32_t row, bool first) const {
    if (point_voxels != nullptr) point_voxels[point.input] = row < capacity ? row : no_neighbor;
    if (first && row <= capacity) starts[row] = static_cast<std::int32_t>(position);
  }
};

struct child_voxels {
  subdivide_args args;

  KERNELS_DEVICE std::int64_t items() const { return counted_rows{args.in_rows, args.in_count}.used(); }

  KERNELS_DEVICE int outputs_of(std::int64_t row) const {
    const voxel at = load_voxel(args.in_coords, row);
    const bool fits = min(at.x, min(at.y, at.z)) >= INT32_MIN / 2 && max(at.x, max(at.y, at.z)) <= INT32_MAX / 2;
    return fits ? __popc(args.masks[row]) : dropped_item;
  }

  KERNELS_DEVICE void emit(std::int64_t row, std::int32_t child, int outputs) const {
    if (outputs <= 0) return;
    const voxel at = load_voxel(args.in_coords, row);
    for (int mask = args.masks[row]; mask != 0 && child < args.out_capacity; mask &= mask - 1, ++child) {
      const int k = __ffs(mask) - 1;
      store_voxel(args.out_coords, child, {at.batch, 2 * at.x + k % 2, 2 * at.y + k / 2 % 2, 2 * at.z + k / 4});
      if (args.parents != nullptr) args.parents[child] = static_cast<std::int32_t>(row);
      if (args.octants != nullptr) args.octants[child] = static_cast<std::int32_t>(8 * row + k);
    }
  }
};

}  // namespace kernels::detail::neighbor_map
