#include <algorithm>
#include <utility>

#include <neighbor_map/maps.hpp>

namespace kernels::support {
namespace {

using rows = std::vector<std::int32_t>;

std::int64_t pair_count(const built_map& map) {
  return std::ranges::count_if(map.neighbors, [](std::int32_t row) { return row >= 0; });
}

/// Every pair of rows, tried against every tap.
built_map brute_force(const coordinates& coords, size3 kernel, size3 dilation) {
  const auto taps = static_cast<int>(kernel.x * kernel.y * kernel.z);
  const auto count = static_cast<int>(row_count(coords));
  const auto lowest_at = [&](int row, offset3 offset) {
    const std::int32_t* from = coords.data() + std::ptrdiff_t{4} * row;
    for (int other = 0; other < count; ++other) {
      const std::int32_t* to = coords.data() + std::ptrdiff_t{4} * other;
      if (to[0] == from[0] && to[1] == from[1] + offset.x && to[2] == from[2] + offset.y &&
          to[3] == from[3] + offset.z) {
        return other;
      }
    }
    return no_neighbor;
  };
  built_map map;
  for (int row = 0; row < count; ++row) {
    const bool duplicate = lowest_at(row, {}) != row;
    map.duplicates += duplicate ? 1 : 0;
    for (int tap = 0; tap < taps; ++tap) {
      const int own = tap == taps / 2 ? row : no_neighbor;
      map.neighbors.push_back(duplicate ? own : lowest_at(row, tap_offset(tap, kernel, dilation)));
    }
  }
  return map;
}

}  // namespace

TEMPLATE_TEST_CASE("taps are numbered with z fastest", "[neighbor_map]", cpu_reference, compiled_gpu) {
  const auto map = map_of<TestType>({0, 5, 5, 5, 0, 5, 5, 6, 0, 6, 5, 5}, {5, 5, 5});
  rows expected(125, no_neighbor);
  expected[62] = 0;
  expected[63] = 1;
  expected[87] = 2;
  CHECK(rows(map.neighbors.begin(), map.neighbors.begin() + 125) == expected);
}

TEMPLATE_TEST_CASE("a repeated coordinate keeps only its centre tap", "[neighbor_map]", cpu_reference, compiled_gpu) {
  for (int run = 0; run < 5; ++run) {
    const auto map = map_of<TestType>(along_x({1, 1, 2}), {3, 1, 1});
    CHECK(map.neighbors == rows{-1, 0, 2, -1, 1, -1, 0, 2, -1});
    CHECK(map.duplicates == 1);
  }
}

TEMPLATE_TEST_CASE("coordinates do not wrap around", "[neighbor_map]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  const auto ends = along_x({INT32_MAX, INT32_MIN, INT32_MAX - 1, 0});
  CHECK(map_of<TestType>(ends, {3, 1, 1}).neighbors == rows{2, 0, -1, -1, 1, -1, -1, 2, 0, -1, 3, -1});
  CHECK(map_of<TestType>(ends, {3, 1, 1}, {INT32_MAX, 1, 1}).neighbors ==
        rows{3, 0, -1, -1, 1, -1, -1, 2, -1, -1, 3, 0});
  CHECK(pair_count(map_of<TestType>(ends)) == 6);
}

TEMPLATE_TEST_CASE("a map of no rows has no duplicates", "[neighbor_map]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  CHECK(map_of<TestType>({}).duplicates == 0);
  harness<TestType>().run(neighbor_map_args{.rows = 0});
}

TEMPLATE_TEST_CASE("random maps match a search of all pairs", "[neighbor_map]", cpu_reference, compiled_gpu) {
  random_source random(1);
  for (int trial = 0; trial < 60; ++trial) {
    coordinates coords = random_voxels(random, random.between(1, 300), random.between(1, 12));
    for (std::size_t axis = 0; axis < 4; ++axis) {
      const int origin = random.one_of({0, 0, 1 << 20, INT32_MAX - 5, INT32_MIN + 6});
      for (std::size_t i = axis; i < coords.size(); i += 4) coords[i] += origin;
    }
    const auto size = [&] { return trial % 3 == 0 ? 3 : random.one_of({1, 3, 5, 5, 7, 7, 9, 17}); };
    const auto step = [&] { return trial % 2 == 0 ? 1 : random.one_of({1, 1, 2, 2, 3}); };
    const size3 kernel = {size(), size(), size()};
    const size3 dilation = {step(), step(), step()};
    CAPTURE(trial);
    const auto actual = map_of<TestType>(coords, kernel, dilation, random.between(0, 1));
    const auto expected = brute_force(coords, kernel, dilation);
    REQUIRE((actual.neighbors == expected.neighbors));
    REQUIRE(actual.duplicates == expected.duplicates);
  }
}

TEMPLATE_TEST_CASE("generated shells have their known pair counts", "[neighbor_map][long]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  CHECK(row_count(shell(16)) == 848);
  CHECK(pair_count(map_of<TestType>(shell(16))) == 10'544);
  CHECK(row_count(shell(256)) == 252'392);
  CHECK(pair_count(map_of<TestType>(shell(256))) == 3'203'048);
  CHECK(row_count(shell(512)) == 1'026'536);
  CHECK(pair_count(map_of<TestType>(shell(512))) == 13'155'032);
}

TEMPLATE_TEST_CASE("real scans have their known pair counts", "[neighbor_map][scans]", cpu_reference, compiled_gpu) {
  for (const auto& [name, pairs] : {std::pair{"spot_64", 140'814},
                                    {"spot_128", 555'352},
                                    {"spot_256", 2'140'531},
                                    {"spot_512", 7'904'120},
                                    {"office", 538'158},
                                    {"lidar_x6", 693'404}}) {
    CAPTURE(name);
    const auto map = map_of<TestType>(required_voxel_set(name));
    CHECK(pair_count(map) == pairs);
    CHECK(map.duplicates == 0);
  }
}

TEST_CASE("the GPU's map is the reference's on awkward sets", "[neighbor_map]") {
  require_gpu();
  for (const char* name : {"shell_96_shuffled", "copies_50000", "lattice_30", "scattered_30000"}) {
    for (const int dilation : {1, 2, 1 << 20}) {
      CAPTURE(name, dilation);
      const auto coords = required_voxel_set(name);
      const auto actual = map_of<compiled_gpu>(coords, {3, 3, 3}, {dilation, dilation, dilation});
      const auto expected = map_of<cpu_reference>(coords, {3, 3, 3}, {dilation, dilation, dilation});
      CHECK((actual.neighbors == expected.neighbors));
      CHECK(actual.duplicates == expected.duplicates);
    }
  }
}

TEMPLATE_TEST_CASE("build_neighbor_map names a bad argument and writes nothing", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  harness<TestType> on;
  const auto coords = on.input(along_x({0, 1, 2}));
  const auto neighbors = on.template output<std::int32_t>(81);
  const neighbor_map_args good = {.rows = 3, .coords = coords, .neighbors = neighbors};
  const auto refuses = [&](const char* argument, auto spoil) {
    auto args = good;
    spoil(args);
    on.refuses(args, argument);
  };
  refuses("rows", [](auto& args) { args.rows = integer(); });
  refuses("rows", [](auto& args) { args.rows = -1; });
  refuses("rows", [](auto& args) { args.rows = std::size_t{1} << 31; });
  refuses("kernel", [](auto& args) { args.kernel = size3{2, 2, 2}; });
  refuses("kernel", [](auto& args) { args.kernel = size3{3, -3, 3}; });
  refuses("kernel", [](auto& args) { args.kernel = size3{3}; });
  refuses("kernel", [](auto& args) { args.kernel = size3{INT64_MAX, INT64_MAX, 3}; });
  refuses("dilation", [](auto& args) { args.dilation.z = 0; });
  refuses("coords", [](auto& args) { args.coords = nullptr; });
  refuses("neighbors", [](auto& args) { args.neighbors = nullptr; });
  refuses("neighbors", [&](auto& args) { args.neighbors = coords.data() + 11; });
  refuses("duplicate_rows", [&](auto& args) { args.duplicate_rows = neighbors.data() + 80; });
  if constexpr (is_gpu<TestType>) {
    compiled_gpu executor = on.executor(good);
    --executor.workspace.bytes;
    on.refuses(executor, good, "workspace", errc::workspace_too_small);
  }
  on.run(good);
}

TEST_CASE("the kernel follows the span of the window", "[neighbor_map]") {
  harness<compiled_gpu> on;
  const auto check = [&](size3 kernel, size3 dilation, const char* expected) {
    on.check_launches(neighbor_map_args{.rows = 3,
                                        .coords = on.input(along_x({0, 1, 2})),
                                        .kernel = kernel,
                                        .dilation = dilation,
                                        .neighbors = on.output<std::int32_t>(3 * kernel.x * kernel.y * kernel.z)},
                      expected);
  };
  check({3, 3, 3}, {1, 1, 1}, "compact_map<window_3x3x3>");
  check({3, 3, 3}, {2, 2, 2}, "compact_map<compact_window>");
  check({5, 5, 5}, {1, 1, 1}, "compact_map<compact_window>");
  check({1, 3, 5}, {9, 1, 1}, "compact_map<compact_window>");
  check({3, 3, 3}, {3, 3, 3}, "general_map<");
  check({7, 7, 7}, {1, 1, 1}, "wide_map<");
  check({1, 3, 9}, {1, 1, 1}, "wide_map<");
  check({17, 17, 17}, {1, 1, 1}, "wide_map<");
  check({1, 3, 19}, {1, 1, 1}, "general_map<");
}

}  // namespace kernels::support
