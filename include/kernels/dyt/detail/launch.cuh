// dyt on the GPU.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <variant>

#include <kernels/detail/format.hpp>
#include <kernels/detail/host/carver.hpp>
#include <kernels/dyt/detail/backward_kernel.cuh>
#include <kernels/dyt/detail/bands_kernels.cuh>
#include <kernels/dyt/detail/forward_kernel.cuh>
#include <kernels/dyt/detail/planes_kernels.cuh>
#include <kernels/dyt/detail/small_backward_kernel.cuh>
#include <kernels/dyt/detail/validate.hpp>

namespace kernels {
namespace detail::dyt {

template <class T, class Args>
dyt_lines lines_of(const Args& args) {
  return {args.rows, args.cols, args.inner, vector_elements<T>};
}

template <class T>
auto with_stride(T* data, std::int64_t stride, const dyt_lines& lines) {
  return strided<std::remove_pointer_t<decltype(as_format(data))>>{as_format(data), row_stride(stride, lines.width)};
}

/// A vector may run from one row into the next only if the rows are packed.
template <class T, class... Arrays>
bool moves_as_vectors(const dyt_lines& lines, const Arrays&... arrays) {
  constexpr int size = vector_elements<T>;
  const auto fits = [&](const auto& array) {
    const bool packed = array.stride == lines.width && (lines.length % size == 0 || lines.count() == 1);
    const bool whole_rows = array.stride % size == 0 && (lines.width % size == 0 || lines.fold == 1);
    return array.data == nullptr || (is_aligned(array.data, vector_bytes) && (packed || whole_rows));
  };
  return (fits(arrays) && ...);
}

/// Calls `use` with the function and the flag as compile-time constants.
template <class Use>
static void with_variant(dyt_function function, bool flag, Use use) {
  const auto with_function = [&](auto constant_flag) {
    if (function == dyt_function::tanh) {
      use(std::integral_constant<dyt_function, dyt_function::tanh>{}, constant_flag);
    } else {
      use(std::integral_constant<dyt_function, dyt_function::erf>{}, constant_flag);
    }
  };
  if (flag) {
    with_function(std::true_type{});
  } else {
    with_function(std::false_type{});
  }
}

inline std::int64_t forward_warps(const dyt_lines& lines, int lines_per_warp) {
  return ceil_div(lines.count(), lines_per_warp) * lines.strips;
}

template <class T, class W>
static void launch_forward(launcher& launch, const dyt_forward_problem<T, W>& problem, dyt_function function,
                           std::int64_t rows) {
  const dyt_lines& lines = problem.lines;
  const dyt_cut cut = forward_cut(lines, vector_elements<T>);
  if (cut == dyt_cut::bands) {
    const dyt_bands bands(rows, lines, vector_elements<T>, false, launch.device());
    return with_variant(function, problem.residual.data != nullptr, [&]<class Curve, class Residual>(Curve, Residual) {
      launch(dyt_bands_forward_kernel<T, W, Curve::value, Residual::value>, {bands.blocks(), dyt_threads}, problem,
             bands, {lines.inner});
    });
  }
  const bool vectors = moves_as_vectors<T>(lines, problem.x, problem.residual, problem.sum, problem.y);
  with_variant(function, vectors, [&]<class Curve, class Vectors>(Curve, Vectors) {
    const auto start = [&]<int Lines, bool Residual>() {
      launch(dyt_forward_kernel<T, W, Curve::value, Vectors::value, Lines, Residual>,
             {ceil_div(forward_warps(lines, Lines), dyt_warps), dyt_threads}, problem);
    };
    if (cut == dyt_cut::planes) {
      const dyt_planes planes(rows, lines, vector_elements<T>);
      return launch(dyt_planes_forward_kernel<T, W, Curve::value>, {planes.blocks(), dyt_threads}, problem, planes);
    }
    if (problem.residual.data != nullptr) return start.template operator()<dyt_forward_lines / 2, true>();
    if (is_small_forward(lines, launch.device())) return start.template operator()<1, false>();
    start.template operator()<dyt_forward_lines, false>();
  });
}

template <class T>
struct dyt_workspace {
  sum_pair<compute_t<T>>*channel_sums, *scalar_sums;

  dyt_workspace(carver& memory, dyt_sum_counts counts)
      : channel_sums(memory.take<sum_pair<compute_t<T>>>(counts.of_channels)),
        scalar_sums(memory.take<sum_pair<compute_t<T>>>(counts.of_scalars)) {}
};

template <class Gradients>
bool wants_sums(const Gradients& of) {
  return of.dalpha != nullptr || of.dshift != nullptr || of.dgamma != nullptr || of.dbeta != nullptr;
}

/// The second kernel, which adds the partial sums. A block takes fewer channels where each has many of them.
template <class T, class W>
static void launch_finish(launcher& launch, const dyt_backward_problem<T, W>& problem, bool channels_are_written) {
  if (!wants_sums(problem)) return;
  const std::int64_t terms = problem.layout.copies * problem.layout.inner;
  const auto threads = static_cast<unsigned>(std::clamp<std::int64_t>(ceil_div(terms, 8), 1, dyt_finish_threads));
  const int channels = dyt_finish_threads / static_cast<int>(std::bit_ceil(threads));
  launch(dyt_finish_kernel<T, W>,
         {(channels_are_written ? 0 : ceil_div(problem.lines.cols, channels)) + 1, dyt_finish_threads}, problem,
         channels);
}

template <class T, class W>
static void launch_backward(launcher& launch, dyt_backward_problem<T, W> problem, dyt_function function,
                            const dyt_backward_config& config) {
  const dyt_lines& lines = problem.lines;
  const std::int64_t copies = std::int64_t{config.splits} * lines.fold;
  const bool writes_channels = copies == 1 && lines.inner == 1;
  problem.layout = dyt_sum_layout{writes_channels ? 0 : copies, lines.inner / config.merge, config.blocks() * dyt_warps,
                                  lines.length / config.merge};
  const bool vectors = moves_as_vectors<T>(lines, problem.x, problem.dy, problem.addend, problem.dx);
  with_variant(function, vectors, [&]<class Curve, class Vectors>(Curve, Vectors) {
    launch(problem.addend.data != nullptr ? dyt_backward_kernel<T, W, Curve::value, Vectors::value, Vectors::value>
                                          : dyt_backward_kernel<T, W, Curve::value, Vectors::value, false>,
           {config.blocks(), dyt_threads}, problem, config);
  });
  launch_finish(launch, problem, writes_channels);
}

template <class T, class W>
static void launch_backward(launcher& launch, dyt_backward_problem<T, W> problem, dyt_function function,
                            const dyt_planes& planes) {
  problem.layout = planes.chunks > 1 ? dyt_sum_layout{1, static_cast<int>(planes.splits), planes.blocks()}
                                     : dyt_sum_layout{planes.splits, 1, planes.blocks()};
  launch(function == dyt_function::tanh ? dyt_planes_backward_kernel<T, W, dyt_function::tanh>
                                        : dyt_planes_backward_kernel<T, W, dyt_function::erf>,
         {planes.blocks(), dyt_threads}, problem, planes);
  launch_finish(launch, problem, false);
}

template <class T, class W>
static void launch_backward(launcher& launch, dyt_backward_problem<T, W> problem, dyt_function function,
                            const dyt_bands& bands) {
  const bool writes_channels = bands.splits == 1;
  problem.layout = dyt_sum_layout{writes_channels ? 0 : bands.splits, 1, bands.blocks(), problem.lines.cols};
  with_variant(function, problem.addend.data != nullptr, [&]<class Curve, class Adds>(Curve, Adds) {
    launch(dyt_bands_backward_kernel<T, W, Curve::value, Adds::value>, {bands.blocks(), dyt_threads}, problem, bands,
           {problem.lines.inner});
  });
  launch_finish(launch, problem, writes_channels);
}

template <class T, class W>
static void launch_backward(launcher& launch, const dyt_backward_problem<T, W>& problem, dyt_function function,
                            dyt_few_rows few) {
  launch(function == dyt_function::tanh ? dyt_small_backward_kernel<T, W, dyt_function::tanh>
                                        : dyt_small_backward_kernel<T, W, dyt_function::erf>,
         {few.blocks, dyt_small_warps * warp_size}, problem, few.rows);
  if (problem.dalpha != nullptr || problem.dshift != nullptr)
    launch(dyt_small_finish_kernel<T, W>, {1, warp_size}, problem, few.blocks);
}

}  // namespace detail::dyt

template <class T, class W>
static std::size_t workspace_bytes(const gpu& executor, const dyt_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::dyt;
  if (!check_dyt_shape("", args).ok()) return 0;
  return carved_bytes<dyt_workspace<T>>(
      most_sum_counts(args.rows, args.cols, args.inner, vector_elements<T>, make_launcher(executor).device()));
}

template <element T, detail::dyt::dyt_parameter<T> W>
static status dyt_forward(const gpu& executor, const dyt_forward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::dyt;
  auto check = validate(args);
  if (!check.ok()) return check.result();
  const dyt_lines lines = lines_of<T>(args);
  check.require(forward_warps(lines, dyt_forward_lines / (args.residual != nullptr ? 2 : 1)) <= INT32_MAX, "rows",
                "are too many for one launch", errc::unsupported);
  if (!check.ok()) return check.result();

  const dyt_forward_problem<format_t<T>, format_t<W>> problem = {
      lines,
      with_stride(args.x, args.x_stride, lines),
      with_stride(args.residual, args.residual_stride, lines),
      with_stride(args.sum, args.sum_stride, lines),
      with_stride(args.y, args.y_stride, lines),
      as_format(args.alpha),
      as_format(args.shift),
      as_format(args.gamma),
      as_format(args.beta)};
  auto launch = make_launcher(executor);
  launch_forward(launch, problem, args.function, lines.width > 0 ? std::int64_t{args.rows} : 0);
  return launch.result(check.call());
}

template <element T, detail::dyt::dyt_parameter<T> W>
static status dyt_backward(const gpu& executor, const dyt_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::dyt;
  auto check = validate(args);
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());
  const dyt_lines lines = lines_of<T>(args);
  const dyt_backward_plan plan = plan_backward(args.rows, lines, vector_elements<T>, launch.device());
  const dyt_sum_counts counts = sum_counts(lines, plan);
  const bool sums = wants_sums(args);
  if (sums) check.scratch("workspace", executor.workspace, carved_bytes<dyt_workspace<T>>(counts));
  if (!check.ok()) return check.result();

  carver memory(sums ? executor.workspace.data : nullptr);
  const dyt_workspace<T> workspace(memory, counts);
  const dyt_backward_problem<format_t<T>, format_t<W>> problem = {
      .lines = lines,
      .x = with_stride(args.x, args.x_stride, lines),
      .dy = with_stride(args.dy, args.dy_stride, lines),
      .addend = args.accumulate.dx ? with_stride<const T>(args.dx, args.dx_stride, lines)
                                   : with_stride(args.dsum, args.dsum_stride, lines),
      .dx = with_stride(args.dx, args.dx_stride, lines),
      .alpha = as_format(args.alpha),
      .shift = as_format(args.shift),
      .gamma = as_format(args.gamma),
      .dalpha = as_format(args.dalpha),
      .dshift = as_format(args.dshift),
      .dgamma = as_format(args.dgamma),
      .dbeta = as_format(args.dbeta),
      .accumulate = args.accumulate,
      .layout = {},
      .channel_sums = workspace.channel_sums,
      .scalar_sums = workspace.scalar_sums};
  std::visit([&](const auto& chosen) { launch_backward(launch, problem, args.function, chosen); }, plan);
  return launch.result(check.call());
}

}  // namespace kernels
