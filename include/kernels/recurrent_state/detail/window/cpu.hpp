// The state update for the cpu executor.
#pragma once

#include <algorithm>
#include <cstdint>

#include <kernels/recurrent_state/detail/window/cpu_transpose.hpp>
#include <kernels/recurrent_state/detail/window/problem.hpp>
#include <kernels/recurrent_state/detail/window/validate.hpp>

namespace kernels {
namespace detail::recurrent_state {

/// Below this, waking threads costs more than it saves.
inline constexpr std::int64_t least_parallel_bytes = 1 << 20;

/// Static, since source files with and without OpenMP may share a program.
template <class Task>
static void run_tasks(const cpu& executor, bool parallel, std::int64_t count, const Task& task) {
  if (parallel && executor.parallel_for != nullptr) {
    executor.parallel_for(
        executor.context, count, [](const void* work, std::int64_t i) { (*static_cast<const Task*>(work))(i); }, &task);
    return;
  }
#ifdef _OPENMP
#pragma omp parallel for schedule(static) if (parallel)
#endif
  for (std::int64_t i = 0; i < count; ++i) task(i);
}

template <class T, bool Forward>
static void move_windows(const cpu& executor, const window_problem<T, Forward>& problem) {
  constexpr int source_run = cpu_source_run / sizeof(T);
  constexpr int target_run = cpu_target_run / sizeof(T);
  constexpr std::int64_t rows_per_task = 1024;
  const bulk_tiling tiling(problem, Forward ? source_run : target_run, Forward ? target_run : source_run, target_run);
  const std::int64_t tiles = tiling.count(problem.sequences);
  const std::int64_t rows = problem.sequences * problem.channels;
  const std::int64_t length = problem.history + problem.tokens;
  if (length == 0) return;

  const bool parallel = rows * length >= least_parallel_bytes / static_cast<std::int64_t>(sizeof(T));
  run_tasks(executor, parallel, tiles + ceil_div(rows, rows_per_task), [&](std::int64_t index) {
    if (index >= tiles) {
      const std::int64_t first = (index - tiles) * rows_per_task;
      for (std::int64_t row = first; row < std::min(first + rows_per_task, rows); ++row) {
        problem.finish_ends(row / problem.channels, static_cast<int>(row % problem.channels));
      }
      return;
    }
    const auto tile = tiling.at(problem, index);
    const auto& part = problem.parts.of[tile.part];
    auto* tokens = part.data + (tile.sequence * problem.tokens + tile.token) * part.stride + tile.column;
    auto* windows = problem.window(tile.sequence, part.first + tile.column) + problem.history + tile.token;
    if constexpr (Forward) {
      transpose_tile(tokens, part.stride, windows, length, tile.tokens, tile.channels);
    } else {
      transpose_tile(windows, length, tokens, part.stride, tile.channels, tile.tokens);
    }
  });
}

}  // namespace detail::recurrent_state

template <element T>
static status recurrent_state_forward(const cpu& executor, const recurrent_state_forward_args<T>& args) {
  using namespace detail::recurrent_state;
  const auto check = validate(args);
  if (check.ok()) move_windows(executor, problem_of(args));
  return check.result();
}

template <element T>
static status recurrent_state_backward(const cpu& executor, const recurrent_state_backward_args<T>& args) {
  using namespace detail::recurrent_state;
  const auto check = validate(args);
  if (check.ok()) move_windows(executor, problem_of(args));
  return check.result();
}

}  // namespace kernels
