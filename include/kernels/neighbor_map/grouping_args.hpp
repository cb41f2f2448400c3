// The arguments of the calls that merge, prune and group rows, and that find the voxels around points. The calls are in
// neighbor_map.hpp.
#pragma once

#include <kernels/detail/hide_macros.hpp>

#include <cstdint>

#include <kernels/neighbor_map/voxel_args.hpp>

namespace kernels {

/// For distinct_voxels.
struct distinct_voxels_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};
  const std::int32_t* coords = nullptr;  ///< [rows, 4]
  size3 stride = {1, 1, 1};
  integer out_capacity = {};
  std::int32_t* out_coords = nullptr;  ///< [out_capacity, 4]
  std::int32_t* kept_rows = nullptr;   ///< optional [out_capacity]: the lowest row in each voxel
  std::int32_t* row_voxels = nullptr;  ///< optional [rows]: each row's voxel, or no_neighbor if that did not fit
  produced_rows* produced = nullptr;   ///< [1]
  const std::int32_t* row_count = nullptr;
  std::int32_t* scratch = nullptr;  ///< [rows, 2], for the `cpu` executor alone; the contents do not matter
};

/// For prune_voxels.
struct prune_voxels_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {};
  const std::int32_t* coords = nullptr;  ///< [rows, 4]
  const std::uint8_t* keep = nullptr;    ///< [rows]
  integer out_capacity = {};
  std::int32_t* out_coords = nullptr;  ///< [out_capacity, 4]
  std::int32_t* kept_rows = nullptr;   ///< optional [out_capacity]: the row that each voxel was
  std::int32_t* row_voxels = nullptr;  ///< optional [rows]: no_neighbor if the row is not kept, or did not fit
  produced_rows* produced = nullptr;   ///< [1]
  const std::int32_t* row_count = nullptr;
};

/// For list_segments.
struct list_segments_args {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, segments = {};
  const std::int32_t* segment_of = nullptr;  ///< [rows]; a row with any other number than a segment's is in none
  std::int32_t* members = nullptr;           ///< [rows]; from starts[segments] on, no_neighbor
  std::int32_t* starts = nullptr;            ///< [segments + 1]
  const std::int32_t* row_count = nullptr;
};

/// Rows in groups, such as the samples of a batch, or the points of each voxel. The arrays are those of list_segments.
struct row_segments {
  detail::named_fields named_ = detail::named_fields();
  integer rows = {}, segments = {};
  const std::int32_t *segment_of = nullptr, *members = nullptr, *starts = nullptr;
  const std::int32_t *row_count = nullptr, *segment_count = nullptr;
};

/// For build_point_map. T is the type of the features that the weights are for.
template <class T>
struct point_map_args {
  detail::named_fields named_ = detail::named_fields();
  const coordinate_table* table = nullptr;  ///< of the voxels; on the host, and built by the same kind of executor
  integer points = {};
  integer axes = 3;                             ///< on the others, the voxels are at 0
  const compute_t<T>* positions = nullptr;      ///< [points, axes]
  const std::int32_t* point_batches = nullptr;  ///< optional [points]; else all are in batch 0
  point3 origin = {};                           ///< the position of the voxel (0, 0, 0)
  point3 cell_size = {1, 1, 1};
  bool normalise = false;             ///< divides the weights of each point that has any by their sum
  std::int32_t* neighbors = nullptr;  ///< [points, 2^axes]
  compute_t<T>* weights = nullptr;    ///< [points, 2^axes]
  const std::int32_t* point_count = nullptr;
  integer positions_stride = 0;  ///< elements from one row to the next; 0 is packed
};

}  // namespace kernels

#include <kernels/detail/restore_macros.hpp>
