// From a configuration to the launches of a weight gradient: its schedule, its sums, and their reduction.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/detail/host/with_constant.hpp>
#include <kernels/sparse_conv/backward_args.hpp>
#include <kernels/sparse_conv/detail/halo/weight_grad.cuh>
#include <kernels/sparse_conv/detail/padded_rows.cuh>
#include <kernels/sparse_conv/detail/plan/launch.cuh>
#include <kernels/sparse_conv/detail/weight_grad/reduce.cuh>
#include <kernels/sparse_conv/detail/weight_grad/simt.cuh>
#include <kernels/sparse_conv/detail/weight_grad/sm80_mma.cuh>
#include <kernels/sparse_conv/detail/weight_grad/sm80_narrow.cuh>
#include <kernels/sparse_conv/detail/weight_grad/sm90_wgmma.cuh>
#include <kernels/sparse_conv/detail/weight_grad/sm90_wgmma_float.cuh>

namespace kernels::detail::sparse_conv {

/// The kernel for a weight gradient, and the copies that it reads.
struct weight_grad_choice {
  weight_grad_config config;
  int input_pitch = 0, d_output_pitch = 0;  ///< 0 for no padded copy
  int transposed_parts = 0;                 ///< of transposed_grads, which replace d_output

  template <class T, class W>
  weight_grad_choice(const sparse_conv_backward_args<T, W>& args, const device_traits& device, premises given) {
    const int of_input = row_alignment(args.input, args.in_channels, args.input_stride, given);
    const int of_d_output = row_alignment(args.d_output, args.out_channels, args.d_output_stride, given);
    conv_shape shape = sizes_of(args, given);
    if (args.in_rows == args.out_rows) shape.expected_rows = args.expected_rows;
    shape.alignment = std::min(of_input, of_d_output);
    config = choose_weight_grad(shape, device, args.force_weight_path);
    if (!given.may_copy || !can_run() || config.path == sparse_conv_path::simt) return;
    if (is_float<T> && config.path == sparse_conv_path::wgmma) transposed_parts = config.two_parts ? 2 : 1;
    if (of_input < vector_bytes || is_worth_whole_sectors(shape, device))
      input_pitch = padded_pitch(shape.in_channels, shape.format);
    if (of_d_output < vector_bytes && transposed_parts == 0)
      d_output_pitch = padded_pitch(shape.out_channels, shape.format);
  }

  [[nodiscard]] bool can_run() const { return config.path != sparse_conv_path::automatic; }
};

template <class T>
struct weight_grad_workspace {
  grad_schedule schedule;
  compute_t<T>* partial_sums;
  padded_rows<format_t<T>> input, d_output;
  transposed_grads grads;

  template <class Args>
  weight_grad_workspace(carver& memory, const Args& args, const weight_grad_choice& chosen)
      : schedule(memory, lists_for(memory, args, chosen.config), args.out_rows),
        partial_sums(memory.take<compute_t<T>>(chosen.config.partial_sums())),
        input(memory, as_format(args.input), args.input_stride, {args.in_rows, args.in_count}, args.in_channels,
              chosen.input_pitch),
        d_output(memory, as_format(args.d_output), args.d_output_stride, {args.out_rows, args.out_count},
                 args.out_channels, chosen.d_output_pitch),
        grads(memory, args.out_rows, args.out_channels, chosen.transposed_parts) {}

  template <class Args>
  static grad_lists lists_for(carver& memory, const Args& args, const weight_grad_config& config) {
    if (args.schedule == nullptr) return {memory, config, args.out_rows};
    carver storage(schedule_access::storage(*args.schedule).data);
    return {storage, config, args.out_rows};
  }
};

template <class Tiling, class T>
static void launch_mma_weight_grad(launcher& launch, const weight_grad_problem<T>& problem) {
  launch(weight_grad_mma<Tiling, T>, {problem.schedule.config.blocks(), Tiling::threads, Tiling::shared_bytes},
         problem);
}

template <bool TwoParts, class T>
static void launch_mma_weight_grad(launcher& launch, const weight_grad_problem<T>& problem) {
  if (!problem.schedule.config.aligned) {
    launch_mma_weight_grad<mma_grad_tiling<T, tensor_grad_heights.front(), false, false>>(launch, problem);
    return;
  }
  with_constant<tensor_grad_heights, TwoParts ? 1 : 2>(problem.schedule.config.height, [&](auto height) {
    launch_mma_weight_grad<mma_grad_tiling<T, decltype(height)::value, true, TwoParts>>(launch, problem);
  });
}

template <bool TwoParts, class T>
static void launch_float_weight_grad(launcher& launch, const weight_grad_problem<T>& problem,
                                     const weight_grad_workspace<T>& workspace) {
  const weight_grad_config& config = problem.schedule.config;
  if (config.path == sparse_conv_path::mma) {
    launch_mma_weight_grad<TwoParts>(launch, problem);
    return;
  }
  const counted_rows rows = workspace.d_output.rows;
  launch(transpose_grads<0>, thread_per_item(ceil_div(rows.capacity, group_rows) * warp_size, 128), problem, rows,
         workspace.grads);
  with_constant<float_wgmma_grad_heights>(config.height, [&](auto height) {
    using tiling = float_grad_tiling<decltype(height)::value, TwoParts>;
    launch(weight_grad_wgmma_float<tiling>, {config.blocks(), tiling::threads, tiling::shared_bytes}, problem,
           workspace.grads);
  });
}

template <class T>
static void launch_16_bit_weight_grad(launcher& launch, const weight_grad_problem<T>& problem) {
  const weight_grad_config& config = problem.schedule.config;
  if (config.path == sparse_conv_path::mma) {
    launch_mma_weight_grad<false>(launch, problem);
  } else if (config.path == sparse_conv_path::wgmma) {
    with_constant<tensor_grad_heights>(config.height, [&](auto height) {
      using tiling = wgmma_grad_tiling<decltype(height)::value>;
      launch(weight_grad_wgmma<tiling, T>, {config.blocks(), tiling::threads, tiling::shared_bytes}, problem);
    });
  } else if (config.aligned) {
    with_constant<narrow_widths>(config.height, [&](auto outs) {
      with_constant<narrow_widths>(config.width, [&](auto ins) {
        launch(weight_grad_narrow<narrow_grad_sums<T, decltype(outs)::value, decltype(ins)::value, true>, T>,
               {config.blocks(), narrow_grad_threads}, problem);
      });
    });
  } else {
    launch(weight_grad_narrow<narrow_grad_sums<T, narrow_widths.back(), narrow_widths.back(), false>, T>,
           {config.blocks(), narrow_grad_threads}, problem);
  }
}

template <class T>
static void launch_weight_grad_sums(launcher& launch, const weight_grad_problem<T>& problem,
                                    [[maybe_unused]] const weight_grad_workspace<T>& workspace) {
  const weight_grad_config& config = problem.schedule.config;
  if (config.path == sparse_conv_path::simt) {
    with_constant<simt_grad_heights, simt_height_count(format_of<T>)>(config.height, [&](auto height) {
      launch(weight_grad_simt<decltype(height)::value, T>, {config.blocks(), simt_grad_block(format_of<T>).threads},
             problem);
    });
  } else if constexpr (is_16_bit<T>) {
    launch_16_bit_weight_grad(launch, problem);
  } else if constexpr (is_float<T>) {
    if (config.two_parts) {
      launch_float_weight_grad<true>(launch, problem, workspace);
    } else {
      launch_float_weight_grad<false>(launch, problem, workspace);
    }
  }
}

template <class T, class W>
static void launch_weight_grad(launcher& launch, const sparse_conv_backward_args<T, W>& args,
                               const weight_grad_choice& chosen, const plan_layout& plan, carver memory) {
  const weight_grad_config& config = chosen.config;
  const weight_grad_workspace<format_t<T>> workspace(memory, args, chosen);
  const auto is_whole = [](const padded_rows<format_t<T>>& rows) {
    return common_alignment({rows.data()}, {rows.stride()}, sizeof(T)) == vector_bytes;
  };
  const weight_grad_problem<format_t<T>> problem = {.input = workspace.input.data(),
                                                    .d_output = workspace.d_output.data(),
                                                    .input_stride = workspace.input.stride(),
                                                    .d_output_stride = workspace.d_output.stride(),
                                                    .in_rows = workspace.input.rows,
                                                    .in_channels = static_cast<int>(args.in_channels),
                                                    .out_channels = static_cast<int>(args.out_channels),
                                                    .input_aligned = is_whole(workspace.input),
                                                    .d_output_aligned = is_whole(workspace.d_output),
                                                    .plan = plan,
                                                    .schedule = workspace.schedule,
                                                    .partial_sums = workspace.partial_sums};
  if (config.has_schedule() &&
      (args.schedule == nullptr || !schedule_access::renew(*args.schedule, *args.plan, config))) {
    build_grad_schedule<0>(launch, plan, workspace.d_output.rows, workspace.schedule);
    if (!launch.ok() && args.schedule != nullptr) args.schedule->clear();
  }
  launch_padding(launch, workspace.input, workspace.d_output);
  if (config.path == sparse_conv_path::halo_mma) {
    if constexpr (is_16_bit<format_t<T>>) {
      launch_halo_weight_grad<format_t<T>>(launch, config,
                                           {given_plan(*args.plan).halos, source_for_halos(workspace.input),
                                            source_for_halos(workspace.d_output), 0, workspace.partial_sums});
    }
  } else if (config.pieces > 0) {
    launch_weight_grad_sums(launch, problem, workspace);
  }
  const int lanes = grad_reduce_lanes(config);
  const weight_grad_target<format_t<W>> target = {
      as_format(args.d_weight), problem.in_channels, problem.out_channels, args.accumulate,
      is_aligned(args.d_weight, vector_bytes) && problem.in_channels % grad_reduce_run == 0};
  launch(reduce_weight_grad<format_t<W>>,
         thread_per_item(args.out_channels * (config.columns.count() / grad_reduce_run) * lanes),
         workspace.partial_sums, problem.schedule, lanes, target);
}

}  // namespace kernels::detail::sparse_conv
