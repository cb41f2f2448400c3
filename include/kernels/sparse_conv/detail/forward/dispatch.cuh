// From validated arguments and a configuration to the kernel that was compiled for it.
#pragma once

#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/detail/host/with_constant.hpp>
#include <kernels/sparse_conv/detail/forward/reduce_splits.cuh>
#include <kernels/sparse_conv/detail/forward/simt.cuh>
#include <kernels/sparse_conv/detail/forward/sm80_mma.cuh>
#include <kernels/sparse_conv/detail/forward/sm80_narrow.cuh>
#include <kernels/sparse_conv/detail/forward/sm90_wgmma.cuh>
#include <kernels/sparse_conv/detail/forward/tuning.hpp>

namespace kernels::detail::sparse_conv {

inline std::int64_t work_item_count(const conv_config& config, const conv_shape& shape) {
  const std::int64_t split_tiles = ceil_div(shape.rows, tile_rows) - config.whole_tiles;
  return (config.whole_tiles + split_tiles * config.splits) * ceil_div(shape.out_channels, config.columns);
}

inline work_list make_work_list(const conv_config& config, const conv_shape& shape, const plan_layout& plan) {
  return {.tile_order = plan.tile_order,
          .items = static_cast<int>(work_item_count(config, shape)),
          .columns = config.columns,
          .column_tiles = ceil_div(shape.out_channels, config.columns),
          .whole_tiles = config.whole_tiles,
          .splits = config.splits,
          .alone = config.alone};
}

template <class T, class Functor>
conv_output<format_t<T>, Functor> make_output(const sparse_conv_forward_args<T>& args, compute_t<T>* partial_sums,
                                              const Functor& functor) {
  const std::int64_t output_stride = row_stride(args.output_stride, args.out_channels);
  const std::int64_t residual_stride =
      args.residual == nullptr ? 0 : row_stride(args.residual_stride, args.out_channels);
  const int alignment = common_alignment({args.output, args.bias, args.residual, args.scale, args.shift},
                                         {output_stride, residual_stride}, sizeof(T));
  return {.output = as_format(args.output),
          .bias = as_format(args.bias),
          .residual = as_format(args.residual),
          .scale = args.scale,
          .shift = args.shift,
          .partial_sums = partial_sums,
          .output_stride = output_stride,
          .residual_stride = residual_stride,
          .channels = static_cast<int>(args.out_channels),
          .aligned = alignment == vector_bytes,
          .activation = args.activation,
          .leaky_slope = static_cast<compute_t<T>>(args.leaky_slope),
          .functor = functor};
}

template <class T, class Functor>
static void launch_in_two_parts(launcher& launch, const conv_config& config, const conv_problem<T>& problem,
                                const conv_output<T, Functor>& output) {
  if (config.path == sparse_conv_path::wgmma) {
    with_constant<two_part_wgmma_widths>(config.columns, [&](auto width) {
      launch_wgmma<wgmma_tiling<decltype(width)::value, true>>(launch, problem, output);
    });
  } else {
    launch_mma<mma_tiling<mma_widths.front(), true, true>>(launch, problem, output);
  }
}

template <class T, class Functor>
static void launch_in_one_part(launcher& launch, const conv_config& config, const conv_problem<T>& problem,
                               const conv_output<T, Functor>& output) {
  if (config.path == sparse_conv_path::wgmma) {
    const auto of_width = [&](auto width) {
      launch_wgmma<wgmma_tiling<decltype(width)::value, false, is_e4m3<T>>>(launch, problem, output);
    };
    if constexpr (is_16_bit<T>) {
      with_constant<wgmma_widths>(config.columns, of_width);
    } else {
      with_constant<fewer_wgmma_widths>(config.columns, of_width);
    }
  } else if (config.aligned) {
    with_constant<mma_widths, mma_width_count(format_of<T>)>(config.columns, [&](auto width) {
      launch_mma<mma_tiling<decltype(width)::value, true>>(launch, problem, output);
    });
  } else if constexpr (!is_pair<T>) {
    launch_mma<mma_tiling<mma_widths.front(), false>>(launch, problem, output);
  }
}

template <class T, class Functor>
static void launch_convolution(launcher& launch, const conv_config& config, [[maybe_unused]] const conv_shape& shape,
                               const conv_problem<T>& problem, const conv_output<T, Functor>& output) {
  if constexpr (is_pair<T>) {
    launch_in_one_part(launch, config, problem, output);
  } else if (config.path == sparse_conv_path::simt) {
    with_constant<simt_widths, simt_width_count(format_of<T>)>(
        config.columns, [&](auto width) { launch_simt<simt_tiling<decltype(width)::value>>(launch, problem, output); });
  } else if (config.path == sparse_conv_path::narrow) {
    if constexpr (is_16_bit<T>) {
      with_constant<narrow_depths>(config.depth, [&](auto depth) {
        with_constant<narrow_widths>(config.columns, [&](auto width) {
          launch_narrow<narrow_tiling<decltype(depth)::value, decltype(width)::value>>(launch, problem, output,
                                                                                       config.aligned);
        });
      });
    }
  } else if (is_full_float(shape)) {
    if constexpr (is_float<T>) launch_in_two_parts(launch, config, problem, output);
  } else {
    if constexpr (!is_double<T>) launch_in_one_part(launch, config, problem, output);
  }
  launch_reduction(launch, problem, output);
}

}  // namespace kernels::detail::sparse_conv
