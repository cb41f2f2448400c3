// The strided map on a grid that is small beside its rows. The inputs set a bit for each output that they reach. An
// output's row is then the number of bits before its own, so the outputs are distinct and in order with no sort.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/distinct_cells.cuh>
#include <kernels/neighbor_map/detail/strided/reach.cuh>
#include <kernels/neighbor_map/detail/strided/transpose.cuh>

namespace kernels::detail::neighbor_map {

/// The bits of 256 consecutive cells: one sector of memory.
struct alignas(32) bitmap_line {
  static constexpr int cells = 256;
  std::uint64_t words[4];

  KERNELS_DEVICE int bits_before(int cell) const {
    int bits = 0;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int counted = cell - 64 * i;
      if (counted > 0) bits += __popcll(counted >= 64 ? words[i] : words[i] << (64 - counted));
    }
    return bits;
  }
};

/// As a source to enumerate, each line has an output for each of its bits.
struct cell_bitmap {
  std::int64_t line_count;
  bitmap_line* lines;
  std::int32_t* first_rows;  ///< [line_count]; written only for lines that have a bit
  produced_rows* inputs;     ///< only its `dropped` is used
  enumeration of_lines;

  cell_bitmap(carver& memory, const cell_grid& grid)
      : line_count(static_cast<std::int64_t>(ceil_div(grid.cells(), bitmap_line::cells))),
        lines(memory.take<bitmap_line>(line_count)),
        first_rows(memory.take<std::int32_t>(line_count)),
        inputs(memory.take<produced_rows>(1)),
        of_lines(memory, line_count) {}

  KERNELS_DEVICE std::int64_t items() const { return line_count; }
  KERNELS_DEVICE int outputs_of(std::int64_t i) const {
    const bitmap_line line = lines[i];
    return line.bits_before(bitmap_line::cells);
  }
  KERNELS_DEVICE void emit(std::int64_t i, std::int32_t first_row, int outputs) const {
    if (outputs > 0) first_rows[i] = first_row;
  }

  KERNELS_DEVICE std::int32_t row_of(std::uint64_t cell) const {
    const bitmap_line line = lines[cell / bitmap_line::cells];
    return first_rows[cell / bitmap_line::cells] + line.bits_before(static_cast<int>(cell % bitmap_line::cells));
  }
};

template <int Lazy>
static __global__ void clear_bitmap(cell_bitmap bitmap) {
  await_previous_kernel();
  if (grid_thread_index() == 0) bitmap.inputs->dropped = 0;
  auto* halves = reinterpret_cast<uint4*>(bitmap.lines);
  for (std::int64_t i = grid_thread_index(); i < 2 * bitmap.line_count; i += grid_thread_count()) halves[i] = uint4{};
}

template <int Lazy>
static __global__ void mark_outputs(window_reach reach, cell_bitmap bitmap) {
  await_previous_kernel();
  auto* words = reinterpret_cast<std::uint32_t*>(bitmap.lines);
  const std::int64_t rows = reach.rows.used();
  int dropped = 0;
  for (std::int64_t row = grid_thread_index(); row < rows; row += grid_thread_count()) {
    const voxel at = load_voxel(reach.coords, row);
    if (!reach.in_grid.contains(at)) {
      ++dropped;
      continue;
    }
    reach.for_each_output(at, [&](const voxel& out, int /*tap*/) {
      const std::uint64_t cell = reach.out_grid.number_of(out);
      atomicOr(words + cell / 32, 1U << cell % 32);
    });
  }
  if (dropped > 0) atomicAdd(&bitmap.inputs->dropped, dropped);
}

/// All the inputs of an output write its coordinates, which are the same from each.
template <int Lazy>
static __global__ void link_outputs(window_reach reach, cell_bitmap bitmap, std::int64_t capacity,
                                    std::int32_t* out_coords, std::int32_t* neighbors) {
  await_previous_kernel();
  const std::int64_t rows = reach.rows.used();
  for (std::int64_t row = grid_thread_index(); row < rows; row += grid_thread_count()) {
    const voxel at = load_voxel(reach.coords, row);
    if (!reach.in_grid.contains(at)) continue;
    reach.for_each_output(at, [&](const voxel& out, int tap) {
      const std::int64_t out_row = bitmap.row_of(reach.out_grid.number_of(out));
      if (out_row >= capacity) return;
      store_voxel(out_coords, out_row, out);
      if (neighbors != nullptr)
        keep_lowest_row(neighbors + out_row * reach.window.taps() + tap, static_cast<std::int32_t>(row));
    });
  }
}

template <int Lazy>
static void map_by_bitmap(launcher& launch, const cell_bitmap& bitmap, const window_reach& reach,
                          const strided_map_args& args) {
  const launch_shape over_inputs = launch.looping_over(args.in_rows);
  if (!args.resume) {
    launch(clear_bitmap<Lazy>, launch.looping_over(bitmap.line_count + 1), bitmap);
    launch(mark_outputs<Lazy>, over_inputs, reach, bitmap);
  }
  count_outputs(launch, bitmap.of_lines, bitmap, row_report{args.produced, args.out_capacity, bitmap.inputs});
  if (args.out_capacity == 0) return;
  emit_outputs(launch, bitmap.of_lines, bitmap);
  if (!args.coords_only)
    fill_rows<Lazy>(launch, args.neighbors, {args.out_capacity, &args.produced->count}, reach.window.taps(),
                    no_neighbor);
  launch(link_outputs<Lazy>, over_inputs, reach, bitmap, args.out_capacity, args.out_coords, args.neighbors);
}

}  // namespace kernels::detail::neighbor_map
