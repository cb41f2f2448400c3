// The rules of level.hpp, by themselves. The network's and the PyTorch package's tests run the calls that they give.
#include <support/harness.hpp>

namespace kernels::support {

TEST_CASE("a map needs the plans and lists that its kind and its reader call for", "[sparse_conv]") {
  const auto needs = [](map_kind kind, bool distinct, map_reader reader) {
    return level_map{.kind = kind, .out = {.distinct = distinct}}.needs(reader);
  };
  const map_reader training = {.input_gradient = true}, depthwise = {.by_rows = true, .input_gradient = true};
  CHECK(needs(map_kind::submanifold, false, {}) == map_needs{.plan = true});
  CHECK(needs(map_kind::submanifold, true, training) == map_needs{.plan = true});
  CHECK(needs(map_kind::submanifold, false, training) == map_needs{.plan = true, .repeats = true});
  CHECK(needs(map_kind::submanifold, false, depthwise) == map_needs{.neighbors = true, .repeats = true});
  CHECK(needs(map_kind::strided, false, training) == map_needs{.plan = true, .transposed_plan = true});
  CHECK(needs(map_kind::inverse, false, training) == map_needs{.plan = true, .transposed_plan = true, .repeats = true});
  CHECK(needs(map_kind::identity, false, {.by_rows = true}) == map_needs{.plan = true});
  CHECK(needs(map_kind::foreign, true, training) == map_needs{.neighbors = true, .plan = true});
  CHECK(level_map{.kind = map_kind::onto, .on_repeat = repeat_rule::isolated}.has_transpose());
  CHECK_FALSE(level_map{.kind = map_kind::onto}.has_transpose());
}

TEMPLATE_TEST_CASE("a level without a grid goes down and back up, with its repeats", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  using rows = std::vector<std::int32_t>;
  harness<TestType> on;
  const auto first_rows = on.template output<std::int32_t>(3), coarse = on.template output<std::int32_t>(8);
  const auto onward = on.template output<std::int32_t>(4), back = on.template output<std::int32_t>(6);
  const sparse_level fine = {
      .rows = 3, .coords = on.input(rows{0, 2, 0, 0, 0, -3, 0, 0, 0, 2, 0, 0}), .first_rows = first_rows};
  const level_map down = {.kind = map_kind::strided,
                          .in = fine,
                          .out = {.rows = 2, .coords = coarse, .distinct = true},
                          .taps = 2,
                          .window = {.kernel = {2, 1, 1}, .stride = {2, 1, 1}},
                          .neighbors = onward};
  const level_map up = {.kind = map_kind::inverse, .in = down.out, .out = fine, .taps = 2, .neighbors = back};
  on.run(down.strided_call(coarse, on.template output<produced_rows>(1)));
  on.run(fine.first_rows_call(on.template output<std::int32_t>(3)));
  on.run(up.inverse_call(onward));
  CHECK(coarse.read() == rows{0, -2, 0, 0, 0, 1, 0, 0});
  CHECK(onward.read() == rows{-1, 1, 0, -1});
  CHECK(back.read() == rows{1, -1, -1, 0, 1, -1});
}

}  // namespace kernels::support
