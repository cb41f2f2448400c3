// A network as part of a model: several inputs, levels that exist, and maps that are handed on.
#include <sparse_network/random_networks.hpp>
#include <sparse_network/trainers.hpp>

namespace kernels::support {
namespace {

const input_layer fine_voxels = {
    .channels = in_channels, .grid = {grid_size, grid_size, grid_size}, .capacity = 90, .batches = 2};

/// Returns the fine tensor and the coarse one.
std::pair<network_tensor, network_tensor> encode(network_builder& b) {
  const auto fine = b.conv(b.input(fine_voxels), example::unit("stem", 8));
  return {fine, b.conv(b.conv(fine, example::unit("down", 16, halving)), example::unit("deep", 16))};
}

void decode(network_builder& b, network_tensor fine, network_tensor coarse) {
  const auto back = b.inverse_conv(b.conv(coarse, example::unit("mix", 16)), example::unit("up", 8));
  b.output(b.conv(b.add(back, fine), {.name = "head", .out_channels = 2}));
}

std::vector<named_tensor> tensors_of(const network_builder& part, const example::random_weights& all) {
  std::vector<named_tensor> own = network_tensors(part);
  for (named_tensor& tensor : own) tensor = *std::ranges::find(all.tensors(), tensor.name, &named_tensor::name);
  return own;
}

}  // namespace

TEMPLATE_TEST_CASE("two parts that share their maps train as the whole does", "[sparse_network][training]",
                   cpu_reference, compiled_gpu) {
  network_builder whole_layers, first_layers, second_layers;
  const auto [fine, coarse] = encode(whole_layers);
  decode(whole_layers, fine, coarse);
  const auto halves = encode(first_layers);
  for (const network_tensor result : {halves.first, halves.second}) first_layers.output(result);
  const network_level given = second_layers.voxels(fine_voxels),
                      halved = second_layers.voxels(given, {.window = halving});
  const auto skip = second_layers.input_on(given, 8);
  decode(second_layers, skip, second_layers.input_on(halved, 16));

  const example::random_weights weights(whole_layers);
  const random_input input(3, 90, 7);
  const values_by_name expected = test_trainer<TestType, double>(whole_layers).step(input.coords, input.features, 0);
  for (const bool shares : {false, true}) {
    CAPTURE(shares);
    test_trainer<TestType, double> first(first_layers, {.exact = true}, tensors_of(first_layers, weights)),
        second(second_layers, {.exact = true}, tensors_of(second_layers, weights));
    auto early = first.forward(first.count({.rows = 90, .coords = first.on.input(input.coords), .share_maps = shares}),
                               {first.on.input(input.features)}, {std::ssize(input.features)});
    CHECK(early.pass.maps().size() == (shares ? 3 : 0));
    const count_network_args<double> voxels = {.levels = early.pass.levels().first(1), .maps = early.pass.maps()};
    auto late = second.forward(second.count(voxels), {early.outputs[0].data(), early.outputs[1].data()},
                               {early.outputs[0].elements, early.outputs[1].elements});
    CHECK((late.pass.levels()[halved.index].coords == early.pass.levels()[1].coords) == shares);

    const auto outputs = second.results(late);
    const auto d_input = first.backward(early, second.backward(late, second.random_gradients(outputs, 0)))[0];
    values_by_name found = first.written();
    found.merge(second.written());
    found.insert({{"input", d_input}, {"output 0", outputs[0].values}});
    require_same_tensors(found, expected, 1e-12);
  }
}

TEMPLATE_TEST_CASE("inputs on voxels of their own run as separate networks do", "[sparse_network][training]",
                   cpu_reference, compiled_gpu) {
  network_builder both, one;
  for (network_builder* b : {&both, &both, &one}) b->output(b->dense(encode(*b).second));
  const random_input inputs[] = {{1, 80, 7}, {2, 33, 5}};
  test_trainer<TestType, double> alone(one, {.training = false});
  for (const bool exact : {false, true}) {
    test_trainer<TestType, double> model(both, {.exact = exact, .training = false});
    std::vector<sparse_level> levels;
    std::vector<const double*> features;
    for (const random_input& input : inputs) {
      levels.push_back({.rows = row_count(input.coords), .coords = model.on.input(input.coords)});
      features.push_back(model.on.input(input.features));
    }
    if (!exact) {
      model.on.refuses(network_forward_args<double>{.network = &model.net, .inputs = features}, "levels");
      model.on.finish(network_forward(model.executor, {.network = &model.net, .inputs = features, .levels = levels}));
    }
    const auto found = exact ? model.results(model.forward(model.count({.levels = levels}), features, {}))
                             : read_outputs<TestType, double>(model.net.outputs());
    for (const int i : {0, 1})
      require_same_output(found[i], alone.results(alone.forward(inputs[i].coords, inputs[i].features))[0], 1e-12);
  }
}

TEMPLATE_TEST_CASE("an exact pass takes points, and a grid of its own", "[sparse_network][training]", cpu_reference,
                   compiled_gpu) {
  network_builder b;
  const auto x = b.voxelize({.channels = 3, .grid = {4, 4, 4}, .capacity = 300},
                            {.origin = {-2, -2, -2}, .cell_size = {0.4F, 0.4F, 0.4F}});
  b.output(b.conv(x, example::unit("down", 8, halving)));
  test_trainer<TestType, double> exact(b, {.exact = true});
  b.resize({.grid = {10, 8, 6}});
  test_trainer<TestType, double> padded(b);
  const float* points = exact.on.input(random_source(1).normal<float>(900));
  padded.on.finish(network_forward(padded.executor, {.network = &padded.net, .rows = 300, .points = points}));
  test_pass<double> fixed = {{}, {padded.net.outputs()[0]}, {}};
  test_pass<double> sized = exact.forward(exact.count({.rows = 300, .points = points, .grid = {10, 8, 6}}), {}, {});
  const auto outputs = exact.results(sized);
  require_same_output(outputs[0], padded.results(fixed)[0], 1e-12);
  exact.backward(sized, exact.random_gradients(outputs, 0));
  padded.backward(fixed, exact.random_gradients(outputs, 0));
  require_same_tensors(exact.written(), padded.written(), 1e-12);
}

}  // namespace kernels::support
