// Networks on voxels without a grid, windows onto voxels that exist, and weights with their taps first.
#include <sparse_network/random_networks.hpp>
#include <sparse_network/trainers.hpp>

namespace kernels::support {
namespace {

/// Every kind of output, as in a ResNet and a U-Net of MinkowskiEngine's.
network_builder gridless_network(int channels) {
  network_builder b;
  const auto conv = [&](network_tensor x, const char* name, const conv_window& window, window_outputs onto) {
    return b.conv(x, {.name = name, .out_channels = channels, .window = window, .bias = true, .onto = onto});
  };
  const conv_window down = {.kernel = {3, 3, 2}, .stride = {2, 2, 2}, .padding = {1, 1, 0}};
  conv_window up = down;
  up.transposed = true;
  const network_tensor x = b.input({.channels = in_channels, .capacity = 400, .axes = 3});
  const network_tensor fine = conv(x, "even", {.kernel = {2, 1, 4}}, window_outputs::same);
  const network_tensor skip = conv(fine, "skip", {.kernel = {1, 1, 1}, .stride = {2, 2, 2}}, window_outputs::coarser);
  const network_tensor pooled =
      b.pool(fine, {.kind = pooling::average, .window = down, .onto = window_outputs::coarser});
  const network_tensor coarse = b.add(b.add(conv(fine, "down", down, window_outputs::coarser), skip), pooled);
  const network_tensor halved = b.add(coarse, conv(fine, "halving", halving, window_outputs::reached));
  b.output(b.add(conv(halved, "up", up, window_outputs::parent),
                 b.inverse_conv(halved, {.name = "back", .out_channels = channels})));
  b.output(conv(b.conv(coarse, {.name = "flat", .out_channels = 4, .kernel = {3, 1, 5}}), "grown", up,
                window_outputs::reached));
  return b;
}

random_input around_zero(int seed, int rows) {
  random_input input(seed, rows, 7);
  for (std::int32_t& cell : input.coords) cell -= 3;
  return input;
}

/// Where each element of [out, kx, ky, kz, in] is in that order.
std::vector<std::size_t> places_in(weight_order order, const std::vector<std::int64_t>& shape) {
  const std::int64_t outs = shape[0], nx = shape[1], ny = shape[2], nz = shape[3], ins = shape[4];
  std::vector<std::size_t> places;
  for (std::int64_t i = 0; i < outs * nx * ny * nz * ins; ++i) {
    const std::int64_t in = i % ins, z = i / ins % nz, y = i / ins / nz % ny, x = i / ins / nz / ny % nx;
    const std::int64_t tap = order == weight_order::taps_first ? (x * ny + y) * nz + z : (z * ny + y) * nx + x;
    places.push_back((tap * ins + in) * outs + i / ins / nz / ny / nx);
  }
  return places;
}

}  // namespace

TEMPLATE_TEST_CASE("a window leads onto coarser voxels, its own or their parents", "[sparse_network]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  network_builder b;
  const auto conv = [&](network_tensor x, conv_window window, window_outputs onto) {
    window.kernel = {3};
    const network_tensor y = b.conv(x, {.name = "conv", .out_channels = 1, .window = window, .onto = onto});
    b.output(y);
    return y;
  };
  const network_tensor x = b.input({.channels = 1, .capacity = 3, .axes = 1});
  conv(conv(x, {.stride = {2}, .padding = {1}}, window_outputs::coarser),
       {.stride = {2}, .padding = {1}, .transposed = true}, window_outputs::parent);
  conv(x, {}, window_outputs::same);
  const std::vector<double> weights = {1, 10, 100};
  const std::vector<named_tensor> tensors = {{"conv.weight", tensor_type::float64, {1, 3, 1}, weights.data()}};
  const auto found =
      test_network<TestType, double>(b, tensors).run({-1, 0, 0, 0, -1, -3, 0, 0, -1, -1, 0, 0}, {1, 2, 3});
  CHECK(found[0].coords == coordinates{-1, -2, 0, 0, -1, -1, 0, 0, -1, 0, 0, 0});
  CHECK(found[0].values == std::vector<double>{200, 302, 13});
  CHECK(found[1].values == std::vector<double>{130, 20302, 30213});
  CHECK(found[2].values == std::vector<double>{1, 302, 13});
}

TEST_CASE("without a grid, gradients match finite differences", "[sparse_network][training]") {
  for (int seed = 0; seed < 4; ++seed) {
    CAPTURE(seed);
    test_trainer<cpu_reference, double> model(gridless_network(2), {.exact = seed % 2 == 1});
    const random_input input = around_zero(seed, 90);
    auto ran = model.forward(input.coords, input.features);
    const auto before = model.results(ran);
    const auto d_outputs = model.random_gradients(before, 0);
    const std::vector<double> d_input = model.backward(ran, d_outputs)[0];
    const std::vector<double> direction = random_source(seed).normal<double>(std::ssize(d_input));
    std::vector<double> moved = input.features;
    std::ranges::transform(moved, direction, moved.begin(), std::plus());
    const auto after = model.results(model.forward(input.coords, moved));
    double change = 0;  // which is exact, since every layer is affine
    for (std::size_t i = 0; i < after.size(); ++i) {
      for (std::size_t j = 0; j < d_outputs[i].size(); ++j)
        change += d_outputs[i][j] * (after[i].values[j] - before[i].values[j]);
    }
    require_close({std::inner_product(direction.begin(), direction.end(), d_input.begin(), 0.0)}, {change}, 1e-10, 0);
  }
}

TEMPLATE_TEST_CASE("weights with their taps first give what the native ones give on the reference",
                   "[sparse_network][training]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  for (int seed = 0; seed < 4; ++seed) {
    CAPTURE(seed);
    const network_builder layers = gridless_network(is_gpu<TestType> && seed < 2 ? 72 : 5);
    const random_input input = around_zero(seed, 120);
    const values_by_name expected = test_trainer<cpu_reference, double>(layers).step(input.coords, input.features, 0);
    test_trainer<TestType, double> model(layers, {.exact = seed % 2 == 1});
    std::map<std::string, std::vector<std::size_t>> places;
    for (std::size_t i = 0; network_parameter& each : model.parameters.list) {
      const auto& values = model.parameters.values[i++];
      if (each.shape.size() != 5) continue;
      each.order = (i + seed) % 3 == 0 ? weight_order::taps_first : weight_order::taps_reversed;
      std::vector<double> native = values.read(), arranged = native;
      for (std::size_t j = 0; const std::size_t place : places[each.name] = places_in(each.order, each.shape))
        arranged[place] = native[j++];
      values.write(arranged);
    }
    model.bind({.input_gradients = true});
    values_by_name found = model.step(input.coords, input.features, 0);
    for (const auto& [name, own] : places) {
      const std::vector<double> arranged = found[name];
      for (std::size_t j = 0; j < own.size(); ++j) found[name][j] = arranged[own[j]];
    }
    require_same_tensors(found, expected, 1e-12);
  }
}

TEST_CASE("what needs a grid, or needs none, says so", "[sparse_network]") {
  const auto refused = [](const input_layer& layer, const std::function<void(network_builder&, network_tensor)>& add) {
    network_builder b;
    add(b, b.input(layer));
    return std::string(b.result().message());
  };
  const input_layer free = {.channels = 1, .capacity = 9, .axes = 2},
                    bound = {.channels = 1, .grid = {4, 4}, .capacity = 9};
  CHECK(refused(free, [](auto& b, auto x) { b.dense(x); }).ends_with("must be on voxels that have a grid"));
  CHECK(refused(free, [](auto& b, auto x) { b.global_pool(x, pooling::max); }).ends_with("that have a grid"));
  CHECK(refused(free, [](auto& b, auto) { b.resize({.grid = {4, 4}}); }).ends_with("the voxels have none"));
  CHECK(
      refused({.channels = 1, .capacity = 9, .batches = 2, .axes = 2}, [](auto&, auto) {}).ends_with("or of batches"));
  const auto onto = [](window_outputs outputs) {
    return [=](auto& b, auto x) { b.conv(x, {.name = "c", .out_channels = 1, .window = halving, .onto = outputs}); };
  };
  CHECK(refused(bound, onto(window_outputs::coarser)).find("only without a grid") != std::string::npos);
  CHECK(refused(free, onto(window_outputs::parent)).ends_with("voxels that a window made"));
}

}  // namespace kernels::support
