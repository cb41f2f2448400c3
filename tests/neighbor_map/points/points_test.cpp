#include <support/compare.hpp>
#include <support/harness.hpp>
#include <support/random.hpp>
#include <support/voxels.hpp>

namespace kernels::support {
namespace {

struct corners_of_points {
  std::vector<std::int32_t> neighbors;
  std::vector<double> weights;
};

/// `args` has the axes, the cells and the rule for the weights.
template <class Executor, class T>
corners_of_points corners_around(const coordinates& coords, const std::vector<double>& positions,
                                 const std::vector<std::int32_t>& batches, point_map_args<T> args) {
  harness<Executor> on;
  coordinate_table table;
  coordinate_table_args build = {.rows = row_count(coords), .coords = on.input(coords), .table = &table};
  build.storage = on.storage(build);
  on.run(build);
  const std::int64_t used = std::ssize(batches) << args.axes;
  const auto neighbors = on.template output<std::int32_t>(used + (1 << args.axes));
  const auto weights = on.template output<compute_t<T>>(std::ssize(neighbors));
  args.table = &table;
  args.points = std::ssize(batches) + 1;
  std::vector<compute_t<T>> spread = padded(elements<compute_t<T>>(positions), args.axes, 1);
  spread.resize(spread.size() + args.axes + 1);
  args.positions = on.input(spread);
  args.positions_stride = args.axes + 1;
  std::vector<std::int32_t> with_spare = batches;
  with_spare.push_back(0);
  args.point_batches = on.input(with_spare);
  args.neighbors = neighbors;
  args.weights = weights;
  args.point_count = on.count(static_cast<std::int32_t>(batches.size()));
  on.run(args);
  return {written_part(neighbors.read(), used), doubles(written_part(weights.read(), used))};
}

}  // namespace

TEMPLATE_TEST_CASE("a point's corners have multilinear weights", "[neighbor_map]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  const coordinates coords = {0, -1, 0, 0, 0, 0, 1, 0, 1, -1, 1, 0, 0, INT32_MIN, 0, 0};
  constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();
  const std::vector<double> positions = {0.5, 3, 0.5, 3, not_a_number, 0, -1e30, 0};
  point_map_args<float16> args = {.axes = 2, .origin = {1, 0, 0}, .cell_size = {2, 4, 1}};
  const auto found = corners_around<TestType>(coords, positions, {0, 1, 0, 0}, args);
  CHECK(found.neighbors == std::vector{0, -1, -1, 1, -1, 2, -1, -1, -1, -1, -1, -1, -1, -1, -1, -1});
  CHECK(found.weights == std::vector<double>{0.0625, 0, 0, 0.5625, 0, 0.1875, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  args.normalise = true;
  require_close(corners_around<TestType>(coords, positions, {0, 1, 0, 0}, args).weights,
                {0.1, 0, 0, 0.9, 0, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0}, 1e-6, 0);
}

TEMPLATE_TEST_CASE("random point maps match the reference", "[neighbor_map]", float, double) {
  require_gpu();
  for (int seed = 0; seed < 12; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const int axes = 1 + seed % 3, points = random.one_of({1, 45, 3000});
    coordinates coords = random_voxels(random, random.one_of({0, 900}), 10);
    for (std::size_t i = 0; i < coords.size(); ++i) coords[i] = std::cmp_greater(i % 4, axes) ? 0 : coords[i];
    std::vector<std::int32_t> batches(points);
    for (std::int32_t& batch : batches) batch = random.between(0, 2);
    const std::vector<double> positions = random.normal<double>(std::int64_t{points} * axes, 4);
    const point_map_args<TestType> args = {
        .axes = axes, .origin = {0.5F, 0, -1}, .cell_size = {1, 2, 0.75F}, .normalise = seed % 2 == 0};
    const auto found = corners_around<compiled_gpu>(coords, positions, batches, args);
    const auto expected = corners_around<cpu_reference>(coords, positions, batches, args);
    CHECK(found.neighbors == expected.neighbors);
    require_close(found.weights, expected.weights, 8 * epsilon<TestType>, 8 * epsilon<TestType>);
  }
}

}  // namespace kernels::support
