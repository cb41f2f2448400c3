// From a configuration to the launches of a weight gradient: its schedule, its sums, and their reduction.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/detail/host/with_constant.hpp>
#include <kernels/sparse_conv/backward_args.hpp>
#include <kernels/sparse_conv/detail/padded_rows.cuh>
#include <kernels/sparse_conv/detail/weight_grad/reduce.cuh>
#include <kernels/sparse_conv/detail/weight_grad/sm80_narrow.cuh>
#include <kernels/sparse_conv/detail/weight_grad/sm90_wgmma.cuh>
#include <kernels/sparse_conv/detail/weight_grad/staged.cuh>

namespace kernels::detail::sparse_conv {

/// The factors that the wgmma kernel reads from a padded copy. That depends on sizes alone, as the workspace must.
struct copied_factors {
  bool input, d_output;

  template <class T, class W>
  explicit copied_factors(const sparse_conv_backward_args<T, W>& args)
      : input(!has_vector_rows(args.in_channels, args.input_stride, format_of<T>)),
        d_output(!has_vector_rows(args.out_channels, args.d_output_stride, format_of<T>)) {}
};

template <class T>
struct weight_grad_workspace {
  grad_schedule schedule;
  compute_t<T>* partial_sums;
  padded_rows<format_t<T>> input, d_output;

  template <class Args>
  weight_grad_workspace(carver& memory, const Args& args, const weight_grad_config& config)
      : schedule(memory, config, args.out_rows),
        partial_sums(memory.take<compute_t<T>>(config.partial_sums())),
        input(memory, config.path == sparse_conv_path::wgmma && copied_factors(args).input,
              {args.in_rows, args.in_count}, args.in_channels),
        d_output(memory, config.path == sparse_conv_path::wgmma && copied_factors(args).d_output,
                 {args.out_rows, args.out_count}, args.out_channels) {}
};

template <int Outs, int Ins, class T>
static void launch_narrow_weight_grad(launcher& launch, const weight_grad_problem<T>& problem) {
  const bool aligned = problem.input_aligned && problem.d_output_aligned && problem.in_channels % (Ins / 8) == 0 &&
                       problem.out_channels % (Outs / 8) == 0 &&
                       std::max(problem.input_stride, problem.d_output_stride) <= INT32_MAX;
  launch(aligned ? weight_grad_narrow<narrow_grad_sums<T, Outs, Ins, true>, T>
                 : weight_grad_narrow<narrow_grad_sums<T, Outs, Ins, false>, T>,
         {problem.schedule.config.blocks(), narrow_grad_threads}, problem);
}

template <class T>
static void launch_weight_grad_sums(launcher& launch, const weight_grad_problem<T>& problem) {
  const weight_grad_config& config = problem.schedule.config;
  if constexpr (is_16_bit<T>) {
    if (config.path == sparse_conv_path::narrow) {
      with_constant<narrow_widths>(config.height, [&](auto outs) {
        with_constant<narrow_widths>(config.width, [&](auto ins) {
          launch_narrow_weight_grad<decltype(outs)::value, decltype(ins)::value>(launch, problem);
        });
      });
      return;
    }
    if (config.path == sparse_conv_path::wgmma) {
      with_constant<wgmma_grad_heights>(config.height, [&](auto height) {
        using tiling = wgmma_grad_tiling<decltype(height)::value>;
        launch(weight_grad_wgmma<tiling, T>, {config.blocks(), tiling::threads, tiling::shared_bytes}, problem);
      });
      return;
    }
  }
  with_constant<staged_grad_heights, staged_height_count(format_of<T>)>(config.height, [&](auto height) {
    auto* kernel = weight_grad_staged<simt_grad_sums<T, decltype(height)::value>, T>;
    if constexpr (!is_double<T>) {
      if (config.path == sparse_conv_path::mma)
        kernel = weight_grad_staged<mma_grad_sums<T, decltype(height)::value>, T>;
    }
    launch(kernel, {config.blocks(), staged_grad_block(format_of<T>).threads}, problem);
  });
}

template <class T, class W>
static void launch_weight_grad(launcher& launch, const sparse_conv_backward_args<T, W>& args,
                               const weight_grad_config& config, const plan_layout& plan, carver memory) {
  const weight_grad_workspace<T> workspace(memory, args, config);
  const auto input =
      workspace.input.of(launch, {as_format(args.input), row_stride(args.input_stride, args.in_channels)});
  const auto d_output =
      workspace.d_output.of(launch, {as_format(args.d_output), row_stride(args.d_output_stride, args.out_channels)});
  const weight_grad_problem<format_t<T>> problem = {
      .input = input.data,
      .d_output = d_output.data,
      .input_stride = input.stride,
      .d_output_stride = d_output.stride,
      .in_rows = {args.in_rows, args.in_count},
      .in_channels = static_cast<int>(args.in_channels),
      .out_channels = static_cast<int>(args.out_channels),
      .input_aligned = common_alignment({input.data}, {input.stride}, sizeof(T)) == vector_bytes,
      .d_output_aligned = common_alignment({d_output.data}, {d_output.stride}, sizeof(T)) == vector_bytes,
      .plan = plan,
      .schedule = workspace.schedule,
      .partial_sums = workspace.partial_sums};
  if (config.has_schedule()) build_grad_schedule<0>(launch, plan, {args.out_rows, args.out_count}, workspace.schedule);
  if (config.pieces > 0) launch_weight_grad_sums(launch, problem);
  const int lanes = grad_reduce_lanes(config);
  const weight_grad_target<format_t<W>> target = {
      as_format(args.d_weight), problem.in_channels, problem.out_channels, args.accumulate,
      is_aligned(args.d_weight, vector_bytes) && problem.in_channels % grad_reduce_run == 0};
  launch(reduce_weight_grad<format_t<W>>,
         thread_per_item(args.out_channels * (config.columns.count() / grad_reduce_run) * lanes),
         workspace.partial_sums, workspace.schedule, lanes, target);
}

}  // namespace kernels::detail::sparse_conv
