// sparse_conv on the GPU. `Lazy` only delays compiling a call's kernels until the call is used.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/carver.hpp>
#include <kernels/detail/launch.cuh>
#include <kernels/sparse_conv/build_plan.cuh>
#include <kernels/sparse_conv/config.hpp>
#include <kernels/sparse_conv/dispatch.cuh>
#include <kernels/sparse_conv/validate.hpp>

namespace kernels {
namespace detail {

/// The shape if the pointers are aligned.
template <class T>
conv_shape shape_of(const sparse_conv_forward_args<T>& args) {
  constexpr std::int64_t bytes = sizeof(T);
  return {.rows = args.out_rows,
          .in_channels = static_cast<int>(args.in_channels),
          .out_channels = static_cast<int>(args.out_channels),
          .taps = static_cast<int>(args.taps),
          .element_bytes = bytes,
          .tensor_cores = bytes == 2 || (bytes == 4 && args.allow_tf32),
          .aligned = common_alignment({}, {args.input_stride, args.in_channels}, bytes) == vector_bytes &&
                     args.input_stride <= UINT32_MAX / bytes};
}

/// The same size whatever the alignment of the pointers, which may decide between two kernels.
template <class T>
struct conv_workspace {
  compute_t<T>* partial_sums;
  plan_layout own_plan;
  plan_scratch scratch;

  conv_workspace(carver& memory, const sparse_conv_forward_args<T>& args, const device_traits& device)
      : partial_sums(memory.take<compute_t<T>>(most_partial_sums(shape_of(args), device, args.force))),
        own_plan(memory, args.plan == nullptr ? args.out_rows : integer{0}, args.taps),
        scratch(memory, args.plan == nullptr ? args.out_rows : integer{0}) {}

  static std::int64_t most_partial_sums(conv_shape shape, const device_traits& device, sparse_conv_kernel force) {
    const std::int64_t if_aligned = partial_sum_count(choose_config(shape, device, force), shape);
    shape.aligned = false;
    return std::max(if_aligned, partial_sum_count(choose_config(shape, device, force), shape));
  }
};

}  // namespace detail

inline std::size_t plan_bytes(const gpu&, const sparse_conv_plan_args& args) {
  return detail::validate_shape(args).ok() ? detail::carved_bytes<detail::plan_layout>(args.rows, args.taps) : 0;
}

inline std::size_t workspace_bytes(const gpu&, const sparse_conv_plan_args& args) {
  return detail::validate_shape(args).ok() && args.sort_rows ? detail::carved_bytes<detail::plan_scratch>(args.rows)
                                                             : 0;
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

  detail::carver storage(args.storage.data);
  detail::carver workspace(executor.workspace.data);
  const detail::plan_layout plan(storage, args.rows, args.taps);
  const detail::map_view map = {args.rows, plan.taps, args.neighbors};
  auto launch = detail::make_launcher<Lazy>(executor);
  if (args.sort_rows) {
    detail::build_sorted_plan<Lazy>(launch, map, plan, {workspace, args.rows});
  } else {
    detail::build_unsorted_plan<Lazy>(launch, map, plan);
  }
  if (launch.ok()) {
    *args.plan = detail::plan_access::make(args.rows, args.taps,
                                           {detail::built_storage::owner::device, {args.storage.data, bytes}});
  }
  return launch.result(check.call());
}

template <element T, class Epilogue = no_epilogue>
static status sparse_conv_forward(const gpu& executor, const sparse_conv_forward_args<T>& args,
                                  Epilogue epilogue = {}) {
  auto check = detail::validate(args, detail::built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto launch = detail::make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  detail::conv_shape shape = detail::shape_of(args);
  shape.aligned = shape.aligned && detail::operand_alignment(args) == detail::vector_bytes;
  const detail::conv_config config = detail::choose_config(shape, launch.device(), args.force);
  check.require(config.path != sparse_conv_path::automatic, "force",
                "names a kernel that cannot run this type, shape or alignment in this build", errc::unsupported);
  if (!check.ok()) return check.result();
  check.require(detail::work_item_count(config, shape) <= INT32_MAX / 2, "output", "has too many tiles",
                errc::unsupported);
  check.scratch("workspace", executor.workspace,
                detail::carved_bytes<detail::conv_workspace<T>>(args, launch.device()));
  if (!check.ok()) return check.result();

  if (args.out_rows > 0 && args.out_channels > 0) {
    detail::carver memory(executor.workspace.data);
    const detail::conv_workspace<T> workspace(memory, args, launch.device());
    detail::plan_layout plan = workspace.own_plan;
    if (args.plan == nullptr) {
      detail::build_sorted_plan<0>(launch, {args.out_rows, plan.taps, args.neighbors}, plan, workspace.scratch);
    } else {
      detail::carver storage(detail::plan_access::storage(*args.plan).memory.data);
      plan = detail::plan_layout(storage, args.out_rows, args.taps);
    }
    detail::launch_convolution(launch, config, shape, detail::make_problem(args, shape, config, plan),
                               detail::make_output(args, workspace.partial_sums, epilogue));
  }
  if (args.launched != nullptr && launch.ok())
    *args.launched = sparse_conv_kernel{.path = config.path, .split_k = config.splits};
  return launch.result(check.call());
}

}  // namespace kernels
