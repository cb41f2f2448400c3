// Joining and merging rows, global pooling and its broadcast, and sizes that are read from the coordinates.
#include <sparse_network/random_networks.hpp>
#include <sparse_network/trainers.hpp>

namespace kernels::support {
namespace {

using values = std::vector<double>;

/// In both forms, which must agree.
template <class Executor>
std::vector<found_output> outputs_of(const network_builder& layers, const coordinates& coords, const values& features) {
  const auto in_form = [&](bool exact) {
    test_trainer<Executor, double> model(layers, {.exact = exact, .training = false});
    return model.results(model.forward(coords, features));
  };
  const std::vector<found_output> found = in_form(false), exactly = in_form(true);
  for (std::size_t i = 0; i < found.size(); ++i) require_same_output(exactly[i], found[i], 1e-12);
  return found;
}

/// Two halvings, the first of which leaves out the last cell of an odd grid.
network_builder coarsening(const input_layer& input) {
  network_builder b;
  const auto coarse = b.conv(b.input(input), {.name = "a", .out_channels = 4, .window = halving});
  const conv_window padded = {.kernel = {3, 3, 3}, .stride = {2, 2, 2}, .padding = {1, 1, 1}};
  b.output(b.conv(coarse, {.name = "b", .out_channels = 4, .window = padded}));
  b.output(b.inverse_conv(coarse, {.name = "c", .out_channels = 2}));
  return b;
}

}  // namespace

TEMPLATE_TEST_CASE("rows are joined with their scales, and merged by the axes that are kept", "[sparse_network]",
                   cpu_reference, compiled_gpu) {
  network_builder b;
  const auto x = b.input({.channels = 1, .grid = {4, 4}, .capacity = 5, .batches = 2});
  const auto joined = b.join_rows({{x}, {b.pool(x, {.window = halving}), {2, 2}}});
  b.output(joined);
  b.output(b.merge_rows(joined, {.axes = {1}}));
  const auto found = outputs_of<TestType>(b, {1, 3, 2, 0, 0, 1, 3, 0, 0, 0, 2, 0}, {1, 10, 100});
  CHECK(found[0].values == values{1, 10, 100, 100, 1});
  CHECK(found[0].coords == coordinates{1, 3, 2, 0, 0, 1, 3, 0, 0, 0, 2, 0, 0, 0, 2, 0, 1, 2, 2, 0});
  CHECK(found[1].values == values{200, 10, 2});
  CHECK(found[1].coords == coordinates{0, 2, 0, 0, 0, 3, 0, 0, 1, 2, 0, 0});
}

TEMPLATE_TEST_CASE("a joined row outside the grid, or a merged one beyond the capacity, is lost", "[sparse_network]",
                   cpu_reference, compiled_gpu) {
  network_builder b;
  const auto x = b.input({.channels = 1, .grid = {4}, .capacity = 2});
  b.output(b.merge_rows(b.join_rows({{x}, {x, {2}}}), {.axes = {0}, .capacity = 2}));
  test_network<TestType, float> model(b);
  CHECK(model.run({0, 1, 0, 0}, {3})[0].values == values{3, 3});
  CHECK(std::isnan(model.run({0, 2, 0, 0}, {3})[0].values[0]));
  CHECK(model.report().levels[1].rows.dropped == 1);
  CHECK(std::isnan(model.run({0, 0, 0, 0, 0, 1, 0, 0}, {1, 2})[0].values[0]));
  REQUIRE(b.make_room(model.report()));
  CHECK(test_network<TestType, float>(b).run({0, 0, 0, 0, 0, 1, 0, 0}, {1, 2})[0].values == values{2, 2, 2});
}

TEST_CASE("joined rows and the batches keep room for all, however the capacities change", "[sparse_network]") {
  network_builder b;
  const auto x = b.input({.channels = 1, .grid = {200}, .capacity = 9, .batches = 150});
  b.output(b.join_rows({{x}, {x}, {x}}));
  b.output(b.global_pool(x, pooling::max));
  test_network<cpu_reference, float> model(b);
  model.run({0, 1, 0, 0}, {1});
  b.fit(model.report());
  b.resize({.capacity = 2});
  const test_network<cpu_reference, float> small(b);
  CHECK(small.net.outputs()[0].rows.capacity == 6);
  CHECK(small.net.outputs()[1].rows.capacity == 150);
}

TEMPLATE_TEST_CASE("global pooling has a row for every batch, and the first maximum gets the gradient",
                   "[sparse_network]", cpu_reference, compiled_gpu) {
  network_builder b;
  const auto x = b.input({.channels = 1, .grid = {4}, .capacity = 6, .batches = 3});
  const auto mean = b.global_pool(x, pooling::average);
  for (const auto each : {b.global_pool(x, pooling::max), mean, b.broadcast(mean, b.level_of(x))}) b.output(each);
  const coordinates coords = {2, 0, 0, 0, 0, 1, 0, 0, 2, 1, 0, 0, 2, 3, 0, 0};
  const values features = {-5, 7, -2, -2};
  const auto found = outputs_of<TestType>(b, coords, features);
  CHECK(found[0].values == values{7, 0, -2});
  CHECK(found[1].values == values{7, 0, -3});
  CHECK(found[2].values == values{-3, 7, -3, -3});
  test_trainer<TestType, double> model(b);
  auto ran = model.forward(coords, features);
  CHECK(model.backward(ran, {{1, 2, 3}, {}, {}})[0] == values{0, 1, 3, 0});
}

TEMPLATE_TEST_CASE("global pooling of many rows matches the reference", "[sparse_network]", float16, float) {
  require_gpu();
  network_builder b;
  const auto x = b.input({.channels = 11, .grid = {99, 99, 99}, .capacity = 30'000, .batches = 3});
  for (const pooling kind : {pooling::max, pooling::average}) b.output(b.global_pool(x, kind));
  const random_input input(1, 25'000, 99);
  const values features = random_source(2).normal<double>(11 * row_count(input.coords));
  for (const bool exact : {false, true}) {
    require_same_tensors(test_trainer<compiled_gpu, TestType>(b, {.exact = exact}).step(input.coords, features, 0),
                         test_trainer<cpu_reference, TestType>(b, {.exact = exact}).step(input.coords, features, 0),
                         8 * epsilon<TestType>);
  }
}

TEMPLATE_TEST_CASE("a grid that is read from the coordinates gives what that grid would", "[sparse_network]",
                   cpu_reference, compiled_gpu) {
  for (int seed = 0; seed < 8; ++seed) {
    CAPTURE(seed);
    const int extent = 4 + seed, margin = 1 + seed / 4, size = extent - 1 + margin;
    const int room = seed % 3 == 0 ? 1 << 12 : 20;  // too large for a bitmap, or not
    const random_input input(seed, 300, extent);
    const auto expected = outputs_of<TestType>(
        coarsening({.channels = in_channels, .grid = {size, size, size}, .capacity = 300, .batches = 2}), input.coords,
        input.features);
    const auto found = outputs_of<TestType>(coarsening({.channels = in_channels,
                                                        .grid = {room, room, room},
                                                        .capacity = 300,
                                                        .batches = 5,
                                                        .grid_margin = {margin, margin, margin},
                                                        .reads_batches = true}),
                                            input.coords, input.features);
    for (std::size_t i = 0; i < found.size(); ++i) require_same_output(found[i], expected[i], 1e-12);
  }
}

TEMPLATE_TEST_CASE("sizes that do not fit overflow, and batches out of order are an error", "[sparse_network]",
                   cpu_reference, compiled_gpu) {
  for (const bool is_dense : {false, true}) {
    network_builder b;
    const auto x = b.input(
        {.channels = 1, .grid = {4}, .capacity = 2, .grid_margin = {1}, .reads_batches = true, .sorted_batches = true});
    b.output(is_dense ? b.dense(x) : x);
    test_network<TestType, float> model(b);
    CHECK(std::isnan(model.run({0, 2, 0, 0}, {1})[0].values[0]) == is_dense);
    CHECK(model.report().levels[0].grid.x == 3);
    const coordinates larger = {0, 4, 0, 0, 1, 0, 0, 0};
    CHECK(std::isnan(model.run(larger, {1, 2})[0].values[0]));
    test_trainer<TestType, float> exact(b, {.exact = true, .training = false});
    network_pass<float> pass;
    count_network_args<float> count = {
        .network = &exact.net, .pass = &pass, .rows = 2, .coords = exact.on.input(larger, 1)};
    count.scratch = exact.on.bytes(counting_bytes(exact.executor, count));
    require_failure(count_network_rows(exact.executor, count), "at least [2, 5, 1, 1]");

    REQUIRE(b.make_room(model.report()));
    test_network<TestType, float> grown(b);
    CHECK(grown.run(larger, {1, 2})[0].values == (is_dense ? values{0, 0, 0, 0, 1, 2, 0, 0, 0, 0} : values{1, 2}));
    CHECK(std::isnan(grown.run({1, 4, 0, 0, 0, 0, 0, 0}, {1, 2})[0].values[0]));
    network_report report;
    require_failure(read_network_report(grown.executor, {.network = &grown.net, .report = &report}), "sorted by batch");
  }
}

TEST_CASE("layers that regroup rows name a bad argument", "[sparse_network]") {
  const auto refuses = [](const char* text, const std::function<void(network_builder&, network_tensor)>& add,
                          size3 margin = {}) {
    network_builder b;
    add(b, b.input({.channels = 2, .grid = {4, 4}, .capacity = 3, .grid_margin = margin}));
    require_failure(b.result(), text);
  };
  refuses("same channels", [](auto& b, auto x) { b.join_rows({{x}, {b.sum_channels(x, 1)}}); });
  refuses("scale", [](auto& b, auto x) { b.join_rows({{x, {0, 1}}}); });
  refuses("axes", [](auto& b, auto x) { b.merge_rows(x, {.axes = {2}}); });
  refuses("read from the coordinates", [](auto& b, auto x) { b.merge_rows(x, {.axes = {0}}); }, {1, 1});
  refuses("grid_margin", [](auto&, auto) {}, {1, 0});
  refuses("rows of global pooling", [](auto& b, auto x) { b.broadcast(x, b.level_of(x)); });
  refuses("must be on voxels", [](auto& b, auto x) { b.pool(b.global_pool(x, pooling::max), {.window = halving}); });
}

}  // namespace kernels::support
