// The convolution over halos, for 16-bit and int8 layers of up to 96 outputs, from sm_80 on.
//
// A block lasts for the whole call, and keeps a patch's sums in registers. Three of its warps fill stages with halos,
// and one with weights. The others gather from a stage into registers, tap by tap, and multiply: with wgmma, 64 rows to
// a warpgroup, or with mma.sync, 32 rows to a warp. Each skips the taps that its rows lack.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/ptx/mma.cuh>
#include <kernels/detail/ptx/wgmma.cuh>
#include <kernels/sparse_conv/detail/forward/fragments.cuh>
#include <kernels/sparse_conv/detail/halo/fillers.cuh>
#include <kernels/sparse_conv/detail/halo/weights.cuh>

namespace kernels::detail::sparse_conv {

template <int Columns, bool Wgmma>
struct halo_tiling {
  static constexpr int columns = Columns;
  static constexpr bool wgmma = Wgmma;
  static constexpr int consumer_warps = halo_consumer_warps(Wgmma);
  static constexpr int groups = patch_groups / consumer_warps;  ///< of a warp
  static constexpr int threads = (consumer_warps + 1) * warp_size + halo_fillers;
  static constexpr int tap_bytes = Columns * slot_bytes;
  static_assert(tap_bytes % 512 == 0, "the swizzle repeats every 512 bytes, so each tap must start there");
  static_assert(halo_fillers + warp_size == ptx::warpgroup_size, "the producers give up registers as one warpgroup");
};

struct halo_problem {
  halo_layout halos;
  halo_source input;
  const void* weights;  ///< from arrange_halo_weights
  halo_memory memory;
  const std::int32_t* veto;  ///< optional: unless it is 0, the kernel does nothing
};

/// Walks along a quarter's lists, for `Groups` groups of a warp. `Depths` is 2 for whole slots and 1 for halves. It
/// holds the rows of one tap, and the offsets of the next.
template <int Groups, int Depths>
class row_gatherer {
 public:
  /// The left factors of a tap's instructions.
  using operands = std::uint32_t[Groups][Depths][4];

  KERNELS_DEVICE row_gatherer(const halo_stage& stage, int group) : slots_(of_whole_warp(stage.at.slots)) {
    list_ = stage.first_list(group);
    left_ = __popc(stage.taps.quarters[group / 4].taps);
    ptx::load_shared(offsets_, list_);
    advance();
  }

  /// Adding a zero that the compiler cannot see makes these registers of their own. ptxas merges plain copies with the
  /// rows, and would then load the next ones while wgmma still reads these.
  KERNELS_DEVICE void read(operands& factors) const {
#pragma unroll
    for (int i = 0; i < 4 * Groups * Depths; ++i) {
      const int group = i / (4 * Depths), depth = i / 4 % Depths, word = i % 4;
      factors[group][depth][word] = rows_[group][word % 2][2 * depth + word / 2] + slots_ % 2;
      if (word == 3) ptx::pin(factors[group][depth]);
    }
  }

  /// Past the last list, it reads the zeros, and offsets that are still in the stage.
  KERNELS_DEVICE void advance() {
    const std::uint32_t own = lane_index() % 4 * 8 * Depths;
#pragma unroll
    for (int group = 0; group < Groups; ++group) {
      const std::uint32_t offsets = left_ > 0 ? offsets_[group] : 0;
      ptx::load_shared(rows_[group][0], slots_ + ((offsets & 0xffffU) ^ own));
      ptx::load_shared(rows_[group][1], slots_ + (offsets >> 16U ^ own));
    }
    --left_;
    list_ += list_bytes;
    ptx::load_shared(offsets_, list_);
  }

 private:
  std::uint32_t slots_, list_ = 0;
  int left_ = 0;
  std::uint32_t offsets_[Groups] = {}, rows_[Groups][2][2 * Depths] = {};
};

/// Multiplies the rows of one tap with wgmma, and meanwhile gathers the next. `weights` counts 16 bytes.
template <class T, int Depths, int Count>
KERNELS_DEVICE void multiply_tap(row_gatherer<1, Depths>& rows, std::uint32_t weights, int /*columns*/,
                                 sum_of<T> (&sums)[1][Count]) {
  std::uint32_t left[1][Depths][4];
  rows.read(left);
  ptx::wgmma_begin();
#pragma unroll
  for (int depth = 0; depth < Depths; ++depth)
    ptx::wgmma<T>(sums[0], left[0][depth], ptx::half_line_operand(0) | (weights + 2 * depth));
  ptx::wgmma_commit();
  rows.advance();
  ptx::wgmma_wait<0>();  // before any branch, across which ptxas may give away the registers of `left`
}

/// The same with mma.sync, for the first `columns`.
template <class T, int Depths, int Count>
KERNELS_DEVICE void multiply_tap(row_gatherer<2, Depths>& rows, std::uint32_t weights, int columns,
                                 sum_of<T> (&sums)[2][Count]) {
  constexpr int squares = Count / 8;  // of 16 columns
  const int lane = lane_index();
  const std::uint32_t own = weights * vector_bytes + (slot_offset(lane / 16 * 8 + lane % 8) ^ lane / 8 % 2 * 16);
  std::uint32_t left[2][Depths][4], right[squares][Depths][4];
#pragma unroll
  for (int i = 0; i < squares * Depths; ++i) {
    const int square = i / Depths, depth = i % Depths;
    if (square == 0 || 16 * square < columns)
      ptx::load_matrices(right[square][depth], (own ^ 32 * depth) + 16 * square * slot_bytes);
  }
  rows.read(left);
  rows.advance();
#pragma unroll
  for (int square = 0; square < squares; ++square) {
    if (square > 0 && 16 * square >= columns) break;
#pragma unroll
    for (int i = 0; i < 4 * Depths; ++i) {
      const int depth = i / 4, group = i / 2 % 2, half = i % 2;
      ptx::mma<T>(sums[group] + 8 * square + 4 * half, left[group][depth], right[square][depth][2 * half],
                  right[square][depth][2 * half + 1]);
    }
  }
}

/// Adds a stage to the sums of a warp, whose rows start at `group`. `first_tap` is the slice's among all the weights.
template <class T, int Depths, class Tiling>
KERNELS_DEVICE void multiply_stage(const halo_stage& stage, weight_ring<Tiling>& weights, int group, int first_tap,
                                   int columns, sum_of<T> (&sums)[Tiling::groups][Tiling::columns / 2]) {
  constexpr int tap_size = Tiling::tap_bytes / vector_bytes;
  const std::uint32_t base = of_whole_warp(weights.base % ptx::shared_window / vector_bytes);
  const std::uint32_t own = of_whole_warp(stage.taps.quarters[group / 4].taps);
  row_gatherer<Tiling::groups, Depths> rows(stage, group);
  // Bit i of `taps` is for the i-th weights in shared memory, from `first` on.
  const auto multiply = [&](std::uint32_t taps, int first) {
#pragma unroll 1
    while (taps != 0) multiply_tap<T>(rows, base + (first + take_lowest(taps)) * tap_size, columns, sums);
  };
  if (!weights.streams()) return multiply(own, first_tap);

  // The stages of weights have only the part's taps.
  const std::uint32_t all = of_whole_warp(stage.at.taps);
  std::uint32_t listed =
      __reduce_or_sync(all_lanes, (own >> lane_index() & 1U) << __popc(all & ((1U << lane_index()) - 1)));
#pragma unroll 1
  for (int left = __popc(all); left > 0; left -= weights.stage_taps, listed >>= weights.stage_taps, weights.advance()) {
    weights.full().wait(weights.parity);
    multiply(listed & ((1U << weights.stage_taps) - 1), weights.first_tap());
    if (lane_index() < weights.lanes) weights.empty().arrive();
  }
}

template <class Tiling, class T, class Functor>
KERNELS_DEVICE void consume_halos(const halo_problem& problem, const conv_output<T, Functor>& output, bool has_patches,
                                  halo_ring ring, weight_ring<Tiling> weights, channel_terms<Tiling::columns>& terms) {
  constexpr int all_sums = Tiling::columns / 2;
  const int warp = static_cast<int>(of_whole_warp(warp_index())) - 4;
  if (warp == 0) terms.load(output, 0);
  if constexpr (takes_sums<Functor>) output.functor.begin();
  asm volatile("bar.sync 1, %0;" : : "n"(Tiling::consumer_warps * warp_size) : "memory");
  if (!weights.streams() && has_patches) weights.full().wait(0);

  // A patch's last rows have the most taps, so the warps take them in turn.
  for (int group = warp * Tiling::groups; has_patches; group = (group + (Tiling::wgmma ? 4 : 6)) % patch_groups) {
    sum_of<T> sums[Tiling::groups][all_sums] = {};
    if constexpr (Tiling::wgmma) ptx::pin(sums[0]);
    const halo_stage* stage = nullptr;
    for (int slice = 0;; ring.hand_back()) {
      stage = &ring.await();
      const int left = problem.input.channels - slice * slot_channels;
      if (left > half_slot_channels) {
        multiply_stage<T, 2>(*stage, weights, group, slice * problem.halos.taps, output.channels, sums);
      } else {
        multiply_stage<T, 1>(*stage, weights, group, slice * problem.halos.taps, output.channels, sums);
      }
      if (of_whole_warp(stage->at.ends_patch) != 0) break;
      slice = left > slot_channels ? slice + 1 : 0;
    }
    if constexpr (Tiling::wgmma) ptx::pin(sums[0]);
    const fragment_place<Tiling::groups> place(
        static_cast<const std::int32_t*>(__cvta_shared_to_generic(stage->at.tail())), group * group_rows, group_rows,
        0);
    has_patches = of_whole_warp(stage->at.ends_block) == 0;
    ring.hand_back();
    finish_fragments<all_sums>(output, work_item{}, place, terms, sums);
  }
  if constexpr (takes_sums<Functor>) output.functor.template end<T>(output.channels);
}

/// It follows arrange_halo_weights, which has found all earlier work done. So the halos need not wait for that kernel.
template <class Tiling, class T, class Functor>
static __global__ void __launch_bounds__(Tiling::threads, 1)
    conv_halo([[maybe_unused]] const __grid_constant__ halo_problem problem,
              [[maybe_unused]] const __grid_constant__ conv_output<T, Functor> output) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  constexpr bool has_instructions = true;
#else
  constexpr bool has_instructions = KERNELS_ARCH >= 800 && !Tiling::wgmma;
#endif
  if constexpr (has_instructions) {
    extern __shared__ __align__(1024) std::byte swizzled_memory[];
    const halo_memory& memory = problem.memory;
    std::byte* control = swizzled_memory + memory.control_offset();
    const halo_ring ring = {*reinterpret_cast<stage_control*>(control)};
    const weight_ring<Tiling> weights = {*reinterpret_cast<weight_control*>(control + stage_control_bytes),
                                         ptx::shared_address(swizzled_memory), memory.weight_stages, memory.stage_taps};
    const part_outline first = problem.halos.order[block_index()];
    const bool vetoed = problem.veto != nullptr && *problem.veto > 0;
    const int patches = vetoed ? 0 : ceil_div(*problem.halos.used_rows, patch_rows);
    if (thread_index() == 0) {
      ring.init(Tiling::consumer_warps + (weights.streams() ? 1 : 0));
      weights.init();
      if constexpr (Tiling::wgmma) ptx::fence_async_proxy();
    }
    __syncthreads();

    if (thread_index() < ptx::warpgroup_size) {
      if constexpr (Tiling::wgmma) ptx::release_registers<64>();
      if (block_index() >= patches) return;
      if (thread_index() < halo_fillers) {
        fill_halo_stages<false, Tiling::wgmma>(thread_index(), ring, swizzled_memory + memory.weight_bytes,
                                               memory.region_bytes, problem.halos, patches, first, problem.input, {});
      } else {
        await_previous_kernel();
        fill_weight_stages(weights, ring, static_cast<const char*>(problem.weights),
                           ceil_div(problem.input.channels, slot_channels), problem.halos.taps);
      }
    } else {
      if constexpr (Tiling::wgmma) ptx::acquire_registers<104>();
      await_previous_kernel();
      consume_halos(problem, output, block_index() < patches, ring, weights,
                    *reinterpret_cast<channel_terms<Tiling::columns>*>(swizzled_memory + memory.terms_offset()));
    }
  }
}

}  // namespace kernels::detail::sparse_conv
