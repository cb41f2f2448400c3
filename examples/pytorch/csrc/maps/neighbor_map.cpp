// The operators behind Level and Map, and looking up coordinates. A `level` is a handle, and so is a map's last result.
#include "../core/autograd.hpp"
#include "held_map.hpp"

namespace kernels_torch {

using array_and_handle = std::tuple<at::Tensor, at::Tensor>;

static at::Tensor hold_level(const at::Tensor& coords) {
  const operation op("Level", coords);
  const cells given(op, "coords", coords);
  return handle_of(held_level{empty_indices({given.rows(), 4}, coords).copy_(given.packed())}, given.axes());
}

/// Whether the maps that a level has made so far are in order before the calls that this thread makes now.
static bool keeps_maps(const at::Tensor& level) {
  const auto found = attached<held_level>(level);
  return found != nullptr && found->queue == work_queue(level.device());
}

static array_and_handle submanifold_map(const at::Tensor& level, at::IntArrayRef kernel, at::IntArrayRef dilation,
                                        bool share_repeats, bool planned, at::IntArrayRef first_layer) {
  const auto [neighbors, map] = build_submanifold(operation("submanifold_map", level), level, kernel, dilation,
                                                  share_repeats, planned, first_layer);
  return {neighbors, handle_of(map, level)};
}

/// The new level, and a copy of its coordinates for the caller, come before the map.
static std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor> strided_map(
    const at::Tensor& level, std::optional<std::int64_t> batches, at::OptionalIntArrayRef grid, at::IntArrayRef kernel,
    at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
    at::OptionalIntArrayRef out_grid) {
  const operation op("strided_map", level);
  const cells given(op, "coords", level);
  const held_level in = level_of(level, given);
  const row_report report(level);
  const std::int64_t taps = taps_of(op, kernel);
  kernels::level_map bounded = {
      .in = in.voxels(), .out = {.rows = 0}, .window = given.window(kernel, stride, padding, dilation, transposed)};
  if (batches) bounded.in.batches = *batches;
  if (grid) bounded.in.grid = given.per_axis("grid", *grid);
  if (out_grid) bounded.out.grid = given.per_axis("out_grid", *out_grid);
  kernels::strided_map_args args = bounded.strided_call(nullptr, report.data());
  op.run(args);
  const kernels::produced_rows counted = report.read();
  op.require(counted.dropped == 0 || !args.no_grid, "the window must not reach a cell beyond int32");
  if (counted.dropped > 0) {
    static const auto warn = find_operator<void(text_view)>("warn");
    warn.call(c10::str("strided_map: rows outside the ", batches.value_or(0), " batches or the grid ",
                       grid.value_or(at::IntArrayRef()), " are left out"));
  }

  const held_level out = {empty_indices({counted.needed, 4}, level), true};
  held_map map = map_between(kernels::map_kind::strided, in, out, taps, bounded.window, false);
  const at::Tensor neighbors = new_neighbors(map);
  args.out_capacity = counted.needed;
  args.out_coords = out.coords.mutable_data_ptr<std::int32_t>();
  args.neighbors = map.links.neighbors;
  args.resume = true;
  op.run(args);
  const at::Tensor out_level = handle_of(out, given.axes());
  return {out_level, empty_indices(out_level.sizes(), level).copy_(out_level), neighbors, handle_of(map, level)};
}

static array_and_handle map_onto(const at::Tensor& in_level, const at::Tensor& out_level, at::IntArrayRef kernel,
                                 at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation,
                                 bool transposed, bool share_repeats) {
  const operation op("map_onto", in_level);
  const cells inputs(op, "in_coords", in_level), outputs(op, "out_coords", out_level);
  outputs.require_axes_of(inputs);
  const held_level out = level_of(out_level, outputs);
  held_map map = map_between(kernels::map_kind::onto, level_of(in_level, inputs), out, taps_of(op, kernel),
                             inputs.window(kernel, stride, padding, dilation, transposed), share_repeats);
  const at::Tensor neighbors = search_neighbors(op, map, out, [&] { return map.links.onto_call(); });
  return {neighbors, handle_of(map, in_level)};
}

/// `level` has the inputs of the `onward` map.
static array_and_handle inverse_map(const at::Tensor& onward, const optional_tensor& handle, const at::Tensor& level,
                                    bool share_repeats) {
  const operation op("inverse_map", onward);
  op.require_dims("neighbors", onward, 2);
  const held_level out = level_of(level, cells(op, "coords", level));
  held_map map = map_between(kernels::map_kind::inverse, out, out, onward.size(1), {}, share_repeats);
  map.links.in = {.rows = onward.size(0)};
  if (out.repeats.use([](const found_repeats& found) { return found.report.says_none(); }))
    map.links.out.distinct = true;
  const at::Tensor neighbors = new_neighbors(map);
  find_repeats(op, map, out, [&] { return map.links.out.first_rows_call(map.links.neighbors); });
  op.run(map.links.inverse_call(op.indices("neighbors", onward, onward.sizes())));
  // The two maps are each other's transpose, so each plan serves the other's gradient.
  const auto paired = attached<held_map>(handle);
  if (paired != nullptr && paired->links.kind == kernels::map_kind::strided && paired->queue == map.queue &&
      paired->array == onward.const_data_ptr() && paired->links.in.rows == map.links.out.rows &&
      (map.links.has_transpose() || paired->in_coords.is_same(out.coords))) {
    map.in_coords = paired->out_coords;
    map.links.in = paired->links.out;
    map.later.transposed_plan = paired->later.plan;
    if (map.links.has_transpose()) map.later.plan = paired->later.transposed_plan;
  }
  return {neighbors, handle_of(map, level)};
}

/// The handle of any array of neighbours, with its plan.
static at::Tensor plan_map(const at::Tensor& neighbors, const optional_tensor& coords) {
  const operation op("sparse_conv_plan", neighbors);
  op.require_dims("neighbors", neighbors, 2);
  held_map map = {work_queue(neighbors.device()), {.out = {.rows = neighbors.size(0)}, .taps = neighbors.size(1)}};
  const at::Tensor places = coords ? cells(op, "coords", *coords).packed() : at::Tensor();
  op.require(!coords || places.size(0) == neighbors.size(0), "coords must have the ", neighbors.size(0),
             " rows of neighbors");
  kernels::sparse_conv_plan_args args = map.links.plan_call();
  args.neighbors = op.indices("neighbors", neighbors, neighbors.sizes());
  args.coords = coords ? places.const_data_ptr<std::int32_t>() : nullptr;
  map.plan = build_plan(op, args, neighbors);
  map.array = neighbors.const_data_ptr();
  return handle_of(map, neighbors);
}

static at::Tensor lookup_coordinates(const at::Tensor& coords, const at::Tensor& queries) {
  const operation op("lookup_coordinates", coords);
  const cells known(op, "coords", coords);
  const cells asked(op, "queries", queries);
  asked.require_axes_of(known);
  const held_table table(op, known);
  at::Tensor rows = empty_indices({asked.rows()}, coords);
  op.run(kernels::coordinate_lookup_args{.table = &table.table,
                                         .queries = asked.rows(),
                                         .coords = asked.data(),
                                         .rows = rows.mutable_data_ptr<std::int32_t>()});
  return rows;
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "lookup_coordinates", "(Tensor coords, Tensor queries) -> Tensor", lookup_coordinates);
  library.def("keeps_maps(Tensor level) -> bool", keeps_maps);

  // torch.compile's CUDA graphs must account for every tensor that outlives them, and would miss those behind a handle.
  const std::vector holds = not_for_cuda_graphs();
  define(library, "hold_level", "(Tensor coords) -> Tensor", hold_level, of_integers(), holds);
  define(library, "plan_map", "(Tensor neighbors, Tensor? coords) -> Tensor", plan_map, of_integers(), holds);
  define(library, "submanifold_map",
         "(Tensor level, int[] kernel, int[] dilation, bool share_repeats, bool planned, int[] first_layer=[]) "
         "-> (Tensor, Tensor)",
         submanifold_map, of_integers(), holds);
  define(library, "strided_map",
         "(Tensor level, SymInt? batches, SymInt[]? grid, int[] kernel, int[] stride, int[] padding, int[] dilation, "
         "bool transposed, SymInt[]? out_grid) -> (Tensor, Tensor, Tensor, Tensor)",
         strided_map, of_integers(), not_for_cuda_graphs({at::Tag::dynamic_output_shape}));
  define(library, "map_onto",
         "(Tensor in_level, Tensor level, int[] kernel, int[] stride, int[] padding, int[] dilation, bool transposed, "
         "bool share_repeats) -> (Tensor, Tensor)",
         map_onto, of_integers(), holds);
  define(library, "inverse_map",
         "(Tensor neighbors, Tensor? handle, Tensor level, bool share_repeats) -> (Tensor, Tensor)", inverse_map,
         of_integers(), holds);
}

}  // namespace kernels_torch
