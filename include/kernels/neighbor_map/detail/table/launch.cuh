// Building and searching a coordinate table on the GPU.
#pragma once

#include <cstddef>
#include <cstdint>

#include <kernels/neighbor_map/detail/table/build.cuh>
#include <kernels/neighbor_map/detail/table/validate.hpp>

namespace kernels {
namespace detail::neighbor_map {

template <int Lazy>
static __global__ void lookup_rows(brick_table table, counted_rows queries, const std::int32_t* coords,
                                   std::int32_t* rows) {
  await_previous_kernel();
  const std::int64_t i = grid_thread_index();
  if (i < queries.used()) rows[i] = find_row(opened(table), load_voxel(coords, i));
}

}  // namespace detail::neighbor_map

inline std::size_t workspace_bytes(const gpu&, const coordinate_table_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  return valid_row_count(args.rows) ? carved_bytes<table_scratch>(args.rows) : 0;
}

inline std::size_t table_bytes(const gpu&, const coordinate_table_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  return valid_row_count(args.rows) ? carved_bytes<table_layout>(counted_rows{args.rows}) : 0;
}

template <int Lazy>
static status build_coordinate_table(const gpu& executor, const coordinate_table_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  const std::size_t bytes = table_bytes(executor, args);
  auto check = validate(args, bytes);
  check.scratch("workspace", executor.workspace, workspace_bytes(executor, args));
  if (!check.ok()) return check.result();

  carver storage(args.storage.data);
  carver workspace(executor.workspace.data);
  const counted_rows rows = {args.rows, args.row_count};
  const brick_table table = table_layout(storage, rows).table;
  auto launch = make_launcher<Lazy>(executor);
  build_brick_table<Lazy>(launch, {rows, args.coords, table, {workspace, args.rows}, nullptr});
  if (launch.ok()) {
    *args.table = table_access::make(args.rows, {built_storage::owner::device, {args.storage.data, bytes}}, table);
  }
  return launch.result(check.call());
}

template <int Lazy>
static status lookup_coordinates(const gpu& executor, const coordinate_lookup_args& args) {
  using namespace detail;
  using namespace detail::neighbor_map;
  const auto check = validate(args, built_storage::owner::device);
  if (!check.ok()) return check.result();
  auto launch = make_launcher<Lazy>(executor);
  launch(lookup_rows<Lazy>, thread_per_item(args.queries), table_access::bricks(*args.table),
         counted_rows{args.queries, args.query_count}, args.coords, args.rows);
  return launch.result(check.call());
}

KERNELS_DEVICE std::int32_t find_row(const coordinate_table& table, std::int32_t batch, std::int32_t x, std::int32_t y,
                                     std::int32_t z) {
  using namespace detail;
  using namespace detail::neighbor_map;
  return find_row(opened(table_access::bricks(table)), {batch, x, y, z});
}

}  // namespace kernels
