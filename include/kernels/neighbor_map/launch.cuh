// neighbor_map on the GPU. `Lazy` only delays compiling a call's kernels until the call is used.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/detail/carver.hpp>
#include <kernels/detail/launch.cuh>
#include <kernels/neighbor_map/build_table.cuh>
#include <kernels/neighbor_map/compact_map.cuh>
#include <kernels/neighbor_map/general_map.cuh>
#include <kernels/neighbor_map/validate.hpp>

namespace kernels {
namespace detail {

struct map_workspace {
  table_layout layout;
  table_scratch scratch;

  map_workspace(carver& memory, std::int64_t rows) : layout(memory, rows), scratch(memory, rows) {}
};

template <int Lazy, class Window>
static void launch_compact_map(launcher& launch, const map_query& query, const Window& window) {
  launch_shape shape = thread_per_item(query.rows, Window::threads);
  shape.shared_bytes = Window::threads * window.taps() * static_cast<int>(sizeof(std::int32_t));
  launch(compact_map<Window>, shape, query, window);
}

inline int3 to_int3(size3 size) {
  return {static_cast<int>(size.x), static_cast<int>(size.y), static_cast<int>(size.z)};
}

}  // namespace detail

inline std::size_t workspace_bytes(const gpu&, const neighbor_map_args& args) {
  return detail::valid_row_count(args.rows) ? detail::carved_bytes<detail::map_workspace>(args.rows) : 0;
}

inline std::size_t workspace_bytes(const gpu&, const coordinate_table_args& args) {
  return detail::valid_row_count(args.rows) ? detail::carved_bytes<detail::table_scratch>(args.rows) : 0;
}

inline std::size_t workspace_bytes(const gpu&, const coordinate_lookup_args&) { return 0; }

inline std::size_t table_bytes(const gpu&, const coordinate_table_args& args) {
  return detail::valid_row_count(args.rows) ? detail::carved_bytes<detail::table_layout>(args.rows) : 0;
}

template <int Lazy = 0>
static status build_neighbor_map(const gpu& executor, const neighbor_map_args& args) {
  auto check = detail::validate(args);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  detail::carver memory(executor.workspace.data);
  const detail::map_workspace workspace(memory, args.rows);
  const detail::brick_table& table = workspace.layout.table;
  auto launch = detail::make_launcher<Lazy>(executor);
  detail::build_brick_table<Lazy>(launch, {args.rows, args.coords, table, workspace.scratch, args.duplicate_rows});

  const detail::map_query query = {args.rows, args.coords, table, args.neighbors, args.duplicate_rows};
  const auto taps = static_cast<int>(detail::tap_count(args.kernel));
  if (!detail::compact_window::covers(args.kernel, args.dilation)) {
    launch(detail::general_map<Lazy>, {.blocks = detail::ceil_div(query.rows, detail::general_map_rows)}, query,
           args.kernel, args.dilation, taps);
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
  const detail::brick_table table = detail::table_layout(storage, args.rows).table;
  auto launch = detail::make_launcher<Lazy>(executor);
  detail::build_brick_table<Lazy>(launch, {args.rows, args.coords, table, {workspace, args.rows}, nullptr});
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
         args.queries, args.coords, args.rows);
  return launch.result(check.call());
}

/// From device code: the lowest row at a coordinate, or no_neighbor. The table must have been built on the GPU.
KERNELS_DEVICE std::int32_t find_row(const coordinate_table& table, std::int32_t batch, std::int32_t x, std::int32_t y,
                                     std::int32_t z) {
  return detail::find_row(detail::table_access::bricks(table), {batch, x, y, z});
}

}  // namespace kernels
