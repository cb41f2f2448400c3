// The convolution on the GPU: checks the call, chooses its kernel, and lays out its workspace.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/epilogue/launch.cuh>
#include <kernels/sparse_conv/detail/forward/dispatch.cuh>
#include <kernels/sparse_conv/detail/forward/split_weights.cuh>
#include <kernels/sparse_conv/detail/forward/tuning.hpp>
#include <kernels/sparse_conv/detail/forward/validate.hpp>
#include <kernels/sparse_conv/detail/padded_rows.cuh>
#include <kernels/sparse_conv/detail/plan/launch.cuh>

namespace kernels {
namespace detail::sparse_conv {

/// A call's shape, and the kernel for it.
struct conv_choice {
  conv_shape shape;
  conv_config config;
  std::int64_t partial_sums;

  template <class T>
  conv_choice(const sparse_conv_forward_args<T>& args, const device_traits& device, premises given,
              sized_for rows = sized_for::these_rows)
      : shape(sizes_of(args, given)) {
    shape.expected_rows = args.expected_rows;
    shape.alignment = std::min(row_alignment(args.input, args.in_channels, args.input_stride, given),
                               row_alignment(args.weight, args.in_channels, 0, given));
    config = choose_config(shape, device, args.force);
    partial_sums = most_partial_sums(config, shape, device, args.force, rows);
  }

  [[nodiscard]] bool can_run() const { return config.path != sparse_conv_path::automatic; }

  void check(checker& check) const {
    check.require(can_run(), "force", cannot_run, errc::unsupported);
    if (check.ok()) {
      check.require(work_item_count(config, shape) <= INT32_MAX / 2, "output", "has too many tiles", errc::unsupported);
    }
  }
};

/// What a convolution takes of the workspace, beside a plan.
template <class T>
struct conv_scratch {
  compute_t<T>* partial_sums;
  padded_rows<format_t<T>> input, weight;
  float* split_weights;

  conv_scratch(carver& memory, const sparse_conv_forward_args<T>& args, const conv_choice& chosen,
               bool weights_are_padded = false)
      : partial_sums(memory.take<compute_t<T>>(chosen.partial_sums)),
        input(memory, as_format(args.input), args.input_stride, {args.in_rows}, args.in_channels,
              chosen.config.input_pitch),
        weight(memory, as_format(args.weight), 0, {args.out_channels * args.taps}, args.in_channels,
               weights_are_padded ? 0 : chosen.config.padded_weight_pitch()),
        split_weights(memory.take<float>(
            chosen.config.split_weights ? 2 * weight.rows.capacity * chosen.config.weight_pitch : 0)) {}
};

template <class T>
struct conv_workspace {
  plan_source plan;
  conv_scratch<T> scratch;

  conv_workspace(carver& memory, const sparse_conv_forward_args<T>& args, const conv_choice& chosen)
      : plan(memory, args.plan, args.out_rows, args.taps), scratch(memory, args, chosen) {}
};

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
  if (args.tight_workspace) return carved_bytes<conv_workspace<T>>(args, conv_choice(args, device, {}));
  return sized_workspace(args.input_stride > args.in_channels, [&](premises given) {
    return carved_bytes<conv_workspace<T>>(args, conv_choice(args, device, given, sized_for::fewer_rows_too));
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
      executor.workspace.bytes, [&](premises given) { return conv_choice(args, launch.device(), given); },
      [&](const conv_choice& choice) { return carved_bytes<conv_workspace<T>>(args, choice); });
  chosen.check(check);
  check.scratch("workspace", executor.workspace, bytes);
  if (!check.ok()) return check.result();

  if (args.out_rows > 0 && args.out_channels > 0) {
    carver memory(executor.workspace.data);
    const conv_workspace<T> workspace(memory, args, chosen);
    const map_view map = {{args.out_rows, args.out_count}, static_cast<int>(args.taps), args.neighbors};
    const plan_layout plan = obtain_plan<0>(launch, workspace.plan, map);
    launch_convolution(launch, chosen.config, chosen.shape, prepare_problem(launch, chosen, plan, workspace.scratch),
                       make_output(up_to_pre_activation(args), workspace.scratch.partial_sums, epilogue));
    launch_activation(launch, args);
  }
  if (launch.ok()) report_kernel(args.launched, chosen.config);
  return launch.result(check.call());
}

}  // namespace kernels
