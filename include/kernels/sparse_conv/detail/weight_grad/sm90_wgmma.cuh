// The weight gradient on Hopper. The sum runs over rows, so both factors are gathered and read transposed.
//
// A stage holds four groups of 16 rows, as panels of 64 channels: d_output's, then the inputs'. A producer warpgroup
// fills a stage, a group per warp. Each consumer warpgroup has 64 output channels.
#pragma once

#include <cstdint>

#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/sparse_conv/detail/stage_ring.cuh>
#include <kernels/sparse_conv/detail/swizzle.hpp>
#include <kernels/sparse_conv/detail/weight_grad/problem.cuh>

namespace kernels::detail::sparse_conv {

/// The rows of a producer warp's next groups. As in the forward kernel, they are requested a whole batch ahead.
/// A lane fetches the line of one group and tap, so a strip of many taps has few groups in a batch.
struct alignas(16) group_batch {
  static constexpr int most_groups = 8;
  std::int32_t inputs[warp_size][group_rows];
  std::int32_t outputs[most_groups][group_rows];

  /// Bit l says whether lane l's inputs, or its group, exist.
  struct contents {
    std::uint32_t inputs, outputs;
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
    return {__ballot_sync(all_lanes, found.inputs != nullptr), __ballot_sync(all_lanes, found.outputs != nullptr)};
  }
};

template <int Height>
struct wgmma_grad_tiling {
  static constexpr int height = Height;
  static constexpr int consumers = height / 64;
  static constexpr int consumer_warps = 4 * consumers;
  static constexpr int threads = (1 + consumers) * ptx::warpgroup_size;

  static constexpr int groups = 4;
  static constexpr int group_bytes = group_rows * step_bytes;
  static constexpr int panel_bytes = groups * group_bytes;
  static constexpr int left_bytes = consumers * panel_bytes;
  static constexpr int stage_bytes = left_bytes + wgmma_grad_columns / 64 * panel_bytes;
  static constexpr int batch_bytes = groups * 2 * sizeof(group_batch);
  static constexpr int stages = (227 * 1024 - batch_bytes) / (stage_bytes + 16);
  static constexpr int batch_offset = stages * stage_bytes;
  static constexpr int barrier_offset = batch_offset + batch_bytes;
  static constexpr int shared_bytes = barrier_offset + stages * 16;
};

/// One lane's 16 bytes of some rows of a matrix.
struct gathered_chunk {
  const char* source;
  std::uint32_t pitch, row_limit, offset;

  template <class Tiling, class T>
  KERNELS_DEVICE static gathered_chunk of(const T* first, std::int64_t stride, std::int64_t rows, int chunk,
                                          int first_row) {
    const int row = warp_index() * group_rows + first_row;
    return {reinterpret_cast<const char*>(first), static_cast<std::uint32_t>(stride * sizeof(T)),
            static_cast<std::uint32_t>(rows),
            static_cast<std::uint32_t>(chunk / 8 * Tiling::panel_bytes + swizzled_offset(row, chunk % 8))};
  }

  /// The first row is a multiple of N, or of 8.
  template <int N>
  KERNELS_DEVICE void copy(std::uint32_t panels, const pack<std::int32_t, N>& rows, bool present) const {
    const std::uint32_t limit = present ? row_limit : 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      ptx::copy_or_zero(((panels + offset) ^ (i % 8 * vector_bytes)) + i * step_bytes,
                        source + std::uint64_t{rows.word[i]} * pitch, rows.word[i] < limit);
    }
  }
};

template <class Tiling, class T>
KERNELS_DEVICE void produce_groups(const weight_grad_problem<T>& problem, const grad_piece& piece, int steps,
                                   stage_ring<Tiling> ring, group_batch* batches) {
  constexpr int output_chunks = Tiling::height / column_run;
  constexpr int output_rows = group_rows * output_chunks / warp_size;
  const int lane = lane_index();
  const input_run run(problem.schedule.config.columns, piece.strip * wgmma_grad_columns + lane * column_run);
  const int out_channel = problem.first_out_channel() + lane % output_chunks * column_run;
  const int first_output = lane / output_chunks * output_rows;
  const auto input =
      gathered_chunk::of<Tiling>(problem.input + run.channel, problem.input_stride, problem.in_rows.used(), lane, 0);
  const auto d_output = gathered_chunk::of<Tiling>(problem.d_output + out_channel, problem.d_output_stride,
                                                   out_channel < problem.out_channels ? INT32_MAX : 0,
                                                   lane % output_chunks, first_output);

  const int first_band = __shfl_sync(all_lanes, run.band, 0);
  const int bands = __shfl_sync(all_lanes, run.band, warp_size - 1) - first_band + 1;
  const int batch_groups = min(warp_size / bands, group_batch::most_groups);
  const int own_group = lane / bands;
  const int spacing = piece.turns * Tiling::groups;
  const int first = piece.turn * Tiling::groups + warp_index();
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
      const int line = group * bands + run.band - first_band;
      const auto outputs = load_aligned<output_rows>(batches[current].outputs[group] + first_output);
      const auto inputs = load_aligned<group_rows>(batches[current].inputs[line]);
      ring.empty().wait(ring.parity ^ 1);
      d_output.copy(ring.left(), outputs, (present.outputs >> line & 1U) != 0);
      input.copy(ring.right(), inputs, (present.inputs >> line & 1U) != 0);
      ring.full().arrive_after_copies();
      ring.advance();
    }
  }
  ptx::commit_copies();
  ptx::wait_copies<0>();
}

/// The tensor cores truncate each addition, so a long sum would shrink in proportion to its own size. This moves the
/// leading 8 bits of every total out of their reach, two to a register, and leaves them the small remainder.
template <int Count>
struct banked_sums {
  std::uint32_t pairs[Count / 2] = {};

  KERNELS_DEVICE float at(int i) const {
    return __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xffff0000U);
  }

  KERNELS_DEVICE void bank(float (&sums)[Count]) {
#pragma unroll
    for (int i = 0; i < Count; i += 2) {
      const float low = sums[i] + at(i);
      const float high = sums[i + 1] + at(i + 1);
      // Saturating, so that an infinite total stays in `sums` and does not become a NaN.
      asm("cvt.rn.satfinite.bf16x2.f32 %0, %1, %2;" : "=r"(pairs[i / 2]) : "f"(high), "f"(low));
      sums[i] = low - at(i);
      sums[i + 1] = high - at(i + 1);
    }
  }
};

template <class Tiling, class T>
KERNELS_DEVICE void consume_groups(const weight_grad_problem<T>& problem, int steps, stage_ring<Tiling> ring) {
  constexpr int count = wgmma_grad_columns / 2;
  constexpr int interval = rows_between_additions / (Tiling::groups * group_rows);
  const int warp = __shfl_sync(all_lanes, warp_index(), 0) - 4;
  float sums[1][count] = {};
  banked_sums<count> banked;
  // Two consumers bank at different times, so that the other keeps the tensor cores busy.
  const int first_burst = interval - warp / 4 * (interval / 2);
  const bool banks = steps > first_burst;
#pragma unroll 1
  for (int burst = first_burst;; burst = interval) {
    multiply_stages(ring, min(burst, steps), sums, [&] {
      const std::uint64_t d_output =
          ptx::transposed_operand(ring.left() + warp / 4 * Tiling::panel_bytes, Tiling::panel_bytes);
      const std::uint64_t inputs = ptx::transposed_operand(ring.right(), Tiling::panel_bytes);
      return [&sums, d_output, inputs] {
#pragma unroll
        for (int k = 0; k < Tiling::panel_bytes; k += Tiling::group_bytes) {
          ptx::wgmma_transposed<T>(sums[0], d_output + k / 16, inputs + k / 16);
        }
      };
    });
    steps -= burst;
    if (steps <= 0) break;
    banked.bank(sums[0]);
  }
  if (banks) {
#pragma unroll
    for (int i = 0; i < count; ++i) sums[0][i] += banked.at(i);
  }
  store_partial_fragments<wgmma_grad_columns>(problem.partial_tile(), warp * group_rows, 0,
                                              problem.out_channels - problem.first_out_channel(), sums[0]);
}

template <class Tiling, class T>
static __global__ void __launch_bounds__(Tiling::threads, 1)
    weight_grad_wgmma([[maybe_unused]] const __grid_constant__ weight_grad_problem<T> problem) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  const stage_ring<Tiling> ring = {ptx::shared_address(swizzled_memory)};
  ring.init(ptx::warpgroup_size);
  await_previous_kernel();
  const grad_piece piece = problem.piece();
  if (piece.turns == 0) return;
  const int steps = step_count(piece, Tiling::groups);

  // An even third of the registers cannot hold a consumer's sums and their bank.
  if (thread_index() < ptx::warpgroup_size) {
    if constexpr (Tiling::consumers == 2) ptx::release_registers<72>();
    produce_groups(problem, piece, steps, ring,
                   reinterpret_cast<group_batch*>(swizzled_memory + Tiling::batch_offset) + 2 * warp_index());
  } else {
    if constexpr (Tiling::consumers == 2) ptx::acquire_registers<216>();
    consume_groups(problem, steps, ring);
  }
#endif
}

}  // namespace kernels::detail::sparse_conv
