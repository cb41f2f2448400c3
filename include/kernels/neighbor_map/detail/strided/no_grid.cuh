// The strided map without a grid. A cell then takes up to 128 bits, which no key holds.
//   1. Every input visits the cells that its taps reach, as in visits.cuh.
//   2. The device finds the box around those cells. A key packs a cell's offsets in that box, in as few bits as it can.
//   3. The visits are sorted in two rounds: by the key of (y, z), and then by that of (batch, x). If all four fit in
//      one key, as they nearly always do, the first round takes them all.
// Only the device knows how many passes that takes, so one kernel runs them all. Its blocks draw tickets, each for one
// chunk of one step, and wait until the steps before have ended. Those have all been drawn by blocks that are running,
// so no block waits for one that has yet to start.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/neighbor_map/detail/strided/visits.cuh>

namespace kernels::detail::neighbor_map {

inline constexpr int round_passes = 8;
static_assert(round_passes * radix_bits >= 64, "a round sorts by a whole key");
static_assert(round_passes % 2 == 0, "a round ends with the visits in their own array");

/// As a source to enumerate, the inputs and their visits. It also says which cell a visit is to.
struct gridless_visits {
  counted_rows rows;
  const std::int32_t* coords;
  window_rule window;
  visit* visits;

  /// The cell that tap k joins on one axis, if there is one. It may lie beyond int32.
  KERNELS_DEVICE bool reaches(const axis_rule& axis, std::int32_t in, int k, std::int64_t& out) const {
    const std::int64_t offset = k * axis.dilation - axis.padding;
    out = window.transposed ? in * axis.stride + offset : axis.divided(in - offset);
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
  std::int32_t* box;  ///< [2, 4]: each column's lowest value, then the complement of its highest. Both are minima
  int* tickets;       ///< [2]: how many have been drawn, and how many are done

  gridless_workspace(carver& memory, std::int64_t inputs, std::int64_t most_visits)
      : visit_scratch(memory, 2 * round_passes, inputs, most_visits),
        box(memory.take<std::int32_t>(8)),
        tickets(memory.take<int>(2)) {}
};

template <int Lazy>
static __global__ void bound_cells(gridless_visits source, counted_rows visits, std::int32_t* box, int* tickets) {
  await_previous_kernel();
  if (grid_thread_index() < 2) tickets[grid_thread_index()] = 0;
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

/// The bits that each column has in the keys of one round.
struct round_keys {
  std::int32_t lowest[4];
  int bits[4];

  KERNELS_DEVICE round_keys(const std::int32_t* box, int round) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      lowest[j] = box[j];
      bits[j] = 32 - __clz(static_cast<int>(offset(j, ~box[4 + j])));
    }
    const bool one_key = bits[0] + bits[1] + bits[2] + bits[3] <= 64;
    if (round == 0 ? !one_key : one_key) bits[0] = bits[1] = 0;
    if (round == 1) bits[2] = bits[3] = 0;
  }

  KERNELS_DEVICE std::uint32_t offset(int column, std::int32_t value) const {
    return static_cast<std::uint32_t>(value) - static_cast<std::uint32_t>(lowest[column]);
  }
  KERNELS_DEVICE int passes() const { return ceil_div(bits[0] + bits[1] + bits[2] + bits[3], radix_bits); }

  KERNELS_DEVICE std::uint64_t key_of(const voxel& at) const {
    const std::int32_t values[] = {at.batch, at.x, at.y, at.z};
    std::uint64_t key = 0;
#pragma unroll
    for (int j = 0; j < 4; ++j) key = bits[j] == 0 ? key : key << bits[j] | offset(j, values[j]);
    return key;
  }
};

/// A round's first step writes the keys. Before an odd number of passes, it also moves the visits to the spare array.
KERNELS_DEVICE void run_sort_step(const gridless_visits& source, const gridless_workspace& scratch,
                                  const radix_shape& shape, int round, int step, int chunk) {
  __shared__ int counts[radix_digits];
  const round_keys keys(scratch.box, round);
  const int steps_per_pass = shape.needs_run_totals() ? 3 : 2, first_pass = round * round_passes + keys.passes() % 2;
  if (step == 0) {
    visit* target = first_pass % 2 == 0 ? scratch.visits : scratch.spare;
#pragma unroll
    for (int i = 0; i < radix_items; ++i) {
      const std::int64_t at = radix_pass<visit>::position(chunk, i);
      if (at >= shape.count) continue;
      const visit own = scratch.visits[at];
      target[at] = {keys.key_of(source.cell_of(own)), own.input, own.tap};
    }
    return;
  }
  const int digit = (step - 1) / steps_per_pass, part = (step - 1) % steps_per_pass;
  const radix_pass<visit> pass = scratch.pass(first_pass + digit, digit * radix_bits);
  if (part == steps_per_pass - 1) return scatter_chunk(pass, shape, chunk);
  if (shape.chunks() == 1) return;
  if (part == 0) {
    counts[thread_index()] = 0;
    __syncthreads();
    count_chunk(pass, shape, chunk, counts);
  } else if (chunk == 0) {
    total_run_counts(pass, shape);
  }
}

template <int Lazy>
static __global__ void __launch_bounds__(radix_digits, 2)
    sort_by_tickets(gridless_visits source, gridless_workspace scratch) {
  __shared__ int ticket;
  await_previous_kernel();
  const radix_shape shape = {scratch.listed_visits().used(), scratch.shape.span_chunks};
  const int chunks = shape.chunks();
  if (block_index() >= chunks) return;
  const auto steps_of = [&](int round) {
    const int passes = round_keys(scratch.box, round).passes();
    return passes == 0 ? 0 : 1 + passes * (shape.needs_run_totals() ? 3 : 2);
  };
  const int first_steps = steps_of(0), tickets = (first_steps + steps_of(1)) * chunks;
  const volatile int* done = scratch.tickets + 1;
  while (true) {
    if (thread_index() == 0) {
      const int drawn = ticket = atomicAdd(scratch.tickets, 1);
      while (drawn < tickets && *done < drawn - drawn % chunks) {
      }
      __threadfence();
    }
    __syncthreads();
    const int own = ticket, step = own / chunks, round = step < first_steps ? 0 : 1;
    if (own >= tickets) return;
    run_sort_step(source, scratch, shape, round, step - round * first_steps, own % chunks);
    __syncthreads();
    if (thread_index() == 0) {
      __threadfence();
      atomicAdd(scratch.tickets + 1, 1);
    }
  }
}

template <int Lazy>
static void sort_without_grid(launcher& launch, const gridless_workspace& scratch, const gridless_visits& source) {
  const counted_rows visits = scratch.listed_visits();
  fill_rows<Lazy>(launch, scratch.box, {1}, 8, INT32_MAX);
  list_visits<Lazy>(launch, scratch, source);
  launch(bound_cells<Lazy>, launch.looping_over(visits.capacity), source, visits, scratch.box, scratch.tickets);
  const int blocks = std::min(scratch.shape.chunks(), launch.device().wave({radix_digits, 2}));
  launch(sort_by_tickets<Lazy>, {blocks, radix_digits}, source, scratch);
}

}  // namespace kernels::detail::neighbor_map
