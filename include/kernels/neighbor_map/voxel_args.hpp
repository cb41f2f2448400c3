// The arguments of the calls that make voxels. The calls are in neighbor_map.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/neighbor_map/strided_args.hpp>

namespace kernels {

struct point3 {
  float x = 0, y = 0, z = 0;
};

/// For voxelize.
template <class T>
struct voxelize_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, channels = {};
  const float* points = nullptr;                ///< [rows, channels]
  size3 position = {0, 1, 2};                   ///< the channel of each axis; {2, 1, 0} puts a LiDAR's height first
  const std::int32_t* point_batches = nullptr;  ///< optional [rows]; else all are in batch 0
  integer batches = 1;
  point3 origin = {}, cell_size = {};
  size3 grid = {};
  integer out_capacity = {};
  std::int32_t* out_coords = nullptr;    ///< [out_capacity, 4]
  T* features = nullptr;                 ///< optional [out_capacity, channels]
  std::int32_t* point_voxels = nullptr;  ///< optional [rows]: no_neighbor if dropped, or if the voxel did not fit
  std::int32_t* voxel_points = nullptr;  ///< optional [out_capacity]: how many points each has
  produced_rows* produced = nullptr;     ///< [1]
  const std::int32_t* row_count = nullptr;
  integer points_stride = 0, features_stride = 0;  ///< elements from one row to the next; 0 is packed
};

/// For bin_points. T is float or double.
template <class T>
struct bin_points_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, channels = {};
  const T* points = nullptr;   ///< [rows, channels]
  size3 position = {0, 1, 2};  ///< the channel of each axis
  point3 origin = {}, cell_size = {};
  size3 grid = {};
  integer out_capacity = {}, points_per_voxel = {};
  std::int32_t* out_cells = nullptr;  ///< [out_capacity, 3]
  float* out_points = nullptr;        ///< [out_capacity, points_per_voxel, channels]; a voxel's spare room gets zeros
  std::int32_t* voxel_points = nullptr;  ///< [out_capacity]: how many points each has kept
  std::int32_t* point_voxels = nullptr;  ///< optional [rows]: no_neighbor if dropped, or if the voxel did not fit
  std::int32_t* out_count = nullptr;     ///< [1]: the voxels written
  std::int32_t* scratch = nullptr;       ///< [out_capacity, 2]; the contents do not matter
};

/// For subdivide_voxels.
struct subdivide_args {
  detail::named_fields named_ = detail::named_fields();
  integer in_rows = {};                     ///< under 2^28
  const std::int32_t* in_coords = nullptr;  ///< [in_rows, 4]
  const std::uint8_t* masks = nullptr;      ///< [in_rows]
  integer out_capacity = {};
  std::int32_t* out_coords = nullptr;  ///< [out_capacity, 4]
  std::int32_t* parents = nullptr;     ///< optional [out_capacity]
  std::int32_t* octants = nullptr;     ///< optional [out_capacity]: 8 * parent + k
  produced_rows* produced = nullptr;   ///< [1]
  const std::int32_t* in_count = nullptr;
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
