#include <algorithm>
#include <limits>

#include <neighbor_map/maps.hpp>
#include <support/compare.hpp>

namespace kernels::support {
namespace {

using rows = std::vector<std::int32_t>;
constexpr float nan = std::numeric_limits<float>::quiet_NaN();
constexpr float infinity = std::numeric_limits<float>::infinity();

struct voxels {
  coordinates coords;
  rows point_voxels, voxel_points;
  produced_rows produced;
  std::vector<double> features;
};

/// `args` gives the channels and the geometry, and may give a capacity.
template <class Executor, class T>
voxels voxels_of(const std::vector<float>& points, voxelize_args<T> args, const rows& batches = {},
                 std::optional<int> count = {}, int padding = 0) {
  harness<Executor> on;
  args.rows = std::ssize(points) / args.channels;
  if (args.out_capacity < 0) args.out_capacity = args.rows;
  const auto coords = on.template output<std::int32_t>(args.out_capacity * 4);
  const auto features = on.template output<T>(args.out_capacity * (args.channels + padding));
  const auto point_voxels = on.template output<std::int32_t>(args.rows);
  const auto voxel_points = on.template output<std::int32_t>(args.out_capacity);
  const auto produced = on.template output<produced_rows>(1);
  args.points = on.input(padded(points, args.channels, padding));
  args.point_batches = on.input(batches);
  args.out_coords = coords;
  args.features = features;
  args.point_voxels = point_voxels;
  args.voxel_points = voxel_points;
  args.produced = produced;
  args.row_count = on.count(count);
  args.points_stride = args.features_stride = args.channels + padding;
  on.run(args);
  const produced_rows made = produced.read()[0];
  REQUIRE((made.count >= 0 && made.count <= args.out_capacity));
  return {written_part(coords.read(), std::int64_t{made.count} * 4),
          written_part(point_voxels.read(), count.value_or(args.rows)), written_part(voxel_points.read(), made.count),
          made, doubles(written_part(unpadded(features.read(), args.channels, padding), made.count * args.channels))};
}

template <class T>
void require_same_voxels(const voxels& actual, const voxels& expected) {
  REQUIRE(actual.produced == expected.produced);
  REQUIRE((actual.coords == expected.coords));
  REQUIRE((actual.point_voxels == expected.point_voxels));
  REQUIRE((actual.voxel_points == expected.voxel_points));
  require_close(actual.features, expected.features, 2 * epsilon<T>, 16 * epsilon<compute_t<T>>);
}

struct children {
  coordinates coords;
  rows parents, octants;
  produced_rows produced;

  bool operator==(const children&) const = default;
};

template <class Executor>
children children_of(const coordinates& coords, const std::vector<std::uint8_t>& masks, int capacity,
                     std::optional<int> count = {}) {
  harness<Executor> on;
  const auto out_coords = on.template output<std::int32_t>(std::int64_t{capacity} * 4);
  const auto parents = on.template output<std::int32_t>(capacity);
  const auto octants = on.template output<std::int32_t>(capacity);
  const auto produced = on.template output<produced_rows>(1);
  on.run(subdivide_args{.in_rows = masks.size(),
                        .in_coords = on.input(coords),
                        .masks = on.input(masks),
                        .out_capacity = capacity,
                        .out_coords = out_coords,
                        .parents = parents,
                        .octants = octants,
                        .produced = produced,
                        .in_count = on.count(count)});
  const produced_rows made = produced.read()[0];
  REQUIRE((made.count >= 0 && made.count <= capacity));
  return {written_part(out_coords.read(), std::int64_t{made.count} * 4), written_part(parents.read(), made.count),
          written_part(octants.read(), made.count), made};
}

}  // namespace

TEMPLATE_TEST_CASE("voxelize averages each cell's points, and drops the invalid ones", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  const std::vector<float> points = {0.5,      0, 0, 10,   // cell 3
                                     -1,       0, 0, 1,    // cell 0: its lower face
                                     0.75,     0, 0, 20,   // cell 3
                                     -1.25,    0, 0, 0,    // floor, not truncation: outside
                                     1,        0, 0, 0,    // the upper face: outside
                                     nan,      0, 0, 0,    //
                                     0,        0, 0, nan,  //
                                     infinity, 0, 0, 0,    //
                                     1e30F,    0, 0, 0};
  voxelize_args<float> args = {.channels = 4, .origin = {-1, 0, 0}, .cell_size = {0.5, 1, 1}, .grid = {4, 1, 1}};
  require_same_voxels<float>(
      voxels_of<TestType>(points, args),
      {along_x({0, 3}), {1, 0, 1, -1, -1, -1, -1, -1, -1}, {1, 2}, {2, 2, 0, 6}, {-1, 0, 0, 1, 0.625, 0, 0, 15}});
  args.out_capacity = 1;
  require_same_voxels<float>(voxels_of<TestType>(points, args),
                             {along_x({0}), {-1, 0, -1, -1, -1, -1, -1, -1, -1}, {1}, {1, 2, 1, 6}, {-1, 0, 0, 1}});
  require_same_voxels<float>(voxels_of<TestType>({}, args), {});
}

TEMPLATE_TEST_CASE("a point's cell is computed in float", "[neighbor_map]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  // In double, 1.0F / 0.1F is just under 10.
  const voxelize_args<float> args = {
      .channels = 3, .position = {2, 1, 0}, .cell_size = {0.1F, 1, 1}, .grid = {20, 1, 9}};
  CHECK(voxels_of<TestType>({7, 0, 1}, args).coords == rows{0, 10, 0, 7});
}

TEMPLATE_TEST_CASE("random clouds match the reference, twice", "[neighbor_map][long]", float16, float, double) {
  require_gpu();
  random_source random(1);
  for (int trial = 0; trial < 8; ++trial) {
    const int count = random.between(0, 5000);
    const int capacity = count + trial % 2 * 600;
    const float size = random.one_of({0.01F, 0.3F, 2.0F});
    voxelize_args<TestType> args = {.channels = random.between(3, 9),
                                    .batches = 2,
                                    .origin = {-2, -2, -2},
                                    .cell_size = {size, size, size},
                                    .grid = {400, 300, 11}};
    if (trial % 3 == 0) args.out_capacity = random.between(0, 12);
    const auto points = random.normal<float>(capacity * args.channels);
    rows batches(capacity);
    std::ranges::generate(batches, [&] { return random.between(-1, 2); });
    const auto given = trial % 2 == 1 ? std::optional(count) : std::nullopt;
    const voxels actual = voxels_of<compiled_gpu>(points, args, batches, given, trial % 3);
    require_same_voxels<TestType>(actual, voxels_of<cpu_reference>(points, args, batches, given));
    CHECK(same_bits(actual.features, voxels_of<compiled_gpu>(points, args, batches, given).features));
  }
}

TEMPLATE_TEST_CASE("the LiDAR sweep has the known voxels at every level of a backbone", "[neighbor_map][scans]",
                   cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  const auto points = point_set("lidar_sweep");
  if (!points) skip(missing_data);
  const voxelize_args<float16> args = {.channels = 4,
                                       .position = {2, 1, 0},
                                       .origin = {-5, -54, -54},
                                       .cell_size = {0.2F, 0.075F, 0.075F},
                                       .grid = {40, 1440, 1440}};
  const voxels first = voxels_of<TestType>(*points, args);
  require_same_voxels<float16>(first, voxels_of<cpu_reference>(*points, args));
  coordinates coords = first.coords;
  std::vector<std::int64_t> counts = {row_count(coords)};
  size3 grid = {41, 1440, 1440};
  const conv_window halve = {.kernel = {3, 3, 3}, .stride = {2, 2, 2}, .padding = {1, 1, 1}};
  for (const conv_window& window :
       {halve, halve, conv_window{.kernel = {3, 3, 3}, .stride = {2, 2, 2}, .padding = {0, 1, 1}},
        conv_window{.kernel = {3, 1, 1}, .stride = {2, 1, 1}}}) {
    coords = strided_map_of<TestType>(coords, {.batches = 1, .grid = grid, .window = window}).coords;
    grid = output_grid(grid, window);
    counts.push_back(row_count(coords));
  }
  CHECK(counts == std::vector<std::int64_t>{16'526, 15'792, 8'212, 3'391, 2'405});
}

TEMPLATE_TEST_CASE("the lowest bit of a child's number is its x", "[neighbor_map]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  const coordinates coords = {3, 1, -2, 5, 0, 0, 0, 0, 0, 1 << 30, 0, 0, 0, (1 << 30) - 1, -(1 << 30), 0};
  const std::vector<std::uint8_t> masks = {0b0001'0110, 0, 1, 0b10};
  CHECK(children_of<TestType>(coords, masks, 9) ==
        children{{3, 3, -4, 10, 3, 2, -3, 10, 3, 2, -4, 11, 0, INT32_MAX, INT32_MIN, 0},
                 {0, 0, 0, 3},
                 {1, 2, 4, 25},
                 {4, 4, 0, 1}});
  CHECK(children_of<TestType>(coords, masks, 1, 2) == children{{3, 3, -4, 10}, {0}, {1}, {1, 3, 1, 0}});
  CHECK(children_of<TestType>({}, {}, 3) == children{});
}

TEST_CASE("random subdivisions match the reference", "[neighbor_map][long]") {
  require_gpu();
  random_source random(2);
  for (const int count : {511, 513, 300'000}) {
    const coordinates coords = random_voxels(random, count, 100);
    std::vector<std::uint8_t> masks(count);
    std::ranges::generate(masks, [&] { return static_cast<std::uint8_t>(random.between(0, 255)); });
    CHECK(
        (children_of<compiled_gpu>(coords, masks, 4 * count) == children_of<cpu_reference>(coords, masks, 4 * count)));
  }
}

TEMPLATE_TEST_CASE("voxelize and subdivide_voxels name a bad argument and write nothing", "[neighbor_map]",
                   cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const voxelize_args<float> good = {.rows = 2,
                                     .channels = 3,
                                     .points = on.input(std::vector<float>(6)),
                                     .cell_size = {1, 1, 1},
                                     .grid = {2, 2, 2},
                                     .out_capacity = 2,
                                     .out_coords = on.template output<std::int32_t>(8),
                                     .features = on.template output<float>(6),
                                     .produced = on.template output<produced_rows>(1)};
  const auto refuses = on.refusals_of(good);
  refuses("rows", [](auto& args) { args.rows = integer(); });
  refuses("channels", [](auto& args) { args.channels = 0; });
  refuses("position", [](auto& args) { args.channels = 2; });
  refuses("position", [](auto& args) { args.position.x = -1; });
  refuses("origin", [](auto& args) { args.origin.z = nan; });
  refuses("cell_size", [](auto& args) { args.cell_size.y = 0; });
  refuses("cell_size", [](auto& args) { args.cell_size.y = infinity; });
  refuses("grid", [](auto& args) { args.grid = size3{}; });
  refuses("batches", [](auto& args) { args.batches = -1; });
  refuses("points_stride", [](auto& args) { args.points_stride = 2; });
  refuses("points", [](auto& args) { args.points = nullptr; });
  refuses("features", [](auto& args) { args.points = args.features; });
  refuses("point_voxels", [](auto& args) { args.point_voxels = args.out_coords; });
  refuses("produced", [](auto& args) { args.produced = nullptr; });
  if constexpr (is_gpu<TestType>) on.refuses(compiled_gpu{stream()}, good, "workspace", errc::workspace_too_small);

  const auto split_refuses = on.refusals_of(subdivide_args{.in_rows = 1,
                                                           .in_coords = on.input(along_x({0})),
                                                           .masks = on.input(std::vector<std::uint8_t>{3}),
                                                           .out_capacity = 2,
                                                           .out_coords = good.out_coords,
                                                           .produced = good.produced});
  split_refuses("in_rows", [](auto& args) { args.in_rows = 1 << 28; });
  split_refuses("masks", [](auto& args) { args.masks = nullptr; });
  split_refuses("out_capacity", [](auto& args) { args.out_capacity = -1; });
  split_refuses("parents", [](auto& args) { args.parents = args.out_coords; });
}

TEST_CASE("voxels of any number of points and channels have the reference's means", "[neighbor_map]") {
  require_gpu();
  random_source random(11);
  for (const int channels : {3, 4, 9, 64}) {
    std::vector<float> points;
    for (int cell = 0; cell < 60; ++cell) {
      for (int left = random.one_of({1, 2, 16, 17, 255, 256, 257, 512, 3000}); left > 0; --left) {
        std::vector<float> point = random.normal<float>(channels);
        point[0] = static_cast<float>(cell) + 0.5F;
        point[1] = point[2] = 0.25F;
        if (random.chance(0.01)) point[random.between(0, channels - 1)] = nan;
        points.insert(points.end(), point.begin(), point.end());
      }
    }
    CAPTURE(channels);
    const voxelize_args<float> args = {
        .channels = channels, .cell_size = {1, 1, 1}, .grid = {60, 1, 1}, .out_capacity = 55};
    require_same_voxels<float>(voxels_of<compiled_gpu>(points, args), voxels_of<cpu_reference>(points, args));
  }
}

}  // namespace kernels::support
