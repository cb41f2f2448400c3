// neighbor_map on the GPU. `Lazy` only delays compiling a call's kernels until the call is used.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/host/carver.hpp>
#include <kernels/detail/host/launcher.cuh>
#include <kernels/neighbor_map/detail/general_map.cuh>
#include <kernels/neighbor_map/detail/submanifold/compact_map.cuh>
#include <kernels/neighbor_map/detail/table/build.cuh>
#include <kernels/neighbor_map/detail/validate.hpp>

namespace kernels {
namespace detail {

template <int Lazy, class Window>
static void launch_compact_map(launcher& launch, const map_query& query, const Window& window) {
  launch_shape shape = thread_per_item(query.rows.capacity, Window::threads);
  shape.shared_bytes = Window::threads * window.taps() * static_cast<int>(sizeof(std::int32_t));
  launch(compact_map<Window>, shape, query, window);
}

inline int3 to_int3(size3 size) {
  return {static_cast<int>(size.x), static_cast<int>(size.y), static_cast<int>(size.z)};
}

inline conv_window submanifold_window(size3 kernel, size3 dilation) {
  return {.kernel = kernel,
          .padding = {kernel.x / 2 * dilation.x, kernel.y / 2 * dilation.y, kernel.z / 2 * dilation.z},
          .dilation = dilation};
}

}  // namespace detail

inline std::size_t workspace_bytes(const gpu&, const neighbor_map_args& args) {
  return detail::passing_table_bytes(args.rows);
}

inline std::size_t workspace_bytes(const gpu&, const coordinate_table_args& args) {
  return detail::valid_row_count(args.rows) ? detail::carved_bytes<detail::table_scratch>(args.rows) : 0;
}

inline std::size_t workspace_bytes(const gpu&, const coordinate_lookup_args&) { return 0; }

inline std::size_t table_bytes(const gpu&, const coordinate_table_args& args) {
  return detail::valid_row_count(args.rows)
             ? detail::carved_bytes<detail::table_layout>(detail::counted_rows{args.rows})
             : 0;
}

template <int Lazy = 0>
static status build_neighbor_map(const gpu& executor, const neighbor_map_args& args) {
  auto check = detail::validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  detail::carver memory(executor.workspace.data);
  const detail::counted_rows rows = {args.rows, args.row_count};
  auto launch = detail::make_launcher<Lazy>(executor);
  const auto table = detail::build_passing_table<Lazy>(launch, {memory, rows}, args.coords, args.duplicate_rows);

  const detail::map_query query = {rows, args.coords, table, args.neighbors, args.duplicate_rows};
  const auto taps = static_cast<int>(detail::tap_count(args.kernel));
  if (!detail::compact_window::covers(args.kernel, args.dilation)) {
    detail::launch_general_map<Lazy>(launch, query, table, detail::submanifold_window(args.kernel, args.dilation),
                                     true);
  } else if (taps == 27 && args.dilation.x * args.dilation.y * args.dilation.z == 1) {
    detail::launch_compact_map<Lazy>(launch, query, detail::window_3x3x3{});
  } else {
    detail::launch_compact_map<Lazy>(
        launch, query, detail::compact_window{detail::to_int3(args.kernel), detail::to_int3(args.dilation)});
  }
  return launch.result(check.call());
}

template <int Lazy = 0>
static status build_coordinate_table(const gpu& executor, const coordinate_table_args& args) {
  const std::size_t bytes = table_bytes(executor, args);
  auto check = detail::validate(args, bytes);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  detail::carver storage(args.storage.data);
  detail::carver workspace(executor.workspace.data);
  const detail::counted_rows rows = {args.rows, args.row_count};
  const detail::brick_table table = detail::table_layout(storage, rows).table;
  auto launch = detail::make_launcher<Lazy>(executor);
  detail::build_brick_table<Lazy>(launch, {rows, args.coords, table, {workspace, args.rows}, nullptr});
  if (launch.ok()) {
    *args.table = detail::table_access::make(args.rows,
                                             {detail::built_storage::owner::device, {args.storage.data, bytes}}, table);
  }
  return launch.result(check.call());
}

template <int Lazy = 0>
static status lookup_coordinates(const gpu& executor, const coordinate_lookup_args& args) {
  const auto check = detail::validate(args, detail::built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto launch = detail::make_launcher<Lazy>(executor);
  launch(detail::lookup_rows<Lazy>, detail::thread_per_item(args.queries), detail::table_access::bricks(*args.table),
         detail::counted_rows{args.queries, args.query_count}, args.coords, args.rows);
  return launch.result(check.call());
}

/// From device code: the lowest row at a coordinate, or no_neighbor. The table must have been built on the GPU.
KERNELS_DEVICE std::int32_t find_row(const coordinate_table& table, std::int32_t batch, std::int32_t x, std::int32_t y,
                                     std::int32_t z) {
  return detail::find_row(detail::opened(detail::table_access::bricks(table)), {batch, x, y, z});
}

}  // namespace kernels
