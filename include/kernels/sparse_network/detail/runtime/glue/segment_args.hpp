// The calls behind joining and merging rows, global pooling and its broadcast, and behind their gradients.
#pragma once

#include <cstdint>

#include <kernels/sparse_network/detail/graph/graph.hpp>
#include <kernels/sparse_network/detail/runtime/glue/args.hpp>

namespace kernels::detail::sparse_network {

/// Writes one part of a joined level, from the row starts[0] on, and sets starts[1] and `produced` to its end.
struct append_voxels_args {
  using is_glue = void;
  counted_rows rows = {};
  const std::int32_t* coords = nullptr;
  std::int64_t scale[4] = {};  ///< of each column
  bool is_first = false;       ///< it then sets starts[0] to 0
  std::int32_t *starts = nullptr, *out_coords = nullptr;
  produced_rows* produced = nullptr;

  [[nodiscard]] KERNELS_HOST_DEVICE std::int32_t first_row() const { return is_first ? 0 : starts[0]; }

  /// One that would pass int32 is outside every grid.
  KERNELS_HOST_DEVICE void write(std::int64_t element) const {
    const std::int64_t value = coords[element] * scale[element % 4];
    out_coords[std::int64_t{4} * first_row() + element] =
        value < 0 || value > INT32_MAX ? -1 : static_cast<std::int32_t>(value);
  }

  KERNELS_HOST_DEVICE void finish() const {
    if (is_first) starts[0] = 0;
    starts[1] = first_row() + static_cast<std::int32_t>(rows.used());
    *produced = {starts[1], starts[1], 0, 0};
  }
};

/// Which rows belong to which segment.
struct row_segments {
  std::int32_t* segment_of = nullptr;  ///< [rows]: no_neighbor if it is dropped, or if its segment did not fit
  std::int32_t* members = nullptr;     ///< [rows]: those of each segment in turn, in ascending order
  std::int32_t* starts = nullptr;      ///< [segments + 1]: in `members`

  static std::int64_t length(std::int64_t rows, std::int64_t segments) { return 2 * rows + segments + 1; }
};

/// Makes a segment of the rows that share the kept part of a coordinate, in the order of that. Rows outside the grid
/// are dropped.
struct segment_rows_args {
  using is_glue = void;
  counted_rows rows = {};
  const std::int32_t* coords = nullptr;
  int columns[3] = {};  ///< of `coords`, for each axis of the segments; 0 where they have none
  std::int64_t batches = 0;
  size3 grid = {};
  bool every_batch = false;  ///< the segments are the batches, whether or not they have rows
  std::int64_t out_capacity = 0;
  std::int32_t* out_coords = nullptr;
  produced_rows* produced = nullptr;  ///< with `every_batch`, this and `out_coords` may be null
  row_segments segments = {};         ///< its arrays are null if only the segments' voxels are wanted
};

/// Rows and their segments, with features on both.
template <class T>
struct segmented_features {
  reduction kind = reduction::sum;
  counted_rows rows = {}, out_rows = {};  ///< the latter are the segments
  row_segments segments = {};
  std::int64_t channels = 0;
  const T* input = nullptr;
  T* output = nullptr;
  std::int64_t input_stride = 0, output_stride = 0;
  std::int32_t* chosen_rows = nullptr;  ///< [segments, channels], of a maximum; a reduction may leave it out
};

/// From the rows to their segments. A segment without rows gets zeros. A NaN is a maximum.
template <class T>
struct reduce_segments_args {
  using is_glue = void;
  segmented_features<T> of = {};
};

/// From the segments to their rows: the gradient of that reduction.
template <class T>
struct spread_segments_args {
  using is_glue = void;
  segmented_features<T> of = {};
};

uses_workspace workspace_of(by_arguments, const segment_rows_args&);
template <class T>
uses_workspace workspace_of(by_arguments, const reduce_segments_args<T>&);

}  // namespace kernels::detail::sparse_network
