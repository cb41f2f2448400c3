// The causal convolution's forward pass on the GPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <kernels/detail/host/with_constant.hpp>
#include <kernels/recurrent_state/detail/causal_conv/any_width_forward.cuh>
#include <kernels/recurrent_state/detail/causal_conv/choice.cuh>
#include <kernels/recurrent_state/detail/causal_conv/decode_kernel.cuh>
#include <kernels/recurrent_state/detail/causal_conv/forward_kernel.cuh>
#include <kernels/recurrent_state/detail/causal_conv/tokens_last_kernels.cuh>
#include <kernels/recurrent_state/detail/other_tokens.cuh>
#include <kernels/recurrent_state/detail/slot_conflicts/launch.cuh>

namespace kernels {
namespace detail::recurrent_state {

inline constexpr std::array decode_entries = {1, 2, 3, 4, 5, 6, 7, 8};

template <class T, class Other>
bool has_state_runs(const causal_forward_problem<T, Other>& problem, int run) {
  return is_run_aligned(problem.in.state_in, run) && is_run_aligned(problem.state_out, run) &&
         problem.in.pool.pitch % run == 0;
}

template <class T, class Other>
std::int64_t load_of(const causal_inputs<T, Other>& in, int run, const device_traits& device) {
  return in.sequences.all_tokens() * ceil_div(in.channels, run) / causal_threads / device.multiprocessors;
}

template <int Entries, int Count, bool Ragged, class State, class T, class Other>
static void launch_decode_kernel(launcher& launch, const causal_forward_problem<T, Other>& problem,
                                 const State* state_in, State* state_out) {
  const causal_grid grid(problem.in.channels / causal_run, ceil_div(problem.in.sequences.count, Count), false);
  launch(problem.in.pool.entry_step > 1 ? causal_decode_kernel<Entries, Count, true, Ragged, State, T, Other>
                                        : causal_decode_kernel<Entries, Count, false, Ragged, State, T, Other>,
         {grid.blocks(), causal_threads}, problem, grid, state_in, state_out);
}

/// Returns whether the decode kernel can take the call. It takes a sequence's tokens in turn, so a ragged batch must
/// have no more tokens than sequences.
template <class State, class T, class Other>
static bool launch_decode(launcher& launch, const causal_forward_problem<T, Other>& problem, const State* state_in,
                          State* state_out) {
  constexpr int most_entries = is_double<State> ? 0 : std::is_same_v<State, T> ? widest_in_registers : width_step;
  const auto& in = problem.in;
  const bool is_large =
      load_of(in, causal_run, launch.device()) >= row_for(causal_table, launch.device()).load_for_four_sequences;
  const std::int64_t entries = in.pool.order == conv_state_order::newest_last ? in.pool.length : in.history;
  const bool ragged = in.sequences.offsets != nullptr;
  const bool is_usual = entries == width_step - 1 || entries == width_step;
  const bool single_tokens = in.sequences.mean_length() == 1 && (!ragged || is_usual);
  const bool plain = problem.draft_tokens == nullptr && problem.accepted_tokens == nullptr &&
                     problem.positions == nullptr && in.document_ids == nullptr;
  const bool vectors =
      have_runs_of(causal_run, in, problem.out) &&
      has_state_runs(problem, in.pool.entry_step == 1 && entries % 2 == 0 ? 2 * causal_run : causal_run) &&
      (in.pool.length == entries || in.pool.entry_step > 1);
  if (!single_tokens || !plain || !vectors || entries < 1 || entries > std::min(in.history + 1, most_entries))
    return false;
  with_constant<decode_entries, most_entries>(static_cast<int>(entries), [&](auto constant) {
    constexpr int count = decltype(constant)::value;
    // Only the usual width also has kernels for ragged batches and for small ones.
    if constexpr (count == width_step - 1 || count == width_step) {
      if (ragged) return launch_decode_kernel<count, 4, true>(launch, problem, state_in, state_out);
      if (!is_large) return launch_decode_kernel<count, 1, false>(launch, problem, state_in, state_out);
    }
    launch_decode_kernel<count, (count <= width_step ? 4 : 2), false>(launch, problem, state_in, state_out);
  });
  return true;
}

template <class T, class Other>
static void launch_forward_walk(launcher& launch, const causal_forward_problem<T, Other>& problem) {
  const auto& in = problem.in;
  const causal_tuning& tuning = row_for(causal_table, launch.device());
  const auto start = [&]<int Width, int Run, bool Documents>() {
    const bool long_chunks = load_of(in, Run, launch.device()) * (Width / width_step) >= tuning.load_for_long_chunks;
    const int chunk_tokens = long_chunks ? tuning.long_chunk : tuning.short_chunk;
    const bool heads_only = in.sequences.tokens <= Width;
    const causal_grid heads(in.channels / Run, in.sequences.count, packs_rows(Width, Run, Documents));
    const causal_grid chunks(in.channels / Run, heads_only ? 0 : ceil_div(in.sequences.all_tokens(), chunk_tokens),
                             packs_rows(Width, Run, Documents));
    const bool state_runs =
        Run == 1 || (in.pool.channel_step == 1 && in.pool.entry_step > 1 && has_state_runs(problem, Run));
    launch(causal_forward_kernel<Width, Run, Documents, T, Other>, {heads.blocks() + chunks.blocks(), causal_threads},
           problem, {heads, chunks, static_cast<int>(heads.blocks()), chunk_tokens, state_runs});
  };
  with_walk<causal_run>(start, in, problem.out);
}

/// Returns false if a sequence has more teams or tokens than the kernel counts.
template <class T, class Other>
static bool launch_tokens_last(launcher& launch, const causal_forward_problem<T, Other>& problem) {
  const auto& in = problem.in;
  const int threads = std::max(ceil_div(vectors_of_line(problem.out, in.sequences.tokens), vectors_per_thread), 1);
  const int lane_bits = ceil_log2(std::min(threads, warp_size));
  const std::int64_t teams = ceil_div(threads, 1 << lane_bits);
  if (teams * in.channels > INT32_MAX || in.sequences.tokens > longest_line) return false;
  const std::int64_t blocks = ceil_div(teams * in.channels, causal_threads >> lane_bits);
  launch(in.history < width_step ? tokens_last_forward_kernel<width_step, T, Other>
                                 : tokens_last_forward_kernel<widest_in_registers, T, Other>,
         {blocks * in.sequences.count, causal_threads}, problem, lane_bits, static_cast<unsigned>(teams),
         static_cast<unsigned>(teams * in.channels), static_cast<unsigned>(blocks));
  return true;
}

template <class State, class T, class Other>
static void launch_causal_forward(launcher& launch, const causal_forward_problem<T, Other>& problem, bool tokens_last,
                                  const State* state_in, State* state_out) {
  const auto& in = problem.in;
  bool from_zeros = false;
  if constexpr (!is_double<T>) {
    if (fits_registers(in) && !tokens_last) {
      if (!launch_decode(launch, problem, state_in, state_out)) launch_forward_walk(launch, problem);
      return;
    }
    from_zeros = fits_registers(in) && in.sequences.offsets == nullptr && in.document_ids == nullptr &&
                 launch_tokens_last(launch, problem);
  }
  if (!from_zeros) {
    const auto tokens_of_strip =
        static_cast<int>(std::clamp<std::int64_t>(in.sequences.mean_length(), 1, strip_tokens));
    const int lanes = tokens_last || in.channels < strip_lanes ? 1 : strip_lanes;
    const int across = ceil_div(in.channels, lanes);
    const std::int64_t down = ceil_div(in.sequences.all_tokens(), tokens_of_strip * warp_size / lanes);
    launch(any_width_forward_kernel<T, Other>, thread_per_item(across * down * warp_size, tile_threads), problem, lanes,
           across, down, tokens_of_strip, tokens_last);
  }
  if (state_out != nullptr || (from_zeros && state_in != nullptr))
    launch(causal_state_kernel<T, Other>, thread_per_item(std::int64_t{in.sequences.count} * in.channels), problem,
           from_zeros);
}

}  // namespace detail::recurrent_state

template <element T, element State>
static status causal_conv_forward(const gpu& executor, const causal_conv_forward_args<T, State>& args) {
  using namespace detail;
  using namespace detail::recurrent_state;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  const causal_forward_problem<format_t<T>, other_format<T, State>> problem(args);
  auto launch = make_launcher(executor);
  launch_causal_forward(launch, problem, args.layout == token_layout::tokens_last, as_format(args.state_in),
                        as_format(args.state_out));
  launch_zero_tokens(launch, args, problem.out);
  launch_slot_conflicts(launch, slots_of(args), sequence_list(args));
  return launch.result(check.call());
}

}  // namespace kernels
