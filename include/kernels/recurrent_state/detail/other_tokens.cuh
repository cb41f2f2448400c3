// Zeros for the tokens of a ragged batch that no sequence has.
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>
#include <kernels/recurrent_state/detail/parts.hpp>

namespace kernels::detail::recurrent_state {

/// A block takes a token at a time. Where the offsets cover every token, it only reads two of them.
template <class T>
static __global__ void zero_tokens_kernel(const __grid_constant__ token_parts<T> parts, const std::int32_t* offsets,
                                          int sequences, int tokens, int channels) {
  await_previous_kernel();
  const int begin = min(max(offsets[0], 0), tokens);
  const int covered = min(max(offsets[sequences], begin), tokens) - begin;
  for (std::int64_t other = block_index(); other < tokens - covered; other += block_count()) {
    for (int c = thread_index(); c < channels; c += static_cast<int>(blockDim.x)) {
      parts.channel(c, 0, 0)[other < begin ? other : other + covered] = T{};
    }
  }
}

template <class Args, class T>
static void launch_zero_tokens(launcher& launch, const Args& args, const token_parts<T>& parts) {
  if (!args.zero_other_tokens || args.offsets == nullptr) return;
  launch(zero_tokens_kernel<T>, launch.looping_over(args.shape.tokens * warp_size), parts, args.offsets,
         static_cast<int>(args.shape.sequences), static_cast<int>(args.shape.tokens), parts.channels());
}

}  // namespace kernels::detail::recurrent_state
