// The convolution on the GPU: checks the call, and launches the kernels that were chosen for it.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/epilogue/launch.cuh>
#include <kernels/sparse_conv/detail/forward/choice.cuh>
#include <kernels/sparse_conv/detail/forward/dispatch.cuh>
#include <kernels/sparse_conv/detail/forward/split_weights.cuh>
#include <kernels/sparse_conv/detail/forward/tuning.hpp>
#include <kernels/sparse_conv/detail/forward/validate.hpp>
#include <kernels/sparse_conv/detail/halo/launch.cuh>
#include <kernels/sparse_conv/detail/padded_rows.cuh>
#include <kernels/sparse_conv/detail/plan/launch.cuh>

namespace kernels {
namespace detail::sparse_conv {

/// Makes the copies that the kernel reads.
template <class T>
static conv_problem<format_t<T>> prepare_problem(launcher& launch, const conv_choice& chosen, const plan_layout& plan,
                                                 const conv_scratch<T>& scratch) {
  const auto& [shape, config, partial_sums] = chosen;
  const format_t<T>* weight = scratch.weight.data();
  launch_padding(launch, scratch.input, scratch.weight);
  if constexpr (is_float<T>) {
    if (const std::int64_t rows = scratch.weight.rows.capacity; config.split_weights) {
      launch(split_weights<0>, launch.looping_over(rows * config.weight_pitch / 4), weight, rows, shape.in_channels,
             config.weight_pitch, scratch.split_weights);
      weight = scratch.split_weights;
    }
  }
  return {.input = scratch.input.data(),
          .weight = weight,
          .input_stride = scratch.input.stride(),
          .weight_pitch = std::max(config.weight_pitch, shape.in_channels),
          .in_rows = static_cast<int>(scratch.input.rows.capacity),
          .in_channels = shape.in_channels,
          .out_channels = shape.out_channels,
          .in_half_vectors = shape.alignment >= vector_bytes / 2,
          .plan = plan,
          .work = make_work_list(config, shape, plan)};
}

/// output_with(the partial sums) gives the conv_output.
template <class T, class OutputWith>
static void launch_layer(launcher& launch, const sparse_conv_forward_args<T>& args, const layer_choice& chosen,
                         const conv_workspace<T>& workspace, OutputWith output_with) {
  if (workspace.halos) {
    convolve_over_halos(launch, chosen.best, *args.plan, *workspace.halos,
                        packed_weights(as_format(args.weight), chosen.best.shape), output_with(nullptr));
  }
  if (workspace.tiles) {
    const conv_choice& own = chosen.over_tiles;
    const map_view map = {{args.out_rows, args.out_count}, static_cast<int>(args.taps), args.neighbors};
    const plan_layout plan = workspace.halos ? standby_tiles(*args.plan) : obtain_plan<0>(launch, workspace.plan, map);
    launch_convolution(launch, own.config, own.shape, prepare_problem(launch, own, plan, *workspace.tiles),
                       output_with(workspace.tiles->partial_sums));
  }
}

inline void report_kernel(sparse_conv_kernel* launched, const conv_config& config) {
  if (launched != nullptr) *launched = sparse_conv_kernel{.path = config.path, .split_k = config.splits};
}

}  // namespace detail::sparse_conv

template <element T>
static std::size_t workspace_bytes(const gpu& executor, const sparse_conv_forward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  if (!validate_shape(args).ok()) return 0;
  const device_traits device = make_launcher(executor).device();
  if (args.tight_workspace) return carved_bytes<conv_workspace<T>>(args, layer_choice(args, device, {}));
  return sized_workspace(args.input_stride > args.in_channels, [&](premises given) {
    return carved_bytes<conv_workspace<T>>(args, layer_choice(args, device, given, sized_for::fewer_rows_too));
  });
}

template <element T, class Epilogue>
static status sparse_conv_forward(const gpu& executor, const sparse_conv_forward_args<T>& args, Epilogue epilogue) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate<Epilogue>(args, built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  const auto [chosen, bytes] = fitting_choice(
      executor.workspace.bytes, [&](premises given) { return layer_choice(args, launch.device(), given); },
      [&](const layer_choice& choice) { return carved_bytes<conv_workspace<T>>(args, choice); });
  chosen.best.check(check);
  check.scratch("workspace", executor.workspace, bytes);
  if (!check.ok()) return check.result();

  if (args.out_rows > 0 && args.out_channels > 0) {
    carver memory(executor.workspace.data);
    launch_layer(launch, args, chosen, conv_workspace<T>(memory, args, chosen), [&](compute_t<T>* partial_sums) {
      return make_output(up_to_pre_activation(args), partial_sums, epilogue);
    });
    launch_activation(launch, args);
  }
  if (launch.ok()) report_kernel(args.launched, chosen.best.config);
  return launch.result(check.call());
}

}  // namespace kernels
