// Making voxels: every point visits its cell, and a warp averages each cell's points; every parent lists its children.
#pragma once

#include <cstdint>

#include <kernels/detail/device/reduce.cuh>
#include <kernels/neighbor_map/detail/distinct_cells.cuh>
#include <kernels/neighbor_map/voxel_args.hpp>

namespace kernels::detail::neighbor_map {

struct point_cloud {
  const float* points;
  std::int64_t stride;
  int channels;

  KERNELS_DEVICE const float* operator[](std::int64_t i) const { return points + i * stride; }
};

struct point_visits {
  counted_rows rows;
  point_cloud cloud;
  const std::int32_t* batches;
  int3 position;
  point3 origin, cell_size;
  cell_grid grid;
  visit* visits;
  std::int32_t* point_voxels;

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
    std::uint32_t magnitude = 0;
    for (int c = 0; c < cloud.channels; ++c) magnitude = max(magnitude, bit_cast<std::uint32_t>(cloud[i][c]) << 1);
    constexpr std::uint32_t infinity = 0xff000000U;
    return magnitude <= infinity && grid.contains(voxel_of(i)) ? 1 : dropped_item;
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

template <class T>
struct voxel_means {
  point_cloud cloud;
  const visit* visits;
  const std::int32_t* starts;
  const produced_rows *listed, *produced;
  T* features;
  std::int64_t features_stride;
  std::int32_t* voxel_points;
};

/// A warp per voxel, since a sensor's empty returns put thousands of points in one.
template <class T>
static __global__ void average_points(voxel_means<T> job) {
  constexpr int run = 4;    // channels
  constexpr int batch = 8;  // points per lane in flight
  await_previous_kernel();
  const produced_rows voxels = *job.produced;
  const std::int64_t warps = grid_thread_count() / warp_size;
  for (std::int64_t row = grid_thread_index() / warp_size; row < voxels.count; row += warps) {
    const std::int64_t begin = job.starts[row];
    const std::int64_t end = row + 1 < voxels.needed ? job.starts[row + 1] : job.listed->count;
    if (job.voxel_points != nullptr && lane_index() == 0) job.voxel_points[row] = static_cast<int>(end - begin);
    for (int channel = 0; channel < job.cloud.channels && job.features != nullptr; channel += run) {
      const int count = job.cloud.channels - channel;
      compute_t<T> sums[run] = {};
      for (std::int64_t first = begin + lane_index(); first < end; first += batch * warp_size) {
        std::int32_t points[batch];
        pack<float, run> values[batch];
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          points[i] = first + i * warp_size < end ? job.visits[first + i * warp_size].input : no_neighbor;
        }
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          values[i] = load_elements<run>(job.cloud[points[i]] + channel, points[i] < 0 ? 0 : count);
        }
#pragma unroll
        for (int i = 0; i < batch * run; ++i) sums[i % run] += values[i / run].get(i % run);
      }
#pragma unroll
      for (auto& sum : sums) sum = warp_sum(sum) / static_cast<compute_t<T>>(end - begin);
      if (lane_index() == 0) {
        store_elements<run>(job.features + row * job.features_stride + channel, round_pack<T>(sums), count);
      }
    }
  }
}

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
