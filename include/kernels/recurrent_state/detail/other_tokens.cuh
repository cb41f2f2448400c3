// Zeros for the tokens of a ragged batch that no sequence has.
#pragma once

#include <cstdint>

#include <kernels/detail/host/launcher.cuh>
#include <kernels/recurrent_state/detail/parts.hpp>
#include <kernels/recurrent_state/detail/sequences.cuh>

namespace kernels::detail::recurrent_state {

/// A block takes a token at a time. Where the offsets cover every token, it only reads two of them.
template <class T>
static __global__ void zero_tokens_kernel(const __grid_constant__ token_parts<T> parts, sequence_list sequences) {
  await_previous_kernel();
  const token_range covered = sequences.covered();
  for (std::int64_t other = block_index(); other < sequences.tokens - covered.size(); other += block_count()) {
    for (int c = thread_index(); c < parts.channels(); c += static_cast<int>(blockDim.x)) {
      parts.channel(c, 0, 0)[other < covered.begin ? other : other + covered.size()] = T{};
    }
  }
}

template <class Args, class T>
static void launch_zero_tokens(launcher& launch, const Args& args, const token_parts<T>& parts) {
  if (!args.zero_other_tokens || args.offsets == nullptr) return;
  launch(zero_tokens_kernel<T>, launch.looping_over(args.shape.tokens * warp_size), parts, sequence_list(args));
}

}  // namespace kernels::detail::recurrent_state
