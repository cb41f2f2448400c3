// Networks that are small enough to work out by hand.
#include <sparse_network/networks.hpp>

namespace kernels::support {
namespace {

using numbers = std::vector<double>;
const coordinates on_a_line = {0, 0, 0, 0, 0, 1, 0, 0, 0, 3, 0, 0};

}  // namespace

TEMPLATE_TEST_CASE("a small U-Net gives the values that are worked out by hand", "[sparse_network]", cpu_reference,
                   compiled_gpu) {
  network_builder b;
  const auto x = b.input({.channels = 1, .grid = {4}, .capacity = 5});
  const auto skip =
      b.conv(x, {.name = "stem", .out_channels = 1, .batch_norm = "norm", .eps = 1, .activation = activation::relu});
  const auto down = b.conv(skip, {.name = "down", .out_channels = 1, .window = halving});
  const auto up = b.inverse_conv(down, {.name = "up", .out_channels = 1, .residual = skip});
  b.output(b.linear(b.concat({up, x}), {.name = "head", .out_channels = 1}));
  b.output(b.dense(b.pool(skip, {.kind = pooling::average, .window = halving})));
  given_weights w;
  w.add("stem.weight", {1, 3, 1}, {1, 10, -20});
  w.add("stem.bias", {1}, {3});
  for (const auto& [field, value] : {std::pair{"weight", 4}, {"bias", 1}, {"running_mean", 20}, {"running_var", 3}})
    w.add(std::string("norm.") + field, {1}, {static_cast<double>(value)});
  w.add("down.weight", {1, 2, 1}, {5, 2});
  w.add("up.weight", {1, 2, 1}, {1, -1});
  w.add("head.weight", {1, 2}, {1, 100});

  // The stem's sums are -27, 24 and 33; the BatchNorm and the ReLU make them 0, 9 and 27. `down` gives 18 and 54.
  const auto found = test_network<TestType, float>(b, w.tensors).run(on_a_line, {1, 2, 3});
  CHECK(found[0].values == numbers{18 + 0 + 100, -18 + 9 + 200, -54 + 27 + 300});
  CHECK(found[0].coords == on_a_line);
  CHECK(found[1].values == numbers{4.5, 27});
}

TEMPLATE_TEST_CASE("each weight_layout reads its own order", "[sparse_network]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  const auto result = [](const conv_layer& layer, weight_layout layout, const std::vector<std::int64_t>& shape,
                         const numbers& values) {
    network_builder b;
    b.output(b.conv(b.input({.channels = 2, .grid = {2}, .capacity = 2}), layer));
    given_weights w;
    w.add("w.weight", shape, values);
    return test_network<TestType, float>(b, w.tensors, layout).run({0, 0, 0, 0}, {1, 10})[0].values;
  };
  const conv_layer pointwise = {.name = "w", .out_channels = 3, .kernel = {1}};
  CHECK(result(pointwise, weight_layout::native, {3, 1, 2}, {1, 2, 3, 4, 5, 6}) == numbers{21, 43, 65});
  CHECK(result(pointwise, weight_layout::spconv, {3, 1, 2}, {1, 2, 3, 4, 5, 6}) == numbers{41, 52, 63});
  conv_layer strided = {.name = "w", .out_channels = 2, .window = halving};
  const numbers eight = {1, 2, 3, 4, 5, 6, 7, 8};
  CHECK(result(strided, weight_layout::spconv, {2, 2, 2}, eight) == numbers{21, 65});
  CHECK(result(strided, weight_layout::pytorch, {2, 2, 2}, eight) == numbers{31, 75});
  strided.window.transposed = true;
  CHECK(result(strided, weight_layout::native, {2, 2, 2}, eight) == numbers{21, 65, 43, 87});
  CHECK(result(strided, weight_layout::pytorch, {2, 2, 2}, eight) == numbers{51, 73, 62, 84});

  conv_layer grouped = {.name = "w", .out_channels = 4, .kernel = {1}, .groups = 2};
  CHECK(result(grouped, weight_layout::spconv, {4, 1, 1}, {1, 2, 3, 4}) == numbers{1, 2, 30, 40});
  grouped.window = strided.window;
  CHECK(result(grouped, weight_layout::pytorch, {2, 2, 2}, eight) == numbers{1, 3, 50, 70, 2, 4, 60, 80});
}

TEMPLATE_TEST_CASE("a depthwise layer needs no plan, and a LayerNorm takes the activation after it", "[sparse_network]",
                   cpu_reference, compiled_gpu) {
  network_builder b;
  const auto x =
      b.conv(b.input({.channels = 2, .grid = {2}, .capacity = 3}), {.name = "w", .out_channels = 2, .groups = 2});
  b.output(b.activate(b.layer_norm(x, {.name = "norm", .eps = 0}), activation::relu));
  b.output(b.layer_norm(x, {.name = "rms", .kind = layer_norm_kind::rms, .eps = 0}));
  given_weights w;
  w.add("w.weight", {2, 3, 1}, {5, 1, 0, -5, 1, 3});
  w.add("norm.weight", {2}, {2, 3});
  w.add("norm.bias", {2}, {1, 1});
  w.add("rms.weight", {2}, {5, 10});
  test_network<TestType, float> model(b, w.tensors);
  CHECK(model.step_names() == std::vector<std::string>{"input", "map for w", "w", "norm", "rms", "overflow flag"});

  // The convolution gives (1, 7) and (7, -3).
  const auto found = model.run({0, 0, 0, 0, 0, 1, 0, 0}, {1, 1, 2, 2});
  require_close(found[0].values, {0, 4, 3, 0}, 1e-6, 0);
  require_close(found[1].values, {1, 14, 35 / std::sqrt(29), -30 / std::sqrt(29)}, 1e-6, 0);
}

TEMPLATE_TEST_CASE("an input that is padded for the tensor cores gives the same sums", "[sparse_network]",
                   cpu_reference, compiled_gpu) {
  network_builder b;
  b.output(b.conv(b.input({.channels = 5, .grid = {2}, .capacity = 2}),
                  {.name = "w", .out_channels = 1, .window = halving}));
  given_weights w;
  w.add("w.weight", {1, 2, 5}, {1, 2, 3, 4, 5, 6, 7, 8, 9, 10});
  test_network<TestType, float16> model(b, w.tensors);
  CHECK(model.net.convolutions()[0].call.in_channels == 8);
  CHECK(model.run({0, 0, 0, 0, 0, 1, 0, 0}, {1, 0, 0, 0, 10, 1, 0, 0, 0, 20})[0].values == numbers{1 + 50 + 6 + 200});
}

TEMPLATE_TEST_CASE("a network of points averages them, and counts those that do not fit", "[sparse_network]",
                   cpu_reference, compiled_gpu) {
  network_builder b;
  b.output(b.voxelize({.channels = 3, .grid = {4, 4}, .capacity = 4}, {.cell_size = {1, 1, 8}, .cells = {3}}));
  test_network<TestType, float> model(b);
  const auto points = model.on.input(std::vector<float>{0.25, 1, 1, 0.75, 1, 3, 3.5, 0, 0, 2, 2, 7, 1, 1, 1});
  model.on.finish(network_forward(model.executor, {.network = &model.net, .rows = 4, .points = points}));
  CHECK(model.outputs()[0] == found_output{{0.5, 1, 2, 2, 2, 7}, {0, 0, 1, 0, 0, 2, 2, 0}});
  CHECK(model.report().levels[1].rows == produced_rows{2, 2, 0, 1});
  CHECK(!model.report().overflow);
  model.on.finish(
      network_forward(model.executor, {.network = &model.net, .points = points, .row_count = model.on.count(5)}));
  CHECK(model.report().overflow);
  CHECK(model.report().levels[0].name == "points");
  CHECK(model.report().levels[0].rows == produced_rows{4, 5, 1, 0});
}

TEMPLATE_TEST_CASE("a step of one's own gets its inputs, and its failure is returned", "[sparse_network]",
                   cpu_reference, compiled_gpu) {
  status own_outcome;
  const auto swap_channels = [&](const custom_call& call) {
    const network_rows<const void>& in = call.inputs[0];
    CHECK(call.on_gpu == is_gpu<TestType>);
    CHECK(call.stream == (is_gpu<TestType> ? stream() : nullptr));
    const auto values = read_array<TestType>(static_cast<const float*>(in.features), 3 * in.stride);
    for (int row = 0; row < 3; ++row) {
      const float swapped[] = {values[row * in.stride + 1], values[row * in.stride]};
      float* target = static_cast<float*>(call.output.features) + row * call.output.stride;
      call.on_gpu ? copy_bytes(target, swapped, sizeof(swapped)) : void(std::copy_n(swapped, 2, target));
    }
    return own_outcome;
  };
  network_builder b;
  const auto x = b.input({.channels = 2, .grid = {4}, .capacity = 3});
  b.output(b.concat({x, b.custom({x}, {.name = "swap", .out_channels = 2, .run = swap_channels})}));
  test_network<TestType, float> model(b);
  CHECK(model.run(on_a_line, {1, 2, 3, 4, 5, 6})[0].values == numbers{1, 2, 2, 1, 3, 4, 4, 3, 5, 6, 6, 5});
  own_outcome = status(errc::unsupported, "", {"no"});
  require_failure(network_forward(model.executor, {.network = &model.net, .rows = 0}), "network_forward: 'swap': no");
}

TEMPLATE_TEST_CASE("overflow sets the flag, names the layer, and make_room cures it", "[sparse_network]", cpu_reference,
                   compiled_gpu) {
  network_builder b;
  const auto x = b.input({.channels = 1, .grid = {4}, .capacity = 3});
  b.output(b.pool(x, {.name = "coarse", .window = halving, .capacity = 1}));
  test_network<TestType, float> small(b, 5, true);
  CHECK(small.run(on_a_line, {1, 2, 3})[0].values == numbers{2});
  const network_report report = small.report();
  CHECK(report.overflow);
  CHECK(report.levels[1].name == "coarse");
  CHECK(report.levels[1].rows == produced_rows{1, 2, 1, 0});
  small.run({0, 3, 0, 0}, {1});
  CHECK(!small.report().overflow);

  REQUIRE(b.make_room(report));
  test_network<TestType, float> grown(b);
  CHECK(grown.run(on_a_line, {1, 2, 3})[0].values == numbers{2, 3});
  CHECK(!b.make_room(grown.report()));
  grown.run({0, 0, 0, 0, 0, 1, 0, 0, 0, 2, 0, 0, 0, 3, 0, 0}, {1, 2, 3, 4});
  CHECK(grown.report().levels[0].rows == produced_rows{3, 4, 1, 0});
}

TEMPLATE_TEST_CASE("a pass that loses rows gives NaN, and the next one is whole", "[sparse_network]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  const auto check = []<class T>(bool strided) {
    network_builder b;
    const auto x = b.input({.channels = 1, .grid = {4}, .capacity = 3});
    b.output(x);
    b.output(b.dense(strided ? b.pool(x, {.window = halving, .capacity = 1}) : x));
    test_network<TestType, T> model(b);
    const auto is_spoiled = [&](const coordinates& coords) {
      const auto outputs = model.run(coords, numbers(coords.size() / 4, 1));
      return std::ranges::all_of(outputs, [](const found_output& output) {
        return !output.values.empty() && std::ranges::all_of(output.values, [](double y) { return std::isnan(y); });
      });
    };
    CHECK(is_spoiled(coordinates(16, 0)));
    CHECK(is_spoiled(on_a_line) == strided);
    for (const coordinates& outside : {coordinates{0, 0, 0, 0, 0, 4, 0, 0}, coordinates{0, 0, 0, 0, 1, 0, 0, 0}}) {
      CHECK(is_spoiled(outside));
      CHECK(!model.report().overflow);
      CHECK(model.report().levels[strided ? 1 : 0].rows.dropped == 1);
    }
    CHECK(model.run({0, 1, 0, 0}, {7})[1].values == (strided ? numbers{7, 0} : numbers{0, 7, 0, 0}));
  };
  for (const bool strided : {false, true}) {
    check.template operator()<float16>(strided);
    check.template operator()<bfloat16>(strided);
    check.template operator()<float>(strided);
    check.template operator()<double>(strided);
  }
}

TEST_CASE("maps are shared, epilogues fused, and concatenations not copied", "[sparse_network]") {
  network_builder b;
  const auto x = b.conv(b.input({.channels = 4, .grid = {8, 8, 8}, .capacity = 9}), example::unit("a", 8));
  const auto y =
      b.activate(b.add(x, b.batch_norm(b.conv(x, {.name = "b", .out_channels = 8}), "norm")), activation::silu);
  const auto down = b.add(b.conv(y, {.name = "c", .out_channels = 8, .window = halving}),
                          b.pool(y, {.name = "d", .window = halving}));
  b.conv(down, example::unit("unused", 8, halving));
  b.output(b.linear(b.concat({b.inverse_conv(down, example::unit("e", 8)), y}), {.name = "f", .out_channels = 2}));
  CHECK(test_network<cpu_reference, float>(b).step_names() ==
        std::vector<std::string>{"input", "map for a", "plan for a", "a", "b", "strided map for d", "d", "plan for c",
                                 "c", "inverse map for e", "plan for e", "e", "plan for f", "f", "overflow flag"});
}

TEST_CASE("a deeper network needs no more room for its features", "[sparse_network]") {
  const auto bytes = [](int depth) {
    network_builder b;
    auto x = b.input({.channels = 8, .grid = {99, 99, 99}, .capacity = 100'000});
    for (int i = 0; i < depth; ++i) x = b.add(x, b.pool(b.pool(x, {}), {}));
    b.output(x);
    return network_bytes<float>(cpu_reference{}, {.builder = &b});
  };
  CHECK(bytes(100) == bytes(2));
  CHECK(bytes(2) < 100'000 * (3 * 8 + 27 + 6) * 4);
}

TEMPLATE_TEST_CASE("products, gates, and slices, sums and repeats of channels", "[sparse_network]", cpu_reference,
                   compiled_gpu) {
  network_builder b;
  const auto x = b.input({.channels = 4, .grid = {2}, .capacity = 3});
  const auto middle = b.slice_channels(x, 1, 2), sums = b.sum_channels(x, 2);
  for (const auto each : {b.product(middle, sums), b.repeat_channels(middle, 6), b.sigmoid(middle), b.tanh(middle)})
    b.output(each);
  const double ln3 = std::log(3);
  const auto found =
      test_network<TestType, double>(b, std::span<const named_tensor>()).run({0, 1, 0, 0}, {2, ln3, -ln3, 5});
  require_close(found[0].values, numbers{ln3 * (2 + ln3), -ln3 * (5 - ln3)}, 0, 1e-14);
  CHECK(found[1].values == numbers{ln3, ln3, ln3, -ln3, -ln3, -ln3});
  require_close(found[2].values, numbers{0.75, 0.25}, 0, 1e-14);
  require_close(found[3].values, numbers{0.8, -0.8}, 0, 1e-14);
}

}  // namespace kernels::support
