// bin_points, which runs on the host alone.
#include <cmath>

#include <neighbor_map/maps.hpp>

namespace kernels::support {
namespace {

struct bins {
  std::vector<std::int32_t> cells;
  std::vector<float> points;
  std::vector<std::int32_t> voxel_points, point_voxels;

  bool operator==(const bins&) const = default;
};

template <class Executor, class T>
bins bins_of(const std::vector<T>& points, bin_points_args<T> args) {
  harness<cpu_reference> on;
  args.rows = std::ssize(points) / args.channels;
  const std::int64_t voxel_size = args.points_per_voxel * args.channels;
  const auto cells = on.output<std::int32_t>(args.out_capacity * 3);
  const auto kept = on.output<float>(args.out_capacity * voxel_size);
  const auto voxel_points = on.output<std::int32_t>(args.out_capacity);
  const auto point_voxels = on.output<std::int32_t>(args.rows);
  std::int32_t count = -1;
  args.points = on.input(points);
  args.out_cells = cells;
  args.out_points = kept;
  args.voxel_points = voxel_points;
  args.point_voxels = point_voxels;
  args.out_count = &count;
  args.scratch = on.output<std::int32_t>(args.out_capacity * 2);
  on.finish(kernels::run(Executor{}, args));
  return {written_part(cells.read(), std::int64_t{count} * 3), written_part(kept.read(), count * voxel_size),
          written_part(voxel_points.read(), count), point_voxels.read()};
}

}  // namespace

TEMPLATE_TEST_CASE("bins come in the order of their first points, and keep their first points", "[neighbor_map]",
                   cpu_reference, cpu) {
  const std::vector<float> points = {2.5, 0, 0, 0.5, 0, 1, -0.5, 0, 0, 2.25, 0, 0, NAN, 0, 0, 1, 0, 0, 2, 0, 0.5};
  const bins found = bins_of<TestType>(points, {.channels = 3,
                                                .position = {2, 1, 0},
                                                .cell_size = {1, 1, 1},
                                                .grid = {2, 1, 3},
                                                .out_capacity = 2,
                                                .points_per_voxel = 2});
  CHECK(found.cells == std::vector{0, 0, 2, 1, 0, 0});
  CHECK(found.points == std::vector<float>{2.5, 0, 0, 2.25, 0, 0, 0.5, 0, 1, 0, 0, 0});
  CHECK(found.voxel_points == std::vector{2, 1});
  CHECK(found.point_voxels == std::vector{0, 1, -1, 0, -1, -1, 0});
}

TEMPLATE_TEST_CASE("the fast bins are the reference's", "[neighbor_map]", float, double) {
  random_source random(4);
  for (int trial = 0; trial < 40; ++trial) {
    const int channels = random.between(3, 5);
    const auto points = random.normal<TestType>(std::int64_t{channels} * random.one_of({0, 1, 50, 800}), 3);
    const bin_points_args<TestType> args = {.channels = channels,
                                            .origin = {-4, -3.3F, -5},
                                            .cell_size = {random.one_of({0.1F, 2.0F}), 0.7F, 3},
                                            .grid = {random.one_of({4, INT32_MAX}), 9, 3},
                                            .out_capacity = random.one_of({0, 1, 30, 1000}),
                                            .points_per_voxel = random.between(1, 4)};
    REQUIRE(bins_of<cpu>(points, args) == bins_of<cpu_reference>(points, args));
  }
}

}  // namespace kernels::support
