// The weight gradient over halos, for at most 32 channels of 16 bits on either side, from sm_80 on.
//
// A block lasts for the whole call, and holds the whole gradient in registers: a warp has one tap. It visits the groups
// of each stage that use its tap, and reads both factors transposed. Three more warps fill the stages.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/host/with_constant.hpp>
#include <kernels/detail/ptx/mma.cuh>
#include <kernels/sparse_conv/detail/halo/fillers.cuh>
#include <kernels/sparse_conv/detail/weight_grad/problem.cuh>

namespace kernels::detail::sparse_conv {

struct halo_grad_problem {
  halo_layout halos;
  halo_source input, d_output;
  int region_bytes;
  float* partial_sums;  ///< [bands, blocks, outs, ins]
};

template <class T, int Outs, int Ins>
struct halo_grad_sums {
  float sums[Outs / 16][Ins / 2] = {};

  /// The addresses are this lane's. Bit g of `groups` is for group g of the quarter.
  KERNELS_DEVICE void add_quarter(std::uint32_t slots, std::uint32_t list, std::uint32_t grads, std::uint32_t groups) {
    std::uint32_t offsets[4];
    ptx::load_shared(offsets, list);
#pragma unroll
    for (int group = 0; group < 4; ++group) {
      if ((groups >> group & 1U) == 0) continue;
      const std::uint32_t offset = (offsets[group] >> (lane_index() & 8) * 2 & 0xffffU) ^ (lane_index() & 16);
      std::uint32_t inputs[Ins / 16][4], d_output[Outs / 16][4];
#pragma unroll
      for (int i = 0; i < Ins / 16; ++i) ptx::load_matrices_transposed(inputs[i], slots + (offset ^ 32 * i));
#pragma unroll
      for (int o = 0; o < Outs / 16; ++o) {
        ptx::load_matrices_transposed(d_output[o], (grads ^ 32 * o) + group * group_rows * slot_bytes);
#pragma unroll
        for (int c = 0; c < Ins / 8; ++c)
          ptx::mma<T>(sums[o] + 4 * c, d_output[o], inputs[c / 2][c % 2 * 2], inputs[c / 2][c % 2 * 2 + 1]);
      }
    }
  }

  /// Returns how many rows it has added.
  KERNELS_DEVICE int add(const halo_stage& stage, int tap) {
    const int lane = lane_index();
    const std::uint32_t groups =
        __ballot_sync(all_lanes, lane < patch_groups && (stage.taps.of_groups[lane] >> tap & 1U) != 0);
    const quarter_lists own = stage.taps.quarters[lane % 4];
    const std::uint32_t lists = stage.at.lists + (own.first + __popc(own.taps & ((1U << tap) - 1))) * list_bytes;
    const std::uint32_t slots = of_whole_warp(stage.at.slots);
    std::uint32_t grads = stage.at.tail() + (slot_offset(lane / 16 * 8 + lane % 8) ^ lane / 8 % 2 * vector_bytes);
#pragma unroll 1
    for (int quarter = 0; groups >> 4 * quarter != 0; ++quarter, grads += quarter_rows * slot_bytes) {
      const std::uint32_t list = __shfl_sync(all_lanes, lists, quarter) + lane % 8 * vector_bytes;
      if ((groups >> 4 * quarter & 0xfU) != 0) add_quarter(slots, list, grads, groups >> 4 * quarter);
    }
    return __popc(groups) * group_rows;
  }

  /// Moves the sums to a matrix of [Outs, Ins], or with `add` adds them to it, and starts again from zero.
  KERNELS_DEVICE void move_to(float* matrix, bool add) {
#pragma unroll
    for (int o = 0; o < Outs / 16; ++o) {
      store_partial_fragments<Ins>(matrix, 16 * o, 0, Outs, sums[o], add);
#pragma unroll
      for (float& sum : sums[o]) sum = 0;
    }
  }
};

template <class T, int Outs, int Ins>
static __global__ void __launch_bounds__(halo_fillers + most_halo_taps * warp_size, 1)
    weight_grad_halo([[maybe_unused]] const __grid_constant__ halo_grad_problem problem) {
#if KERNELS_ARCH >= 800
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  halo_ring ring = {*reinterpret_cast<stage_control*>(swizzled_memory)};
  if (thread_index() == 0) ring.init(problem.halos.taps);
  __syncthreads();
  await_previous_kernel();
  const int patches = ceil_div(*problem.halos.used_rows, patch_rows);
  const int band = static_cast<int>(of_whole_warp(warp_index())) - halo_fillers / warp_size;
  if (band < 0) {
    const part_outline first = problem.halos.order[block_index()];
    if (block_index() >= patches) return;
    return fill_halo_stages<true, false>(thread_index(), ring, swizzled_memory + stage_control_bytes,
                                         problem.region_bytes, problem.halos, patches, first, problem.input,
                                         problem.d_output);
  }

  const int tap = grad_columns{problem.halos.taps}.tap_in(band);
  halo_grad_sums<T, Outs, Ins> sums;
  bool more = block_index() < patches;
  for (bool stored = false; more || !stored; stored = true) {
    for (int summed = 0; more && summed + patch_rows <= rows_between_additions; ring.hand_back()) {
      const halo_stage& stage = ring.await();
      summed += sums.add(stage, tap);
      more = of_whole_warp(stage.at.ends_block) == 0;
    }
    float* matrix = problem.partial_sums + (std::int64_t{band} * block_count() + block_index()) * Outs * Ins;
    asm volatile("" : "+l"(matrix));  // keeps its addresses out of the registers until now
    sums.move_to(matrix, stored);
  }
#endif
}

template <class T>
static void launch_halo_weight_grad(launcher& launch, const weight_grad_config& config, halo_grad_problem problem) {
  problem.region_bytes = config.shared_bytes - stage_control_bytes - request_bytes(true);
  with_constant<narrow_widths>(config.height, [&](auto outs) {
    with_constant<narrow_widths>(config.width, [&](auto ins) {
      launch(weight_grad_halo<T, decltype(outs)::value, decltype(ins)::value>,
             {config.pieces / config.strips, halo_fillers + config.strips * warp_size, config.shared_bytes}, problem);
    });
  });
}

}  // namespace kernels::detail::sparse_conv
