// Moves a network's parameters on the GPU. The list travels in the kernel's arguments, so a graph holds all of it.
//
// A block finds its move by bisection, and takes a square of outputs and inputs under one tap. It reads a weight once,
// and writes both copies by way of shared memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_network/detail/runtime/glue/parameter_args.hpp>

namespace kernels::detail::sparse_network {

inline constexpr int moved_side = 64, moving_threads = 256;

template <class Item, int Capacity>
struct item_batch {
  int count = 0;
  Item items[Capacity];
};

/// Longer arguments take longer to launch, so short lists have a kernel of their own.
inline constexpr int few_moves = 48, most_moves = 360, most_folds = 40;
static_assert(sizeof(item_batch<parameter_move, most_moves>) + 8 <= 32764, "a kernel's arguments can be no longer");

template <class T>
KERNELS_DEVICE void move_weights(const parameter_move& move, int first_out, int tap, int first_in) {
  constexpr int side = moved_side, lines = moving_threads / side;
  __shared__ T square[side][side + (sizeof(T) == 2 ? 2 : 1)];
  const int own = thread_index() % side, line = thread_index() / side, in = first_in + own;
  const int their_tap = move.their_tap(tap);
  const bool turned = move.runs_along_outs();  // adjacent threads then read adjacent outputs
  compute_t<T> values[side / lines] = {};
#pragma unroll
  for (int i = 0; i < side / lines; ++i) {
    const int out = first_out + (turned ? own : line + lines * i), from = turned ? first_in + line + lines * i : in;
    if (out < move.outs && from < move.ins)
      values[i] =
          read_parameter<T>(move.theirs, move.wide, move.their_row(out, their_tap) + std::int64_t{from} * move.in_step);
  }
#pragma unroll
  for (int i = 0; i < side / lines; ++i)
    (turned ? square[own][line + lines * i] : square[line + lines * i][own]) = round_to<T>(values[i]);
  __syncthreads();
#pragma unroll
  for (int i = 0; i < side / lines; ++i) {
    if (const int out = first_out + line + lines * i; out < move.outs && in < move.pitch)
      static_cast<T*>(move.ours)[move.our_row(out, tap) + in] = square[line + lines * i][own];
  }
  if (move.transposed == nullptr) return;
#pragma unroll 4
  for (int i = line; i < side; i += lines) {
    if (first_in + i < move.pitch && first_out + own < move.outs)
      static_cast<T*>(move.transposed)[move.transposed_row(first_in + i, tap) + first_out + own] = square[own][i];
  }
}

template <class T, int Capacity>
static __global__ void __launch_bounds__(moving_threads)
    move_parameters(const __grid_constant__ item_batch<parameter_move, Capacity> batch, const std::int32_t* skip) {
  int found = 0;
  for (int end = batch.count; end - found > 1;) {
    const int middle = (found + end) / 2;
    (batch.items[middle].first_block <= block_index() ? found : end) = middle;
  }
  const parameter_move move = batch.items[found];
  const int square = block_index() - move.first_block, across = ceil_div(move.pitch, moved_side);
  const int first_in = square % across * moved_side, tap = square / across % move.taps;
  const int first_out = square / across / move.taps * moved_side;
  await_previous_kernel();
  if (skip != nullptr && *skip != 0) return;
  if (move.kind == move_kind::weight) return move_weights<T>(move, first_out, tap, first_in);
  const bool turned = move.runs_along_outs();
  const int own = thread_index() % moved_side,
            lines = min(turned ? move.ins - first_in : move.outs - first_out, moved_side);
  if (turned ? first_out + own >= move.outs : first_in + own >= move.ins) return;
  for (int line = thread_index() / moved_side; line < lines; line += moving_threads / moved_side)
    move.apply<T>(first_out + (turned ? own : line), tap, first_in + (turned ? line : own));
}

template <class T>
static __global__ void fold_parameters(const __grid_constant__ item_batch<parameter_fold, most_folds> batch) {
  await_previous_kernel();
  const parameter_fold& fold = batch.items[block_index()];
  for (int channel = thread_index(); channel < fold.channels; channel += moving_threads) fold.apply<T>(channel);
}

template <int Capacity, class T>
static void launch_moves(launcher& launch, const move_args<T>& args) {
  for (std::int64_t first = 0; first < args.count; first += Capacity) {
    item_batch<parameter_move, Capacity> batch;
    batch.count = static_cast<int>(std::min<std::int64_t>(args.count - first, Capacity));
    std::int64_t blocks = 0;
    for (int i = 0; i < batch.count; ++i) {
      parameter_move& move = batch.items[i] = args.moves[first + i];
      move.first_block = static_cast<std::int32_t>(blocks);
      blocks += std::int64_t{move.taps} * ceil_div(move.outs, moved_side) * ceil_div(move.pitch, moved_side);
    }
    launch(move_parameters<format_t<T>, Capacity>, {blocks, moving_threads}, batch, args.skip);
  }
}

template <class T>
static status perform(const gpu& executor, const move_args<T>& args) {
  auto launch = make_launcher(executor);
  if (args.count <= few_moves) {
    launch_moves<few_moves>(launch, args);
  } else {
    launch_moves<most_moves>(launch, args);
  }
  return launch.result("parameters");
}

template <class T>
static status perform(const gpu& executor, const fold_args<T>& args) {
  auto launch = make_launcher(executor);
  for (std::int64_t first = 0; first < args.count; first += most_folds) {
    item_batch<parameter_fold, most_folds> batch;
    batch.count = static_cast<int>(std::min<std::int64_t>(args.count - first, most_folds));
    std::copy_n(args.folds + first, batch.count, batch.items);
    launch(fold_parameters<format_t<T>>, {batch.count, moving_threads}, batch);
  }
  return launch.result("parameters");
}

}  // namespace kernels::detail::sparse_network
