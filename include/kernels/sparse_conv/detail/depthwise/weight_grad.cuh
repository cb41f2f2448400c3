// The depthwise weight gradient. A block stages the map of some rows. Each warp then lists the rows that have one of
// its taps, and its teams take those in turn, so a thread needs sums for only a few taps.
#pragma once

#include <cstdint>

#include <kernels/detail/device/activation.cuh>
#include <kernels/detail/host/carver.hpp>
#include <kernels/sparse_conv/detail/depthwise/gathered_runs.cuh>
#include <kernels/sparse_conv/detail/depthwise/tuning.hpp>
#include <kernels/sparse_conv/detail/row_map.cuh>

namespace kernels::detail::sparse_conv {

template <class T>
struct depthwise_sums {
  depthwise_columns columns;
  int slices;
  compute_t<T>* partial_sums;  ///< [channels, taps, slices]

  template <class Args>
  depthwise_sums(carver& memory, const Args& args, const device_traits& device)
      : columns(args.out_channels, vector_elements<T>),
        slices(summing_slices(args.out_rows, args.taps, columns, device)),
        partial_sums(memory.take<compute_t<T>>(args.out_channels * args.taps * slices)) {}
};

using staged_map = std::uint32_t[summed_rows][block_taps];
static_assert(block_taps % 2 == 1, "so that the rows of one tap are in different banks");

/// Lists (input row, output row) for each staged row that has this tap, and returns their number.
KERNELS_DEVICE int list_pairs(const staged_map& staged, int tap, std::uint32_t first_row, std::uint32_t sources,
                              uint2 (&pairs)[summed_rows]) {
  int count = 0;
  __syncwarp();
#pragma unroll
  for (int start = 0; start < summed_rows; start += warp_size) {
    const std::uint32_t source = staged[start + lane_index()][tap];
    const unsigned present = __ballot_sync(all_lanes, source < sources);
    if (source < sources) {
      pairs[count + __popc(present & ((1U << lane_index()) - 1))] = uint2{source, first_row + start + lane_index()};
    }
    count += __popc(present);
  }
  __syncwarp();
  return count;
}

/// Unless `Mapped`, a row reads itself. It is a template parameter since a test among the map's loads makes them wait.
template <class T, bool Whole, bool Mapped>
static __global__ void __launch_bounds__(summing_warps* warp_size, summing_resident)
    depthwise_weight_grad(row_map map, run_matrix<const T> input, run_matrix<const T> d_output,
                          depthwise_sums<T> work) {
  constexpr int n = vector_elements<T>, threads = summing_warps * warp_size, batch = Whole ? 2 : 1;
  __shared__ staged_map staged;
  __shared__ uint2 pairs[summing_warps][summed_rows];
  const int across = work.columns.across;
  const int teams = warp_size / across;
  const int channel = (block_index() % work.columns.tiles * across + lane_index() % across) * n;
  const int slice = block_index() / work.columns.tiles % work.slices;
  const int first_tap = block_index() / work.columns.tiles / work.slices * block_taps;
  const int read_channel = channel < input.channels ? channel : 0;
  const run_column<T, Whole> inputs(input.data, input.stride, read_channel, input.channels);
  const run_column<T, Whole> grads(d_output.data, d_output.stride, read_channel, input.channels);
  await_previous_kernel();

  const auto rows = static_cast<std::uint32_t>(map.rows.used());
  const auto sources = static_cast<std::uint32_t>(map.sources.used());
  compute_t<T> sums[warp_taps][n] = {};
  for (std::uint32_t first_row = slice * summed_rows; first_row < rows; first_row += work.slices * summed_rows) {
    const std::int32_t* entries = map.entries + std::int64_t{first_row} * map.taps + first_tap;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < summed_rows * block_taps / threads; ++i) {
      const int row = (i * threads + thread_index()) / block_taps;
      const int tap = (i * threads + thread_index()) % block_taps;
      const bool exists = first_row + row < rows && first_tap + tap < map.taps;
      staged[row][tap] = !exists ? sources : Mapped ? entries[row * map.taps + tap] : first_row + row;
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < warp_taps; ++k) {
      uint2(&own)[summed_rows] = pairs[warp_index()];
      const int count = list_pairs(staged, k * summing_warps + warp_index(), first_row, sources, own);
#pragma unroll 1
      for (int start = 0; start < count; start += batch * teams) {
        run_of<T> factors[batch][2];
#pragma unroll
        for (int i = 0; i < batch; ++i) {
          const int at = start + i * teams + lane_index() / across;
          const uint2 pair = own[at];
          factors[i][0] = inputs.load(pair.x, at < count);
          factors[i][1] = grads.load(pair.y, at < count);
        }
#pragma unroll
        for (int i = 0; i < batch; ++i) add_products<T>(factors[i][0], factors[i][1], sums[k]);
      }
    }
  }

#pragma unroll 1
  for (int distance = across; distance < warp_size; distance *= 2) {
    update_each(sums, [&](compute_t<T> sum, int, int) { return sum + __shfl_xor_sync(all_lanes, sum, distance); });
  }
#pragma unroll
  for (int k = 0; k < warp_taps; ++k) {
    const int tap = first_tap + k * summing_warps + warp_index();
#pragma unroll
    for (int i = 0; i < n; ++i) {
      if (lane_index() < across && tap < map.taps && channel + i < input.channels)
        work.partial_sums[(std::int64_t{channel + i} * map.taps + tap) * work.slices + slice] = sums[k][i];
    }
  }
}

}  // namespace kernels::detail::sparse_conv
