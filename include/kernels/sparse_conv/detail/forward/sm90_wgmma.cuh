// The convolution on Hopper. Persistent blocks each keep a tile's sums in registers, and gather its inputs tap by tap.
//
// A producer warpgroup fills a ring of stages, each with 128 bytes of every row of the tile, gathered by cp.async,
// and the matching weights, loaded by TMA. Consumer warpgroups multiply the stages with wgmma.
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>
#include <kernels/detail/ptx/async_copy.cuh>
#include <kernels/detail/ptx/mma.cuh>
#include <kernels/detail/ptx/tensor_copy.cuh>
#include <kernels/sparse_conv/detail/forward/fragments.cuh>
#include <kernels/sparse_conv/detail/wgmma_sums.cuh>

namespace kernels::detail::sparse_conv {

/// The next taps of an item, and their input rows for the 32 tile rows of one producer warp. A step is shorter than a
/// read from device memory, so they are requested a whole batch ahead. They go to shared memory, because a
/// wait for one load into a register would also wait for the later ones.
struct alignas(16) tap_batch {
  static constexpr int size = 8;
  std::int32_t rows[size][warp_size];
  std::int32_t entries[size];

  KERNELS_DEVICE void request(const plan_layout& plan, const work_item& work) {
    const int lane = lane_index();
    const int count = min(work.last - work.first, size);
    const std::int32_t* source = plan.inputs_of(work.tile, work.first) + warp_index() * warp_size + lane % 8 * 4;
#pragma unroll
    for (int pass = 0; pass < size / 4; ++pass) {
      const int i = pass * 4 + lane / 8;
      if (i < count) ptx::copy_or_zero(ptx::shared_address(&rows[i][lane % 8 * 4]), source + i * tile_rows, true);
    }
    if (lane < count)
      ptx::copy_or_zero<4>(ptx::shared_address(entries + lane), plan.taps_of(work.tile) + work.first + lane, true);
    ptx::commit_copies();
  }
};

/// A block has one producer warpgroup, and one consumer, or two where the sums do not fit the registers of one.
/// With `TwoParts`, the weights are those of split_weights, and a stage has both parts. `Banks` is for e4m3.
template <int Columns, bool TwoParts = false, bool Banks = false>
struct wgmma_tiling {
  static constexpr int columns = Columns;
  static constexpr int parts = TwoParts ? 2 : 1;
  static constexpr int threads = wgmma_block(columns, TwoParts, Banks).threads;
  static constexpr int resident = wgmma_block(columns, TwoParts, Banks).most_resident;
  static constexpr int consumers = threads / ptx::warpgroup_size - 1;
  static constexpr int consumer_warps = 4 * consumers;
  static constexpr int row_blocks = 2 / consumers;  ///< of 64 rows, per consumer

  static constexpr int left_bytes = tile_rows * step_bytes;  ///< the inputs
  static constexpr int weight_bytes = parts * columns * step_bytes;
  static constexpr int stage_bytes = left_bytes + weight_bytes;
  static constexpr int terms_bytes = consumer_warps * sizeof(channel_terms<columns>);
  static constexpr int batch_bytes = 4 * 2 * sizeof(tap_batch);
  // A multiprocessor of sm_90 has 228 KB, of which each block loses 1 KB.
  static constexpr int most_bytes = 228 * 1024 / resident - 1024;
  static constexpr int stages = (most_bytes - terms_bytes - batch_bytes) / (stage_bytes + 16);
  static constexpr int terms_offset = stages * stage_bytes;
  static constexpr int batch_offset = terms_offset + terms_bytes;
  static constexpr int barrier_offset = batch_offset + batch_bytes;
  static constexpr int shared_bytes = barrier_offset + stages * 16;

  // An even share of the registers cannot hold the widest sums, so the producer gives up some of its own.
  static constexpr int even_registers = 65536 / (threads * resident) / 8 * 8;
  static constexpr int producer_registers = 56;
  static constexpr int consumer_registers = even_registers + (even_registers - producer_registers) / consumers;
  static_assert(consumers * row_blocks * 64 == tile_rows, "the consumers' products of 64 rows must cover a tile");
  static_assert(tile_rows == ptx::warpgroup_size, "each producer warp lists the inputs of 32 rows");
  static_assert(columns % 8 == 0 && columns <= 256, "these are the widths that wgmma has");
  static_assert(stage_bytes % 1024 == 0, "the swizzle repeats every 1024 bytes, so each stage must start there");
  static_assert(stages >= 2, "one stage is filled while another is multiplied");
};

/// A block's items. They are dealt out back and forth, which evens out a tile order that is sorted by weight.
struct work_queue {
  int round = 0;
  keyed_index ahead;

  KERNELS_DEVICE explicit work_queue(const work_list& list) : ahead(list.fetch(item())) {}
  KERNELS_DEVICE int item() const {
    return round * block_count() + (round % 2 == 0 ? block_index() : block_count() - 1 - block_index());
  }
  KERNELS_DEVICE bool pop(const work_list& list, work_item& work) {
    if (ahead.index < 0) return false;
    work = list.decode(item(), ahead);
    ++round;
    ahead = list.fetch(item());
    return true;
  }
};

/// How TMA reads the weights. It is slow to fill a box with zeros, so the last columns have a box of their own. The
/// rest of their stage keeps old values, whose sums are never stored.
struct weight_boxes {
  CUtensorMap whole, last;
};

/// Fills the stages of one tap. Eight lanes copy a row, and a lane copies its chunk of eight rows.
template <class Tiling, class T>
KERNELS_DEVICE void produce_tap(const conv_problem<T>& problem, const weight_boxes& weights, stage_ring<Tiling>& ring,
                                const pack<std::int32_t, 8>& rows, int tap, int column) {
  const int chunk = lane_index() % 8;
  const auto own_offset = static_cast<std::uint32_t>(thread_index() / 8 * 8 * step_bytes + chunk * vector_bytes);
  const auto pitch = static_cast<std::uint32_t>(problem.input_stride) * static_cast<std::uint32_t>(sizeof(T));
  int channel = 0;
#pragma unroll 1
  do {
    const int own_channel = channel + chunk * vector_elements<T>;
    const auto* source = reinterpret_cast<const char*>(problem.input + own_channel);
    const auto row_limit = static_cast<std::uint32_t>(own_channel < problem.in_channels ? problem.in_rows : 0);
    ring.empty().wait(ring.parity ^ 1);
    if (thread_index() == 0) {
      const int columns = min(problem.out_channels - column, Tiling::columns);
      ring.full().arrive_expecting(Tiling::parts * columns * step_bytes);
#pragma unroll
      for (int part = 0; part < Tiling::parts; ++part) {
        ptx::load_box(ring.right() + part * Tiling::columns * step_bytes,
                      columns == Tiling::columns ? weights.whole : weights.last, channel, tap * Tiling::parts + part,
                      column, ring.full());
      }
    }
    if (is_float<T> || own_channel / 16 * 16 < problem.in_channels) {  // no product reads the other chunks
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const std::uint32_t swizzled = (ring.left() + own_offset) ^ (i * vector_bytes);
        ptx::copy_or_zero(swizzled + i * step_bytes, source + std::uint64_t{rows.word[i]} * pitch,
                          rows.word[i] < row_limit);
      }
    }
    ring.full().arrive_after_copies();
    ring.advance();
    channel += step_bytes / static_cast<int>(sizeof(T));
  } while (channel < problem.in_channels);
}

template <class Tiling, class T>
KERNELS_DEVICE void produce(const conv_problem<T>& problem, const weight_boxes& weights, stage_ring<Tiling> ring,
                            tap_batch* batches) {
  work_queue queue(problem.work);
  work_item work;
  bool more = queue.pop(problem.work, work);
  batches[0].request(problem.plan, work);
  for (int current = 0; more; current ^= 1) {
    // The batch was requested before the last batch's gathers, which may stay in flight.
    ptx::commit_copies();
    ptx::wait_copies<1>();
    __syncwarp();
    const int count = min(work.last - work.first, tap_batch::size);
    const int column = work.column;
    work.first += count;
    if (work.first == work.last) more = queue.pop(problem.work, work);
    batches[current ^ 1].request(problem.plan, work);
    const tap_batch& batch = batches[current];
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      produce_tap(problem, weights, ring, load_aligned<8>(batch.rows[i] + lane_index() / 8 * 8),
                  tap_of(batch.entries[i]), column);
    }
  }
  ptx::commit_copies();
  ptx::wait_copies<0>();
}

/// The steps of a TF32 layer. TMA has rounded the weights to TF32; the inputs pass through registers to be rounded.
/// Those are busy until their products end, so a step goes in halves: one is loaded while the other is multiplied.
template <class Tiling>
KERNELS_DEVICE void multiply_rounded_stages(stage_ring<Tiling>& ring, int steps, int first_row,
                                            float (&sums)[Tiling::row_blocks][Tiling::columns / 2]) {
  constexpr int blocks = Tiling::row_blocks;
  constexpr int products = step_bytes / 32 * blocks / 2;  // of a half
  held_stage<warp_size> held;
#pragma unroll
  for (auto& of_block : sums) ptx::pin(of_block);
#pragma unroll 1
  for (; steps > 0; --steps, ring.advance()) {
    const std::uint64_t weights = ptx::swizzled_operand(ring.right());
    ring.full().wait(ring.parity);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const auto chunk = [&](int i) { return (half * products + i) / blocks * 2; };
      std::uint32_t inputs[products][4];
#pragma unroll
      for (int i = 0; i < products; ++i) {
        const int offset = swizzled_offset(first_row + lane_index() % 16, chunk(i) + lane_index() / 16);
        ptx::load_matrices(inputs[i], ring.left() + offset + i % blocks * 64 * step_bytes);
        ptx::round_to_tf32(inputs[i]);
      }
      ptx::wgmma_begin();
#pragma unroll
      for (int i = 0; i < products; ++i) ptx::wgmma<float>(sums[i % blocks], inputs[i], weights + chunk(i));
      ptx::wgmma_commit();
      ptx::wgmma_wait<1>();
      if (half == 0) held.hand_back();
    }
    held = {ring.empty()};
  }
  ptx::wgmma_wait<0>();
  held.hand_back();
#pragma unroll
  for (auto& of_block : sums) ptx::pin(of_block);
}

/// Starts the products of a step's first `Depths` times 32 bytes.
template <int Depths, class T, int Blocks, int Count>
KERNELS_DEVICE void start_products(sum_of<T> (&sums)[Blocks][Count], std::uint64_t inputs, std::uint64_t weights) {
  ptx::wgmma_begin();
#pragma unroll
  for (int i = 0; i < Depths * Blocks; ++i) {
    const int chunk = i / Blocks * 2;
    const int block = i % Blocks;
    ptx::wgmma<T>(sums[block], inputs + block * 64 * step_bytes / 16 + chunk, weights + chunk);
  }
  ptx::wgmma_commit();
}

/// For elements of two bytes. A tap's last step leaves out the products that would be all padding. `left` counts the
/// channels that the present tap has yet to multiply.
template <class T, class Tiling>
KERNELS_DEVICE void multiply_in_place(stage_ring<Tiling>& ring, int steps, int channels, int& left, int first_block,
                                      sum_of<T> (&sums)[Tiling::row_blocks][Tiling::columns / 2]) {
  multiply_stages(ring, steps, sums, [&] {
    const std::uint64_t inputs = ptx::swizzled_operand(ring.left() + first_block * 64 * step_bytes);
    const std::uint64_t weights = ptx::swizzled_operand(ring.right());
    return [&sums, &left, channels, inputs, weights] {
      if (left > 48) {
        start_products<4, T>(sums, inputs, weights);
      } else if (left > 32) {
        start_products<3, T>(sums, inputs, weights);
      } else if (left > 16) {
        start_products<2, T>(sums, inputs, weights);
      } else {
        start_products<1, T>(sums, inputs, weights);
      }
      left = left > 64 ? left - 64 : channels;
    };
  });
}

template <class Tiling>
KERNELS_DEVICE void multiply_e4m3_stages(stage_ring<Tiling>& ring, int steps, int channels, int first_block,
                                         float (&sums)[Tiling::row_blocks][Tiling::columns / 2]) {
  banked_sums<Tiling::row_blocks, Tiling::columns / 2> banked;
  int left = channels;
#pragma unroll 1
  for (int burst = first_burst(e4m3_steps_between_banking);; burst = e4m3_steps_between_banking) {
    multiply_in_place<e4m3_pair>(ring, min(burst, steps), channels, left, first_block, sums);
    steps -= burst;
    if (steps <= 0) break;
    banked.bank(sums);
  }
  banked.add_to(sums);
}

template <class Tiling, class Sums>
KERNELS_DEVICE void multiply_two_part_stages(stage_ring<Tiling>& ring, int steps, int first_row, Sums& sums) {
  const std::uint32_t inputs = swizzled_offset(first_row + lane_index() % 16, lane_index() / 16);
  multiply_float_stages<4>(
      ring, steps, products_between_additions / 32, sums,
      [&](std::uint32_t (&floats)[4], int k) { ptx::load_matrices(floats, ring.left() + (inputs ^ (32 * k))); },
      [&](int part) { return ptx::swizzled_operand(ring.right() + part * Tiling::columns * step_bytes); });
}

template <class Tiling, class T, class Functor>
KERNELS_DEVICE void consume(const conv_problem<T>& problem, const conv_output<T, Functor>& output,
                            stage_ring<Tiling> ring, channel_terms<Tiling::columns>* warp_terms) {
  // Float's products take longer, so its epilogue counts for less. Sums are taken of 16 rows at a time.
  constexpr int unrolled_sums = takes_sums<Functor> ? Tiling::columns / 2 : is_float<T> ? 32 : 80;
  if constexpr (takes_sums<Functor>) output.functor.begin();
  const int warp = __shfl_sync(all_lanes, warp_index(), 0) - 4;
  channel_terms<Tiling::columns>& terms = warp_terms[warp];
  int terms_column = -1;
  work_queue queue(problem.work);
  for (work_item work; queue.pop(problem.work, work);) {
    const fragment_place<Tiling::row_blocks> place(problem.plan.outputs_of(work.tile), warp * group_rows, 64,
                                                   work.column);
    if (terms_column != work.column) terms.load(output, work.column);
    terms_column = work.column;
    const int steps = (work.last - work.first) * ceil_div(problem.in_channels, step_bytes / sizeof(T));
    if constexpr (Tiling::parts == 2) {
      float_sums<Tiling::columns / 2, true> sums;
      multiply_two_part_stages(ring, steps, warp * group_rows, sums);
      finish_fragments<unrolled_sums>(output, work, place, terms, sums.totals);
    } else {
      sum_of<T> sums[Tiling::row_blocks][Tiling::columns / 2] = {};
      if constexpr (is_float<T>) {
        multiply_rounded_stages(ring, steps, warp * group_rows, sums);
      } else if constexpr (is_e4m3<T>) {
        multiply_e4m3_stages(ring, steps, problem.in_channels, warp / 4, sums);
      } else {
        int left = problem.in_channels;
        multiply_in_place<T>(ring, steps, problem.in_channels, left, warp / 4, sums);
      }
      finish_fragments<unrolled_sums>(output, work, place, terms, sums);
    }
  }
  if constexpr (takes_sums<Functor>) output.functor.template end<T>(output.channels);
}

template <class Tiling, class T, class Functor>
static __global__ void __launch_bounds__(Tiling::threads, Tiling::resident)
    conv_wgmma([[maybe_unused]] const __grid_constant__ conv_problem<T> problem,
               [[maybe_unused]] const __grid_constant__ conv_output<T, Functor> output,
               [[maybe_unused]] const __grid_constant__ weight_boxes weights) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(1024) std::byte swizzled_memory[];
  const stage_ring<Tiling> ring = {ptx::shared_address(swizzled_memory)};
  ring.init(ptx::warpgroup_size + 1, is_float<T> ? warp_size : 1);
  await_previous_kernel();

  if (thread_index() < ptx::warpgroup_size) {
    ptx::release_registers<Tiling::producer_registers>();
    produce(problem, weights, ring,
            reinterpret_cast<tap_batch*>(swizzled_memory + Tiling::batch_offset) + 2 * warp_index());
  } else {
    ptx::acquire_registers<Tiling::consumer_registers>();
    consume(problem, output, ring,
            reinterpret_cast<channel_terms<Tiling::columns>*>(swizzled_memory + Tiling::terms_offset));
  }
#endif
}

template <class Tiling, class T, class Functor>
static void launch_wgmma(launcher& launch, const conv_problem<T>& problem, const conv_output<T, Functor>& output) {
  const auto describe = [&](CUtensorMap& map, cuuint32_t columns) {
    const auto size = [](int value) { return static_cast<cuuint64_t>(value); };
    launch.record(ptx::describe_tensor(
        map, problem.weight,
        {size(problem.weight_pitch), size(problem.plan.taps * Tiling::parts), size(problem.out_channels)},
        {step_bytes / sizeof(T), 1, columns}));
  };
  weight_boxes weights{};
  if (problem.out_channels >= Tiling::columns) describe(weights.whole, Tiling::columns);
  if (const int rest = problem.out_channels % Tiling::columns; rest > 0) describe(weights.last, rest);
  const device_traits& device = launch.device();
  const int blocks = wgmma_blocks(problem.work.items, {Tiling::threads, Tiling::resident}, problem.work.alone, device);
  // Blocks that start early go wherever there is room, two to a multiprocessor if they fit.
  const int shared_bytes = std::max(Tiling::shared_bytes + epilogue_shared_bytes(output.functor),
                                    problem.work.alone ? device.most_shared_bytes(2) + 1024 : 0);
  launch(conv_wgmma<Tiling, T, Functor>, {blocks, Tiling::threads, shared_bytes}, problem, output, weights);
}

}  // namespace kernels::detail::sparse_conv
