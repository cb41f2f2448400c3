// BatchNorm on the GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/sparse_norm/detail/batch/backward_kernels.cuh>
#include <kernels/sparse_norm/detail/batch/validate.hpp>

namespace kernels {
namespace detail::sparse_norm {

template <class T>
struct batch_workspace {
  part_list<double> parts;
  compute_t<T>*first, *second;  ///< [channels] each: what the last kernel needs of the sums

  batch_workspace(carver& memory, const tiling& tiles)
      : parts(carve_parts(memory, tiles)),
        first(memory.take<compute_t<T>>(tiles.channels)),
        second(memory.take<compute_t<T>>(tiles.channels)) {}

  /// The devices' sums if they are given, and else the blocks'.
  template <class Args>
  [[nodiscard]] part_list<const double> parts_for(const Args& args) const {
    if (args.all_sums == nullptr) return to_read(parts);
    return {args.all_sums, static_cast<int>(args.devices), parts.channels};
  }
};

/// Sums that are taken or given separately always have their own kernel.
template <class T, class Args>
bool has_small_tiles(const Args& args, const device_traits& device) {
  return args.own_sums == nullptr && args.all_sums == nullptr &&
         is_within<T>(&norm_tuning::small_percent_of_l2, args, device);
}

/// Rows that are not whole runs have the most blocks, unless these rows or fewer have small tiles.
template <class T, class Args>
static std::size_t batch_workspace_bytes(const gpu& executor, const Args& args) {
  if (!has_valid_sizes(args)) return 0;
  const device_traits device = make_launcher(executor).device();
  return std::max(carved_bytes<batch_workspace<T>>(batch_tiling<T>(args.rows, args.channels, false, false, device)),
                  carved_bytes<batch_workspace<T>>(batch_tiling<T>(args.rows, args.channels, true, true, device)));
}

}  // namespace detail::sparse_norm

template <element T, norm_parameter_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const batch_norm_forward_args<T, W>& args) {
  return args.statistics == norm_statistics::running ? 0
                                                     : detail::sparse_norm::batch_workspace_bytes<T>(executor, args);
}

template <element T, norm_parameter_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const batch_norm_backward_args<T, W>& args) {
  return detail::sparse_norm::batch_workspace_bytes<T>(executor, args);
}

template <element T, norm_parameter_of<T> W>
static status batch_norm_forward(const gpu& executor, const batch_norm_forward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  using format = format_t<T>;
  using values = channel_values<format>;
  auto check = validate(args);
  if (check.ok()) check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  const run_matrix input(as_format(args.input), args.input_stride, args.channels);
  const run_matrix residual(as_format(args.residual), args.residual_stride, args.channels);
  const run_matrix output(as_format(args.output), args.output_stride, args.channels);
  const bool whole = have_whole_runs(input, residual, output);
  // With `cumulative`, blocks that add up sums read the count of batches, which the last kernel changes.
  const bool small = whole && args.statistics == norm_statistics::batch && !args.cumulative &&
                     has_small_tiles<T>(args, launch.device());
  const norm_problem<format> problem(args, batch_tiling<T>(args.rows, args.channels, whole, small, launch.device()));
  const values running_mean(args.running_mean);
  const values running_variance(args.running_variance);
  applied_statistics<format> statistics = {running_mean, running_variance, true, static_cast<compute_t<T>>(args.eps),
                                           args.saved,   nullptr};
  if (args.statistics == norm_statistics::batch) {
    carver memory(executor.workspace.data);
    const batch_workspace<T> workspace(memory, problem.tiles);
    const bool only_sums = args.own_sums != nullptr;
    const moment_targets<format> targets = {
        .own_sums = {args.own_sums, 1, problem.tiles.channels},
        .mean = args.saved != nullptr ? args.saved : workspace.first,
        .inverse_deviation = args.saved != nullptr ? args.saved + args.channels : workspace.second,
        .running_mean = only_sums ? values() : running_mean,
        .running_variance = running_variance,
        .eps = args.eps,
        .momentum = args.momentum,
        .earlier_batches = args.cumulative ? args.batches : nullptr};
    if (args.all_sums == nullptr)
      launch(whole ? take_moments<format, true> : take_moments<format, false>,
             summing_shape<T>(problem.tiles, &norm_tuning::early_forward_percent_of_l2, args, launch.device()),
             problem.tiles, problem.rows, input, workspace.parts);
    if (!small) launch(finish_moments<format>, finishing_shape(args.channels), workspace.parts_for(args), targets);
    if (only_sums) return launch.result(check.call());
    statistics = applied_statistics<format>{values(targets.mean),
                                            values(targets.inverse_deviation),
                                            false,
                                            0,
                                            nullptr,
                                            args.batches,
                                            small ? to_read(workspace.parts) : part_list<const double>{},
                                            targets};
  }
  launch(!whole                     ? apply_batch_norm<format, false, 2>
         : residual.data != nullptr ? apply_batch_norm<format, true, 2>
                                    : apply_batch_norm<format, true, 1>,
         {problem.tiles.blocks(), norm_threads}, problem, statistics, input, residual, output);
  return launch.result(check.call());
}

template <element T, norm_parameter_of<T> W>
static status batch_norm_backward(const gpu& executor, const batch_norm_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  using format = format_t<T>;
  using values = channel_values<format>;
  auto check = validate(args);
  if (check.ok()) check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  const auto matrix = [&](auto* data, std::int64_t stride) {
    return run_matrix(as_format(data), stride, args.channels);
  };
  const bool only_sums = args.own_sums != nullptr;
  const bool of_batch = args.statistics == norm_statistics::batch;
  const auto no_source = matrix(static_cast<const T*>(nullptr), 0);
  const auto input = matrix(args.input, args.input_stride);
  const auto residual = args.activation == activation::none ? no_source : matrix(args.residual, args.residual_stride);
  const auto d_output = matrix(args.d_output, args.d_output_stride);
  const auto d_input = matrix(args.d_input, args.d_input_stride);
  const auto d_residual = matrix(only_sums ? nullptr : args.d_residual, args.d_residual_stride);
  const bool whole = have_whole_runs(input, residual, d_output, d_input, d_residual);
  const bool needs_means = of_batch && args.d_input != nullptr && !only_sums;
  const bool small = whole && needs_means && has_small_tiles<T>(args, launch.device());
  const tiling tiles = batch_tiling<T>(args.rows, args.channels, whole, small, launch.device());
  backward_problem<format> problem = {
      {args, tiles}, values(args.saved), values(args.saved + args.channels), {input, d_output, residual}, d_residual};
  carver memory(executor.workspace.data);
  const batch_workspace<T> workspace(memory, tiles);
  const bool takes_sums =
      args.all_sums == nullptr && (only_sums || needs_means || args.d_gamma != nullptr || args.d_beta != nullptr);

  if (takes_sums) {
    // Where d_residual holds the gradients exactly, the second pass reads it in place of two matrices.
    const bool passes_grads = problem.d_residual.data != nullptr && args.activation <= activation::relu;
    backward_problem<format> first = problem;
    if (!passes_grads) first.d_residual.data = nullptr;
    const bool stays_cached = args.rows * args.channels * std::int64_t{sizeof(T)} <= launch.device().l2_bytes;
    launch(!whole                     ? take_gradient_sums<format, false, 3>
           : residual.data != nullptr ? take_gradient_sums<format, true, 3>
                                      : take_gradient_sums<format, true, 2>,
           summing_shape<T>(tiles, &norm_tuning::early_backward_percent_of_l2, args, launch.device()), first,
           workspace.parts, passes_grads && stays_cached);
    if (passes_grads) {
      problem.norm.kind = activation::none;
      problem.sources[1] = matrix(static_cast<const T*>(args.d_residual), args.d_residual_stride);
      problem.sources[2] = no_source;
      problem.d_residual.data = nullptr;
    }
  }
  gradient_targets<format> targets = takes_sums ? parameter_gradients(args) : gradient_targets<format>{};
  targets.own_sums = part_list<double>{args.own_sums, 1, tiles.channels};
  if (needs_means) {
    targets.mean_d_beta = workspace.first;
    targets.mean_d_gamma = workspace.second;
  }
  const bool finishes = (takes_sums || needs_means) && !small;
  if (finishes) launch(finish_gradients<format>, finishing_shape(args.channels), workspace.parts_for(args), targets);
  if (!only_sums && (args.d_input != nullptr || problem.d_residual.data != nullptr)) {
    if (!needs_means && problem.norm.kind == activation::none) problem.sources[0] = no_source;
    launch(!whole                               ? find_input_gradient<format, false, 3>
           : problem.sources[2].data != nullptr ? find_input_gradient<format, true, 3>
                                                : find_input_gradient<format, true, 2>,
           {tiles.blocks(), norm_threads}, problem,
           {targets, finishes, small ? to_read(workspace.parts) : part_list<const double>{}}, d_input);
  }
  return launch.result(check.call());
}

}  // namespace kernels
