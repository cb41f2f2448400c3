#include <support/harness.hpp>
#include <support/random.hpp>
#include <support/voxels.hpp>

namespace kernels::support {
namespace {

struct kept_rows_of {
  coordinates coords;
  std::vector<std::int32_t> kept_rows, row_voxels;
  produced_rows produced;

  bool operator==(const kept_rows_of&) const = default;
};

/// Completes the arguments of either call, and makes it.
template <class Executor, class Args>
kept_rows_of keeping(harness<Executor>& on, Args args, const coordinates& coords, std::optional<std::int32_t> count) {
  const auto out_coords = on.template output<std::int32_t>(4 * args.out_capacity, 1);
  const auto kept = on.template output<std::int32_t>(args.out_capacity);
  const auto voxels = on.template output<std::int32_t>(row_count(coords));
  const auto produced = on.template output<produced_rows>(1);
  args.rows = row_count(coords);
  args.coords = on.input(coords, 1);
  args.out_coords = out_coords;
  args.kept_rows = kept;
  args.row_voxels = voxels;
  args.produced = produced;
  args.row_count = on.count(count);
  on.run(args);
  const produced_rows made = produced.read()[0];
  return {written_part(out_coords.read(), std::int64_t{4} * made.count), written_part(kept.read(), made.count),
          written_part(voxels.read(), count.value_or(row_count(coords))), made};
}

template <class Executor>
kept_rows_of distinct_of(const coordinates& coords, size3 stride, int capacity,
                         std::optional<std::int32_t> count = {}) {
  harness<Executor> on;
  std::vector<std::int32_t> scratch(coords.size() / 2);
  return keeping(on, distinct_voxels_args{.stride = stride, .out_capacity = capacity, .scratch = scratch.data()},
                 coords, count);
}

template <class Executor>
kept_rows_of pruned_of(const coordinates& coords, const std::vector<std::uint8_t>& keep, int capacity,
                       std::optional<std::int32_t> count = {}) {
  harness<Executor> on;
  return keeping(on, prune_voxels_args{.keep = on.input(keep), .out_capacity = capacity}, coords, count);
}

const coordinates five_rows = {1, 5, -3, 0, 0, 4, -4, 1, 1, 4, -4, 2, 0, -1, INT32_MIN, INT32_MAX, 1, 5, -3, 0};

}  // namespace

TEMPLATE_TEST_CASE("distinct voxels round down, and keep the order of their first rows", "[neighbor_map]",
                   cpu_reference, cpu, compiled_gpu) {
  require_executor<TestType>();
  const coordinates same(five_rows.begin(), five_rows.end() - 4);
  CHECK((distinct_of<TestType>(five_rows, {1, 1, 1}, 5) ==
         kept_rows_of{same, {0, 1, 2, 3}, {0, 1, 2, 3, 0}, {4, 4, 0, 0}}));
  const coordinates coarse = {1, 2, -2, 0, 0, 2, -2, 0, 0, -1, INT32_MIN / 2, INT32_MAX / 3};
  CHECK((distinct_of<TestType>(five_rows, {2, 2, 3}, 5) ==
         kept_rows_of{coarse, {0, 1, 3}, {0, 1, 0, 2, 0}, {3, 3, 0, 0}}));
  CHECK((distinct_of<TestType>(five_rows, {2, 2, 3}, 1, 4) ==
         kept_rows_of{{1, 2, -2, 0}, {0}, {0, -1, 0, -1}, {1, 3, 1, 0}}));
  CHECK((distinct_of<TestType>({}, {2, 2, 2}, 0) == kept_rows_of{}));
}

TEMPLATE_TEST_CASE("pruning keeps the order of the rows", "[neighbor_map]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  CHECK((pruned_of<TestType>(five_rows, {0, 7, 0, 0, 1}, 3) ==
         kept_rows_of{{0, 4, -4, 1, 1, 5, -3, 0}, {1, 4}, {-1, 0, -1, -1, 1}, {2, 2, 0, 0}}));
  CHECK((pruned_of<TestType>(five_rows, {0, 1, 1, 0, 1}, 1, 3) ==
         kept_rows_of{{0, 4, -4, 1}, {1}, {-1, 0, -1}, {1, 2, 1, 0}}));
}

TEMPLATE_TEST_CASE("random distinct and pruned voxels match the reference", "[neighbor_map]", cpu, compiled_gpu) {
  require_executor<TestType>();
  for (int seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    random_source random(seed);
    const int rows = random.one_of({1, 33, 700, 9000}), capacity = random.chance(0.7) ? rows : rows / 3;
    const coordinates coords = random_voxels(random, rows, random.one_of({2, 20, 300}));
    const size3 stride = {random.one_of({1, 2}), random.one_of({1, 3}), random.one_of({1, 1, 16})};
    const auto count = random.chance(0.5) ? std::optional(random.between(0, rows)) : std::nullopt;
    CHECK((distinct_of<TestType>(coords, stride, capacity, count) ==
           distinct_of<cpu_reference>(coords, stride, capacity, count)));
    if constexpr (is_gpu<TestType>) {
      std::vector<std::uint8_t> keep(rows);
      for (std::uint8_t& flag : keep) flag = random.chance(0.6) ? 1 : 0;
      CHECK((pruned_of<TestType>(coords, keep, capacity, count) ==
             pruned_of<cpu_reference>(coords, keep, capacity, count)));
    }
  }
}

TEMPLATE_TEST_CASE("distinct_voxels and prune_voxels refuse bad arguments", "[neighbor_map]", cpu_reference,
                   compiled_gpu) {
  harness<TestType> on;
  const distinct_voxels_args good = {.rows = 5,
                                     .coords = on.input(five_rows),
                                     .out_capacity = 5,
                                     .out_coords = on.template output<std::int32_t>(20),
                                     .produced = on.template output<produced_rows>(1)};
  const auto refuses = on.refusals_of(good);
  refuses("stride", [](auto& args) { args.stride.y = 0; });
  refuses("out_capacity", [](auto& args) { args.out_capacity = {}; });
  refuses("row_voxels", [](auto& args) { args.row_voxels = args.out_coords; });
  on.refuses(prune_voxels_args{.rows = 5,
                               .coords = good.coords,
                               .out_capacity = 5,
                               .out_coords = good.out_coords,
                               .produced = good.produced},
             "keep");
}

}  // namespace kernels::support
