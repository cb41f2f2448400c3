// repeat_rule::shared, and maps of a part of the rows.
#include <neighbor_map/repeats/repeats.hpp>

namespace kernels::support {

TEMPLATE_TEST_CASE("a shared repeat reads what its first row reads, and itself", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  const coordinates coords = along_x({5, 6, 5, 4, 6, 5});
  const shared_map map = shared_map_of<TestType>(coords, {.kernel = {3, 1, 1}});
  CHECK(map.neighbors == std::vector{3, 0, 1, 0, 1, -1, 3, 2, 1, -1, 3, 0, 0, 4, -1, 3, 5, 1});
  CHECK(map.first_rows == std::vector{0, 1, 0, 3, 1, 0});
  CHECK(repeats_of<TestType>(map.first_rows) == std::vector{2, 5, 4});
  CHECK(repeats_of<TestType>(map.first_rows, 5) == std::vector{2, 4});
  CHECK(repeats_of<TestType>({}).empty());
  CHECK(repeats_of<TestType>({7, -1, INT32_MAX, INT32_MIN}).empty());

  const conv_window halving = {.kernel = {2, 1, 1}, .stride = {2, 1, 1}};
  CHECK(shared_map_onto<TestType>(coords, along_x({2, 3, 2}), halving) == shared_map{{3, 0, 1, -1, 3, 0}, {0, 1, 0}});
}

TEMPLATE_TEST_CASE("a transpose gives a repeat the row of its first", "[neighbor_map]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto transposed = on.template output<std::int32_t>(8);
  on.run(transpose_map_args{.in_rows = 4,
                            .out_rows = 2,
                            .taps = 2,
                            .neighbors = on.input(std::vector{3, 0, 1, -1}),
                            .transposed = transposed,
                            .first_rows = on.input(std::vector{0, 1, 0, 3})});
  CHECK(transposed.read() == std::vector{-1, 0, 1, -1, -1, 0, 0, -1});
}

TEST_CASE("shared maps and their lists are the reference's", "[neighbor_map]") {
  require_gpu();
  random_source random(1);
  for (int trial = 0; trial < 30; ++trial) {
    CAPTURE(trial);
    const coordinates coords = random_voxels(random, random.one_of({1, 40, 900, 9000}), random.one_of({1, 6, 30}));
    const neighbor_map_args window = {.kernel = {random.one_of({1, 3, 7}), 3, 3},
                                      .dilation = {1, random.between(1, 3), 1}};
    const shared_map expected = shared_map_of<cpu_reference>(coords, window);
    REQUIRE(shared_map_of<compiled_gpu>(coords, window) == expected);
    REQUIRE(repeats_of<compiled_gpu>(expected.first_rows) == repeats_of<cpu_reference>(expected.first_rows));
    const coordinates out = random_voxels(random, 300, 5);
    const conv_window onto = random_window(random);
    REQUIRE(shared_map_onto<compiled_gpu>(coords, out, onto) == shared_map_onto<cpu_reference>(coords, out, onto));
  }
}

TEMPLATE_TEST_CASE("the parts of a map make the whole", "[neighbor_map]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  random_source random(2);
  const coordinates coords = random_voxels(random, 700, 8);
  for (const int dilation : {1, 3}) {
    shared_map joined;
    for (const auto& [start, rows] : {std::pair<int, integer>{0, 33}, {33, 0}, {33, 400}, {433, {}}}) {
      const shared_map part =
          shared_map_of<TestType>(coords, {.dilation = {dilation, 1, 1}, .part_start = start, .part_rows = rows});
      joined.neighbors.insert(joined.neighbors.end(), part.neighbors.begin(), part.neighbors.end());
      joined.first_rows.insert(joined.first_rows.end(), part.first_rows.begin(), part.first_rows.end());
    }
    CHECK(joined == shared_map_of<cpu_reference>(coords, {.dilation = {dilation, 1, 1}}));
  }
}

TEMPLATE_TEST_CASE("a part that does not exist is refused", "[neighbor_map]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const auto refused = on.refusals_of(neighbor_map_args{
      .rows = 2, .coords = on.input(along_x({1, 2})), .neighbors = on.template output<std::int32_t>(54)});
  refused("part_start", [](auto& args) { args.part_start = 3; });
  refused("part_rows", [](auto& args) { args.part_rows = 3; });
  refused("first_rows", [](auto& args) { args.first_rows = args.neighbors; });
}

TEMPLATE_TEST_CASE("a strided map resumes from the call that counted its rows", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  random_source random(3);
  for (int trial = 0; trial < 10; ++trial) {
    const int size = random.one_of({4, 40, 3000});
    const coordinates coords = voxels_in_grid(random, 500, size);
    strided_map_args args = {.batches = 2, .grid = {size, size, size}, .window = random_window(random)};
    const strided_sites expected = strided_map_of<cpu_reference>(coords, args);

    harness<TestType> on;
    const auto produced = on.template output<produced_rows>(1);
    args.in_rows = row_count(coords);
    args.in_coords = on.input(coords);
    args.out_capacity = 0;
    args.produced = produced;
    const TestType executor = on.executor(args);
    on.finish(build_strided_map(executor, args));
    args.out_capacity = produced.read()[0].needed;
    const auto out_coords = on.template output<std::int32_t>(args.out_capacity * 4);
    const auto neighbors = on.template output<std::int32_t>(args.out_capacity * taps_of(args.window));
    args.out_coords = out_coords;
    args.neighbors = neighbors;
    args.resume = true;
    on.finish(build_strided_map(executor, args));
    REQUIRE(strided_sites{out_coords.read(), neighbors.read(), produced.read()[0]} == expected);
  }
}

}  // namespace kernels::support
