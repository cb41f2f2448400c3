// The float weight gradient on Hopper, in TF32 or in two parts.
//
// wgmma cannot transpose floats. So the gathered inputs pass through registers, and a first kernel writes d_output
// transposed, group by group, as the main one wants it in shared memory.
//
// A stage holds one group of 16 rows, and the producer's warps fill the stages in turn. Each consumer warp has 16 of
// the strip's columns, by all of the tile's output channels.
#pragma once

#include <cstdint>

#include <kernels/detail/ptx/tensor_copy.cuh>
#include <kernels/sparse_conv/detail/weight_grad/gather.cuh>
#include <kernels/sparse_conv/detail/wgmma_sums.cuh>

namespace kernels::detail::sparse_conv {

/// d_output as [group, part, line, 16]. A line is one channel of the group's rows, in the order of load_float_square
/// and the swizzle of half_line_operand. It is rounded to TF32, or split in two parts.
struct transposed_grads {
  static constexpr int line_bytes = group_rows * sizeof(float);
  int parts, lines;
  float* data;

  transposed_grads(carver& memory, std::int64_t rows, std::int64_t channels, int part_count)
      : parts(part_count),
        lines(round_up(static_cast<int>(channels), 8)),
        data(memory.take<float>(round_up(rows, group_rows) * parts * lines)) {}

  KERNELS_DEVICE float* line(std::int64_t group, int part, int channel) const {
    return data + ((group * parts + part) * lines + channel) * group_rows;
  }
};

/// A warp takes a group, and a lane a quarter of every eighth line.
template <int Lazy>
static __global__ void transpose_grads([[maybe_unused]] const __grid_constant__ weight_grad_problem<float> problem,
                                       [[maybe_unused]] counted_rows rows, [[maybe_unused]] transposed_grads target) {
#if KERNELS_ARCH >= 900
  await_previous_kernel();
  const std::int64_t group = grid_thread_index() / warp_size;
  if (group * group_rows >= rows.used()) return;
  const int place = lane_index() % 4;
  const int quarter = place ^ (lane_index() / 8);
  std::int64_t sources[4];
#pragma unroll
  for (int i = 0; i < 4; ++i)
    sources[i] = problem.plan.output_rows[group * group_rows + quarter / 2 * 8 + quarter % 2 + 2 * i];
  constexpr int in_flight = 4;
  for (int first = lane_index() / 4; first < target.lines; first += 8 * in_flight) {
    pack<float, 4> values[in_flight] = {};
#pragma unroll
    for (int i = 0; i < 4 * in_flight; ++i) {
      const int channel = first + i / 4 * 8;
      if (sources[i % 4] >= 0 && channel < problem.out_channels)
        values[i / 4].set(i % 4, problem.d_output[sources[i % 4] * problem.d_output_stride + channel]);
    }
#pragma unroll
    for (int i = 0; i < in_flight; ++i) {
      if (first + 8 * i >= target.lines) break;
      const auto store = [&](int part, const std::uint32_t (&words)[4]) {
        store_aligned<4>(target.line(group, part, first + 8 * i) + 4 * place, bit_cast<pack<float, 4>>(words));
      };
      if (target.parts == 2) {
        const two_parts parts = two_parts::of(values[i].word);
        store(0, parts.leading);
        store(1, parts.rest);
      } else {
        ptx::round_to_tf32(values[i].word);
        store(0, values[i].word);
      }
    }
  }
#endif
}

template <int Height, bool TwoParts>
struct float_grad_tiling {
  static constexpr int height = Height, width = strip_bytes / sizeof(float);
  static constexpr int parts = TwoParts ? 2 : 1;
  static constexpr int producer_warps = 4, consumer_warps = width / 16;
  static constexpr int threads = (producer_warps + consumer_warps) * warp_size;

  static constexpr int panel_bytes = group_rows * step_bytes;
  static constexpr int left_bytes = group_rows * strip_bytes;  ///< the inputs
  static constexpr int part_bytes = height * transposed_grads::line_bytes;
  static constexpr int stage_bytes = left_bytes + parts * part_bytes;
  static constexpr int batch_bytes = producer_warps * 2 * sizeof(group_batch);
  /// A stage always has the same producer, which then cannot get two phases ahead of its barrier.
  static constexpr int stages = (227 * 1024 - batch_bytes) / (stage_bytes + 16) / producer_warps * producer_warps;
  static constexpr int batch_offset = stages * stage_bytes;
  static constexpr int barrier_offset = batch_offset + batch_bytes;
  static constexpr int shared_bytes = barrier_offset + stages * 16;
  static_assert(consumer_warps % 4 == 0, "wgmma takes whole warpgroups");
  static_assert(stages >= producer_warps, "each producer needs a stage");
};

template <class Tiling>
KERNELS_DEVICE void produce_float_groups(const weight_grad_problem<float>& problem, const transposed_grads& grads,
                                         const grad_piece& piece, int steps, stage_ring<Tiling> ring,
                                         group_batch* batches) {
  constexpr int warps = Tiling::producer_warps;
  const input_run run = lane_run(problem, piece);
  const auto input = input_chunk<true>(problem, run, Tiling::panel_bytes, 0);
  const int first_channel = problem.first_out_channel();
  const int part_bytes = min(grads.lines - first_channel, Tiling::height) * transposed_grads::line_bytes;
  ring.stage = warp_index();
  each_batched_group(problem, piece, run.band, piece.turn + warp_index() * piece.turns, warps * piece.turns,
                     (steps + warps - 1 - warp_index()) / warps, batches, [&](const batched_group& group) {
                       const auto inputs = load_aligned<group_rows>(group.inputs);
                       const std::int32_t number = group.number();
                       ring.empty().wait(ring.parity ^ 1);
                       if (lane_index() == 0) {
                         ring.full().arrive_expecting(Tiling::parts * part_bytes);
#pragma unroll
                         for (int part = 0; part < Tiling::parts; ++part) {
                           ptx::load_bytes(ring.right() + part * Tiling::part_bytes,
                                           grads.line(number, part, first_channel), part_bytes, ring.full());
                         }
                       }
                       input.copy(ring.left(), inputs, group.has_inputs);
                       ring.full().arrive_after_copies();
                       ring.advance(warps);
                     });
}

template <class Tiling>
KERNELS_DEVICE void consume_float_groups(const weight_grad_problem<float>& problem, int steps,
                                         stage_ring<Tiling> ring) {
  constexpr int interval = (Tiling::parts == 2 ? products_between_additions : rows_between_additions) / group_rows;
  const int warp = warp_index() - Tiling::producer_warps;
  float_sums<Tiling::height / 2, Tiling::parts == 2> sums;
  multiply_float_stages<2>(
      ring, steps, interval, sums,
      [&](std::uint32_t (&floats)[4], int k) { load_float_square(floats, ring.left(), Tiling::panel_bytes, warp, k); },
      [&](int part) { return ptx::half_line_operand(ring.right() + part * Tiling::part_bytes); });

  // These sums are of the transposed tile.
  float* own = problem.partial_tile() + 16 * warp + lane_index() / 4 * 2;
#pragma unroll
  for (int i = 0; i < Tiling::height / 4; ++i) {
    const int row = i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
    const float* pair = sums.totals[0] + i / 2 * 4 + i % 2;
    if (row < problem.rows_in_use()) *reinterpret_cast<float2*>(own + row * Tiling::width) = float2{pair[0], pair[2]};
  }
}

template <class Tiling>
static __global__ void __launch_bounds__(Tiling::threads, 1)
    weight_grad_wgmma_float([[maybe_unused]] const __grid_constant__ weight_grad_problem<float> problem,
                            [[maybe_unused]] transposed_grads grads) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  const stage_ring<Tiling> ring = {ptx::shared_address(swizzled_memory)};
  ring.init(warp_size + 1, warp_size);
  await_previous_kernel();
  const grad_piece piece = problem.piece();
  if (piece.turns == 0) return;
  const int steps = step_count(piece, 1);

  if (thread_index() < ptx::warpgroup_size) {
    ptx::release_registers<72>();
    produce_float_groups(problem, grads, piece, steps, ring,
                         reinterpret_cast<group_batch*>(swizzled_memory + Tiling::batch_offset) + 2 * warp_index());
  } else {
    ptx::acquire_registers<216>();
    consume_float_groups(problem, steps, ring);
  }
#endif
}

}  // namespace kernels::detail::sparse_conv
