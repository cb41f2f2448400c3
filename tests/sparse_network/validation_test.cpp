#include <functional>

#include <sparse_network/networks.hpp>

namespace kernels::support {

TEST_CASE("a builder keeps its first error, which names the layer and the cause", "[sparse_network]") {
  network_builder start;
  const auto x = start.input({.channels = 4, .grid = {8, 8, 8}, .capacity = 9});
  const auto coarse = start.pool(x, {.window = halving});
  const auto refuses = [&](const std::string& text, const std::function<network_tensor(network_builder&)>& spoil) {
    network_builder b = start;
    b.output(b.activate(spoil(b), activation::relu));
    network<float> net;
    CHECK(network_bytes<float>(cpu_reference{}, {.builder = &b}) == 0);
    require_failure(build_network(cpu_reference{}, {.builder = &b, .network = &net}), text);
    CHECK(net.outputs().empty());
  };
  const auto refuses_conv = [&](const std::string& text, const conv_layer& layer) {
    refuses(text, [&](network_builder& b) { return b.conv(x, layer); });
  };
  refuses_conv("conv 'c': out_channels is required", {.name = "c"});
  refuses_conv("conv 2: name is required", {.out_channels = 1});
  refuses_conv("conv 'c': kernel must be odd", {.name = "c", .out_channels = 1, .kernel = {3, 2, 3}});
  refuses_conv("kernel must have at most 32768 taps", {.name = "c", .out_channels = 1, .kernel = {33, 33, 33}});
  refuses_conv("window.stride must be at least 1",
               {.name = "c", .out_channels = 1, .window = {.kernel = {2, 2, 2}, .stride = {0, 1, 1}}});
  refuses_conv("layer 'c': window does not fit its grid",
               {.name = "c", .out_channels = 1, .window = {.kernel = {9, 1, 1}}});
  refuses_conv("residual must be on the same voxels", {.name = "c", .out_channels = 4, .residual = coarse});
  refuses_conv("residual must have as many channels", {.name = "c", .out_channels = 5, .residual = x});
  refuses_conv("cc': out_channels is required", {.name = std::string(500, 'c')});
  refuses_conv("conv 'c': groups must divide", {.name = "c", .out_channels = 6, .groups = 3});
  refuses_conv("conv 'c': groups must be at least 1", {.name = "c", .out_channels = 4, .groups = 0});
  refuses("layer_norm 2: eps must not be negative", [&](network_builder& b) { return b.layer_norm(x, {.eps = -1}); });
  refuses("layer_norm 2: bias needs a name", [&](network_builder& b) { return b.layer_norm(x, {.bias = true}); });
  refuses("must be on voxels that a window made",
          [&](network_builder& b) { return b.inverse_conv(x, {.name = "c", .out_channels = 1}); });
  refuses("concat 2: inputs must be on the same voxels", [&](network_builder& b) { return b.concat({x, coarse}); });
  refuses("product 2: inputs must have the same voxels", [&](network_builder& b) { return b.product(x, coarse); });
  refuses("first must be at most 3", [&](network_builder& b) { return b.slice_channels(x, 4, 1); });
  refuses("count must be at most 2", [&](network_builder& b) { return b.slice_channels(x, 2, 3); });
  refuses("out_channels must divide the input's", [&](network_builder& b) { return b.sum_channels(x, 3); });
  refuses("out_channels must be a multiple", [&](network_builder& b) { return b.repeat_channels(x, 6); });
  refuses("axis_order must name each axis once", [&](network_builder& b) { return b.dense(x, {}, {0, 1, 1}); });
  refuses("inputs must not be dense", [&](network_builder& b) { return b.dense(x); });
  refuses("inputs must be results of earlier layers", [&](network_builder&) { return network_tensor{7}; });
  refuses("grid must have as many axes as the first",
          [&](network_builder& b) { return b.input({.channels = 1, .grid = {8}, .capacity = 1}); });
  refuses("exact must be set for an input on voxels that the network makes",
          [&](network_builder& b) { return b.input_on(b.level_of(coarse), 1); });
  refuses("layers must number at most 4096", [&](network_builder& b) {
    for (int i = 0; i < 4096; ++i) b.add(x, x);
    return x;
  });
  network<float> net;
  require_failure(build_network(cpu_reference{}, {.builder = &start, .network = &net}), "builder has no output");
}

TEMPLATE_TEST_CASE("bad weights are refused by name, and the old ones stay", "[sparse_network]", cpu_reference,
                   compiled_gpu) {
  network_builder b;
  b.output(b.linear(b.input({.channels = 1, .grid = {2}, .capacity = 1}),
                    {.name = "l", .out_channels = 2, .bias = false, .batch_norm = "n", .eps = 0}));
  given_weights good;
  good.add("l.weight", {2, 1}, {3, 4});
  for (const char* field : {"n.weight", "n.bias", "n.running_mean", "n.running_var"}) good.add(field, {2}, {1, 1});
  test_network<TestType, float16> model(b, good.tensors);
  const std::vector<double> other = {5, 6}, large = {5, 1e6}, negative = {1, -1};
  const auto refuses = [&](const std::string& text, const std::function<void(std::vector<named_tensor>&)>& spoil) {
    std::vector<named_tensor> tensors = good.tensors;
    tensors[0].data = other.data();
    spoil(tensors);
    require_failure(load_weights(model.executor, {.network = &model.net, .tensors = tensors}), text);
    CHECK(model.run({0, 0, 0, 0}, {1})[0].values == std::vector<double>{3, 4});
  };
  refuses("'n.running_var' is missing", [](auto& tensors) { tensors.pop_back(); });
  refuses("'l.weight' is missing; the nearest is 'module.l.weight'", [](auto& tensors) {
    for (named_tensor& tensor : tensors) tensor.name.insert(0, "module.");
  });
  refuses("'l.weight' must be [2, 1], not [1, 2]", [](auto& tensors) { tensors[0].shape = {1, 2}; });
  refuses("'n.bias' must be float16", [](auto& tensors) { tensors[2].type = tensor_type::int64; });
  refuses("'n.bias' has no data", [](auto& tensors) { tensors[2].data = nullptr; });
  refuses("'n.bias' is given twice", [&](auto& tensors) { tensors.push_back(good.tensors[2]); });
  refuses("'l.bias' is given, but its layer has no bias", [](auto& tensors) { tensors.push_back({"l.bias"}); });
  refuses("'l.weight' has a value that is not finite", [&](auto& tensors) { tensors[0].data = large.data(); });
  refuses("'n.*' gives a scale or a shift that is not finite",
          [&](auto& tensors) { tensors[4].data = negative.data(); });
}

TEMPLATE_TEST_CASE("a network's calls name a bad argument", "[sparse_network]", cpu_reference, compiled_gpu) {
  network_builder b;
  b.output(b.linear(b.input({.channels = 1, .grid = {2}, .capacity = 1}), {.name = "l", .out_channels = 1}));
  test_network<TestType, float> model(b);
  const auto coords = model.on.input(coordinates{0, 0, 0, 0});
  const auto features = model.on.input(std::vector<float>{1});
  const network_forward_args<float> args = {.network = &model.net, .rows = 1, .coords = coords, .features = features};
  const auto refuses = [&](const std::string& argument, auto spoil) {
    network_forward_args<float> spoiled = args;
    spoil(spoiled);
    model.on.refuses(model.executor, spoiled, argument, errc::invalid_argument);
  };
  require_failure(network_forward(model.executor, args), "network has no weights");
  model.on.finish(
      load_weights(model.executor, {.network = &model.net, .tensors = example::random_weights(b).tensors()}));
  network<float> unbuilt;
  refuses("network", [&](auto& given) { given.network = &unbuilt; });
  refuses("network", [&](auto& given) { given.features = model.net.outputs()[0].rows.features; });
  refuses("rows", [](auto& given) { given.rows = integer(); });
  refuses("rows", [](auto& given) { given.rows = -1; });
  refuses("coords", [](auto& given) { given.coords = nullptr; });
  refuses("points", [&](auto& given) { given.points = features; });
  refuses("only_step", [](auto& given) { given.only_step = 99; });
  refuses("part", [](auto& given) { given.part = static_cast<network_part>(3); });
  refuses("part", [](auto& given) { given.part = network_part::input, given.only_step = 0; });
  require_failure(network_forward(model.executor, {.network = &model.net, .part = network_part::rest}),
                  "network has had no input");
  network_report report;
  require_failure(read_network_report(model.executor, {.network = &model.net, .report = &report}),
                  "network has not run");
  const build_network_args<float> cramped = {.builder = &b, .storage = model.on.bytes(100), .network = &unbuilt};
  model.on.refuses(model.executor, cramped, "storage", errc::workspace_too_small);
  if (is_gpu<TestType>) require_failure(network_forward(cpu_reference{}, args), "built by another kind of executor");
}

TEST_CASE("an identity plan has one tap and no map", "[sparse_network]") {
  harness<cpu_reference> on;
  sparse_conv_plan plan;
  const auto map = on.input(std::vector<std::int32_t>{0});
  const sparse_conv_plan_args args = {.rows = 1, .taps = 1, .plan = &plan, .identity = true};
  const auto refuses = on.refusals_of(args);
  refuses("taps", [](auto& given) { given.taps = 2; });
  refuses("neighbors", [&](auto& given) { given.neighbors = map; });
  on.run(args);
  const auto two = on.input(std::vector<float>{2}), d_input = on.output<float>(1);
  sparse_conv_backward_args<float> backward = {.in_rows = 1,
                                               .out_rows = 1,
                                               .in_channels = 1,
                                               .out_channels = 1,
                                               .taps = 1,
                                               .weight = two,
                                               .d_output = two,
                                               .d_input = d_input,
                                               .plan = &plan};
  on.refuses(backward, "symmetric");
  backward.symmetric = true;
  on.run(backward);
  CHECK(d_input.read()[0] == 4);
}

}  // namespace kernels::support
