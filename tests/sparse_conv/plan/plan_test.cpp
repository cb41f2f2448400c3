// What a GPU plan holds. Its layout is private, but a plan that grouped rows badly would pass every other test.
#include <algorithm>
#include <numeric>
#include <span>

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

/// A plan's tiles and rows, on the host. Requires that every one is there once.
struct built_plan {
  std::vector<std::int32_t> neighbors, output_rows;
  std::vector<detail::keyed_index> tile_order;

  built_plan(const coordinates& coords, bool sort_rows, bool with_coords = false)
      : neighbors(map_of<compiled_gpu>(coords).neighbors) {
    harness<compiled_gpu> on;
    const std::int64_t rows = row_count(coords);
    sparse_conv_plan plan;
    sparse_conv_plan_args args = {.rows = rows,
                                  .taps = 27,
                                  .neighbors = on.input(neighbors),
                                  .plan = &plan,
                                  .sort_rows = sort_rows,
                                  .coords = with_coords ? on.input(coords).data() : nullptr};
    args.storage = on.storage(args);
    on.run(args);

    detail::carver storage(args.storage.data);
    const detail::sparse_conv::plan_layout layout(storage, rows, 27);
    tile_order = download(layout.tile_order, layout.tiles);
    output_rows = download(layout.output_rows, rows);
    std::vector<std::int32_t> tiles(tile_order.size());
    std::ranges::transform(tile_order, tiles.begin(), &detail::keyed_index::index);
    CHECK(is_permutation_of_indices(tiles));
    CHECK(is_permutation_of_indices(output_rows));
  }

  /// The share of the multiplied rows that are neighbours.
  [[nodiscard]] double fullness() const {
    double multiplied = 0;
    for (const auto tile : tile_order)
      multiplied += detail::sparse_conv::listed_taps(tile) * detail::sparse_conv::tile_rows;
    return static_cast<double>(std::ranges::count_if(neighbors, [](std::int32_t row) { return row >= 0; })) /
           multiplied;
  }

  /// The share of all input rows that the first eighth of the work reads.
  [[nodiscard]] double early_reads() const {
    std::vector<bool> read(output_rows.size());
    for (const auto tile : std::span(tile_order).first(tile_order.size() / 8)) {
      const std::size_t first = std::size_t{detail::sparse_conv::tile_rows} * tile.index;
      for (std::size_t i = first; i < std::min(first + detail::sparse_conv::tile_rows, read.size()); ++i) {
        for (const std::int32_t row : std::span(neighbors).subspan(std::size_t{27} * output_rows[i], 27)) {
          if (row >= 0) read[row] = true;
        }
      }
    }
    return static_cast<double>(std::count(read.begin(), read.end(), true)) / static_cast<double>(read.size());
  }
};

double fullness(const coordinates& coords, bool sort_rows) { return built_plan(coords, sort_rows).fullness(); }

}  // namespace

TEST_CASE("with coordinates, a plan works through shuffled rows place by place", "[sparse_conv][large]") {
  require_gpu(2);
  const coordinates in_order = shell(512);
  const coordinates mixed = shuffled(in_order);
  const built_plan by_place(mixed, true, true);
  CHECK(built_plan(mixed, true).early_reads() > 0.7);
  CHECK(by_place.early_reads() < 0.4);
  CHECK(by_place.fullness() > 0.9);
  CHECK(built_plan(in_order, true, true).output_rows == built_plan(in_order, true).output_rows);
  CHECK(built_plan(shuffled(shell(800)), true, true).fullness() > 0.9);
}

// Only a capacity that outgrows the L2 cache is put in order. A count keeps the work small.
TEST_CASE("layers over a plan in order of place match the reference", "[sparse_conv][long]") {
  require_gpu();
  constexpr int capacity = 500'000;
  random_source random(11);
  coordinates coords = shuffled(shell(72));
  row_pairs map = submanifold_pairs(coords);
  const int rows = map.in_rows;
  map.in_rows = capacity;
  map.neighbors.resize(std::size_t{capacity} * 27, no_neighbor);
  coords.resize(std::size_t{capacity} * 4);
  auto host = random_backward<float16, float>(random, map, 8, 40);
  for (float16& grad : host.d_output) grad = round_to<float16>(4 * to_compute(grad));
  host.in_count = rows;
  loaded_backward<compiled_gpu, float16, float> loaded(host);
  sparse_conv_plan plan;
  sparse_conv_plan_args args = {.rows = capacity,
                                .taps = 27,
                                .neighbors = loaded.args.neighbors,
                                .plan = &plan,
                                .row_count = loaded.args.out_count,
                                .coords = loaded.on.input(coords)};
  args.storage = loaded.on.storage(args);
  loaded.on.check_launches(args, "make_place_keys<");
  loaded.on.run(args);
  loaded.args.plan = &plan;
  require_same_gradients<float16, float>(loaded.run(), gradients_of<cpu_reference>(host));
}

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

TEST_CASE("a region of a plan follows the L2 cache, down to what a tile's key can number", "[sparse_conv]") {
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
    REQUIRE(4 * (height - 512) * width <= needed + needed / 25);
  }
}

TEST_CASE("workspace and plan grow linearly with the rows", "[sparse_conv]") {
  require_gpu();
  for (const std::size_t rows : {100'000, 10'000'000, 2'000'000'000}) {
    const sparse_conv_plan_args plan = {.rows = rows, .taps = 27};
    CHECK(workspace_bytes(compiled_gpu{}, neighbor_map_args{.rows = rows}) / rows == 56);
    CHECK(workspace_bytes(compiled_gpu{}, plan) / rows == 25);
    CHECK(plan_bytes(compiled_gpu{}, plan) / rows <= 113);
  }
}

}  // namespace kernels::support
