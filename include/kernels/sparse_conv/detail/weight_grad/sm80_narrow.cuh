// The weight gradient for at most 32 channels of 16 bits on either side, from sm_80 on. It needs no schedule.
//
// A block takes one tap of some of the plan's tiles, and a warp one group of each. A lane gathers a few adjacent
// channels of four rows straight into mma operands: the order of the rows does not matter, and that of the channels is
// undone at the end.
#pragma once

#include <cstdint>
#include <type_traits>

#include <kernels/detail/ptx/mma.cuh>
#include <kernels/sparse_conv/detail/weight_grad/problem.cuh>

namespace kernels::detail::sparse_conv {

inline constexpr int narrow_grad_threads = tile_groups * warp_size;

/// This lane's run of channels in the rows of one factor. If `Aligned`, runs are whole and rows under 4 GiB apart.
template <class T, int Run, bool Aligned>
struct factor_reader {
  using pitch_type = std::conditional_t<Aligned, std::uint32_t, std::uint64_t>;
  const char* first;
  pitch_type pitch;
  int count;

  KERNELS_DEVICE factor_reader(const T* matrix, std::int64_t stride, int channels)
      : first(reinterpret_cast<const char*>(matrix + lane_index() / 4 * Run)),
        pitch(static_cast<pitch_type>(stride * sizeof(T))),
        count(channels - lane_index() / 4 * Run) {}

  KERNELS_DEVICE pack<T, Run> operator()(std::uint32_t row, bool present) const {
    const auto* source = reinterpret_cast<const T*>(first + std::uint64_t{row} * pitch);
    if constexpr (!Aligned) return load_elements<Run>(source, present ? count : 0);
    pack<T, Run> values = {};
    if (present && count > 0) values = load_aligned<Run>(source);
    return values;
  }
};

/// This lane's part of a group's rows of one factor.
template <class T, int Channels>
struct gathered_factor {
  pack<T, Channels / 8> rows[4];

  /// One channel of two rows.
  KERNELS_DEVICE std::uint32_t operand(int channel, int half) const {
    return __byte_perm(rows[2 * half].word[channel / 2], rows[2 * half + 1].word[channel / 2],
                       channel % 2 == 0 ? 0x5410 : 0x7632);
  }
};

template <class T, int Outs, int Ins, bool Aligned>
struct narrow_grad_sums {
  static constexpr int outs = Outs, ins = Ins;
  static constexpr int batch = 128 / (outs + ins);           ///< groups whose rows are in flight together
  static constexpr int resident = outs * ins > 512 ? 2 : 3;  ///< blocks per multiprocessor
  float sums[outs / 16][ins / 8][4] = {};

  factor_reader<T, ins / 8, Aligned> input;
  factor_reader<T, outs / 8, Aligned> d_output;
  std::uint32_t in_rows;

  KERNELS_DEVICE explicit narrow_grad_sums(const weight_grad_problem<T>& problem)
      : input(problem.input, problem.input_stride, problem.in_channels),
        d_output(problem.d_output, problem.d_output_stride, problem.out_channels),
        in_rows(static_cast<std::uint32_t>(problem.in_rows.used())) {}

  /// Each lane names a tile of the plan, and the tap's position in that tile's list. This adds this warp's group of a
  /// batch of those tiles, taken from the lanes whose bits are set, and clears those bits.
  KERNELS_DEVICE void add(const plan_layout& plan, int tile, std::int32_t place, std::uint32_t& remaining) {
    const int tile_row = warp_index() * group_rows + lane_index() % 4 * 4;
    pack<std::int32_t, 4> sources[batch], targets[batch];
#pragma unroll
    for (int g = 0; g < batch; ++g) {
      const int owner = max(__ffs(static_cast<int>(remaining)) - 1, 0);
      const int own_tile = __shfl_sync(all_lanes, tile, owner);
      const int position = tap_of(__shfl_sync(all_lanes, place, owner));
      sources[g] = targets[g] = {{~0U, ~0U, ~0U, ~0U}};
      if (remaining != 0) {
        sources[g] = load_aligned<4>(plan.inputs_of(own_tile, position) + tile_row);
        targets[g] = load_aligned<4>(plan.outputs_of(own_tile) + tile_row);
      }
      remaining &= remaining - 1;
    }
    gathered_factor<T, ins> inputs[batch];
    gathered_factor<T, outs> grads[batch];
#pragma unroll
    for (int i = 0; i < 4 * batch; ++i) {
      const std::uint32_t in = sources[i / 4].word[i % 4];
      inputs[i / 4].rows[i % 4] = input(in, in < in_rows);
      grads[i / 4].rows[i % 4] = d_output(targets[i / 4].word[i % 4], in < in_rows);
    }
#pragma unroll
    for (int g = 0; g < batch; ++g) multiply(grads[g], inputs[g]);
  }

  KERNELS_DEVICE void multiply(const gathered_factor<T, outs>& grads, const gathered_factor<T, ins>& inputs) {
#pragma unroll
    for (int o = 0; o < outs / 8; o += 2) {
      const std::uint32_t left[4] = {grads.operand(o, 0), grads.operand(o + 1, 0), grads.operand(o, 1),
                                     grads.operand(o + 1, 1)};
#pragma unroll
      for (int c = 0; c < ins / 8; ++c) ptx::mma<T>(sums[o / 2][c], left, inputs.operand(c, 0), inputs.operand(c, 1));
    }
  }

  /// Moves the sums to a matrix of [outs, ins], or with `add` adds them to it, and starts again from zero.
  KERNELS_DEVICE void move_to(float* matrix, bool add) {
    float* own = matrix + lane_index() / 4 * (outs / 8) * ins + lane_index() % 4 * (ins / 4);
#pragma unroll
    for (int o = 0; o < outs / 8; ++o) {
      float values[ins / 4];
#pragma unroll
      for (int c = 0; c < ins / 4; ++c) {
        float& sum = sums[o / 2][c % (ins / 8)][o % 2 * 2 + c / (ins / 8)];
        values[c] = sum;
        sum = 0;
      }
      store_partial_run(own + o * ins, values, add);
    }
  }
};

/// Blocks that run together have the same tiles, and so share their rows in the cache.
template <class Sums, class T>
static __global__ void __launch_bounds__(narrow_grad_threads, Sums::resident)
    weight_grad_narrow([[maybe_unused]] const __grid_constant__ weight_grad_problem<T> problem) {
#if KERNELS_ARCH >= 800
  constexpr int size = Sums::outs * Sums::ins;
  __shared__ alignas(16) float warp_sums[tile_groups][size];
  const plan_layout& plan = problem.plan;
  const int band = block_index() % plan.taps;
  const int turn = block_index() / plan.taps;
  const int turns = block_count() / plan.taps;
  const int tap = problem.schedule.config.columns.tap_in(band);
  await_previous_kernel();

  Sums sums(problem);
  for (int rank = turn + lane_index() * turns;; rank += warp_size * turns) {
    const keyed_index tile = rank < plan.tiles ? plan.tile_order[rank] : no_tile();
    const std::int32_t place = place_of_tap(plan, tile, tap);
    std::uint32_t remaining = __ballot_sync(all_lanes, uses_group(place, warp_index()));
    while (remaining != 0) sums.add(plan, tile.index, place, remaining);
    static_assert(warp_size * group_rows <= rows_between_additions);
    sums.move_to(warp_sums[warp_index()], rank >= warp_size * turns);
    if (__shfl_sync(all_lanes, tile.index, warp_size - 1) < 0) break;
  }

  __syncthreads();
#pragma unroll
  for (int first = 0; first < size; first += narrow_grad_threads) {
    const int i = first + thread_index();
    float sum = 0;
#pragma unroll
    for (const auto& of_warp : warp_sums) sum += of_warp[i];
    problem.partial_sums[(std::int64_t{band} * turns + turn) * size + i] = sum;
  }
#endif
}

}  // namespace kernels::detail::sparse_conv
