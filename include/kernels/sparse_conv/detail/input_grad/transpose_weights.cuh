// The input gradient is a forward convolution over the transposed map. This gives it its weights.
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>

namespace kernels::detail::sparse_conv {

inline constexpr int transposed_side = 64;

/// target[c, t, o] = source[o, t, c], with the taps reversed if `mirror`. Zeros fill each row of the target up to
/// `pitch`. A block takes a square of one tap.
template <class T>
static __global__ void __launch_bounds__(4 * transposed_side)
    transpose_weights(const T* source, T* target, int outs, int taps, int ins, int pitch, bool mirror) {
  constexpr int side = transposed_side;
  __shared__ T square[side][side + (sizeof(T) == 2 ? 2 : 1)];
  const int across = ceil_div(ins, side);
  const int first_in = block_index() % across * side;
  const int tap = block_index() / across % taps;
  const int first_out = block_index() / across / taps * side;
  const int own = thread_index() % side;
  const int part = thread_index() / side;
  await_previous_kernel();

  const T* from = source + (std::int64_t{first_out + part} * taps + tap) * ins + first_in + own;
  T values[side / 4] = {};
#pragma unroll
  for (int i = 0; i < side / 4; ++i) {
    if (first_out + part + 4 * i < outs && first_in + own < ins) values[i] = from[std::int64_t{4} * i * taps * ins];
  }
#pragma unroll
  for (int i = 0; i < side / 4; ++i) square[part + 4 * i][own] = values[i];
  __syncthreads();
  T* to = target + (std::int64_t{first_in + part} * taps + (mirror ? taps - 1 - tap : tap)) * pitch + first_out + own;
#pragma unroll
  for (int i = 0; i < side / 4; ++i) {
    if (first_in + part + 4 * i < ins && first_out + own < pitch) {
      to[std::int64_t{4} * i * taps * pitch] = square[own][part + 4 * i];
    }
  }
}

template <class T>
static void launch_weight_transpose(launcher& launch, const T* source, T* target, int outs, int taps, int ins,
                                    int pitch, bool mirror) {
  const std::int64_t squares = std::int64_t{taps} * ceil_div(pitch, transposed_side) * ceil_div(ins, transposed_side);
  launch(transpose_weights<T>, {squares, 4 * transposed_side}, source, target, outs, taps, ins, pitch, mirror);
}

}  // namespace kernels::detail::sparse_conv
