// The submanifold map on the GPU: builds a table, and picks the kernel that searches it.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/neighbor_map/detail/cell_grid.cuh>
#include <kernels/neighbor_map/detail/general_map.cuh>
#include <kernels/neighbor_map/detail/submanifold/compact_map.cuh>
#include <kernels/neighbor_map/detail/submanifold/validate.hpp>
#include <kernels/neighbor_map/detail/submanifold/wide_map.cuh>
#include <kernels/neighbor_map/detail/table/build.cuh>

namespace kernels {
namespace detail::neighbor_map {

template <int Lazy, class Window>
static void launch_compact_map(launcher& launch, const map_query& query, const Window& window) {
  launch_shape shape = thread_per_item(query.part_rows, Window::threads);
  shape.shared_bytes = Window::threads * window.taps() * static_cast<int>(sizeof(std::int32_t));
  launch(compact_map<Window>, shape, query, window);
}

inline conv_window submanifold_window(size3 kernel, size3 dilation) {
  return {.kernel = kernel,
          .padding = {kernel.x / 2 * dilation.x, kernel.y / 2 * dilation.y, kernel.z / 2 * dilation.z},
          .dilation = dilation};
}

}  // namespace detail::neighbor_map

inline std::size_t workspace_bytes(const gpu&, const neighbor_map_args& args) {
  using namespace detail::neighbor_map;
  return passing_table_bytes(args.rows);
}

template <int Lazy>
static status build_neighbor_map(const gpu& executor, const neighbor_map_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  auto check = validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  carver memory(executor.workspace.data);
  const counted_rows rows = {args.rows, args.row_count};
  auto launch = make_launcher<Lazy>(executor);
  const auto table = build_passing_table<Lazy>(launch, {memory, rows}, args.coords, args.duplicate_rows);

  const map_query query = {rows,           args.part_start, part_rows_of(args), args.coords,        table,
                           args.on_repeat, args.neighbors,  args.first_rows,    args.duplicate_rows};
  const auto taps = static_cast<int>(tap_count(args.kernel));
  const bool compact = compact_window::covers(args.kernel, args.dilation);
  if (!compact && wide_window::pays(args.kernel, args.dilation)) {
    launch_wide_map<Lazy>(launch, query, {to_int3(args.kernel), to_int3(args.dilation)});
  } else if (!compact) {
    launch_general_map<Lazy>(launch, query, table, submanifold_window(args.kernel, args.dilation), true);
  } else if (taps == 27 && args.dilation.x * args.dilation.y * args.dilation.z == 1) {
    launch_compact_map<Lazy>(launch, query, window_3x3x3{});
  } else {
    launch_compact_map<Lazy>(launch, query, compact_window{to_int3(args.kernel), to_int3(args.dilation)});
  }
  return launch.result(check.call());
}

}  // namespace kernels
