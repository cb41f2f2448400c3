// The convolution on Hopper: an output-stationary implicit GEMM in persistent blocks.
//
// A producer warpgroup fills a ring of stages, each with 128 bytes of every row of the tile, gathered by cp.async,
// and the matching weights, loaded by TMA. Consumer warpgroups multiply the stages with wgmma.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/detail/launch.cuh>
#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/detail/ptx/mbarrier.cuh>
#include <kernels/detail/ptx/tensor_copy.cuh>
#include <kernels/detail/ptx/wgmma.cuh>
#include <kernels/sparse_conv/epilogue.cuh>

namespace kernels::detail {

template <int Columns, int Resident = wgmma_blocks_per_multiprocessor(Columns), int Consumers = (Resident == 1 ? 2 : 1)>
struct wgmma_tiling {
  static constexpr int columns = Columns;
  static constexpr int resident = Resident;
  static constexpr int consumers = Consumers;
  static constexpr int consumer_warps = 4 * consumers;
  static constexpr int row_blocks = 2 / consumers;  ///< of 64 rows, per consumer
  static constexpr int threads = (1 + consumers) * ptx::warpgroup_size;

  static constexpr int input_bytes = tile_rows * step_bytes;
  static constexpr int weight_bytes = columns * step_bytes;
  static constexpr int stage_bytes = input_bytes + weight_bytes;
  static constexpr int staging_bytes = consumer_warps * fragment_staging_bytes;
  // A multiprocessor has 228 KB, of which each block loses 1 KB.
  static constexpr int stages = (228 * 1024 / resident - 1024 - staging_bytes) / (stage_bytes + 16);
  static constexpr int shared_bytes = stages * (stage_bytes + 16) + staging_bytes;

  // Where an even share of the registers cannot hold the sums and the epilogue, the producer gives up some of its own.
  static constexpr int even_registers = 65536 / (threads * resident) / 8 * 8;
  static constexpr bool trades_registers = row_blocks * columns / 2 + 48 > even_registers;
  static constexpr int producer_registers = 72;
  static constexpr int consumer_registers = (even_registers * (1 + consumers) - producer_registers) / consumers / 8 * 8;
};

/// One side's place in the ring of stages. Both sides step through it alike, across work items.
template <class Tiling>
struct stage_ring {
  std::uint32_t base;
  std::uint32_t stage = 0, parity = 0;

  KERNELS_DEVICE std::uint32_t inputs() const { return base + stage * Tiling::stage_bytes; }
  KERNELS_DEVICE std::uint32_t weights() const { return inputs() + Tiling::input_bytes; }
  KERNELS_DEVICE ptx::mbarrier full() const {
    return {base + Tiling::stages * Tiling::stage_bytes + Tiling::staging_bytes + stage * 2 * ptx::mbarrier::bytes};
  }
  KERNELS_DEVICE ptx::mbarrier empty() const { return {full().address + ptx::mbarrier::bytes}; }
  KERNELS_DEVICE void advance() {
    if (++stage == Tiling::stages) {
      stage = 0;
      parity ^= 1;
    }
  }
};

/// A block's items. They are dealt out back and forth, which evens out a schedule that is sorted by weight.
struct work_queue {
  int round = 0;
  keyed_index ahead;

  KERNELS_DEVICE explicit work_queue(const work_list& list) : ahead(list.fetch(item())) {}
  KERNELS_DEVICE int item() const {
    return round * block_count() + (round % 2 == 0 ? block_index() : block_count() - 1 - block_index());
  }
  KERNELS_DEVICE bool pop(const work_list& list, work_item& work) {
    if (item() >= list.items) return false;
    work = list.decode(item(), ahead);
    ++round;
    ahead = list.fetch(item());
    return true;
  }
};

/// The next taps of an item: each producer thread has the input rows of its own slot, and lane i has tap i.
/// A step is shorter than a read from device memory, so they are read a whole batch ahead.
struct tap_batch {
  static constexpr int size = 8;
  std::int32_t rows[size];
  std::int32_t entry;

  KERNELS_DEVICE void load(const plan_layout& plan, const work_item& work) {
    const int count = work.last - work.first;
    const std::int32_t* source = plan.inputs_of(work.tile, work.first) + thread_index();
#pragma unroll
    for (int i = 0; i < size; ++i) rows[i] = i < count ? source[i * tile_rows] : no_neighbor;
    entry = lane_index() < min(count, size) ? plan.taps_of(work.tile)[work.first + lane_index()] : 0;
  }

  KERNELS_DEVICE std::int32_t pop_row() {
    const std::int32_t row = rows[0];
#pragma unroll
    for (int i = 1; i < size; ++i) rows[i - 1] = rows[i];
    return row;
  }
};

/// Fills the stages of one tap. Eight lanes copy a row, so a warp covers its 32 slots in eight passes.
template <class Tiling, class T>
KERNELS_DEVICE void produce_tap(const conv_problem<T>& problem, const CUtensorMap& weights, stage_ring<Tiling>& ring,
                                std::int32_t own_row, int tap, int column) {
  const int chunk = lane_index() % 8;
  const int first_lane = lane_index() / 8;
  const auto pitch = static_cast<std::uint32_t>(problem.input_stride) * static_cast<std::uint32_t>(sizeof(T));
  std::uint32_t rows[8];
#pragma unroll
  for (int i = 0; i < 8; ++i) rows[i] = static_cast<std::uint32_t>(__shfl_sync(all_lanes, own_row, first_lane + 4 * i));

#pragma unroll 1
  for (int channel = 0; channel < problem.in_channels; channel += step_bytes / static_cast<int>(sizeof(T))) {
    const int own_channel = channel + chunk * vector_elements<T>;
    const auto* source = reinterpret_cast<const char*>(problem.input + own_channel);
    const auto row_limit = static_cast<std::uint32_t>(own_channel < problem.in_channels ? problem.in_rows : 0);
    ring.empty().wait(ring.parity ^ 1);
    if (thread_index() == 0) {
      ring.full().arrive_expecting(Tiling::weight_bytes);
      ptx::load_box(ring.weights(), weights, channel, tap, column, ring.full());
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int slot = warp_index() * warp_size + first_lane + 4 * i;
      const int offset = slot * step_bytes + (chunk ^ (first_lane + i % 2 * 4)) * vector_bytes;
      ptx::copy_or_zero(ring.inputs() + offset, source + std::uint64_t{rows[i]} * pitch, rows[i] < row_limit);
    }
    ring.full().arrive_after_copies();
    ring.advance();
  }
}

template <class Tiling, class T>
KERNELS_DEVICE void produce(const conv_problem<T>& problem, const CUtensorMap& weights, stage_ring<Tiling> ring) {
  work_queue queue(problem.work);
  work_item work;
  bool more = queue.pop(problem.work, work);
  tap_batch next;
  next.load(problem.plan, work);
  while (more) {
    tap_batch batch = next;
    const int count = min(work.last - work.first, tap_batch::size);
    const int column = work.column;
    work.first += count;
    if (work.first == work.last) more = queue.pop(problem.work, work);
    next.load(problem.plan, work);
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      produce_tap(problem, weights, ring, batch.pop_row(), tap_of(__shfl_sync(all_lanes, batch.entry, i)), column);
    }
  }
  ptx::commit_copies();
  ptx::wait_copies<0>();
}

template <class Tiling, class T, class Output>
KERNELS_DEVICE void consume(const conv_problem<T>& problem, const Output& output, stage_ring<Tiling> ring,
                            float* staging) {
  const int warp = __shfl_sync(all_lanes, warp_index(), 0) - 4;
  const int first_block = warp / 4;
  const int first_slot = warp * group_rows;
  const int steps_per_tap = ceil_div(problem.in_channels * static_cast<int>(sizeof(T)), step_bytes);
  work_queue queue(problem.work);
  for (work_item work; queue.pop(problem.work, work);) {
    fragment_rows rows[Tiling::row_blocks];
    float sums[Tiling::row_blocks][Tiling::columns / 2] = {};
#pragma unroll
    for (int block = 0; block < Tiling::row_blocks; ++block) {
      rows[block].load(problem.plan, work.tile, first_slot + block * 64);
      ptx::pin(sums[block]);
    }

    // One step's products stay in flight while the next is issued; a stage is handed back a step late.
    ptx::mbarrier in_flight{0};
    const auto hand_back = [&] {
      if (in_flight.address != 0 && lane_index() == 0) in_flight.arrive();
    };
#pragma unroll 1
    for (int steps = (work.last - work.first) * steps_per_tap; steps > 0; --steps) {
      const std::uint64_t inputs = ptx::swizzled_operand(ring.inputs() + first_block * 64 * step_bytes);
      const std::uint64_t weights = ptx::swizzled_operand(ring.weights());
      ring.full().wait(ring.parity);
      ptx::fence_async_proxy();
      ptx::wgmma_begin();
#pragma unroll
      for (int k = 0; k < step_bytes; k += 32) {
#pragma unroll
        for (int block = 0; block < Tiling::row_blocks; ++block) {
          ptx::wgmma<T>(sums[block], inputs + (block * 64 * step_bytes + k) / 16, weights + k / 16);
        }
      }
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();
      hand_back();
      in_flight = ring.empty();
      ring.advance();
    }
    ptx::wgmma_wait<0>();
    hand_back();
#pragma unroll
    for (int block = 0; block < Tiling::row_blocks; ++block) ptx::pin(sums[block]);
    emit_fragments(output, work, rows, first_slot, 64, work.column, sums, staging + warp * fragment_staging_bytes / 4);
  }
}

template <class Tiling, class T, class Functor>
static __global__ void __launch_bounds__(Tiling::threads, Tiling::resident)
    conv_wgmma([[maybe_unused]] const __grid_constant__ conv_problem<T> problem,
               [[maybe_unused]] const __grid_constant__ conv_output<T, Functor> output,
               [[maybe_unused]] const __grid_constant__ CUtensorMap weights) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  const stage_ring<Tiling> ring = {ptx::shared_address(swizzled_memory)};
  if (thread_index() < Tiling::stages) {
    const stage_ring<Tiling> own = {ring.base, threadIdx.x};
    own.full().init(ptx::warpgroup_size + 1);
    own.empty().init(Tiling::consumer_warps);
    ptx::fence_async_proxy();
  }
  __syncthreads();
  await_previous_kernel();

  if (thread_index() < ptx::warpgroup_size) {
    if constexpr (Tiling::trades_registers) ptx::release_registers<Tiling::producer_registers>();
    produce(problem, weights, ring);
  } else {
    if constexpr (Tiling::trades_registers) ptx::acquire_registers<Tiling::consumer_registers>();
    consume(problem, output, ring, reinterpret_cast<float*>(swizzled_memory + Tiling::stages * Tiling::stage_bytes));
  }
#endif
}

template <class Tiling, class T, class Functor>
static void launch_wgmma(launcher& launch, const conv_problem<T>& problem, const conv_output<T, Functor>& output) {
  const auto size = [](int value) { return static_cast<cuuint64_t>(value); };
  CUtensorMap weights{};
  launch.record(ptx::describe_tensor(weights, problem.weight,
                                     {size(problem.in_channels), size(problem.plan.taps), size(problem.out_channels)},
                                     {step_bytes / sizeof(T), 1, Tiling::columns}));
  const int blocks = std::min(problem.work.items, launch.device().multiprocessors * Tiling::resident);
  launch(conv_wgmma<Tiling, T, Functor>, {blocks, Tiling::threads, Tiling::shared_bytes}, problem, output, weights);
}

}  // namespace kernels::detail
