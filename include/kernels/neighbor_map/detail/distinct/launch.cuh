// distinct_voxels and prune_voxels on the GPU. Both number the rows that they keep by a scan.
//
// distinct_voxels keeps the rows that a table of the voxels finds under their own coordinates. The others then copy
// their first row's number.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map/detail/distinct/validate.hpp>
#include <kernels/neighbor_map/detail/distinct_cells.cuh>
#include <kernels/neighbor_map/detail/table/launch.cuh>

namespace kernels {
namespace detail::neighbor_map {

/// A source to enumerate. It keeps a row by `keep`, or if that is null, if it is its own first row.
template <int Lazy>
struct kept_voxels {
  counted_rows rows;
  const std::int32_t *coords, *first_rows;
  const std::uint8_t* keep;
  std::int64_t capacity;
  std::int32_t *out_coords, *kept_rows, *row_voxels;

  KERNELS_DEVICE std::int64_t items() const { return rows.used(); }
  KERNELS_DEVICE int outputs_of(std::int64_t row) const {
    return (keep != nullptr ? keep[row] != 0 : first_rows[row] == row) ? 1 : 0;
  }
  KERNELS_DEVICE void emit(std::int64_t row, std::int32_t place, int outputs) const {
    const bool is_kept = outputs != 0 && place < capacity;
    if (row_voxels != nullptr) row_voxels[row] = is_kept ? place : no_neighbor;
    if (!is_kept) return;
    store_voxel(out_coords, place, load_voxel(coords, row));
    if (kept_rows != nullptr) kept_rows[place] = static_cast<std::int32_t>(row);
  }
};

template <int Lazy, class Args>
static void keep_voxels(launcher& launch, const enumeration& state, const Args& args, const std::int32_t* coords,
                        const std::int32_t* first_rows, const std::uint8_t* keep) {
  const kept_voxels<Lazy> source = {{args.rows, args.row_count}, coords,          first_rows,     keep,
                                    args.out_capacity,           args.out_coords, args.kept_rows, args.row_voxels};
  count_outputs(launch, state, source, row_report{args.produced, args.out_capacity});
  emit_outputs(launch, state, source);
}

template <int Lazy>
static __global__ void coarsen_voxels(counted_rows rows, const std::int32_t* coords, size3 stride,
                                      std::int32_t* cells) {
  await_previous_kernel();
  for (std::int64_t row = grid_thread_index(); row < rows.used(); row += grid_thread_count()) {
    const voxel at = load_voxel(coords, row);
    store_voxel(cells, row,
                {at.batch, coarser_cell(at.x, stride.x), coarser_cell(at.y, stride.y), coarser_cell(at.z, stride.z)});
  }
}

template <int Lazy>
static __global__ void follow_first_rows(counted_rows rows, const std::int32_t* first_rows, std::int32_t* row_voxels) {
  await_previous_kernel();
  for (std::int64_t row = grid_thread_index(); row < rows.used(); row += grid_thread_count()) {
    if (first_rows[row] != row) row_voxels[row] = row_voxels[first_rows[row]];
  }
}

struct distinct_workspace {
  bool coarsens;
  std::int32_t *cells, *first_rows;
  passing_table table;
  enumeration kept;

  distinct_workspace(carver& memory, const distinct_voxels_args& args)
      : coarsens(args.stride.x != 1 || args.stride.y != 1 || args.stride.z != 1),
        cells(memory.take<std::int32_t>(coarsens ? 4 * args.rows : 0)),
        first_rows(memory.take<std::int32_t>(args.rows)),
        table(memory, {args.rows, args.row_count}),
        kept(memory, args.rows) {}
};

}  // namespace detail::neighbor_map

inline std::size_t workspace_bytes(const gpu&, const distinct_voxels_args& args) {
  using namespace detail::neighbor_map;
  return valid_row_count(args.rows) ? detail::carved_bytes<distinct_workspace>(args) : 0;
}

inline std::size_t workspace_bytes(const gpu&, const prune_voxels_args& args) {
  return detail::neighbor_map::valid_row_count(args.rows) ? detail::carved_bytes<detail::enumeration>(args.rows) : 0;
}

template <int Lazy>
static status distinct_voxels(const gpu& executor, const distinct_voxels_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  carver memory(executor.workspace.data);
  const distinct_workspace work(memory, args);
  const counted_rows rows = work.table.rows;
  const std::int32_t* cells = work.coarsens ? work.cells : args.coords;
  auto launch = make_launcher<Lazy>(executor);
  if (work.coarsens)
    launch(coarsen_voxels<Lazy>, launch.looping_over(args.rows), rows, args.coords, args.stride, work.cells);
  const brick_table table = build_passing_table<Lazy>(launch, work.table, cells);
  launch(lookup_rows<Lazy>, thread_per_item(args.rows), table, rows, cells, work.first_rows);
  keep_voxels<Lazy>(launch, work.kept, args, cells, work.first_rows, nullptr);
  if (args.row_voxels != nullptr)
    launch(follow_first_rows<Lazy>, launch.looping_over(args.rows), rows, work.first_rows, args.row_voxels);
  return launch.result(check.call());
}

template <int Lazy>
static status prune_voxels(const gpu& executor, const prune_voxels_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  carver memory(executor.workspace.data);
  auto launch = make_launcher<Lazy>(executor);
  keep_voxels<Lazy>(launch, {memory, args.rows}, args, args.coords, nullptr, args.keep);
  return launch.result(check.call());
}

}  // namespace kernels
