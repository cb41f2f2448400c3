#include <array>
#include <map>

#include <neighbor_map/maps.hpp>

namespace kernels::support {

TEMPLATE_TEST_CASE("a lookup finds the lowest row at each coordinate", "[neighbor_map]", cpu_reference, compiled_gpu) {
  random_source random(1);
  for (const int rows : {0, 1, 7, 500, 5000}) {
    harness<TestType> on;
    const coordinates coords = random_voxels(random, rows, 14);
    const coordinates queries = random_voxels(random, 2000, 18);
    const auto stored = on.input(coords);
    coordinate_table table;
    coordinate_table_args build = {.rows = rows, .coords = stored, .table = &table};
    build.storage = on.storage(build);
    on.run(build);
    CHECK(table.rows() == rows);
    stored.write(poison<std::int32_t>(coords.size()));  // a table does not depend on them

    const auto found = on.template output<std::int32_t>(2000);
    on.run(coordinate_lookup_args{.table = &table, .queries = 2000, .coords = on.input(queries, 1), .rows = found});
    on.run(coordinate_lookup_args{.table = &table, .queries = 0});

    const auto key = [](const coordinates& all, std::size_t row) {
      return std::array{all[4 * row], all[4 * row + 1], all[4 * row + 2], all[4 * row + 3]};
    };
    std::map<std::array<std::int32_t, 4>, std::int32_t> lowest;
    for (int row = 0; row < rows; ++row) lowest.emplace(key(coords, row), row);
    std::vector<std::int32_t> expected(2000);
    for (int i = 0; i < 2000; ++i) expected[i] = lowest.emplace(key(queries, i), no_neighbor).first->second;
    CHECK((found.read() == expected));
  }
}

TEMPLATE_TEST_CASE("the table calls name a bad argument and write nothing", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  harness<TestType> on;
  const auto coords = on.input(along_x({0, 1, 2}));
  const auto found = on.template output<std::int32_t>(3);
  coordinate_table table;
  const buffer storage = on.storage(coordinate_table_args{.rows = 3});
  on.refuses(coordinate_table_args{.coords = coords, .storage = storage, .table = &table}, "rows");
  on.refuses(coordinate_table_args{.rows = 3, .storage = storage, .table = &table}, "coords");
  on.refuses(coordinate_table_args{.rows = 3, .coords = coords, .storage = storage}, "table");
  on.refuses(coordinate_table_args{.rows = 3, .coords = coords, .table = &table}, "storage", errc::workspace_too_small);
  on.refuses(coordinate_lookup_args{.queries = 3, .coords = coords, .rows = found}, "table");
  on.refuses(coordinate_lookup_args{.table = &table, .queries = 3, .coords = coords, .rows = found}, "table");

  on.run(coordinate_table_args{.rows = 3, .coords = coords, .storage = storage, .table = &table});
  on.refuses(coordinate_lookup_args{.table = &table, .coords = coords, .rows = found}, "queries");
  on.refuses(coordinate_lookup_args{.table = &table, .queries = 3, .coords = coords, .rows = coords}, "rows");
  if constexpr (is_gpu<TestType>) {
    harness<cpu_reference>().refuses(coordinate_lookup_args{.table = &table, .queries = 0}, "table");
  }
}

}  // namespace kernels::support
