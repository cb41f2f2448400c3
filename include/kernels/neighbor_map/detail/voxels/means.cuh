// The mean of each voxel's points, in a fixed order, in a time that follows the bytes however the points are spread.
//
// The points are sorted by voxel, and each run of 4 channels is summed on its own. A thread sums a voxel of a few
// points, and a warp one of more. A sensor's empty returns can put most points in one voxel, so a first kernel sums
// every chunk of points that lies within a single voxel, and the warp adds those sums in place of the points.
#pragma once

#include <cstdint>

#include <kernels/detail/device/reduce.cuh>
#include <kernels/neighbor_map/detail/distinct_cells.cuh>

namespace kernels::detail::neighbor_map {

struct point_cloud {
  const float* points;
  std::int64_t stride;
  int channels;

  KERNELS_DEVICE const float* operator[](std::int64_t i) const { return points + i * stride; }
};

inline constexpr int mean_run = 4;    // channels
inline constexpr int mean_batch = 8;  // loads that a lane has in flight
inline constexpr int mean_chunk = mean_batch * warp_size;
/// Crowded voxels lie side by side, near a sensor, and a warp takes its own in turn. So a thread keeps fairly many
/// points.
inline constexpr int most_points_per_thread = 8 * mean_batch;

template <class T>
struct voxel_means {
  using sums_type = compute_t<T>[mean_run];

  point_cloud cloud;
  const visit* visits;
  const std::int32_t* starts;
  const produced_rows *listed, *produced;
  compute_t<T>* chunk_sums;  ///< [chunks, runs, mean_run]
  int runs;
  T* features;
  std::int64_t features_stride;
  std::int32_t* voxel_points;

  /// Adds one run of every `step`-th point, from `first` up to `end`.
  KERNELS_DEVICE void add_points(sums_type& sums, int run, std::int64_t first, std::int64_t end, int step) const {
#pragma unroll 1
    for (; first < end; first += mean_batch * step) {
      std::int32_t points[mean_batch];
      pack<float, mean_run> values[mean_batch];
#pragma unroll
      for (int i = 0; i < mean_batch; ++i) {
        points[i] = first + i * step < end ? visits[first + i * step].input : no_neighbor;
      }
#pragma unroll
      for (int i = 0; i < mean_batch; ++i) {
        values[i] = load_elements<mean_run>(cloud[points[i]] + run * mean_run,
                                            points[i] < 0 ? 0 : cloud.channels - run * mean_run);
      }
#pragma unroll
      for (int i = 0; i < mean_batch * mean_run; ++i) sums[i % mean_run] += values[i / mean_run].get(i % mean_run);
    }
  }

  KERNELS_DEVICE compute_t<T>* sums_of(std::int64_t chunk, int run) const {
    return chunk_sums + (chunk * runs + run) * mean_run;
  }

  /// This lane's part of a warp's sum of a voxel: the chunks that lie within it, and the points on either side.
  KERNELS_DEVICE void add_voxel(sums_type& sums, int run, std::int64_t begin, std::int64_t end) const {
    const std::int64_t first_chunk = ceil_div(begin, mean_chunk);
    const std::int64_t end_chunk = max(end / mean_chunk, first_chunk);
    add_points(sums, run, begin + lane_index(), min(first_chunk * mean_chunk, end), warp_size);
    add_points(sums, run, end_chunk * mean_chunk + lane_index(), end, warp_size);
#pragma unroll mean_batch
    for (std::int64_t chunk = first_chunk + lane_index(); chunk < end_chunk; chunk += warp_size) {
      const auto part = load_aligned<mean_run>(sums_of(chunk, run));
#pragma unroll
      for (int i = 0; i < mean_run; ++i) sums[i] += part.get(i);
    }
  }
};

/// A warp takes a run of a chunk.
template <class T>
static __global__ void sum_voxel_chunks(const __grid_constant__ voxel_means<T> job) {
  await_previous_kernel();
  const std::int64_t items = std::int64_t{job.listed->count / mean_chunk} * job.runs;
  for (std::int64_t item = grid_thread_index() / warp_size; item < items; item += grid_thread_count() / warp_size) {
    const std::int64_t first = item / job.runs * mean_chunk;
    const auto run = static_cast<int>(item % job.runs);
    if (job.visits[first].key != job.visits[first + mean_chunk - 1].key) continue;
    compute_t<T> sums[mean_run] = {};
    job.add_points(sums, run, first + lane_index(), first + mean_chunk, warp_size);
#pragma unroll
    for (auto& sum : sums) sum = warp_sum(sum);
    if (lane_index() == 0)
      store_aligned<mean_run>(job.sums_of(first / mean_chunk, run), round_pack<compute_t<T>>(sums));
  }
}

/// A lane takes a run of a voxel. The warp then helps, in turn, each lane whose voxel is crowded.
template <class T>
static __global__ void average_points(const __grid_constant__ voxel_means<T> job) {
  await_previous_kernel();
  const produced_rows voxels = *job.produced;
  const std::int64_t items = std::int64_t{voxels.count} * job.runs;
  for (std::int64_t item = grid_thread_index(); item - lane_index() < items; item += grid_thread_count()) {
    const std::int64_t row = item / job.runs;
    const auto run = static_cast<int>(item % job.runs);
    const bool exists = item < items;
    const int begin = exists ? job.starts[row] : 0;
    const int end = !exists ? 0 : row + 1 < voxels.needed ? job.starts[row + 1] : job.listed->count;
    if (exists && run == 0 && job.voxel_points != nullptr) job.voxel_points[row] = end - begin;
    if (job.features == nullptr) continue;

    const bool crowded = end - begin > most_points_per_thread;
    compute_t<T> sums[mean_run] = {};
    if (!crowded) job.add_points(sums, run, begin, end, 1);
    for (unsigned waiting = __ballot_sync(all_lanes, crowded); waiting != 0; waiting &= waiting - 1) {
      const int lane = __ffs(static_cast<int>(waiting)) - 1;
      compute_t<T> parts[mean_run] = {};
      job.add_voxel(parts, __shfl_sync(all_lanes, run, lane), __shfl_sync(all_lanes, begin, lane),
                    __shfl_sync(all_lanes, end, lane));
#pragma unroll
      for (int i = 0; i < mean_run; ++i) {
        const compute_t<T> total = warp_sum(parts[i]);
        if (lane == lane_index()) sums[i] = total;
      }
    }
    if (!exists) continue;
#pragma unroll
    for (auto& sum : sums) sum /= static_cast<compute_t<T>>(end - begin);
    store_elements<mean_run>(job.features + row * job.features_stride + run * mean_run, round_pack<T>(sums),
                             job.cloud.channels - run * mean_run);
  }
}

}  // namespace kernels::detail::neighbor_map
