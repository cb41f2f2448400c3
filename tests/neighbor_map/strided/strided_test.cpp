#include <algorithm>
#include <catch2/generators/catch_generators.hpp>
#include <numeric>

#include <neighbor_map/maps.hpp>

namespace kernels::support {
namespace {

using rows = std::vector<std::int32_t>;

conv_window cube(int kernel, int stride, int padding, bool transposed = false) {
  return {.kernel = {kernel, kernel, kernel},
          .stride = {stride, stride, stride},
          .padding = {padding, padding, padding},
          .transposed = transposed};
}

strided_map_args random_geometry(random_source& random, int size) {
  return {.batches = 2, .grid = {size, size, size}, .window = random_window(random)};
}

}  // namespace

TEST_CASE("output_grid gives PyTorch's sizes", "[neighbor_map]") {
  const auto on_x = [](std::int64_t size, const conv_window& window) {
    return std::int64_t{output_grid({size, 9, 9}, window).x};
  };
  CHECK(on_x(41, cube(3, 2, 1)) == 21);
  CHECK(on_x(11, cube(3, 2, 0)) == 5);
  CHECK(on_x(4, cube(3, 2, 0)) == 1);
  CHECK(on_x(2, cube(3, 2, 0)) == 0);
  CHECK(on_x(662, cube(2, 2, 0, true)) == 1324);
  CHECK(on_x(21, cube(3, 2, 1, true)) == 41);
  CHECK(on_x(5, cube(3, 0, 1)) == 0);
  CHECK(on_x(5, {}) == 0);
}

TEMPLATE_TEST_CASE("a strided map reaches the cells that its taps do, and no others", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  const auto lone = strided_map_of<TestType>(along_x({4}), {.batches = 1, .grid = {8, 2, 2}, .window = cube(2, 2, 0)});
  CHECK(lone == strided_sites{along_x({2}), {0, -1, -1, -1, -1, -1, -1, -1}, {1, 1, 0, 0}});
  const strided_map_args small = {.batches = 1, .grid = {4, 4, 4}, .window = cube(3, 2, 0)};
  CHECK(strided_map_of<TestType>(along_x({3}), small) == strided_sites{});
  CHECK(strided_map_of<TestType>({}, small) == strided_sites{});
  CHECK(strided_map_of<TestType>({0, -1, 0, 0, 1, 0, 0, 0, 0, 0, 0, 4}, small).produced == produced_rows{0, 0, 0, 3});
}

TEMPLATE_TEST_CASE("a strided map that overflows keeps its first rows and says what it needs", "[neighbor_map]",
                   cpu_reference, compiled_gpu) {
  strided_map_args args = {.batches = 1, .grid = {4, 4, 4}, .window = cube(3, 2, 1), .out_capacity = 4};
  const auto sites = strided_map_of<TestType>({0, 1, 1, 1}, args);
  CHECK(sites.produced == produced_rows{.count = 4, .needed = 8, .overflow = 1, .dropped = 0});
  CHECK(sites.coords == rows{0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 1, 1});
  args.out_capacity = 0;
  CHECK(strided_map_of<TestType>({0, 1, 1, 1}, args).produced == produced_rows{0, 8, 1, 0});
  args.out_capacity = 8;
  CHECK(strided_map_of<TestType>({0, 1, 1, 1}, args).produced == produced_rows{8, 8, 0, 0});
}

TEMPLATE_TEST_CASE("a transposed map is right in grids of over 2^31 and 2^32 cells", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  for (const int batch : {0, 1'000'000'000}) {
    coordinates expected;
    rows neighbors(64, no_neighbor);
    for (int tap = 0; tap < 8; ++tap) {
      expected.insert(expected.end(), {batch, 570 + tap / 4, 560 + tap / 2 % 2, 512 + tap % 2});
      neighbors[tap * 8 + tap] = 0;
    }
    const strided_map_args args = {.batches = batch + 1, .grid = {662, 662, 662}, .window = cube(2, 2, 0, true)};
    CHECK(strided_map_of<TestType>({batch, 285, 280, 256}, args) == strided_sites{expected, neighbors, {8, 8, 0, 0}});
  }
}

TEMPLATE_TEST_CASE("out_grid extends or crops the outputs", "[neighbor_map]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  strided_map_args args = {
      .batches = 1,
      .grid = {2, 1, 1},
      .window = {.kernel = {3, 1, 1}, .stride = {2, 1, 1}, .padding = {1, 0, 0}, .transposed = true}};
  CHECK(strided_map_of<TestType>(along_x({1}), args).coords == along_x({1, 2}));
  args.out_grid.x = 4;
  CHECK(strided_map_of<TestType>(along_x({1}), args).coords == along_x({1, 2, 3}));
  args.out_grid.x = 2;
  CHECK(strided_map_of<TestType>(along_x({1}), args).coords == along_x({1}));
}

TEMPLATE_TEST_CASE("strided outputs do not depend on the order of the inputs, and the three maps agree",
                   "[neighbor_map]", cpu_reference, compiled_gpu) {
  random_source random(1);
  for (int trial = 0; trial < 10; ++trial) {
    strided_map_args args = random_geometry(random, 9);
    const coordinates coords = voxels_in_grid(random, random.between(1, 60), 9);
    const auto sites = strided_map_of<TestType>(coords, args);
    CHECK(strided_map_of<TestType>(shuffled(coords), args).coords == sites.coords);

    // Inside the grid, the map onto the outputs is the same map, and the map back is its transpose.
    coordinates inside = coords;
    for (std::int32_t& value : inside) value = std::clamp(value, 0, 8);
    args.batches = 9;
    const auto onward = strided_map_of<TestType>(inside, args);
    CHECK(map_onto<TestType>(inside, onward.coords, args.window) == built_map{onward.neighbors, 0});
    args.window.transposed = !args.window.transposed;
    CHECK(map_onto<TestType>(onward.coords, inside, args.window).neighbors ==
          transposed_map<TestType>(onward.neighbors, row_count(inside), taps_of(args.window)));
  }
}

TEST_CASE("random strided maps match the reference", "[neighbor_map][long]") {
  require_gpu();
  random_source random(2);
  for (int trial = 0; trial < 30; ++trial) {
    const int size = random.one_of({1, 7, 20, 300});
    strided_map_args args = random_geometry(random, size);
    const int count = random.between(0, random.one_of({20, 2000}));
    const coordinates coords = voxels_in_grid(random, count + trial % 2 * 700, size);
    if (trial % 3 == 0) args.out_capacity = random.between(0, count);
    CAPTURE(trial);
    const auto expected = strided_map_of<cpu_reference>(first_rows(coords, count), args);
    CHECK((strided_map_of<compiled_gpu>(first_rows(coords, count), args, {}, trial % 4) == expected));
    CHECK((strided_map_of<compiled_gpu>(coords, args, count, trial % 4) == expected));
    CHECK((strided_map_of<cpu_reference>(coords, args, count) == expected));
  }
}

TEMPLATE_TEST_CASE("without a grid, a strided map takes any sign and drops only what leaves int32", "[neighbor_map]",
                   cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  strided_map_args args = {.window = {.kernel = {2, 1, 1}, .stride = {2, 1, 1}}, .no_grid = true};
  CHECK(strided_map_of<TestType>({}, args) == strided_sites{});
  CHECK(strided_map_of<TestType>(along_x({5, -3, INT32_MIN, -4}), args) ==
        strided_sites{along_x({-(1 << 30), -2, 2}), {2, -1, 3, 1, -1, 0}, {3, 3, 0, 0}});
  args.window.transposed = true;
  CHECK(strided_map_of<TestType>(along_x({1 << 30, -1}), args) ==
        strided_sites{along_x({-2, -1}), {1, -1, -1, 1}, {2, 2, 0, 1}});
}

TEMPLATE_TEST_CASE("without a grid, a strided map is that of a grid that holds it, moved", "[neighbor_map]",
                   cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  const auto moved = [](coordinates coords, int by) {
    for (std::int32_t& value : coords) value += by;
    return coords;
  };
  const coordinates coords = shuffled(moved(shell(16), 4));
  auto expected = strided_map_of<cpu_reference>(coords, {.batches = 5, .grid = {24, 24, 24}, .window = cube(3, 2, 1)});
  expected.coords = moved(expected.coords, -6);
  for (std::size_t i = 0; i < expected.coords.size(); i += 4) expected.coords[i] -= 6;  // a batch has no stride
  CHECK((strided_map_of<TestType>(moved(coords, -12), {.window = cube(3, 2, 1), .no_grid = true}) == expected));
}

TEST_CASE("random strided maps without a grid match the reference, however far apart their rows are",
          "[neighbor_map]") {
  require_gpu();
  random_source random(4);
  for (int trial = 0; trial < 24; ++trial) {
    strided_map_args args = {.window = random_window(random), .no_grid = true};
    const int count = random.between(0, random.one_of({20, 1500}));
    coordinates coords = voxels_in_grid(random, count + 50, 6);
    const int apart = random.one_of({0, 1000, 1 << 16, 1 << 28, INT32_MAX - 8});
    for (std::int32_t& value : coords) {
      const std::int64_t moved = value + std::int64_t{random.between(-1, 1)} * apart - 3;
      value = static_cast<std::int32_t>(std::clamp<std::int64_t>(moved, INT32_MIN, INT32_MAX));
    }
    if (trial % 3 == 0) args.out_capacity = random.between(0, count);
    CAPTURE(trial, apart);
    CHECK((strided_map_of<compiled_gpu>(coords, args, count, trial % 4) ==
           strided_map_of<cpu_reference>(first_rows(coords, count), args)));
  }
}

TEST_CASE("a strided map of over a million pairs matches the reference", "[neighbor_map][long]") {
  require_gpu();
  const coordinates coords = shuffled(shell(192));
  const int size = GENERATE(192, 1 << 20, 0);  // a bitmap, a sort, and no grid
  const strided_map_args args =
      size > 0 ? strided_map_args{.batches = 1, .grid = {size, size, size}, .window = cube(2, 1, 1)}
               : strided_map_args{.window = cube(2, 1, 1), .no_grid = true};
  REQUIRE(row_count(coords) * 8 > 1 << 20);
  CHECK((strided_map_of<compiled_gpu>(coords, args) == strided_map_of<cpu_reference>(coords, args)));
  CHECK((strided_map_of<compiled_gpu>(coords, args, 1000) ==
         strided_map_of<cpu_reference>(first_rows(coords, 1000), args)));
}

TEST_CASE("a strided map takes a bitmap for a small grid and a sort for a large one, and both resume",
          "[neighbor_map]") {
  harness<compiled_gpu> on;
  const coordinates coords = shuffled(shell(16));
  const int size = GENERATE(16, 4000);
  strided_map_args args = {.batches = 1, .grid = {size, size, size}, .window = cube(3, 2, 1)};
  const auto expected = strided_map_of<cpu_reference>(coords, args);
  const auto out_coords = on.output<std::int32_t>(std::ssize(expected.coords));
  const auto neighbors = on.output<std::int32_t>(std::ssize(expected.neighbors));
  args.in_rows = row_count(coords);
  args.in_coords = on.input(coords);
  args.out_capacity = 0;
  args.produced = on.output<produced_rows>(1);
  on.check_launches(args, size == 16 ? "mark_outputs" : "scatter_digits");
  const compiled_gpu executor = on.executor(args);
  on.finish(build_strided_map(executor, args));
  args.out_capacity = row_count(expected.coords);
  args.out_coords = out_coords;
  args.neighbors = neighbors;
  args.resume = true;
  on.finish(build_strided_map(executor, args));
  CHECK(out_coords.read() == expected.coords);
  CHECK(neighbors.read() == expected.neighbors);
}

TEMPLATE_TEST_CASE("a strided call can make the coordinates alone", "[neighbor_map]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const coordinates coords = shuffled(shell(16));
  const int size = GENERATE(16, 4000);  // a bitmap, and a sort
  strided_map_args args = {.batches = 1, .grid = {size, size, size}, .window = cube(3, 2, 1)};
  const auto expected = strided_map_of<cpu_reference>(coords, args);
  const auto out_coords = on.template output<std::int32_t>(std::ssize(expected.coords));
  args.in_rows = row_count(coords);
  args.in_coords = on.input(coords);
  args.out_capacity = row_count(expected.coords);
  args.out_coords = out_coords;
  args.produced = on.template output<produced_rows>(1);
  args.coords_only = true;
  on.run(args);
  CHECK(out_coords.read() == expected.coords);
  args.neighbors = on.template output<std::int32_t>(std::ssize(expected.neighbors));
  on.refuses(args, "neighbors");
}

TEMPLATE_TEST_CASE("a limit on the device acts as a smaller out_grid", "[neighbor_map]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const coordinates coords = shuffled(shell(16));
  const int size = GENERATE(16, 4000);  // a bitmap, and a sort
  strided_map_args args = {.batches = 1, .grid = {size, size, size}, .window = cube(3, 2, 1), .out_grid = {3, 8, 5}};
  const auto expected = strided_map_of<cpu_reference>(coords, args);
  args.out_grid = size3{{}, 8};
  args.out_limit = on.input(std::vector{3, 99, 5});
  CHECK(strided_map_of<TestType>(coords, args) == expected);
}

TEMPLATE_TEST_CASE("strided maps of the scans have the known sizes", "[neighbor_map][scans]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  const auto lidar = strided_map_of<TestType>(
      required_voxel_set("lidar_x6"),
      {.batches = 6, .grid = {41, 1440, 1440}, .window = cube(3, 2, 1), .out_capacity = 100'000});
  CHECK(lidar.produced == produced_rows{95'591, 95'591, 0, 0});
  const auto spot = strided_map_of<TestType>(required_voxel_set("spot_256"),
                                             {.batches = 1, .grid = {256, 256, 256}, .window = cube(2, 2, 0)});
  CHECK(spot.produced == produced_rows{40'328, 40'328, 0, 0});
}

TEMPLATE_TEST_CASE("a map onto given coordinates takes the lowest of repeated rows, and does not wrap",
                   "[neighbor_map]", cpu_reference, compiled_gpu) {
  const conv_window pairs = {.kernel = {2, 1, 1}, .stride = {2, 1, 1}};
  require_executor<TestType>();
  CHECK(map_onto<TestType>(along_x({-3, -4, -4, INT32_MIN}), along_x({-2, -2, 1 << 30, -(1 << 30)}), pairs) ==
        built_map{{1, 0, -1, -1, -1, -1, 3, -1}, 1});
  CHECK(map_onto<TestType>({}, along_x({1}), pairs) == built_map{{-1, -1}, 0});
  CHECK(map_onto<TestType>(along_x({1}), {}, pairs) == built_map{});
}

TEST_CASE("random maps onto given coordinates match the reference", "[neighbor_map]") {
  require_gpu();
  random_source random(3);
  for (int trial = 0; trial < 12; ++trial) {
    const conv_window window = random_window(random);
    const coordinates in = random_voxels(random, 150, 7);
    const coordinates out = random_voxels(random, 100, 7);
    const int ins = random.between(0, 150);
    const int outs = random.between(0, 100);
    const auto expected = map_onto<cpu_reference>(first_rows(in, ins), first_rows(out, outs), window);
    CHECK(map_onto<compiled_gpu>(in, out, window, ins, outs) == expected);
    CHECK(map_onto<cpu_reference>(in, out, window, ins, outs) == expected);
  }
}

TEMPLATE_TEST_CASE("transposing keeps the lowest row, counts the others, and stays within the counts", "[neighbor_map]",
                   cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto transposed = on.template output<std::int32_t>(6);
  const auto lost = on.template output<std::int32_t>(1);
  const transpose_map_args args = {.in_rows = 3,
                                   .out_rows = 5,
                                   .taps = 2,
                                   .neighbors = on.input(rows{-7, 2, 1, 0, 1, 9, 1, -1, 0, 1}),
                                   .transposed = transposed,
                                   .lost_pairs = lost,
                                   .in_count = on.count(2),
                                   .out_count = on.count(4)};
  const auto refuses = on.refusals_of(args);
  refuses("taps", [](auto& bad) { bad.taps = 0; });
  refuses("in_rows", [](auto& bad) { bad.in_rows = integer(); });
  refuses("transposed", [](auto& bad) { bad.neighbors = bad.transposed; });
  on.run(args);
  CHECK(written_part(transposed.read(), 4) == rows{-1, 1, 1, -1});
  CHECK(lost.read()[0] == 2);
}

TEMPLATE_TEST_CASE("strided maps name a bad argument and write nothing", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  harness<TestType> on;
  const strided_map_args good = {.in_rows = 2,
                                 .in_coords = on.input(along_x({0, 1})),
                                 .batches = 1,
                                 .grid = {4, 4, 4},
                                 .window = cube(2, 2, 0),
                                 .out_capacity = 2,
                                 .out_coords = on.template output<std::int32_t>(8),
                                 .neighbors = on.template output<std::int32_t>(16),
                                 .produced = on.template output<produced_rows>(1)};
  const auto refuses = on.refusals_of(good);
  refuses("in_rows", [](auto& args) { args.in_rows = -1; });
  refuses("in_rows", [](auto& args) {
    args.in_rows = 1 << 28;
    args.window.transposed = true;
  });
  refuses("batches", [](auto& args) { args.batches = integer(); });
  refuses("grid", [](auto& args) { args.grid.y = integer(); });
  refuses("grid", [](auto& args) { args.grid = size3{INT32_MAX, INT32_MAX, INT32_MAX}; });
  refuses("out_grid", [](auto& args) { args.out_grid.z = -1; });
  refuses("no_grid", [](auto& args) { args.no_grid = true; });
  refuses("out_grid", [](auto& args) { args.window = cube(2, INT32_MAX, 0, true); });
  refuses("window.kernel", [](auto& args) { args.window.kernel = size3{}; });
  refuses("window.kernel", [](auto& args) { args.window.kernel = size3{256, 256, 256}; });
  refuses("window.stride", [](auto& args) { args.window.stride.x = 0; });
  refuses("window.padding", [](auto& args) { args.window.padding.y = -1; });
  refuses("window.dilation", [](auto& args) { args.window.dilation.z = 0; });
  refuses("out_capacity", [](auto& args) { args.out_capacity = integer(); });
  refuses("in_coords", [](auto& args) { args.in_coords = nullptr; });
  refuses("out_coords", [](auto& args) { args.in_coords = args.out_coords; });
  refuses("neighbors", [](auto& args) { args.neighbors = nullptr; });
  refuses("produced", [](auto& args) { args.produced = nullptr; });
  refuses("produced", [](auto& args) { args.in_count = &args.produced->count; });
  if constexpr (is_gpu<TestType>) on.refuses(compiled_gpu{stream()}, good, "workspace", errc::workspace_too_small);

  const auto onto_refuses = on.refusals_of(map_onto_args{.in_rows = 2,
                                                         .out_rows = 2,
                                                         .in_coords = good.in_coords,
                                                         .out_coords = good.in_coords,
                                                         .window = good.window,
                                                         .neighbors = good.neighbors});
  onto_refuses("out_rows", [](auto& args) { args.out_rows = integer(); });
  onto_refuses("window.stride", [](auto& args) { args.window.stride.z = -2; });
  onto_refuses("out_coords", [](auto& args) { args.out_coords = nullptr; });
  onto_refuses("duplicate_rows", [](auto& args) { args.duplicate_rows = args.neighbors; });
}

}  // namespace kernels::support
