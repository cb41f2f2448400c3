// The forward pass for any width, type and layout. One kernel computes the outputs, a strip of one channel's tokens per
// thread. A second then writes the state, which can so change in place.
#pragma once

#include <cstdint>

#include <kernels/recurrent_state/detail/causal_conv/window_strip.cuh>

namespace kernels::detail::recurrent_state {

/// Writes the outputs alone. A warp has `lanes` channels, a power of two, of adjacent strips; there are `across` such
/// groups of channels, and `down` of strips. Neighbouring warps are neighbours in memory, in either layout.
template <class T, class Other>
static __global__ void __launch_bounds__(tile_threads, 3)
    any_width_forward_kernel(const __grid_constant__ causal_forward_problem<T, Other> problem, int lanes, int across,
                             std::int64_t down, int tokens_of_strip, bool tokens_last) {
  const auto& in = problem.in;
  const std::int64_t warp = grid_thread_index() / warp_size;
  const std::int64_t outer = warp / (tokens_last ? down : across);
  const std::int64_t inner = warp - outer * (tokens_last ? down : across);
  const int lane_bits = __ffs(lanes) - 1;
  const std::int64_t strip = (tokens_last ? inner : outer) * (warp_size >> lane_bits) + (lane_index() >> lane_bits);
  const int c = static_cast<int>(tokens_last ? outer : inner) * lanes + (lane_index() & (lanes - 1));
  await_previous_kernel();
  if (warp >= across * down || c >= in.channels) return;
  const token_range own = {strip * tokens_of_strip, (strip + 1) * tokens_of_strip};
  in.sequences.each_within(own, [&](int s, token_range whole, token_range part) {
    const sequence_head head(problem, s);
    const channel_window<T, Other> window = {in, head, c};
    tagged<compute_t<T>> sums[strip_tokens];
    if (!head.padding) window_strip<T, Other>{window, part.begin - whole.begin}.add_up(sums);
    const auto out = problem.out.channel(c, s, part.begin);
#pragma unroll
    for (int i = 0; i < strip_tokens; ++i) {
      if (i < part.size()) out[i] = round_to<T>(in.activate(sums[i].value));
    }
  });
}

/// Follows a kernel that writes no state. With `redoes_outputs`, that one took the state for zeros.
template <class T, class Other>
static __global__ void causal_state_kernel(const __grid_constant__ causal_forward_problem<T, Other> problem,
                                           bool redoes_outputs) {
  const auto& in = problem.in;
  const std::int64_t s = grid_thread_index() / in.channels;
  const auto c = static_cast<int>(grid_thread_index() - s * in.channels);
  await_previous_kernel();
  if (s >= in.sequences.count) return;
  const sequence_head head(problem, static_cast<int>(s));
  const channel_window<T, Other> window = {in, head, c};
  for (int t = 0; redoes_outputs && head.reads_state && t < min(head.tokens.size(), in.history); ++t)
    problem.out.channel(c, s, head.tokens.begin)[t] = round_to<T>(in.activate(window.sum(t)));
  head.each_kept(in, c,
                 [&](std::int64_t position, std::int64_t target) { problem.state_out.set(target, window[position]); });
}

}  // namespace kernels::detail::recurrent_state
