// The operators that make voxels. Each waits for the GPU once, to learn how many there are.
#include <ATen/ops/cat.h>

#include "../core/autograd.hpp"
#include "coords.hpp"

namespace kernels_torch {

using four_tensors = std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor>;

/// The fields that voxelize and bin_points share.
template <class Args>
static Args describe_grid(const operation& op, const at::Tensor& points, at::IntArrayRef position,
                          at::ArrayRef<double> origin, at::ArrayRef<double> cell_size, at::IntArrayRef grid) {
  op.require_dims("points", points, 2);
  op.require(position.size() == 3 && origin.size() == 3 && cell_size.size() == 3 && grid.size() == 3,
             "position, origin, cell_size and grid must have three entries each");
  const auto point = [](at::ArrayRef<double> values) {
    return kernels::point3{static_cast<float>(values[0]), static_cast<float>(values[1]), static_cast<float>(values[2])};
  };
  return {.rows = points.size(0),
          .channels = points.size(1),
          .position = {position[0], position[1], position[2]},
          .origin = point(origin),
          .cell_size = point(cell_size),
          .grid = {grid[0], grid[1], grid[2]}};
}

/// Returns the voxels' means, their coordinates, each point's voxel, and each voxel's number of points.
static four_tensors voxelize(const at::Tensor& points, const optional_tensor& point_batches, std::int64_t batches,
                             at::IntArrayRef position, at::ArrayRef<double> origin, at::ArrayRef<double> cell_size,
                             at::IntArrayRef grid) {
  const operation op("voxelize", points);
  four_tensors results;
  op.with_type("points", points, [&]<class T>() {
    auto args = describe_grid<kernels::voxelize_args<T>>(op, points, position, origin, cell_size, grid);
    const std::int64_t rows = points.size(0);
    const at::Tensor floats = points.to(at::kFloat);
    const auto input = op.rows<const float>("points", floats, points.sizes(), 1);
    const at::Tensor coords = empty_indices({rows, 4}, points);
    const at::Tensor means = empty_as(points, points.sizes());
    const at::Tensor point_voxels = empty_indices({rows}, points);
    const at::Tensor counts = empty_indices({rows}, points);
    const row_report report(points);
    args.points = input.data;
    args.points_stride = input.stride;
    args.point_batches = op.indices("point_batches", or_absent(point_batches), {rows});
    args.batches = batches;
    args.out_capacity = rows;
    args.out_coords = coords.mutable_data_ptr<std::int32_t>();
    args.features = op.packed<T>("means", means, means.sizes());
    args.point_voxels = point_voxels.mutable_data_ptr<std::int32_t>();
    args.voxel_points = counts.mutable_data_ptr<std::int32_t>();
    args.produced = report.data();
    op.run(args);
    const std::int64_t made = report.read().count;
    results = {means.narrow(0, 0, made).clone(), trimmed(coords, made, 4), point_voxels,
               counts.narrow(0, 0, made).clone()};
  });
  return results;
}

struct voxelize_state {
  at::Tensor point_voxels, voxel_points;

  auto fields() { return std::tie(point_voxels, voxel_points); }

  [[nodiscard]] tensors gradients(const backward_inputs& in) const {
    const at::Tensor shares = in.d_results[0].div(voxel_points.unsqueeze(1));
    const at::Tensor for_dropped = shares.new_zeros_symint({1, shares.sym_size(1)});
    return {at::cat({for_dropped, shares}).index_select(0, point_voxels.add(1))};
  }
};

static four_tensors voxelize_with_gradient(const at::Tensor& points, const optional_tensor& point_batches,
                                           c10::SymInt batches, at::IntArrayRef position, at::ArrayRef<double> origin,
                                           at::ArrayRef<double> cell_size, at::IntArrayRef grid) {
  static const auto forward = find_operator<decltype(voxelize_with_gradient)>("voxelize");
  four_tensors results = untracked("voxelize", points, [&] {
    return forward.call(points, point_batches, std::move(batches), position, origin, cell_size, grid);
  });
  const auto& [means, coords, point_voxels, counts] = results;
  lead_to("voxelize", points, voxelize_state{point_voxels, counts}, {means});
  return results;
}

/// Returns the voxels' points, their cells, their numbers of points, and each point's voxel.
static four_tensors bin_points(const at::Tensor& points, at::IntArrayRef position, at::ArrayRef<double> origin,
                               at::ArrayRef<double> cell_size, at::IntArrayRef grid, std::int64_t most_voxels,
                               std::int64_t points_per_voxel) {
  const operation op("bin_points", points);
  op.require(points.is_cpu(), "points must be on the CPU, but is on ", points.device());
  op.require(most_voxels >= 0 && points_per_voxel > 0,
             "a voxel must have room for a point, and most_voxels must not be negative");
  four_tensors results;
  op.with_type("points", points, [&]<class Given>() {
    using T = kernels::compute_t<Given>;
    auto args = describe_grid<kernels::bin_points_args<T>>(op, points, position, origin, cell_size, grid);
    const std::int64_t capacity = std::min(most_voxels, points.size(0));
    const at::Tensor wide = points.to(dtype_of<T>());
    const at::Tensor binned = at::empty({capacity, points_per_voxel, points.size(1)}, at::kFloat);
    const at::Tensor places = empty_indices({capacity, 3}, points);
    const at::Tensor counts = empty_indices({capacity}, points);
    const at::Tensor point_voxels = empty_indices({points.size(0)}, points);
    const at::Tensor scratch = empty_indices({capacity, 2}, points);
    std::int32_t made = 0;
    args.points = op.packed<const T>("points", wide, points.sizes());
    args.out_capacity = capacity;
    args.points_per_voxel = points_per_voxel;
    args.out_cells = places.mutable_data_ptr<std::int32_t>();
    args.out_points = binned.mutable_data_ptr<float>();
    args.voxel_points = counts.mutable_data_ptr<std::int32_t>();
    args.point_voxels = point_voxels.mutable_data_ptr<std::int32_t>();
    args.out_count = &made;
    args.scratch = scratch.mutable_data_ptr<std::int32_t>();
    op.finish(kernels::bin_points(kernels::cpu{}, args));
    results = {binned.narrow(0, 0, made), places.narrow(0, 0, made), counts.narrow(0, 0, made), point_voxels};
  });
  return results;
}

/// Returns the children's coordinates, and for each, 8 times its parent's row plus its octant.
static std::tuple<at::Tensor, at::Tensor> subdivide_voxels(const at::Tensor& coords, const at::Tensor& masks) {
  const operation op("subdivide_voxels", coords);
  const cells given(op, "coords", coords);
  op.require(given.axes() == 3, "coords must have three axes, but has ", given.axes());
  const row_report report(coords);
  kernels::subdivide_args args = {.in_rows = given.rows(),
                                  .in_coords = given.data(),
                                  .masks = op.packed<const std::uint8_t>("masks", masks, {given.rows()}),
                                  .out_capacity = 0,
                                  .produced = report.data()};
  op.run(args);
  const kernels::produced_rows counted = report.read();
  op.require(counted.dropped == 0, "twice the values of coords must fit int32");
  const at::Tensor children = empty_indices({counted.needed, 4}, coords);
  const at::Tensor octants = empty_indices({counted.needed}, coords);
  args.out_capacity = counted.needed;
  args.out_coords = children.mutable_data_ptr<std::int32_t>();
  args.octants = octants.mutable_data_ptr<std::int32_t>();
  op.run(args);
  return {children, octants};
}

TORCH_LIBRARY_FRAGMENT(kernels_torch, library) {
  const std::vector tags = not_for_cuda_graphs({at::Tag::dynamic_output_shape});
  define(library, "voxelize",
         "(Tensor points, Tensor? point_batches, SymInt batches, int[] position, float[] origin, float[] cell_size, "
         "int[] grid) -> (Tensor, Tensor, Tensor, Tensor)",
         voxelize, voxelize_with_gradient, tags);
  define(library, "bin_points",
         "(Tensor points, int[] position, float[] origin, float[] cell_size, int[] grid, int most_voxels, "
         "int points_per_voxel) -> (Tensor, Tensor, Tensor, Tensor)",
         bin_points, no_gradient(), tags);
  define(library, "subdivide_voxels", "(Tensor coords, Tensor masks) -> (Tensor, Tensor)", subdivide_voxels,
         no_gradient(), tags);
}

}  // namespace kernels_torch
