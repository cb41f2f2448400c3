// The 16-bit weight gradient on Hopper. The sum runs over rows, so both factors are gathered and read transposed.
//
// A stage holds four groups of 16 rows, as panels of 64 channels: d_output's, then the inputs'. A producer warpgroup
// fills a stage, a group per warp. Each consumer warpgroup has 64 output channels.
#pragma once

#include <cstdint>

#include <kernels/sparse_conv/detail/weight_grad/gather.cuh>
#include <kernels/sparse_conv/detail/wgmma_sums.cuh>

namespace kernels::detail::sparse_conv {

template <int Height>
struct wgmma_grad_tiling {
  static constexpr int height = Height, width = strip_bytes / 2;
  static constexpr int consumers = height / 64;
  static constexpr int consumer_warps = 4 * consumers;
  static constexpr int threads = (1 + consumers) * ptx::warpgroup_size;

  static constexpr int groups = 4;
  static constexpr int group_bytes = group_rows * step_bytes;
  static constexpr int panel_bytes = groups * group_bytes;
  static constexpr int left_bytes = consumers * panel_bytes;
  static constexpr int stage_bytes = left_bytes + width / 64 * panel_bytes;
  static constexpr int batch_bytes = groups * 2 * sizeof(group_batch);
  static constexpr int stages = (227 * 1024 - batch_bytes) / (stage_bytes + 16);
  static constexpr int batch_offset = stages * stage_bytes;
  static constexpr int barrier_offset = batch_offset + batch_bytes;
  static constexpr int shared_bytes = barrier_offset + stages * 16;
  static_assert(height % 64 == 0 && width % 64 == 0, "a panel has 64 channels");
  static_assert(groups * warp_size == ptx::warpgroup_size, "each producer warp fills one group of a stage");
  static_assert(stages >= 2, "one stage is filled while another is multiplied");
};

template <class Tiling, class T>
KERNELS_DEVICE void produce_groups(const weight_grad_problem<T>& problem, const grad_piece& piece, int steps,
                                   stage_ring<Tiling> ring, group_batch* batches) {
  using grads = grad_chunk<T, Tiling::height, group_rows, true>;
  const input_run run = lane_run(problem, piece);
  const auto input = input_chunk<true>(problem, run, Tiling::panel_bytes, warp_index() * group_rows);
  const grads d_output(problem, Tiling::panel_bytes, warp_index() * group_rows);
  const bool is_stored = grads::channel() < problem.rows_in_use();  // else any values will do
  each_batched_group(problem, piece, run.band, piece.turn * Tiling::groups + warp_index(), piece.turns * Tiling::groups,
                     steps, batches, [&](const batched_group& group) {
                       const auto outputs = load_aligned<grads::own_rows>(group.outputs + grads::first_row());
                       const auto inputs = load_aligned<group_rows>(group.inputs);
                       ring.empty().wait(ring.parity ^ 1);
                       if (is_stored) d_output.copy(ring.left(), outputs, group.has_outputs);
                       input.copy(ring.right(), inputs, group.has_inputs);
                       ring.full().arrive_after_copies();
                       ring.advance();
                     });
}

template <class Tiling, class T>
KERNELS_DEVICE void consume_groups(const weight_grad_problem<T>& problem, int steps, stage_ring<Tiling> ring) {
  constexpr int count = Tiling::width / 2;
  constexpr int interval = rows_between_additions / (Tiling::groups * group_rows);
  const int warp = __shfl_sync(all_lanes, warp_index(), 0) - 4;
  float sums[1][count] = {};
  banked_sums<1, count> banked;
  const int first = first_burst(interval);
  const bool banks = steps > first;
#pragma unroll 1
  for (int burst = first;; burst = interval) {
    multiply_stages(ring, min(burst, steps), sums, [&] {
      const std::uint64_t d_output =
          ptx::transposed_operand(ring.left() + warp / 4 * Tiling::panel_bytes, Tiling::panel_bytes);
      const std::uint64_t inputs = ptx::transposed_operand(ring.right(), Tiling::panel_bytes);
      return [&sums, d_output, inputs] {
        ptx::wgmma_begin();
#pragma unroll
        for (int k = 0; k < Tiling::panel_bytes; k += Tiling::group_bytes) {
          ptx::wgmma_transposed<T>(sums[0], d_output + k / 16, inputs + k / 16);
        }
        ptx::wgmma_commit();
      };
    });
    steps -= burst;
    if (steps <= 0) break;
    banked.bank(sums);
  }
  if (banks) banked.add_to(sums);
  store_partial_fragments<Tiling::width>(problem.partial_tile(), warp * group_rows, 0, problem.rows_in_use(), sums[0]);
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
