// How the weight gradient's tensor-core kernels bring rows into shared memory, and read floats from there.
//
// A stage is made of panels. Each has 128 bytes of every row of the stage, in the usual swizzle.
#pragma once

#include <cstdint>

#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/detail/swizzle.hpp>
#include <kernels/sparse_conv/detail/gathered_chunk.cuh>
#include <kernels/sparse_conv/detail/weight_grad/problem.cuh>

namespace kernels::detail::sparse_conv {

/// A lane's run of the strip.
template <class T>
KERNELS_DEVICE input_run lane_run(const weight_grad_problem<T>& problem, const grad_piece& piece) {
  return {problem.schedule.config.columns, (piece.strip * warp_size + lane_index()) * vector_elements<T>};
}

/// A warp gathers the strip's inputs for some adjacent rows of a stage, from `row` on.
template <bool Aligned, class T>
KERNELS_DEVICE gathered_chunk<T, Aligned> input_chunk(const weight_grad_problem<T>& problem, input_run run,
                                                      int panel_bytes, int row) {
  return {problem.input + run.channel,
          problem.input_stride,
          problem.in_rows.used(),
          problem.in_channels - run.channel,
          panel_bytes,
          row,
          lane_index()};
}

/// And d_output for `Rows` such rows. Those are narrower, so the lanes share them out.
template <class T, int Height, int Rows, bool Aligned>
struct grad_chunk : gathered_chunk<T, Aligned> {
  static constexpr int chunks = Height / vector_elements<T>;
  static constexpr int own_rows = Rows * chunks / warp_size;

  KERNELS_DEVICE static int first_row() { return lane_index() / chunks * own_rows; }
  KERNELS_DEVICE static int channel() { return lane_index() % chunks * vector_elements<T>; }

  KERNELS_DEVICE grad_chunk(const weight_grad_problem<T>& problem, int panel_bytes, int row)
      : gathered_chunk<T, Aligned>(problem.d_output + problem.first_out_channel() + channel(), problem.d_output_stride,
                                   INT32_MAX, problem.rows_in_use() - channel(), panel_bytes, row + first_row(),
                                   lane_index() % chunks) {}
};

/// ldmatrix cannot transpose floats, so a lane reads its own: of 16 channels by 8 rows, channels 2 (l / 4) and the
/// next, in rows 2 (l % 4) and the next. That spreads the lanes over the banks. It permutes the channels, which the
/// results' stores undo, and the rows, alike for both factors.
KERNELS_DEVICE void load_float_square(std::uint32_t (&floats)[4], std::uint32_t panels, int panel_bytes, int square,
                                      int k) {
  const int lane = lane_index();
  const std::uint32_t offset = swizzled_offset(lane % 4 * 2, square % 2 * 4 + lane / 8) + lane / 4 % 2 * 8;
  const std::uint32_t rows = panels + square / 2 * panel_bytes + 8 * k * step_bytes;
  ptx::load_shared(floats[0], floats[1], rows + offset);
  ptx::load_shared(floats[2], floats[3], rows + (offset ^ vector_bytes) + step_bytes);
}

/// The rows of a producer warp's next groups. As in the forward kernel, they are requested a whole batch ahead.
/// A lane fetches the line of one group and tap, so a strip of many taps has few groups in a batch.
struct alignas(16) group_batch {
  static constexpr int most_groups = 8;
  std::int32_t inputs[warp_size][group_rows];
  std::int32_t outputs[most_groups][group_rows];

  /// Bit l says whether lane l's inputs, or its group, exist.
  struct contents {
    std::uint32_t inputs, outputs;
    std::int32_t number;  ///< of this lane's group
  };

  /// `group` is negative in all but one of the lanes that have the same group.
  KERNELS_DEVICE contents request(const located_group& found, int group) {
#pragma unroll
    for (int i = 0; i < group_rows; i += 4) {
      if (found.inputs != nullptr)
        ptx::copy_or_zero(ptx::shared_address(inputs[lane_index()] + i), found.inputs + i, true);
      if (found.outputs != nullptr && group >= 0) {
        ptx::copy_or_zero(ptx::shared_address(outputs[group] + i), found.outputs + i, true);
      }
    }
    ptx::commit_copies();
    return {__ballot_sync(all_lanes, found.inputs != nullptr), __ballot_sync(all_lanes, found.outputs != nullptr),
            found.number};
  }
};

/// A group whose rows have arrived in a batch.
struct batched_group {
  const std::int32_t *inputs, *outputs;  ///< in shared memory
  bool has_inputs, has_outputs;
  std::int32_t numbers;  ///< the group's is in lane `line`
  int line;

  KERNELS_DEVICE std::int32_t number() const { return __shfl_sync(all_lanes, numbers, line); }
};

/// A producer warp calls fill(group) for `steps` groups of its piece's list: `first`, and each `spacing` after it.
template <class T, class Fill>
KERNELS_DEVICE void each_batched_group(const weight_grad_problem<T>& problem, const grad_piece& piece, int band,
                                       int first, int spacing, int steps, group_batch* batches, Fill fill) {
  const int lane = lane_index();
  const int first_band = __shfl_sync(all_lanes, band, 0);
  const int bands = __shfl_sync(all_lanes, band, warp_size - 1) - first_band + 1;
  const int batch_groups = min(warp_size / bands, group_batch::most_groups);
  const int own_group = lane / bands;
  group_walker walker;
  walker.start(problem, piece, first_band + lane % bands,
               own_group < batch_groups ? first + own_group * spacing : piece.end - piece.begin,
               batch_groups * spacing);
  const auto request = [&](int batch) {
    return batches[batch].request(walker.next(problem), lane % bands == 0 ? own_group : -1);
  };

  group_batch::contents coming = request(0);
  for (int step = 0, current = 0; step < steps; current ^= 1) {
    // The batch was requested before the last batch's gathers, which may stay in flight.
    ptx::commit_copies();
    ptx::wait_copies<1>();
    __syncwarp();
    const group_batch::contents present = coming;
    coming = request(current ^ 1);
#pragma unroll 1
    for (int group = 0; group < batch_groups && step < steps; ++group, ++step) {
      const int line = group * bands + band - first_band;
      fill(batched_group{batches[current].inputs[line], batches[current].outputs[group],
                         (present.inputs >> line & 1U) != 0, (present.outputs >> line & 1U) != 0, present.number,
                         line});
    }
  }
  ptx::commit_copies();
  ptx::wait_copies<0>();
}

}  // namespace kernels::detail::sparse_conv
