// LayerNorm and RMSNorm on the GPU.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/sparse_norm/detail/layer/kernels.cuh>
#include <kernels/sparse_norm/detail/layer/validate.hpp>

namespace kernels {
namespace detail::sparse_norm {

template <class T>
struct layer_workspace {
  tiling tiles;
  row_facts<compute_t<T>>* wide_rows = nullptr;
  part_list<double> parts = {};

  template <class Args>
  layer_workspace(carver& memory, const Args& args, const device_traits& device)
      : tiles(layer_tiling<T>(args.rows, args.channels, requires { args.d_gamma; }, device)) {
    if (tiles.column_tiles > 1) wide_rows = memory.take<row_facts<compute_t<T>>>(args.rows);
    if constexpr (requires { args.d_gamma; }) {
      parts = carve_parts(memory, tiles);
    } else {
      tiles = tiles.in_stretches(args.rows, row_for(norm_table, device).layer_stretch);
    }
  }
};

template <class T, class Args>
static std::size_t layer_workspace_bytes(const gpu& executor, const Args& args) {
  return has_valid_sizes(args) ? carved_bytes<layer_workspace<T>>(args, make_launcher(executor).device()) : 0;
}

/// Describes the call, and measures its rows if they are wide.
template <class T, class Args>
static layer_problem<T> prepare_layer(launcher& launch, const Args& args, const layer_workspace<T>& workspace,
                                      run_matrix<const T> input, run_matrix<const T> d_output) {
  using value = compute_t<T>;
  const layer_problem<T> problem = {{args, workspace.tiles},
                                    args.kind == layer_norm_kind::layer,
                                    static_cast<value>(args.eps),
                                    1 / static_cast<value>(std::max(input.channels, 1)),
                                    workspace.wide_rows};
  if (workspace.tiles.column_tiles > 1) {
    launch(measure_wide_rows<T>, launch.looping_over(args.rows * norm_threads), problem, input, d_output);
  }
  return problem;
}

}  // namespace detail::sparse_norm

template <element T, norm_parameter_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const layer_norm_forward_args<T, W>& args) {
  return detail::sparse_norm::layer_workspace_bytes<T>(executor, args);
}

template <element T, norm_parameter_of<T> W>
static std::size_t workspace_bytes(const gpu& executor, const layer_norm_backward_args<T, W>& args) {
  return detail::sparse_norm::layer_workspace_bytes<T>(executor, args);
}

template <element T, norm_parameter_of<T> W>
static status layer_norm_forward(const gpu& executor, const layer_norm_forward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  using format = format_t<T>;
  auto check = validate(args);
  if (check.ok()) check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  carver memory(executor.workspace.data);
  const layer_workspace<format> workspace(memory, args, launch.device());
  const run_matrix input(as_format(args.input), args.input_stride, args.channels);
  const auto problem = prepare_layer<format>(launch, args, workspace, input, {nullptr, 0, 0});
  const run_matrix output(as_format(args.output), args.output_stride, args.channels);
  const bool whole = workspace.tiles.column_tiles == 1 && have_whole_runs(input, output);
  launch(whole ? apply_layer_norm<format, true> : apply_layer_norm<format, false>,
         {workspace.tiles.blocks(), norm_threads}, problem, input, output);
  return launch.result(check.call());
}

template <element T, norm_parameter_of<T> W>
static status layer_norm_backward(const gpu& executor, const layer_norm_backward_args<T, W>& args) {
  using namespace detail;
  using namespace detail::sparse_norm;
  using format = format_t<T>;
  auto check = validate(args);
  if (check.ok()) check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  auto launch = make_launcher(executor);
  if (!launch.ok()) return launch.result(check.call());

  carver memory(executor.workspace.data);
  const layer_workspace<format> workspace(memory, args, launch.device());
  const run_matrix input(as_format(args.input), args.input_stride, args.channels);
  const run_matrix d_output(as_format(args.d_output), args.d_output_stride, args.channels);
  const bool takes_sums = args.d_gamma != nullptr || args.d_beta != nullptr;
  const auto problem = prepare_layer<format>(launch, args, workspace, input, d_output);
  const run_matrix d_input(as_format(args.d_input), args.d_input_stride, args.channels);
  const bool whole = workspace.tiles.column_tiles == 1 && have_whole_runs(input, d_output, d_input);
  launch(whole ? find_layer_gradients<format, true> : find_layer_gradients<format, false>,
         summing_shape<T>(workspace.tiles, &norm_tuning::early_backward_percent_of_l2, args, launch.device()), problem,
         input, d_output, d_input, takes_sums ? workspace.parts : part_list<double>{});
  if (takes_sums) {
    launch(finish_gradients<format>, finishing_shape(args.channels), to_read(workspace.parts),
           parameter_gradients(args));
  }
  return launch.result(check.call());
}

}  // namespace kernels
