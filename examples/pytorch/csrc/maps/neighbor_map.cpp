// The operators that make neighbour maps and plans, and look up coordinates.
#include <string_view>
#include <tuple>

#include <kernels/sparse_conv.hpp>

#include "../core/autograd.hpp"
#include "maps.hpp"
#include "plan.hpp"

namespace kernels_torch {

/// This map keeps no tensors, so torch.compile may put it in a CUDA graph. Its plan comes from sparse_conv_plan.
static at::Tensor neighbor_map(const at::Tensor& coords, at::IntArrayRef kernel, at::IntArrayRef dilation) {
  map_facts facts;
  const at::Tensor neighbors =
      submanifold_neighbors(operation("neighbor_map", coords), coords, kernel, dilation, facts);
  return with_facts(neighbors, std::move(facts));
}

static at::Tensor submanifold_map(const at::Tensor& coords, at::IntArrayRef kernel, at::IntArrayRef dilation,
                                  bool share_repeats) {
  const operation op("submanifold_map", coords);
  op.require_dims("coords", coords, 2);
  map_facts facts = new_facts(coords.size(0), coords, share_repeats);
  const at::Tensor neighbors = submanifold_neighbors(op, coords, kernel, dilation, facts);
  return with_facts(neighbors, std::move(facts));
}

/// `distinct` vouches that no coordinate repeats.
static at::Tensor hold_coords(const at::Tensor& coords, bool distinct) {
  const operation op("hold_coords", coords);
  return with_facts(cells(op, "coords", coords).copy(), held_facts(coords.device(), distinct));
}

/// Whether held coordinates can keep maps for the calls that this thread makes now.
static bool keeps_maps(const at::Tensor& coords) {
  const auto* held = facts_of<held_facts>(coords);
  return held != nullptr && held->keeps_maps(coords.device());
}

static std::tuple<at::Tensor, at::Tensor> strided_map(const at::Tensor& coords, std::int64_t batches,
                                                      at::IntArrayRef grid, at::IntArrayRef kernel,
                                                      at::IntArrayRef stride, at::IntArrayRef padding,
                                                      at::IntArrayRef dilation, bool transposed,
                                                      at::OptionalIntArrayRef out_grid) {
  const operation op("strided_map", coords);
  const cells given(op, "coords", coords);
  const std::int64_t taps = taps_of(op, kernel);
  const row_report report(coords);
  kernels::strided_map_args args = {.in_rows = given.rows(),
                                    .in_coords = given.data(),
                                    .batches = batches,
                                    .grid = given.per_axis("grid", grid),
                                    .window = given.window(kernel, stride, padding, dilation, transposed),
                                    .out_capacity = 0,
                                    .produced = report.data(),
                                    .out_grid = out_grid ? given.per_axis("out_grid", *out_grid) : kernels::size3{}};
  op.run(args);
  const kernels::produced_rows counted = report.read();
  if (counted.dropped > 0) {
    static const auto warn = find_operator<void(std::string_view)>("warn");
    warn.call(c10::str("strided_map: rows outside the ", batches, " batches or the grid ", grid, " are left out"));
  }

  const at::Tensor out_coords = empty_indices({counted.needed, 4}, coords);
  const at::Tensor neighbors = empty_indices({counted.needed, taps}, coords);
  args.out_capacity = counted.needed;
  args.out_coords = out_coords.mutable_data_ptr<std::int32_t>();
  args.neighbors = neighbors.mutable_data_ptr<std::int32_t>();
  args.resume = true;
  op.run(args);
  map_facts facts = new_facts(given.rows(), coords, false);
  facts.in_places = given.packed();
  facts.out_places = out_coords;
  if (!coords.is_inference()) facts.in_coords.emplace(coords);
  return {trimmed(out_coords, counted.needed, given.axes() + 1), with_facts(neighbors, std::move(facts))};
}

static at::Tensor map_onto(const at::Tensor& in_coords, const at::Tensor& out_coords, at::IntArrayRef kernel,
                           at::IntArrayRef stride, at::IntArrayRef padding, at::IntArrayRef dilation, bool transposed,
                           bool share_repeats) {
  const operation op("map_onto", in_coords);
  const cells inputs(op, "in_coords", in_coords);
  const cells outputs(op, "out_coords", out_coords);
  outputs.require_axes_of(inputs);
  const kernels::map_onto_args args = {.in_rows = inputs.rows(),
                                       .out_rows = outputs.rows(),
                                       .in_coords = inputs.data(),
                                       .out_coords = outputs.data(),
                                       .window = inputs.window(kernel, stride, padding, dilation, transposed)};
  const at::Tensor neighbors = empty_indices({outputs.rows(), taps_of(op, kernel)}, in_coords);
  map_facts facts = new_facts(inputs.rows(), out_coords, share_repeats);
  facts.in_places = inputs.packed();
  facts.out_places = outputs.packed();
  run_map(op, args, neighbors, facts);
  return with_facts(neighbors, std::move(facts));
}

static at::Tensor inverse_map(const at::Tensor& neighbors, const at::Tensor& coords, bool share_repeats) {
  const operation op("inverse_map", neighbors);
  op.require_dims("neighbors", neighbors, 2);
  const cells given(op, "coords", coords);
  map_facts facts = new_facts(neighbors.size(0), coords, share_repeats);
  facts.out_places = given.packed();
  if (facts.first_rows.defined()) {
    const kernels::neighbor_map_args centres = {.rows = given.rows(), .coords = given.data(), .kernel = {1, 1, 1}};
    run_map(op, centres, empty_indices({given.rows()}, coords), facts);
  }
  // The two maps are each other's transpose, so each plan serves the other's gradient.
  const auto* paired = facts_of<map_facts>(neighbors);
  if (paired != nullptr && paired->queue == facts.queue && paired->in_coords && paired->in_coords->holds(coords)) {
    facts.transposed_plan = paired->plan;
    facts.in_places = paired->out_places;
    if (!facts.may_repeat()) facts.plan = paired->transposed_plan;
  }
  const at::Tensor transposed = transposed_map(op, neighbors, given.rows(), facts.first_rows);
  return with_facts(transposed, std::move(facts));
}

static at::Tensor lookup_coordinates(const at::Tensor& coords, const at::Tensor& queries) {
  const operation op("lookup_coordinates", coords);
  const cells known(op, "coords", coords);
  const cells asked(op, "queries", queries);
  asked.require_axes_of(known);
  kernels::coordinate_table table;
  kernels::coordinate_table_args build = {.rows = known.rows(), .coords = known.data(), .table = &table};
  const std::size_t bytes =
      coords.is_cpu() ? table_bytes(kernels::cpu_reference{}, build) : table_bytes(kernels::compiled_gpu{}, build);
  const at::Tensor storage = at::empty({static_cast<std::int64_t>(bytes)}, coords.options().dtype(at::kByte));
  build.storage = {storage.mutable_data_ptr(), bytes};
  op.run(build);
  at::Tensor rows = empty_indices({asked.rows()}, coords);
  op.run(kernels::coordinate_lookup_args{
      .table = &table, .queries = asked.rows(), .coords = asked.data(), .rows = rows.mutable_data_ptr<std::int32_t>()});
  return rows;
}

static at::Tensor sparse_conv_plan(const at::Tensor& neighbors, const optional_tensor& coords) {
  const operation op("sparse_conv_plan", neighbors);
  op.require_dims("neighbors", neighbors, 2);
  const at::Tensor places = coords ? cells(op, "coords", *coords).packed() : at::Tensor();
  op.require(!coords || places.size(0) == neighbors.size(0), "coords must have the ", neighbors.size(0),
             " rows of neighbors");
  const at::Tensor storage = build_plan(op, neighbors, places);
  // Edits to a map of inference mode cannot be seen, so its plan is never trusted.
  return neighbors.is_inference() ? storage : with_facts(storage, plan_facts{tensor_stamp(neighbors)});
}

/// What tracing sees: the sizes may be symbolic.
static at::Tensor traced_plan(const at::Tensor& neighbors, const optional_tensor& coords) {
  const operation op("sparse_conv_plan", neighbors);
  op.require_dims("neighbors", neighbors, 2);
  if (coords && !neighbors.is_meta()) op.require_device("coords", *coords);
  return at::empty_symint(kernels::plan_bound(neighbors.sym_size(0), neighbors.sym_size(1)),
                          neighbors.options().dtype(at::kInt));
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  define(library, "neighbor_map", "(Tensor coords, int[] kernel, int[] dilation) -> Tensor", neighbor_map);
  define(library, "lookup_coordinates", "(Tensor coords, Tensor queries) -> Tensor", lookup_coordinates);
  define(library, "sparse_conv_plan", "(Tensor neighbors, Tensor? coords=None) -> Tensor", sparse_conv_plan);
  library.impl("sparse_conv_plan", c10::DispatchKey::Meta, traced_plan);
  library.def("confirm_facts(Tensor made) -> ()", confirm_facts);
  library.def("keeps_maps(Tensor coords) -> bool", keeps_maps);

  // torch.compile's CUDA graphs must account for every tensor that outlives them, and would miss those that a map
  // keeps.
  define(library, "submanifold_map", "(Tensor coords, int[] kernel, int[] dilation, bool share_repeats) -> Tensor",
         submanifold_map, {at::Tag::cudagraph_unsafe});
  define(library, "hold_coords", "(Tensor coords, bool distinct=False) -> Tensor", hold_coords,
         {at::Tag::cudagraph_unsafe});
  define(library, "strided_map",
         "(Tensor coords, SymInt batches, SymInt[] grid, int[] kernel, int[] stride, int[] padding, int[] dilation, "
         "bool transposed, SymInt[]? out_grid) -> (Tensor, Tensor)",
         strided_map, {at::Tag::cudagraph_unsafe, at::Tag::dynamic_output_shape});
  define(library, "map_onto",
         "(Tensor in_coords, Tensor out_coords, int[] kernel, int[] stride, int[] padding, int[] dilation, "
         "bool transposed, bool share_repeats) -> Tensor",
         map_onto, {at::Tag::cudagraph_unsafe});
  define(library, "inverse_map", "(Tensor neighbors, Tensor coords, bool share_repeats) -> Tensor", inverse_map,
         {at::Tag::cudagraph_unsafe});
}

}  // namespace kernels_torch
