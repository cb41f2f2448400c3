// Merging, pruning and grouping rows, and finding the voxels around points.
#include "../core/autograd.hpp"
#include "held_map.hpp"

namespace kernels_torch {

/// A level's handle, the row that each of its voxels was, and each row's voxel.
using kept_level = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

/// Completes `args`, and calls run(args).
template <class Args, class Run>
static kept_level keep_rows(const cells& given, bool distinct, Args args, const Run& run) {
  const at::Tensor& beside = given.packed();
  const at::Tensor coords = empty_indices({given.rows(), 4}, beside), kept = empty_indices({given.rows(), 1}, beside);
  const at::Tensor voxels = empty_indices({given.rows(), 1}, beside);
  const row_report report(beside);
  args.rows = args.out_capacity = given.rows();
  args.coords = given.data();
  args.out_coords = coords.mutable_data_ptr<std::int32_t>();
  args.kept_rows = kept.mutable_data_ptr<std::int32_t>();
  args.row_voxels = voxels.mutable_data_ptr<std::int32_t>();
  args.produced = report.data();
  run(args);
  const std::int64_t count = report.read().count;
  return {handle_of(held_level{trimmed(coords, count, 4), distinct}, given.axes()), trimmed(kept, count, 1), voxels};
}

static kept_level distinct_voxels(const at::Tensor& coords, at::IntArrayRef stride) {
  const operation op("distinct_voxels", coords);
  const cells given(op, "coords", coords);
  const kernels::distinct_voxels_args sizes = {.stride = given.per_axis("stride", stride)};
  return keep_rows(given, true, sizes, [&](kernels::distinct_voxels_args args) {
    if (coords.is_cuda()) return op.run(args);
    const at::Tensor scratch = empty_indices({given.rows(), 2}, coords);
    args.scratch = scratch.mutable_data_ptr<std::int32_t>();
    op.finish(kernels::distinct_voxels(kernels::cpu{}, args));
  });
}

static kept_level prune_voxels(const at::Tensor& level, const at::Tensor& keep) {
  const operation op("prune_voxels", level);
  const cells given(op, "coords", level);
  op.require_device("mask", keep);
  TORCH_CHECK_TYPE(keep.scalar_type() == at::kBool, "prune_voxels: mask must be Bool, but is ", keep.scalar_type());
  const at::Tensor bytes = keep.view(at::kByte);
  return keep_rows(given, level_of(level, given).distinct,
                   kernels::prune_voxels_args{.keep = op.packed<const std::uint8_t>("mask", bytes, {given.rows()})},
                   [&](const kernels::prune_voxels_args& args) { op.run(args); });
}

/// The members, which end in no_neighbor for each row that is in no segment; and the starts.
static std::tuple<at::Tensor, at::Tensor> list_segments(const at::Tensor& segment_of, std::int64_t segments) {
  const operation op("list_segments", segment_of);
  op.require_dims("segment_of", segment_of, 1);
  op.require(segments >= 0 && segments <= kernels::max_sparse_rows, "segments must be from 0 to 2^31 - 1");
  const at::Tensor members = empty_indices(segment_of.sizes(), segment_of);
  const at::Tensor starts = empty_indices({segments + 1}, segment_of);
  op.run(kernels::list_segments_args{.rows = segment_of.size(0),
                                     .segments = segments,
                                     .segment_of = op.indices("segment_of", segment_of, segment_of.sizes()),
                                     .members = members.mutable_data_ptr<std::int32_t>(),
                                     .starts = starts.mutable_data_ptr<std::int32_t>()});
  return {members, starts};
}

/// The neighbours and their weights. `origin` is the same on every axis.
static std::tuple<at::Tensor, at::Tensor> point_map(const at::Tensor& coords, const at::Tensor& positions,
                                                    const at::Tensor& batches, double origin, at::IntArrayRef cell_size,
                                                    bool normalise) {
  const operation op("point_map", coords);
  const cells voxels(op, "coords", coords);
  op.require_dims("positions", positions, 2);
  const std::int64_t points = positions.size(0);
  const held_table table(op, voxels);
  const at::Tensor neighbors = empty_indices({points, 1 << voxels.axes()}, coords);
  const kernels::size3 sizes = voxels.per_axis("cell_size", cell_size);
  const auto real = [](auto value) { return static_cast<float>(value); };
  at::Tensor weights;
  op.with_type("positions", positions, [&]<class T>() {
    using wide = kernels::compute_t<T>;
    const auto given = op.rows<const wide>("positions", positions, {points, voxels.axes()}, 1);
    weights = empty_as(positions, neighbors.sizes());
    op.run(kernels::point_map_args<wide>{.table = &table.table,
                                         .points = points,
                                         .axes = voxels.axes(),
                                         .positions = given.data,
                                         .point_batches = op.indices("batches", batches, {points}),
                                         .origin = {real(origin), real(origin), real(origin)},
                                         .cell_size = {real(sizes.x), real(sizes.y), real(sizes.z)},
                                         .normalise = normalise,
                                         .neighbors = neighbors.mutable_data_ptr<std::int32_t>(),
                                         .weights = weights.mutable_data_ptr<wide>(),
                                         .positions_stride = given.stride});
  });
  return {neighbors, weights};
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  const std::vector counts = not_for_cuda_graphs({at::Tag::dynamic_output_shape});
  define(library, "distinct_voxels", "(Tensor coords, int[] stride) -> (Tensor, Tensor, Tensor)", distinct_voxels,
         of_integers(), counts);
  define(library, "prune_voxels", "(Tensor level, Tensor keep) -> (Tensor, Tensor, Tensor)", prune_voxels,
         of_integers(), counts);
  define(library, "list_segments", "(Tensor segment_of, SymInt segments) -> (Tensor, Tensor)", list_segments,
         of_integers());
  define(library, "point_map",
         "(Tensor coords, Tensor positions, Tensor batches, float origin, int[] cell_size, bool normalise) -> "
         "(Tensor, Tensor)",
         point_map);
}

}  // namespace kernels_torch
