// The calls that find the voxels of joined and merged rows, and the segments of merging and of global pooling.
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

/// The arrays of a row_segments, for the call that writes them.
struct segment_arrays {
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
  segment_arrays segments = {};       ///< its arrays are null if only the segments' voxels are wanted
};

uses_workspace workspace_of(by_arguments, const segment_rows_args&);

}  // namespace kernels::detail::sparse_network
