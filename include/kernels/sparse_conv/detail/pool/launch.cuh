// Pooling on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/format.hpp>
#include <kernels/detail/host/carver.hpp>
#include <kernels/sparse_conv/detail/pool/kernels.cuh>
#include <kernels/sparse_conv/detail/pool/validate.hpp>

namespace kernels {
namespace detail::sparse_conv {

struct pool_workspace {
  std::int32_t* counts;

  pool_workspace(carver& memory, pooling kind, std::int64_t out_rows)
      : counts(memory.take<std::int32_t>(kind == pooling::average ? out_rows : 0)) {}
};

}  // namespace detail::sparse_conv

template <element T>
std::size_t workspace_bytes(const gpu&, const sparse_pool_backward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  return neighbor_map::valid_row_count(args.out_rows) ? carved_bytes<pool_workspace>(args.kind, args.out_rows) : 0;
}

template <element T>
static status sparse_pool_forward(const gpu& executor, const sparse_pool_forward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  const auto check = validate(args);
  if (!check.ok()) return check.result();
  using format = format_t<T>;
  const run_matrix input(as_format(args.input), args.input_stride, args.channels);
  const run_matrix output(as_format(args.output), args.output_stride, args.channels);
  auto launch = make_launcher(executor);
  launch(args.kind == pooling::max ? pool_forward<format, pooling::max> : pool_forward<format, pooling::average>,
         launch.looping_over(args.out_rows * output.runs_per_row()), forward_map(args), input, output,
         args.chosen_taps);
  return launch.result(check.call());
}

template <element T>
static status sparse_pool_backward(const gpu& executor, const sparse_pool_backward_args<T>& args) {
  using namespace detail;
  using namespace detail::sparse_conv;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();
  using format = format_t<T>;
  const run_matrix d_output(as_format(args.d_output), args.d_output_stride, args.channels);
  const run_matrix d_input(as_format(args.d_input), args.d_input_stride, args.channels);
  const row_map map = forward_map(args);
  const pool_readers readers = {{map.sources, map.rows, map.taps, args.transposed},
                                {map.rows, {args.out_rows, args.repeat_count}, args.first_rows, args.repeats, true}};
  auto launch = make_launcher(executor);
  const launch_shape shape = launch.looping_over(args.in_rows * d_input.runs_per_row());
  if (shares_ties(args)) {
    launch(pool_backward_to_ties<format>, shape, readers, d_output, d_input,
           run_matrix(as_format(args.input), 0, args.channels), run_matrix(as_format(args.output), 0, args.channels));
  } else if (args.kind == pooling::max) {
    launch(pool_backward<format, pooling::max>, shape, readers, d_output, d_input, args.chosen_taps);
  } else {
    carver memory(executor.workspace.data);
    const pool_workspace workspace(memory, args.kind, args.out_rows);
    launch(count_neighbors<0>, launch.looping_over(args.out_rows), map, workspace.counts);
    launch(pool_backward<format, pooling::average>, shape, readers, d_output, d_input, workspace.counts);
  }
  return launch.result(check.call());
}

}  // namespace kernels
