// The convolution on the GPU: checks the call, chooses its kernel, and lays out its workspace.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/forward/dispatch.cuh>
#include <kernels/sparse_conv/detail/forward/tuning.hpp>
#include <kernels/sparse_conv/detail/forward/validate.hpp>
#include <kernels/sparse_conv/detail/plan/launch.cuh>

namespace kernels {
namespace detail::sparse_conv {

/// The kernel for a call, or a failure in `check`.
template <class T>
conv_config checked_config(checker& check, const sparse_conv_forward_args<T>& args, const device_traits& device) {
  conv_shape shape = shape_of(args);
  shape.aligned = shape.aligned && operand_alignment(args) == vector_bytes;
  const conv_config config = choose_config(shape, device, args.force);
  check.require(config.path != sparse_conv_path::automatic, "force", cannot_run, errc::unsupported);
  if (check.ok()) {
    check.require(work_item_count(config, shape) <= INT32_MAX / 2, "output", "has too many tiles", errc::unsupported);
  }
  return config;
}

template <class T>
struct conv_workspace {
  compute_t<T>* partial_sums;
  plan_source plan;

  conv_workspace(carver& memory, const sparse_conv_forward_args<T>& args, const device_traits& device,
                 sized_for rows = sized_for::these_rows)
      : partial_sums(memory.take<compute_t<T>>(most_partial_sums(shape_of(args), device, args.force, rows))),
        plan(memory, args.plan, args.out_rows, args.taps) {}
};

template <class T, class Epilogue>
static void convolve(launcher& launch, const sparse_conv_forward_args<T>& args, const conv_config& config,
                     const plan_layout& plan, compute_t<T>* partial_sums, const Epilogue& epilogue) {
  const conv_shape shape = shape_of(args);
  launch_convolution(launch, config, shape, make_problem(args, shape, config, plan),
                     make_output(args, partial_sums, epilogue));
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
  return carved_bytes<conv_workspace<T>>(args, make_launcher(executor).device(), sized_for::fewer_rows_too);
}

template <element T, class Epilogue>
static status sparse_conv_forward(const gpu& executor, const sparse_conv_forward_args<T>& args, Epilogue epilogue) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate(args, built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  const conv_config config = checked_config(check, args, launch.device());
  check.scratch("workspace", executor.workspace, carved_bytes<conv_workspace<T>>(args, launch.device()));
  if (!check.ok()) return check.result();

  if (args.out_rows > 0 && args.out_channels > 0) {
    carver memory(executor.workspace.data);
    const conv_workspace<T> workspace(memory, args, launch.device());
    const map_view map = {{args.out_rows, args.out_count}, static_cast<int>(args.taps), args.neighbors};
    convolve(launch, args, config, obtain_plan<0>(launch, workspace.plan, map), workspace.partial_sums, epilogue);
  }
  if (launch.ok()) report_kernel(args.launched, config);
  return launch.result(check.call());
}

}  // namespace kernels
