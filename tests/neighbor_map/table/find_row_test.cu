#include <kernels/neighbor_map.cuh>
#include <neighbor_map/maps.hpp>

namespace kernels::support {

static __global__ void find_along_x(coordinate_table table, std::int32_t* rows) {
  const offset3 offset = tap_offset(static_cast<int>(threadIdx.x), {5, 1, 1});
  rows[threadIdx.x] = find_row(table, 0, static_cast<std::int32_t>(offset.x), 0, 0);
}

TEST_CASE("a user's kernel finds rows by coordinate", "[neighbor_map]") {
  harness<compiled_gpu> on;
  coordinate_table table;
  coordinate_table_args build = {.rows = 4, .coords = on.input(along_x({2, -1, 0, -1})), .table = &table};
  build.storage = on.storage(build);
  on.run(build);
  const auto rows = on.output<std::int32_t>(5);
  find_along_x<<<1, 5, 0, stream()>>>(table, rows);
  CHECK(rows.read() == std::vector<std::int32_t>{-1, 1, 2, -1, 0});
}

}  // namespace kernels::support
