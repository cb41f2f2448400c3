// The depthwise convolution over halos, for 16 bits, from sm_80 on. It also gives a symmetric map's input gradient.
//
// A block lasts for the whole call, and keeps to one slice of 32 channels, whose weights stay in its shared memory.
// Three warps fill the stages. Each of the others takes 32 rows of a patch, and a lane 8 channels of four of those.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/sparse_conv/detail/depthwise/forward.cuh>
#include <kernels/sparse_conv/detail/halo/fillers.cuh>

namespace kernels::detail::sparse_conv {

template <class T>
struct depthwise_halo_problem {
  halo_layout halos;
  halo_source input;
  const T *weight, *bias;  ///< [channels, taps], and optional
  bool mirror;             ///< reverses the taps
  int region_bytes;
};

/// A lane's four rows, which are 8 apart.
template <class T>
struct depthwise_halo_sums {
  run_values<T> sums[4];

  /// `group` is the first of the warp's two. `weights` is the address of the lane's run of the first tap.
  KERNELS_DEVICE void add(const halo_stage& stage, int group, std::uint32_t weights) {
    const std::uint32_t slots = of_whole_warp(stage.at.slots), lists = stage.first_list(group);
    const std::uint32_t listed = of_whole_warp(stage.taps.quarters[group / 4].taps);
    const std::uint32_t own = lane_index() % 4 * vector_bytes;
#pragma unroll 1
    for (std::uint32_t taps = of_whole_warp(stage.taps.of_groups[group] | stage.taps.of_groups[group + 1]);
         taps != 0;) {
      const int tap = take_lowest(taps);
      std::uint32_t offsets[2];
      run_of<T> factors, runs[4];
      ptx::load_shared(offsets, lists + __popc(listed & ((1U << tap) - 1)) * list_bytes);
      ptx::load_shared(factors.word, weights + tap * slot_bytes);
#pragma unroll
      for (int r = 0; r < 4; ++r)
        ptx::load_shared(runs[r].word, slots + ((offsets[r / 2] >> r % 2 * 16 & 0xffffU) ^ own));
#pragma unroll
      for (int i = 0; i < 4 * vector_elements<T>; ++i) {
        const int r = i / vector_elements<T>, c = i % vector_elements<T>;
        sums[r][0][c] += to_compute(runs[r].get(c)) * to_compute(factors.get(c));
      }
    }
  }
};

template <class T>
KERNELS_DEVICE void filter_halos(const depthwise_halo_problem<T>& problem, const depthwise_epilogue<T>& epilogue,
                                 halo_ring ring, int channel, std::uint32_t weights) {
  const bool exists = channel < problem.input.channels;
  run_of<T> bias = {};
  if (exists && problem.bias != nullptr)
    bias = load_channels<vector_elements<T>>(problem.bias, channel, problem.input.channels);

  // A patch's last rows have the most taps, so the warps take them in turn.
  int group = 2 * (static_cast<int>(of_whole_warp(warp_index())) - halo_fillers / warp_size);
  for (bool more = true; more; group = (group + 6) % patch_groups) {
    depthwise_halo_sums<T> own;
#pragma unroll
    for (auto& row : own.sums) unpack<T>(bias, row);
    const halo_stage* stage = nullptr;
    for (;; ring.hand_back()) {
      stage = &ring.await();
      own.add(*stage, group, weights);
      if (of_whole_warp(stage->at.ends_patch) != 0) break;
    }
    const auto* outputs = static_cast<const std::int32_t*>(__cvta_shared_to_generic(stage->at.tail()));
    std::int32_t rows[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) rows[r] = outputs[group * group_rows + 8 * r + lane_index() / 4];
    more = of_whole_warp(stage->at.ends_block) == 0;
    ring.hand_back();
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      if (!exists || rows[r] < 0) continue;
      if (epilogue.has_steps) epilogue.apply(rows[r], channel, own.sums[r]);
      epilogue.output.template store<true>(rows[r], channel, round_pack<T>(own.sums[r][0]));
    }
  }
}

/// Its shared memory has the stages' barriers, the weights, and the fillers' requests and region.
template <class T>
static __global__ void __launch_bounds__(depthwise_halo_block.threads, depthwise_halo_block.most_resident)
    depthwise_halo([[maybe_unused]] const __grid_constant__ depthwise_halo_problem<T> problem,
                   [[maybe_unused]] const __grid_constant__ depthwise_epilogue<T> epilogue) {
#if KERNELS_ARCH >= 800
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  const halo_ring ring = {*reinterpret_cast<stage_control*>(swizzled_memory)};
  T* weights = reinterpret_cast<T*>(swizzled_memory + stage_control_bytes);
  const int first_channel = static_cast<int>(blockIdx.y) * slot_channels, taps = problem.halos.taps;
  const int channels = min(problem.input.channels - first_channel, slot_channels);
  if (thread_index() == 0) ring.init(patch_groups / 2);
  __syncthreads();
  await_previous_kernel();
  const part_outline first = problem.halos.order[block_index()];
  const int patches = ceil_div(*problem.halos.used_rows, patch_rows);
  if (block_index() >= patches) return;

  if (thread_index() < halo_fillers) {
    const halo_source slice = {static_cast<const T*>(problem.input.data) + first_channel, problem.input.pitch,
                               problem.input.rows, channels};
    return fill_halo_stages<false, false>(thread_index(), ring, swizzled_memory + depthwise_halo_head_bytes,
                                          problem.region_bytes, problem.halos, patches, first, slice, {});
  }
  constexpr int readers = depthwise_halo_block.threads - halo_fillers;
  for (int i = thread_index() - halo_fillers; i < channels * taps; i += readers) {
    const int tap = problem.mirror ? taps - 1 - i % taps : i % taps;
    weights[tap * slot_channels + i / taps] = problem.weight[first_channel * taps + i];
  }
  asm volatile("bar.sync 1, %0;" : : "n"(readers) : "memory");
  const int run = lane_index() % 4 * vector_elements<T>;
  filter_halos(problem, epilogue, ring, first_channel + run, ptx::shared_address(weights + run));
#endif
}

template <class T>
static void launch_depthwise_halo(launcher& launch, depthwise_halo_problem<T> problem,
                                  const depthwise_epilogue<T>& epilogue) {
  const depthwise_halo_grid grid(problem.halos.patches, problem.input.channels, launch.device());
  problem.region_bytes = grid.shared_bytes - depthwise_halo_head_bytes - request_bytes(false);
  launch(depthwise_halo<T>,
         {.blocks = grid.blocks,
          .threads = depthwise_halo_block.threads,
          .shared_bytes = grid.shared_bytes,
          .block_rows = grid.slices},
         problem, epilogue);
}

}  // namespace kernels::detail::sparse_conv
