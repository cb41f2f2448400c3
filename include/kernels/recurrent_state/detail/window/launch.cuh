// The state update on the GPU.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include <kernels/recurrent_state/detail/window/one_token_kernel.cuh>
#include <kernels/recurrent_state/detail/window/short_kernel.cuh>
#include <kernels/recurrent_state/detail/window/validate.hpp>
#include <kernels/recurrent_state/detail/window/window_kernel.cuh>

namespace kernels {
namespace detail::recurrent_state {

template <class T, bool Forward>
static status launch_windows(const gpu& executor, const char* call, const window_problem<T, Forward>& problem) {
  using tile = window_tile<T, Forward>;
  const std::int64_t rows = problem.history + problem.tokens > 0 ? problem.sequences * problem.channels : 0;
  const std::int64_t fitting =
      short_tile_bytes / std::max<std::int64_t>((problem.history + problem.tokens) * sizeof(T), 1);
  auto launch = make_launcher(executor);
  if (problem.is_one_token_in_runs_of(vector_elements<T>)) {
    const std::array by_history = {one_token_kernel<T, Forward, 1>, one_token_kernel<T, Forward, 2>,
                                   one_token_kernel<T, Forward, 3>};
    launch(by_history[problem.history - 1], thread_per_item(rows / vector_elements<T>, one_token_threads), problem);
  } else if (rows > 0 && fitting >= 2 * short_group) {
    const std::int64_t filling = round_up(ceil_div(rows, launch.device().multiprocessors), short_group);
    const auto block_rows = static_cast<int>(std::min(fitting / short_group * short_group, filling));
    launch(problem.parts.has_runs_of(vector_elements<T>) ? short_kernel<T, Forward, vector_elements<T>>
                                                         : short_kernel<T, Forward, 1>,
           {ceil_div(rows, block_rows), short_threads}, problem, block_rows, {static_cast<int>(problem.history)},
           {static_cast<int>(problem.tokens)});
  } else {
    const bulk_tiling tiling(problem, tile::channels, tile::most_tokens, tile::granule, tile::overhang);
    const std::int64_t blocks = tiling.down > 0 ? tiling.count(problem.sequences) : ceil_div(rows, window_threads);
    launch(window_kernel<T, Forward>, {blocks, window_threads}, problem, tiling);
  }
  return launch.result(call);
}

}  // namespace detail::recurrent_state

template <element T>
static status recurrent_state_forward(const gpu& executor, const recurrent_state_forward_args<T>& args) {
  using namespace detail::recurrent_state;
  const auto check = validate(args);
  return check.ok() ? launch_windows(executor, check.call(), problem_of(args)) : check.result();
}

template <element T>
static status recurrent_state_backward(const gpu& executor, const recurrent_state_backward_args<T>& args) {
  using namespace detail::recurrent_state;
  const auto check = validate(args);
  return check.ok() ? launch_windows(executor, check.call(), problem_of(args)) : check.result();
}

}  // namespace kernels
