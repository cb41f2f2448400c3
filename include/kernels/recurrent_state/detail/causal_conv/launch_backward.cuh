// The causal convolution's backward pass on the GPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/recurrent_state/detail/causal_conv/any_width_backward.cuh>
#include <kernels/recurrent_state/detail/causal_conv/backward_kernel.cuh>
#include <kernels/recurrent_state/detail/causal_conv/choice.cuh>
#include <kernels/recurrent_state/detail/causal_conv/finish_kernel.cuh>
#include <kernels/recurrent_state/detail/causal_conv/tokens_last_kernels.cuh>
#include <kernels/recurrent_state/detail/other_tokens.cuh>

namespace kernels {
namespace detail::recurrent_state {

/// Each chunk of the tokens leaves partial sums, so there are no more of them than fill the device once.
template <class T>
struct causal_workspace {
  std::int64_t most_chunks;
  compute_t<T>* partial_sums;

  template <class Args>
  causal_workspace(carver& memory, const Args& args, const device_traits& device) {
    const std::int64_t channels = channel_count(args.shape);
    const std::int64_t threads =
        device.wave({causal_threads, causal_resident(width_step, causal_run)}) * causal_threads;
    const std::int64_t sums_of_thread = ceil_div(args.shape.history + 1, widest_in_registers);
    const std::int64_t filling = threads / std::max<std::int64_t>(ceil_div(channels, causal_run) * sums_of_thread, 1);
    most_chunks = std::min(ceil_div(sequence_list(args).all_tokens(), row_for(causal_table, device).short_chunk),
                           std::max<std::int64_t>(filling, 1));
    partial_sums = memory.take<compute_t<T>>(most_chunks * (args.shape.history + 2) * channels);
  }
};

/// Some items in chunks of equal size: as many as `wanted`, if the workspace has room.
struct chunking {
  std::int64_t size, count;

  chunking(std::int64_t items, std::int64_t wanted, std::int64_t most, std::int64_t granule = 1)
      : size(std::max(round_up(ceil_div(items, std::max<std::int64_t>(std::min(wanted, most), 1)), granule), granule)),
        count(ceil_div(items, size)) {}
};

// Each of these returns the number of chunks that it made.

template <class T, class Other>
static std::int64_t launch_backward_walk(launcher& launch, const causal_backward_problem<T, Other>& problem,
                                         std::int64_t most_chunks) {
  const auto& in = problem.in;
  std::int64_t made = 0;
  const auto start = [&]<int Width, int Run, bool Documents>() {
    const causal_grid heads(in.channels, problem.d_state_in.exists() ? in.sequences.count : 0,
                            packs_rows(Width, Run, Documents));
    causal_grid grid(in.channels / Run, 0, packs_rows(Width, Run, Documents));
    const std::int64_t wave = launch.device().wave({causal_threads, causal_resident(Width, Run)});
    const chunking chunks(in.sequences.all_tokens(), wave / std::max(grid.across, 1) * grid.down(), most_chunks);
    chunk_ranges ranges = {chunks.size, chunks.size, 1};
    grid.rows = chunks.count;
    // A warp with several chunks would take twice as long if one of them crossed the end of a sequence.
    if (grid.down() > 1 && in.sequences.offsets == nullptr && chunks.count >= in.sequences.count && chunks.count > 0) {
      const chunking within(in.sequences.tokens, chunks.count / in.sequences.count, most_chunks);
      ranges = chunk_ranges{within.size, in.sequences.tokens, static_cast<int>(within.count)};
      grid.rows = within.count * in.sequences.count;
    }
    made = grid.rows;
    launch(causal_backward_kernel<Width, Run, Documents, T, Other>, {heads.blocks() + grid.blocks(), causal_threads},
           problem, heads, static_cast<int>(heads.blocks()), grid, ranges);
  };
  with_walk<causal_run / 2>(start, in, problem.d_out, problem.dx);
  return made;
}

template <class T, class Other>
static std::int64_t launch_tokens_last(launcher& launch, const causal_backward_problem<T, Other>& problem,
                                       std::int64_t most_chunks) {
  constexpr int waves = 8, least_steps = 4;
  const auto& in = problem.in;
  const int vectors =
      problem.wants_dx ? vectors_of_line(problem.dx, in.sequences.tokens) : vectors_of_line(in.x, in.sequences.tokens);
  const std::int64_t items = in.sequences.tokens > 0 ? std::int64_t{vectors} * in.sequences.count : 0;
  const int warps = launch.device().wave({causal_threads, line_resident(width_step)}) * (causal_threads / warp_size);
  const std::int64_t wanted =
      std::min<std::int64_t>(ceil_div(waves * warps, std::max(in.channels, 1)), items / (least_steps * warp_size));
  const chunking chunks(items, wanted, most_chunks);
  launch(in.history < width_step ? tokens_last_backward_kernel<width_step, T, Other>
                                 : tokens_last_backward_kernel<widest_in_registers, T, Other>,
         thread_per_item(chunks.count * in.channels * warp_size, causal_threads), problem, vectors,
         static_cast<int>(chunks.count), chunks.size);
  return chunks.count;
}

/// A tile is long enough that its overlap with the next costs little, and no longer than a usual sequence needs.
template <class T, class Other>
static std::int64_t launch_any_width(launcher& launch, const causal_backward_problem<T, Other>& problem,
                                     std::int64_t most_chunks) {
  constexpr std::int64_t cells = tile_threads * strip_tokens;
  const auto& in = problem.in;
  const std::int64_t length = std::min(in.sequences.mean_length() + 2 * in.history,
                                       std::max<std::int64_t>(4 * in.history, cells / strip_lanes));
  const auto power = [](std::int64_t value) {
    return static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(value)));
  };
  const std::int64_t lanes =
      std::min(cells / std::clamp<std::int64_t>(power(length), strip_tokens, cells), power(in.channels));
  const std::int64_t across = ceil_div(std::int64_t{in.channels}, lanes);
  const std::int64_t tile_tokens = own_positions(static_cast<int>(cells / lanes), in.history);
  const std::int64_t wanted =
      ceil_div(std::int64_t{8} * launch.device().wave({tile_threads, 2}), std::max<std::int64_t>(across, 1));
  const chunking chunks(in.sequences.all_tokens(), wanted, most_chunks,
                        std::clamp<std::int64_t>(in.sequences.mean_length(), 1, tile_tokens));
  launch(any_width_backward_kernel<T, Other>, {across * chunks.count, tile_threads}, problem, static_cast<int>(lanes),
         chunks.size);
  if (problem.d_state_in.exists() && (in.sequences.offsets != nullptr || in.sequences.tokens == 0))
    launch(empty_sequences_kernel<T, Other>, thread_per_item(std::int64_t{in.sequences.count} * in.channels), problem);
  return chunks.count;
}

template <class T, class Other>
static std::int64_t launch_causal_backward(launcher& launch, const causal_backward_problem<T, Other>& problem,
                                           std::int64_t most_chunks, bool tokens_last) {
  const auto& in = problem.in;
  if constexpr (!is_double<T>) {
    if (fits_registers(in) && !tokens_last) return launch_backward_walk(launch, problem, most_chunks);
    const bool has_states = in.state_in.exists() || problem.d_state_out.exists() || problem.d_state_in.exists();
    if (fits_registers(in) && !has_states && in.sequences.offsets == nullptr && in.sequences.tokens <= longest_line &&
        in.document_ids == nullptr)
      return launch_tokens_last(launch, problem, most_chunks);
  }
  return launch_any_width(launch, problem, most_chunks);
}

}  // namespace detail::recurrent_state

template <class T, class State>
static std::size_t workspace_bytes(const gpu& executor, const causal_conv_backward_args<T, State>& args) {
  using namespace detail;
  using namespace detail::recurrent_state;
  if (!check_recurrent_shape("", args.shape).ok()) return 0;
  return carved_bytes<causal_workspace<T>>(args, make_launcher(executor).device());
}

template <element T, element State>
static status causal_conv_backward(const gpu& executor, const causal_conv_backward_args<T, State>& args) {
  using namespace detail;
  using namespace detail::recurrent_state;
  auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());
  causal_backward_problem<format_t<T>, other_format<T, State>> problem(args);
  const bool sums = problem.d_weight.exists() || problem.d_bias.exists();
  if (sums) check.scratch("workspace", executor.workspace, carved_bytes<causal_workspace<T>>(args, launch.device()));
  if (!check.ok()) return check.result();

  carver memory(sums ? executor.workspace.data : nullptr);
  const causal_workspace<T> workspace(memory, args, launch.device());
  problem.partial_sums = workspace.partial_sums;
  const std::int64_t chunks =
      launch_causal_backward(launch, problem, workspace.most_chunks, args.layout == token_layout::tokens_last);
  if (sums) {
    const int width = problem.in.history + 1;
    const auto down = std::bit_floor(static_cast<unsigned>(std::clamp<std::int64_t>(chunks / 16, 1, finish_threads)));
    const int across = finish_threads / static_cast<int>(down);
    launch(causal_finish_kernel<format_t<T>>,
           {ceil_div(std::int64_t{width + 1} * problem.in.channels, across), finish_threads}, problem.partial_sums,
           static_cast<int>(chunks), width, problem.in.channels, across, problem.d_weight, problem.d_bias);
  }
  if (problem.wants_dx) launch_zero_tokens(launch, args, problem.dx);
  return launch.result(check.call());
}

}  // namespace kernels
