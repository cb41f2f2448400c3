// Seeded networks of every kind of layer. The PyTorch tests compare such networks with their eager forms.
#include <sparse_network/networks.hpp>

namespace kernels::support {
namespace {

constexpr int grid_size = 14, in_channels = 3;

/// With `apart`, every tensor is also an output, so that nothing is fused, shared with a concatenation, or reused.
network_builder random_network(int seed, std::int64_t capacity, bool apart = false) {
  struct made {
    network_tensor tensor;
    int channels, depth;
  };
  random_source random(seed);
  network_builder b;
  std::vector<made> all = {
      {b.input(
           {.channels = in_channels, .grid = {grid_size, grid_size, grid_size}, .capacity = capacity, .batches = 2}),
       in_channels, 0}};
  const conv_window windows[] = {{.kernel = {3, 3, 2}, .stride = {2, 2, 2}, .padding = {1, 1, 0}},
                                 halving,
                                 {.kernel = {2, 1, 2}, .stride = {2, 1, 1}, .transposed = true}};
  for (int i = 0; i < 30; ++i) {
    const std::string name = std::to_string(i);
    made x = all[std::max(0, i - (random.chance(0.75) ? 0 : random.between(1, 5)))];
    made other = x;
    for (const made& earlier : all) other = earlier.depth == x.depth && random.chance(0.4) ? earlier : other;
    const int channels = random.one_of({5, 8, 8, 64});
    const conv_layer conv = {.name = name, .out_channels = channels, .bias = random.chance(0.5)};
    const int kind = random.between(0, 12);
    if (kind <= 1) {
      x = made{kind == 0 ? b.conv(x.tensor, conv) : b.linear(x.tensor, conv), channels, x.depth};
    } else if (kind == 2 && x.depth < 3) {
      x = made{
          b.conv(x.tensor, {.name = name, .out_channels = channels, .window = windows[x.depth], .capacity = 1 << 20}),
          channels, x.depth + 1};
    } else if (kind == 3 && x.depth > 0) {
      x = made{b.inverse_conv(x.tensor, conv), channels, x.depth - 1};
    } else if (kind == 4 && x.channels + other.channels < 150) {
      x = made{b.concat({x.tensor, other.tensor}), x.channels + other.channels, x.depth};
    } else if (kind <= 6 && other.channels == x.channels) {
      x.tensor = b.add(x.tensor, other.tensor);
    } else if (kind <= 7) {
      x.tensor = random.chance(0.5) ? b.batch_norm(x.tensor, name) : b.affine(x.tensor, name);
    } else if (kind == 8) {
      x.tensor = b.pool(x.tensor, {.kind = random.one_of({pooling::max, pooling::average}), .kernel = {1, 3, 3}});
    } else if (kind == 11) {
      const layer_norm_kind norm = random.one_of({layer_norm_kind::layer, layer_norm_kind::rms});
      x.tensor = b.layer_norm(x.tensor, {.name = random.chance(0.7) ? name : "", .kind = norm, .eps = 0.5});
    } else if (kind == 12) {
      const int groups = x.channels % 4 == 0 && random.chance(0.4) ? 4 : x.channels;
      const size3 kernel = {random.one_of({1, 3}), 1, 1};
      x.tensor = b.conv(x.tensor, {.name = name, .out_channels = x.channels, .kernel = kernel, .groups = groups});
    } else {
      x.tensor = b.activate(x.tensor, static_cast<activation>(random.between(1, 4)), 0.2);
    }
    all.push_back(x);
  }
  b.output(all.back().tensor);
  b.output(b.dense(all[20].tensor, random.one_of({dense_layout::channels_first, dense_layout::channels_last})));
  for (const made& each : all) {
    if (apart) b.output(each.tensor);
  }
  return b;
}

/// Some rows repeat a coordinate.
struct random_input {
  coordinates coords;
  std::vector<double> features;

  random_input(int seed, int rows) {
    random_source random(seed);
    for (int i = 0; i < 4 * rows; ++i) coords.push_back(random.between(0, i % 4 == 0 ? 1 : grid_size - 1));
    features = random.normal<double>(rows * in_channels);
  }
};

}  // namespace

TEST_CASE("fusing layers and sharing buffers changes no result", "[sparse_network]") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const network_builder apart = random_network(seed, 30, true);
    const example::random_weights weights(apart);
    const random_input input(seed, 25);
    test_network<cpu_reference, double> fused(random_network(seed, 30), weights.tensors()),
        plain(apart, weights.tensors());
    REQUIRE(fused.net.steps().size() < plain.net.steps().size());
    const auto found = fused.run(input.coords, input.features), expected = plain.run(input.coords, input.features);
    for (int i = 0; i < 2; ++i) require_same_output(found[i], expected[i], 1e-13);
  }
}

TEMPLATE_TEST_CASE("random networks match the reference, with the same bits on any number of streams",
                   "[sparse_network]", float16, bfloat16, float, double) {
  require_gpu();
  for (int seed = 0; seed < 15; ++seed) {
    CAPTURE(seed);
    const network_builder layers = random_network(seed, 500);
    const example::random_weights weights(layers);
    const random_input input(seed, 400);
    const auto on_gpu = [&](int streams) {
      return test_network<compiled_gpu, TestType>(layers, weights.tensors(), weight_layout::native, streams)
          .run(input.coords, input.features);
    };
    const auto expected =
        test_network<cpu_reference, TestType>(layers, weights.tensors()).run(input.coords, input.features);
    const auto found = on_gpu(5);
    for (int i = 0; i < 2; ++i)
      require_same_output(found[i], expected[i], (sizeof(TestType) == 2 ? 4 : 40) * epsilon<TestType>);
    for (const int streams : {0, 1}) REQUIRE((on_gpu(streams) == found));
  }
}

TEST_CASE("one graph serves every input up to the capacity, and single steps make the same pass", "[sparse_network]") {
  require_gpu();
  for (int seed = 0; seed < 6; ++seed) {
    const network_builder layers = random_network(seed, 700);
    const example::random_weights weights(layers);
    test_network<compiled_gpu, float> model(layers, weights.tensors());
    test_network<cpu_reference, float> reference(layers, weights.tensors());
    const auto coords = model.on.output<std::int32_t>(4 * 700), count = model.on.output<std::int32_t>(1);
    const auto features = model.on.output<float>(in_channels * 700);
    network_forward_args<float> args = {
        .network = &model.net, .coords = coords, .features = features, .row_count = count};
    const auto replay = capture([&] { throw_on_failure(network_forward(model.executor, args)); });
    for (const int rows : {700, 0, 1, 129}) {
      CAPTURE(seed, rows);
      const random_input input(rows, rows);
      coords.write(input.coords);
      features.write(elements<float>(input.features));
      count.write({rows});
      replay();
      const auto found = model.outputs(), expected = reference.run(input.coords, input.features);
      for (int i = 0; i < 2; ++i) require_same_output(found[i], expected[i], 1e-5);
      for (std::size_t step = 0; step < 2 * model.net.steps().size(); ++step) {
        args.only_step = step / 2;
        throw_on_failure(kernels::run(model.executor, args));
      }
      REQUIRE((model.outputs() == found));
    }
  }
}

TEMPLATE_TEST_CASE("the rest of a pass serves inputs from anywhere", "[sparse_network]", cpu_reference, compiled_gpu) {
  for (int seed = 0; seed < 4; ++seed) {
    const network_builder layers = random_network(seed, 60);
    const example::random_weights weights(layers);
    test_network<TestType, float> parts(layers, weights.tensors()), whole(layers, weights.tensors());
    const auto launch = [&] {
      throw_on_failure(network_forward(parts.executor, {.network = &parts.net, .part = network_part::rest}));
    };
    std::function<void()> rest;
    for (const int rows : {60, 0, 17}) {
      CAPTURE(seed, rows);
      const random_input input(rows, rows);
      parts.on.finish(network_forward(parts.executor, {.network = &parts.net,
                                                       .rows = rows,
                                                       .coords = parts.on.input(input.coords),
                                                       .features = parts.on.input(elements<float>(input.features)),
                                                       .part = network_part::input}));
      if (!rest) rest = is_gpu<TestType> ? std::function<void()>(capture(launch)) : launch;
      rest();
      REQUIRE((parts.outputs() == whole.run(input.coords, input.features)));
    }
  }
}

TEMPLATE_TEST_CASE("a network takes the weights of one of another size", "[sparse_network]", cpu_reference,
                   compiled_gpu) {
  network_builder layers = random_network(3, 20);
  const example::random_weights weights(layers);
  const test_network<TestType, float> small(layers, weights.tensors());
  layers.resize({.grid = {20, 30}, .batches = 3, .capacity = 60});
  test_network<TestType, float> copied(layers), loaded(layers, weights.tensors());
  copied.on.finish(load_weights(copied.executor, {.network = &copied.net, .from = &small.net}));
  const random_input input(1, 60);
  CHECK((copied.run(input.coords, input.features) == loaded.run(input.coords, input.features)));
  test_network<TestType, float> other(random_network(4, 20));
  require_failure(load_weights(other.executor, {.network = &other.net, .from = &small.net}),
                  "from must have the same layers");
}

}  // namespace kernels::support
