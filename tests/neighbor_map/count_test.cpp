// Row counts in the executor's memory, for the calls of neighbor_map/args.hpp.
#include <algorithm>

#include <neighbor_map/maps.hpp>

namespace kernels::support {

TEMPLATE_TEST_CASE("a counted map is the map of the first rows", "[neighbor_map]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  constexpr int capacity = 700;
  random_source random(1);
  const coordinates coords = random_voxels(random, capacity, 10);
  for (const int count : {-5, 0, 1, 333, capacity, INT32_MAX}) {
    const int dilation = count == 333 || count == 0 ? 3 : 1;
    const int used = std::clamp(count, 0, capacity);
    harness<TestType> on;
    const auto neighbors = on.template output<std::int32_t>(capacity * 27);
    const auto duplicates = on.template output<std::int32_t>(1);
    on.run(neighbor_map_args{.rows = capacity,
                             .coords = on.input(coords),
                             .dilation = {dilation, 1, 1},
                             .neighbors = neighbors,
                             .duplicate_rows = duplicates,
                             .row_count = on.count(count)});
    CHECK(built_map{written_part(neighbors.read(), used * 27), duplicates.read()[0]} ==
          map_of<cpu_reference>(first_rows(coords, used), {3, 3, 3}, {dilation, 1, 1}));
  }
}

TEMPLATE_TEST_CASE("a counted table keeps its rows when the count changes", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  for (const int rows : {0, 2}) {
    harness<TestType> on;
    const auto coords = on.input(along_x({5, 9, 70, 71}));
    const auto count = on.input(std::vector<std::int32_t>{rows});
    coordinate_table table;
    coordinate_table_args build = {.rows = 4, .coords = coords, .table = &table, .row_count = count};
    build.storage = on.storage(build);
    on.run(build);
    count.write({3});
    const auto found = on.template output<std::int32_t>(4);
    on.run(
        coordinate_lookup_args{.table = &table, .queries = 4, .coords = coords, .rows = found, .query_count = count});
    CHECK(written_part(found.read(), 3) == (rows == 0 ? std::vector{-1, -1, -1} : std::vector{0, 1, -1}));
  }
}

}  // namespace kernels::support
