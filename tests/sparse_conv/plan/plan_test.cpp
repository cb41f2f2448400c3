// What a GPU plan holds. Its layout is private, but a plan that grouped rows badly would pass every other test.
#include <algorithm>
#include <numeric>

#include <kernels/sparse_conv/detail/plan/layout.hpp>
#include <kernels/sparse_conv/detail/plan/tuning.hpp>
#include <sparse_conv/backward/gradients.hpp>
#include <support/known_devices.hpp>

namespace kernels::support {
namespace {

template <class T>
std::vector<T> download(const T* source, std::int64_t count) {
  std::vector<T> values(static_cast<std::size_t>(count));
  copy_bytes(values.data(), source, values.size() * sizeof(T));
  return values;
}

bool is_permutation_of_indices(std::vector<std::int32_t> values) {
  std::vector<std::int32_t> indices(values.size());
  std::iota(indices.begin(), indices.end(), 0);
  std::ranges::sort(values);
  return values == indices;
}

/// Requires that every row and tile is there once. Returns the share of the multiplied rows that are neighbours.
double fullness(const coordinates& coords, bool sort_rows) {
  harness<compiled_gpu> on;
  const std::int64_t rows = row_count(coords);
  const auto neighbors = map_of<compiled_gpu>(coords).neighbors;
  sparse_conv_plan plan;
  sparse_conv_plan_args args = {
      .rows = rows, .taps = 27, .neighbors = on.input(neighbors), .plan = &plan, .sort_rows = sort_rows};
  args.storage = on.storage(args);
  on.run(args);

  detail::carver storage(args.storage.data);
  const detail::sparse_conv::plan_layout layout(storage, rows, 27);
  std::vector<std::int32_t> tiles;
  double multiplied = 0;
  for (const detail::sparse_conv::keyed_index tile : download(layout.schedule, layout.tiles)) {
    tiles.push_back(tile.index);
    multiplied += detail::sparse_conv::listed_taps(tile) * detail::sparse_conv::tile_rows;
  }
  CHECK(is_permutation_of_indices(tiles));
  CHECK(is_permutation_of_indices(download(layout.output_rows, rows)));
  return static_cast<double>(std::ranges::count_if(neighbors, [](std::int32_t row) { return row >= 0; })) / multiplied;
}

}  // namespace

TEST_CASE("sorting fills the tiles, whatever the order of the rows", "[sparse_conv][long]") {
  require_gpu();
  CHECK(fullness(shell(256), false) < 0.55);
  CHECK(fullness(shell(256), true) > 0.86);
  CHECK(fullness(shuffled(shell(256)), true) > 0.86);
}

TEST_CASE("a plan of several sort windows is whole", "[sparse_conv][large]") {
  require_gpu(2);
  CHECK(fullness(shell(800), true) > 0.9);
}

TEMPLATE_TEST_CASE("a copy of a plan's storage can be taken up, and is not written", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  random_source random(8);
  auto host = random_layer<float>(random, shell(12), 4, 4);
  host.plan = planning::none;
  loaded_layer<TestType, float> loaded(host);
  sparse_conv_plan plan;
  sparse_conv_plan_args args = {.rows = host.out_rows(), .taps = 27, .neighbors = loaded.args.neighbors, .plan = &plan};
  const auto storage = loaded.on.template output<std::byte>(plan_bytes(TestType{}, args), 2);
  args.storage = storage;
  loaded.on.run(args);
  loaded.args.plan = &plan;
  const std::vector<float> expected = loaded.run();

  const std::vector<std::byte> built = storage.read();
  const auto copy = loaded.on.input(built, 2);
  storage.write(poison<std::byte>(built.size()));
  args.storage = copy;
  args.neighbors = loaded.on.input(std::vector<std::int32_t>(host.neighbors.size(), no_neighbor));
  args.already_built = true;
  CHECK(workspace_bytes(TestType{}, args) == 0);
  loaded.on.run(args);
  CHECK(same_bits(copy.read(), built));
  CHECK(same_bits(loaded.run(), expected));
  if constexpr (is_gpu<TestType>) {
    --args.storage.bytes;
    loaded.on.refuses(args, "storage", errc::workspace_too_small);
  }
}

TEST_CASE("with its plans, the GPU needs no map", "[sparse_conv]") {
  require_gpu();
  random_source random(10);
  const auto layer = random_layer<float>(random, shell(12), 4, 4);
  loaded_layer<compiled_gpu, float> forward(layer);
  forward.args.neighbors = nullptr;
  CHECK(same_bits(forward.run(), loaded_layer<compiled_gpu, float>(layer).run()));
  for (int trial = 0; trial < 8; ++trial) {
    const auto host = random_backward<float>(random, random_pairs(random, 300), 4, 4);
    loaded_backward<compiled_gpu, float> backward(host);
    backward.args.neighbors = nullptr;
    require_same_gradients<float>(backward.run(), gradients_of<cpu_reference>(host));
  }
}

TEST_CASE("a region of a plan follows the L2 cache, down to what the schedule's key can number", "[sparse_conv]") {
  CHECK(detail::sparse_conv::regions_for(h100).rows == 65'536);
  CHECK(detail::sparse_conv::regions_for(rtx4090).rows == 94'371);
  CHECK(detail::sparse_conv::regions_for(t4).rows == 65'536);
}

TEST_CASE("plan_bound holds any plan, with little to spare", "[sparse_conv]") {
  if (KERNELS_HAVE_CUDA == 0) skip(missing_gpu());
  random_source random(9);
  for (int trial = 0; trial < 5000; ++trial) {
    const std::int64_t rows = random.between(0, (1 << random.between(0, 30)) + 1);
    const std::int64_t taps = random.between(1, 1 << random.between(0, 22));
    const auto [height, width] = plan_bound(rows, taps);
    const auto needed = static_cast<std::int64_t>(plan_bytes(compiled_gpu{}, {.rows = rows, .taps = taps}));
    CAPTURE(rows, taps);
    REQUIRE(4 * height * width >= needed);
    REQUIRE(4 * (height - 512) * width <= needed + needed / 50);
  }
}

TEST_CASE("workspace and plan grow linearly with the rows", "[sparse_conv]") {
  require_gpu();
  for (const std::size_t rows : {100'000, 10'000'000, 2'000'000'000}) {
    const sparse_conv_plan_args plan = {.rows = rows, .taps = 27};
    CHECK(workspace_bytes(compiled_gpu{}, neighbor_map_args{.rows = rows}) / rows == 56);
    CHECK(workspace_bytes(compiled_gpu{}, plan) / rows == 17);
    CHECK(plan_bytes(compiled_gpu{}, plan) / rows <= 113);
  }
}

}  // namespace kernels::support
