// The depthwise convolution's three passes on the GPU, and their workspaces.
#pragma once

#include <cstdint>

#include <kernels/detail/device/column_sums.cuh>
#include <kernels/neighbor_map/detail/strided/transpose.cuh>
#include <kernels/sparse_conv/detail/depthwise/forward.cuh>
#include <kernels/sparse_conv/detail/depthwise/halo.cuh>
#include <kernels/sparse_conv/detail/depthwise/weight_grad.cuh>
#include <kernels/sparse_conv/detail/plan/launch.cuh>

namespace kernels::detail::sparse_conv {

/// Room for widen_weights.
template <class T>
struct depthwise_weights {
  int pitch;
  compute_t<T>* data;

  template <class Args>
  depthwise_weights(carver& memory, const Args& args)
      : pitch(round_up(static_cast<int>(args.out_channels), 8 * vector_elements<T>)),
        data(memory.take<compute_t<T>>((args.taps + 1) * pitch)) {}
};

template <class T>
struct depthwise_input_workspace {
  depthwise_weights<T> weights;
  std::int32_t* transposed;
  format_t<T>* merged;

  template <class Args>
  depthwise_input_workspace(carver& memory, const Args& args)
      : weights(memory, args),
        transposed(memory.take<std::int32_t>(args.symmetric ? 0 : args.in_rows * args.taps)),
        merged(memory.take<format_t<T>>(args.first_rows != nullptr ? args.out_rows * weights.pitch : 0)) {}
};

/// Fills in the rest of `problem`. `plan` is optional, and that of its map.
template <class T>
static void launch_depthwise(launcher& launch, depthwise_problem<format_t<T>> problem, const sparse_conv_plan* plan,
                             const T* weight, const T* bias, const depthwise_weights<T>& copy, bool mirror,
                             const depthwise_epilogue<format_t<T>>& epilogue) {
  using format = format_t<T>;
  const run_matrix<const format>& input = problem.input;
  const bool whole = input.has_whole_runs() && epilogue.output.has_whole_runs();
  if constexpr (is_16_bit<format>) {
    if (plan != nullptr && plan->has_halos() && whole && launch.device().instructions.mma) {
      const halo_source source = {input.data, static_cast<std::uint32_t>(input.stride * sizeof(T)), problem.map.sources,
                                  input.channels};
      return launch_depthwise_halo<format>(
          launch, {given_plan(*plan).halos, source, as_format(weight), as_format(bias), mirror, 0}, epilogue);
    }
  }
  const depthwise_columns columns(problem.input.channels, vector_elements<T>);
  compute_t<T>* first_tap = copy.data + copy.pitch;
  problem.weights = first_tap;
  problem.pitch = copy.pitch;
  problem.team_bits = ceil_log2(columns.across);
  problem.slices = depthwise_slices(problem.map.rows.capacity, columns, launch.device());
  launch(widen_weights<format>, thread_per_item((std::int64_t{problem.map.taps} + 1) * copy.pitch), as_format(weight),
         as_format(bias), problem.input.channels, problem.map.taps, mirror, copy.pitch, first_tap);
  const int list_bytes = depthwise_threads / columns.across * tap_list_pitch * static_cast<int>(sizeof(uint2));
  launch(whole ? depthwise_conv<format, true> : depthwise_conv<format, false>,
         {std::int64_t{problem.slices} * columns.tiles, depthwise_threads, list_bytes}, problem, epilogue);
}

template <class T>
static void launch_depthwise_forward(launcher& launch, const sparse_conv_forward_args<T>& args, carver memory) {
  const std::int64_t channels = args.out_channels;
  const row_map map = {{args.out_rows, args.out_count}, {args.in_rows}, static_cast<int>(args.taps), args.neighbors};
  launch_depthwise<T>(launch, {map, {as_format(args.input), args.input_stride, channels}}, args.plan, args.weight,
                      args.bias, {memory, args}, false,
                      {args.scale,
                       args.shift,
                       {as_format(args.residual), args.residual_stride, channels},
                       args.activation,
                       static_cast<compute_t<T>>(args.leaky_slope),
                       {as_format(args.output), args.output_stride, channels}});
}

template <class T, class W>
static void launch_depthwise_input_grad(launcher& launch, const sparse_conv_backward_args<T, W>& args, carver memory) {
  const depthwise_input_workspace<T> workspace(memory, args);
  const std::int64_t channels = args.out_channels;
  const row_map onward = forward_map(args);
  depthwise_problem<format_t<T>> problem = {
      {onward.sources, onward.rows, onward.taps, args.symmetric ? args.neighbors : workspace.transposed},
      {as_format(args.d_output), args.d_output_stride, channels}};
  if (!args.symmetric) {
    neighbor_map::transpose_map<0>(launch,
                                   {onward.sources, onward.rows, onward.taps, args.neighbors, workspace.transposed});
  }
  if (args.first_rows != nullptr) {
    problem.repeats = repeats_of(args);
    problem.merged = workspace.merged;
    repeat_list one_copy = problem.repeats;
    one_copy.symmetric = false;
    merge_repeats(launch, one_copy, problem.input, {workspace.merged, 0, workspace.weights.pitch});
  }
  const run_matrix d_input(as_format(args.d_input), args.d_input_stride, channels);
  const sparse_conv_plan* plan = args.symmetric && args.first_rows == nullptr ? args.plan : nullptr;
  launch_depthwise<T>(
      launch, problem, plan, args.weight, nullptr, workspace.weights, args.symmetric,
      {.residual = {args.accumulate_input ? d_input.data : nullptr, d_input.stride, channels}, .output = d_input});
}

template <class T, class W>
static void launch_depthwise_weight_grad(launcher& launch, const sparse_conv_backward_args<T, W>& args, carver memory) {
  using format = format_t<T>;
  const depthwise_sums<format> work(memory, args, launch.device());
  const run_matrix input(as_format(args.input), args.input_stride, args.in_channels);
  const run_matrix d_output(as_format(args.d_output), args.d_output_stride, args.out_channels);
  const bool whole = input.has_whole_runs() && d_output.has_whole_runs();
  const std::int64_t blocks = ceil_div(std::int64_t{args.taps}, block_taps) * work.slices * work.columns.tiles;
  const auto mapped = whole ? depthwise_weight_grad<format, true, true> : depthwise_weight_grad<format, false, true>;
  const auto other = whole ? depthwise_weight_grad<format, true, false> : depthwise_weight_grad<format, false, false>;
  launch(args.neighbors != nullptr ? mapped : other, {blocks, summing_warps * warp_size}, forward_map(args), input,
         d_output, work);
  const auto weights = static_cast<int>(args.out_channels * args.taps);
  launch(finish_column_sums<format_t<W>>, thread_per_item(std::int64_t{weights} * warp_size), work.partial_sums,
         work.slices, weights, as_format(args.d_weight), args.accumulate);
}

}  // namespace kernels::detail::sparse_conv
