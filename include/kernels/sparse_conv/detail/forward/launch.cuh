// sparse_conv on the GPU. `Lazy` only delays compiling a call's kernels until the call is used.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/sparse_conv/detail/forward/dispatch.cuh>
#include <kernels/sparse_conv/detail/forward/tuning.hpp>
#include <kernels/sparse_conv/detail/plan/build.cuh>
#include <kernels/sparse_conv/detail/validate.hpp>

namespace kernels {
namespace detail {

inline constexpr const char* cannot_run = "names a kernel that cannot run this type, shape or alignment in this build";

/// The shape if the pointers are aligned.
template <class Args>
conv_shape shape_of(const Args& args) {
  constexpr std::int64_t bytes = sizeof(*args.input);
  return {.rows = args.out_rows,
          .in_channels = static_cast<int>(args.in_channels),
          .out_channels = static_cast<int>(args.out_channels),
          .taps = static_cast<int>(args.taps),
          .element_bytes = bytes,
          .tensor_cores = bytes == 2 || (bytes == 4 && args.allow_tf32),
          .aligned = common_alignment({}, {args.input_stride, args.in_channels}, bytes) == vector_bytes &&
                     args.input_stride <= UINT32_MAX / bytes};
}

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

/// The same size whatever the alignment of the pointers, which may decide between two kernels.
inline std::int64_t most_partial_sums(conv_shape shape, const device_traits& device, sparse_conv_kernel force) {
  const std::int64_t if_aligned = partial_sum_count(choose_config(shape, device, force), shape);
  shape.aligned = false;
  return std::max(if_aligned, partial_sum_count(choose_config(shape, device, force), shape));
}

template <class T>
struct conv_workspace {
  compute_t<T>* partial_sums;
  plan_source plan;

  conv_workspace(carver& memory, const sparse_conv_forward_args<T>& args, const device_traits& device)
      : partial_sums(memory.take<compute_t<T>>(most_partial_sums(shape_of(args), device, args.force))),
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

}  // namespace detail

inline std::size_t plan_bytes(const gpu&, const sparse_conv_plan_args& args) {
  return detail::validate_shape(args).ok() ? detail::carved_bytes<detail::plan_layout>(args.rows, args.taps) : 0;
}

inline std::size_t workspace_bytes(const gpu&, const sparse_conv_plan_args& args) {
  const bool sorts = detail::validate_shape(args).ok() && args.sort_rows && !args.already_built;
  return sorts ? detail::carved_bytes<detail::plan_scratch>(args.rows) : 0;
}

/// For the current device. Of the pointers, it matters only whether there is a plan: with one, no more is needed.
template <element T>
static std::size_t workspace_bytes(const gpu& executor, const sparse_conv_forward_args<T>& args) {
  if (!detail::validate_shape(args).ok()) return 0;
  return detail::carved_bytes<detail::conv_workspace<T>>(args, detail::make_launcher(executor).device());
}

template <int Lazy = 0>
static status build_sparse_conv_plan(const gpu& executor, const sparse_conv_plan_args& args) {
  const std::size_t bytes = plan_bytes(executor, args);
  auto check = detail::validate(args, bytes);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  if (!args.already_built) {
    detail::carver storage(args.storage.data);
    detail::carver workspace(executor.workspace.data);
    const detail::plan_layout plan(storage, args.rows, args.taps);
    const detail::map_view map = {{args.rows, args.row_count}, plan.taps, args.neighbors};
    auto launch = detail::make_launcher<Lazy>(executor);
    if (args.sort_rows) {
      detail::build_sorted_plan<Lazy>(launch, map, plan, {workspace, args.rows});
    } else {
      detail::build_unsorted_plan<Lazy>(launch, map, plan);
    }
    if (!launch.ok()) return launch.result(check.call());
  }
  *args.plan = detail::plan_access::make(args, {detail::built_storage::owner::device, {args.storage.data, bytes}});
  return {};
}

template <element T, class Epilogue = no_epilogue>
static status sparse_conv_forward(const gpu& executor, const sparse_conv_forward_args<T>& args,
                                  Epilogue epilogue = {}) {
  auto check = detail::validate(args, detail::built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto launch = detail::make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  const detail::conv_config config = detail::checked_config(check, args, launch.device());
  check.scratch("workspace", executor.workspace,
                detail::carved_bytes<detail::conv_workspace<T>>(args, launch.device()));
  if (!check.ok()) return check.result();

  if (args.out_rows > 0 && args.out_channels > 0) {
    detail::carver memory(executor.workspace.data);
    const detail::conv_workspace<T> workspace(memory, args, launch.device());
    const detail::map_view map = {{args.out_rows, args.out_count}, static_cast<int>(args.taps), args.neighbors};
    detail::convolve(launch, args, config, detail::obtain_plan<0>(launch, workspace.plan, map), workspace.partial_sums,
                     epilogue);
  }
  if (launch.ok()) detail::report_kernel(args.launched, config);
  return launch.result(check.call());
}

}  // namespace kernels
