// The causal convolution on the GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include <kernels/detail/format.hpp>
#include <kernels/detail/host/carver.hpp>
#include <kernels/recurrent_state/detail/causal_conv/backward_kernel.cuh>
#include <kernels/recurrent_state/detail/causal_conv/decode_kernel.cuh>
#include <kernels/recurrent_state/detail/causal_conv/forward_kernel.cuh>
#include <kernels/recurrent_state/detail/causal_conv/other_tokens.cuh>

namespace kernels {
namespace detail::recurrent_state {

template <class T>
auto format_parts(const recurrent_state_shape& shape, T* q, T* k, T* v, const qkv_strides& strides) {
  return parts_of(shape, as_format(q), as_format(k), as_format(v), strides);
}

/// A ragged batch may have tokens and no sequence.
template <class Args>
std::int64_t tokens_to_visit(const Args& args) {
  return args.shape.sequences > 0 ? total_tokens(args) : 0;
}

template <class T, class State, template <class, class> class Args>
causal_inputs<format_t<T>, format_t<State>> inputs_of(const Args<T, State>& args) {
  return {.x = format_parts(args.shape, args.q, args.k, args.v, args.strides),
          .weight = as_format(args.weight),
          .bias = as_format(args.bias),
          .offsets = args.offsets,
          .state_in = as_format(args.state_in),
          .has_initial_state = args.has_initial_state,
          .pool = state_pool(args.state, args.shape),
          .tokens = tokens_to_visit(args),
          .sequences = static_cast<int>(args.shape.sequences),
          .tokens_each = static_cast<int>(args.shape.tokens),
          .history = static_cast<int>(args.shape.history),
          .channels = static_cast<int>(channel_count(args.shape)),
          .silu = args.silu};
}

template <class T>
bool is_run_aligned(const T* data) {
  return is_aligned(data, causal_run * sizeof(T));
}

/// Calls `use` with the Width to run, as a constant.
template <class T, class State, class Use>
static void with_causal_width(const causal_inputs<T, State>& in, bool outputs_have_runs, Use use) {
  if constexpr (!is_double<T>) {
    const bool runs =
        outputs_have_runs && in.x.has_runs_of(causal_run) && is_run_aligned(in.weight) && is_run_aligned(in.bias);
    if (runs && in.history == 1) return use(std::integral_constant<int, 2>{});
    if (runs && in.history == 2) return use(std::integral_constant<int, 3>{});
    if (runs && in.history == 3) return use(std::integral_constant<int, 4>{});
  }
  use(std::integral_constant<int, 0>{});
}

inline causal_grid grid_of(int channels, int per_thread, std::int64_t rows) {
  return {ceil_div(channels, per_thread * causal_threads), rows};
}

template <class T, class State>
bool is_plain_decode(const causal_forward_problem<T, State>& problem) {
  const auto& in = problem.in;
  const bool vector_states =
      !is_double<State> && problem.state_runs && (in.pool.length == in.history || in.pool.entry_step > 1);
  return in.offsets == nullptr && in.tokens_each == 1 && problem.draft_tokens == nullptr &&
         problem.accepted_tokens == nullptr && vector_states;
}

template <int Width, int Count, class T, class State>
static void launch_decode(launcher& launch, const causal_forward_problem<T, State>& problem) {
  const causal_grid grid = grid_of(problem.in.channels, causal_run, ceil_div(problem.in.sequences, Count));
  launch(problem.in.pool.entry_step > 1 ? causal_decode_kernel<Width, Count, true, T, State>
                                        : causal_decode_kernel<Width, Count, false, T, State>,
         {grid.blocks(), causal_threads}, problem, grid);
}

template <int Width, class T, class State>
static void launch_causal_forward(launcher& launch, const causal_forward_problem<T, State>& problem) {
  const auto& in = problem.in;
  const causal_tuning& tuning = row_for(causal_table, launch.device());
  const std::int64_t load = in.tokens * grid_of(in.channels, causal_run, 1).across / launch.device().multiprocessors;
  if constexpr (Width > 0) {
    if (is_plain_decode(problem))
      return load >= tuning.load_for_four_sequences ? launch_decode<Width, 4>(launch, problem)
                                                    : launch_decode<Width, 1>(launch, problem);
  }
  const int chunk_tokens = load >= tuning.load_for_long_chunks ? tuning.long_chunk : tuning.short_chunk;
  const bool heads_only = in.offsets == nullptr && in.tokens_each <= head_tokens(Width, in.history);
  const causal_grid heads = grid_of(in.channels, Width > 0 ? causal_run : 1, in.sequences);
  const causal_grid chunks =
      grid_of(in.channels, Width > 0 ? causal_run : 1, heads_only ? 0 : ceil_div(in.tokens, chunk_tokens));
  launch(causal_forward_kernel<Width, T, State>, {heads.blocks() + chunks.blocks(), causal_threads}, problem, heads,
         chunks, chunk_tokens);
}

/// The backward pass has a single wave of blocks, since each block leaves partial sums.
template <class T>
struct causal_workspace {
  std::int64_t chunk_tokens, chunks;
  compute_t<T>* partial_sums;

  template <class Args>
  causal_workspace(carver& memory, const Args& args, const device_traits& device) {
    const auto channels = static_cast<int>(channel_count(args.shape));
    const std::int64_t tokens = tokens_to_visit(args);
    const int rows =
        device.wave({causal_threads, causal_resident}) / std::max(grid_of(channels, causal_run, 1).across, 1);
    const int shortest = row_for(causal_table, device).short_chunk;
    chunk_tokens = std::clamp<std::int64_t>(ceil_div(tokens, std::max(rows, 1)), shortest, 1 << 30);
    chunks = ceil_div(tokens, chunk_tokens);
    // Fewer tokens can make more chunks, and the same workspace must serve them.
    const std::int64_t most_chunks = std::max(chunks, std::min<std::int64_t>(ceil_div(tokens, shortest), rows));
    partial_sums = memory.take<compute_t<T>>(most_chunks * (args.shape.history + 2) * channels);
  }
};

}  // namespace detail::recurrent_state

template <class T, class State>
static std::size_t workspace_bytes(const gpu& executor, const causal_conv_backward_args<T, State>& args) {
  using namespace detail;
  using namespace detail::recurrent_state;
  if (!check_recurrent_shape("", args.shape).ok()) return 0;
  return carved_bytes<causal_workspace<T>>(args, make_launcher(executor).device());
}

template <element T, element State>
static status causal_conv_forward(const gpu& executor, const causal_conv_forward_args<T, State>& args) {
  using namespace detail;
  using namespace detail::recurrent_state;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  const causal_forward_problem<format_t<T>, format_t<State>> problem = {
      inputs_of(args),
      format_parts(args.shape, args.out_q, args.out_k, args.out_v, args.out_strides),
      as_format(args.state_out),
      args.slots,
      args.write_slots,
      args.draft_tokens,
      args.accepted_tokens,
      is_run_aligned(args.state_in) && is_run_aligned(args.state_out) &&
          state_pool(args.state, args.shape).pitch % causal_run == 0};
  auto launch = make_launcher(executor);
  with_causal_width(problem.in, problem.out.has_runs_of(causal_run),
                    [&](auto width) { launch_causal_forward<decltype(width)::value>(launch, problem); });
  launch_zero_tokens(launch, args, problem.out);
  return launch.result(check.call());
}

template <element T, element State>
static status causal_conv_backward(const gpu& executor, const causal_conv_backward_args<T, State>& args) {
  using namespace detail;
  using namespace detail::recurrent_state;
  auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());
  const bool sums = args.d_weight != nullptr || args.d_bias != nullptr;
  if (sums) check.scratch("workspace", executor.workspace, carved_bytes<causal_workspace<T>>(args, launch.device()));
  if (!check.ok()) return check.result();

  carver memory(sums ? executor.workspace.data : nullptr);
  const causal_workspace<T> workspace(memory, args, launch.device());
  const causal_backward_problem<format_t<T>, format_t<State>> problem = {
      .in = inputs_of(args),
      .d_out = format_parts(args.shape, args.d_out_q, args.d_out_k, args.d_out_v, args.d_out_strides),
      .dx = format_parts(args.shape, args.d_q, args.d_k, args.d_v, args.d_strides),
      .wants_dx = wants_input_gradient(args),
      .d_state_out = as_format(args.d_state_out),
      .d_state_in = as_format(args.d_state_in),
      .d_weight = as_format(args.d_weight),
      .d_bias = as_format(args.d_bias),
      .partial_sums = workspace.partial_sums};
  const int channels = problem.in.channels;
  with_causal_width(
      problem.in, problem.d_out.has_runs_of(causal_run) && problem.dx.has_runs_of(causal_run), [&](auto width) {
        const causal_grid heads = grid_of(channels, 1, args.d_state_in != nullptr ? problem.in.sequences : 0);
        const causal_grid chunks = grid_of(channels, decltype(width)::value > 0 ? causal_run : 1, workspace.chunks);
        launch(causal_backward_kernel<decltype(width)::value, format_t<T>, format_t<State>>,
               {heads.blocks() + chunks.blocks(), causal_threads}, problem, heads, chunks, workspace.chunk_tokens);
      });
  const causal_grid sum_grid = grid_of(channels, 1, sums ? args.shape.history + 2 : 0);
  launch(causal_finish_kernel<format_t<T>, format_t<State>>, {sum_grid.blocks(), causal_threads}, problem, sum_grid,
         static_cast<int>(workspace.chunks));
  if (problem.wants_dx) launch_zero_tokens(launch, args, problem.dx);
  return launch.result(check.call());
}

}  // namespace kernels
