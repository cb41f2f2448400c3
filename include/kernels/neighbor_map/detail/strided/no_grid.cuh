// The strided map without a grid. A cell then takes up to 128 bits, which no key holds.
//   1. Every input visits the cells that its taps reach, as in visits.cuh.
//   2. The device finds the box around those cells. A key packs a cell's offsets in that box, in as few bits as it can.
//   3. The visits are sorted in two rounds: by the key of (y, z), and then by that of (batch, x). If all four fit in
//      one key, as they nearly always do, the first round takes them all.
// The host cannot know how many passes a round needs. It launches them all, and the spare ones find no visits to move.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/detail/strided/visits.cuh>

namespace kernels::detail::neighbor_map {

inline constexpr int round_passes = 8;
static_assert(round_passes * radix_bits >= 64, "a round sorts by a whole key");
static_assert(round_passes % 2 == 0, "a round leaves the visits where it found them");

/// As a source to enumerate, the inputs and their visits. It also says which cell a visit is to.
struct gridless_visits {
  counted_rows rows;
  const std::int32_t* coords;
  window_rule window;
  visit* visits;

  /// The cell that tap k joins on one axis, if there is one. It may lie beyond int32.
  KERNELS_DEVICE bool reaches(const axis_rule& axis, std::int32_t in, int k, std::int64_t& out) const {
    const std::int64_t offset = k * axis.dilation - axis.padding;
    out = window.transposed ? in * axis.stride + offset : (in - offset) / axis.stride;
    return window.transposed || out * axis.stride == in - offset;
  }

  /// Calls use(k, cell) for each tap of an axis that joins a cell.
  template <class Use>
  KERNELS_DEVICE void along(const axis_rule& axis, std::int32_t in, Use use) const {
#pragma unroll 1
    for (int k = 0; k < axis.kernel; ++k) {
      if (std::int64_t out = 0; reaches(axis, in, k, out)) use(k, out);
    }
  }

  KERNELS_DEVICE std::int64_t items() const { return rows.used(); }

  KERNELS_DEVICE int outputs_of(std::int64_t row) const {
    const voxel at = load_voxel(coords, row);
    bool fits = true;
    const auto count = [&](const axis_rule& axis, std::int32_t in) {
      int taps = 0;
      along(axis, in, [&](int, std::int64_t out) {
        ++taps;
        fits = fits && out == static_cast<std::int32_t>(out);
      });
      return taps;
    };
    const int outputs = count(window.x, at.x) * count(window.y, at.y) * count(window.z, at.z);
    return fits || outputs == 0 ? outputs : dropped_item;
  }

  KERNELS_DEVICE void emit(std::int64_t row, std::int32_t place, int outputs) const {
    if (outputs <= 0) return;
    const voxel at = load_voxel(coords, row);
    along(window.x, at.x, [&](int kx, std::int64_t) {
      along(window.y, at.y, [&](int ky, std::int64_t) {
        along(window.z, at.z, [&](int kz, std::int64_t) {
          visits[place++] = {0, static_cast<std::int32_t>(row), (kx * window.y.kernel + ky) * window.z.kernel + kz};
        });
      });
    });
  }

  KERNELS_DEVICE voxel cell_of(const visit& own) const {
    voxel at = load_voxel(coords, own.input);
    window.output_of(window.x, at.x, own.tap / window.z.kernel / window.y.kernel, at.x);
    window.output_of(window.y, at.y, own.tap / window.z.kernel % window.y.kernel, at.y);
    window.output_of(window.z, at.z, own.tap % window.z.kernel, at.z);
    return at;
  }

  KERNELS_DEVICE bool differ(const visit& one, const visit& other) const {
    return one.key != other.key || !cell_of(one).same_as(cell_of(other));
  }
};

struct gridless_workspace : visit_scratch {
  std::int32_t* box;    ///< [2, 4]: each column's lowest value, then the complement of its highest. Both are minima
  std::int32_t* moved;  ///< [passes]: how many visits each pass moves

  gridless_workspace(carver& memory, std::int64_t inputs, std::int64_t most_visits)
      : visit_scratch(memory, 2 * round_passes, inputs, most_visits),
        box(memory.take<std::int32_t>(8)),
        moved(memory.take<std::int32_t>(passes)) {}
};

template <int Lazy>
static __global__ void bound_cells(gridless_visits source, counted_rows visits, std::int32_t* box) {
  await_previous_kernel();
  std::int32_t lowest[8];
  for (std::int32_t& value : lowest) value = INT32_MAX;
  for (std::int64_t i = grid_thread_index(); i < visits.used(); i += grid_thread_count()) {
    const voxel at = source.cell_of(source.visits[i]);
    const std::int32_t values[] = {at.batch, at.x, at.y, at.z, ~at.batch, ~at.x, ~at.y, ~at.z};
#pragma unroll
    for (int j = 0; j < 8; ++j) lowest[j] = min(lowest[j], values[j]);
  }
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    for (int distance = warp_size / 2; distance > 0; distance /= 2)
      lowest[j] = min(lowest[j], __shfl_xor_sync(all_lanes, lowest[j], distance));
    // Most warps find that another has gone as far, and so need not queue at the atomic.
    if (lane_index() == 0 && lowest[j] < *static_cast<volatile std::int32_t*>(box + j)) atomicMin(box + j, lowest[j]);
  }
}

/// Writes the keys of a round, and what each of its passes is to move.
template <int Lazy>
static __global__ void write_keys(gridless_visits source, counted_rows visits, const std::int32_t* box, int round,
                                  std::int32_t* moved) {
  await_previous_kernel();
  const auto offset = [&](int column, std::int32_t value) {
    return static_cast<std::uint32_t>(value) - static_cast<std::uint32_t>(box[column]);
  };
  int bits[4];
#pragma unroll
  for (int j = 0; j < 4; ++j) bits[j] = 32 - __clz(static_cast<int>(offset(j, ~box[4 + j])));
  const bool one_key = bits[0] + bits[1] + bits[2] + bits[3] <= 64;
  if (round == 0 ? !one_key : one_key) bits[0] = bits[1] = 0;
  if (round == 1) bits[2] = bits[3] = 0;
  const int passes = round_up(ceil_div(bits[0] + bits[1] + bits[2] + bits[3], radix_bits), 2);
  if (const std::int64_t pass = grid_thread_index(); pass < round_passes)
    moved[pass] = pass < passes ? static_cast<std::int32_t>(visits.used()) : 0;
  if (passes == 0) return;

  for (std::int64_t i = grid_thread_index(); i < visits.used(); i += grid_thread_count()) {
    const voxel at = source.cell_of(source.visits[i]);
    const std::int32_t values[] = {at.batch, at.x, at.y, at.z};
    std::uint64_t key = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) key = bits[j] == 0 ? key : key << bits[j] | offset(j, values[j]);
    source.visits[i].key = key;
  }
}

template <int Lazy>
static void sort_without_grid(launcher& launch, const gridless_workspace& scratch, const gridless_visits& source) {
  const counted_rows visits = scratch.listed_visits();
  const launch_shape over_visits = launch.looping_over(visits.capacity);
  fill_rows<Lazy>(launch, scratch.box, {1}, 8, INT32_MAX);
  list_visits<Lazy>(launch, scratch, source);
  launch(bound_cells<Lazy>, over_visits, source, visits, scratch.box);
  for (int pass = 0; pass < scratch.passes; ++pass) {
    if (pass % round_passes == 0)
      launch(write_keys<Lazy>, over_visits, source, visits, scratch.box, pass / round_passes, scratch.moved + pass);
    sort_by_digit(launch,
                  scratch.pass(pass, pass % round_passes * radix_bits, {visits.capacity, scratch.moved + pass}));
  }
}

}  // namespace kernels::detail::neighbor_map
