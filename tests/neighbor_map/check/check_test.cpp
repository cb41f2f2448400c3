#include <neighbor_map/maps.hpp>

namespace kernels::support {

TEMPLATE_TEST_CASE("check_coordinates adds the rows that are outside or changed", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  harness<TestType> on;
  constexpr int rows = 3000;
  const coordinates before = along_x(std::vector<std::int32_t>(rows, 1));
  coordinates after = before;
  for (int axis = 0; axis < 4; ++axis) {
    after[4 * axis + axis] = -1;              // outside
    after[4 * (1000 + axis) + axis] = 3;      // just outside
    after[4 * (rows - 1 - axis) + axis] = 2;  // only changed
  }
  const auto faults = on.input(std::vector{100});
  const check_coordinates_args bare = {.rows = rows, .coords = on.input(after, 1), .faults = faults};
  const auto added = [&](const check_coordinates_args& args) {
    faults.write({100});
    on.run(args);
    return faults.read()[0] - 100;
  };
  check_coordinates_args bounded = bare, compared = bare;
  bounded.batches = 3;
  bounded.grid = size3{3, 3, 3};
  compared.expected = on.input(before);
  CHECK(added(bounded) == 8);
  CHECK(added(compared) == 12);
  bounded.expected = compared.expected;
  CHECK(added(bounded) == 12);
  bounded.row_count = on.count(1002);
  CHECK(added(bounded) == 6);
  compared.coords = compared.expected;
  CHECK(added(compared) == 0);
  CHECK(added({.rows = 0, .faults = faults}) == 0);
  on.refuses(bare, "batches");
  on.refusals_of(bounded)("faults", [](auto& args) { args.faults = nullptr; });
}

}  // namespace kernels::support
