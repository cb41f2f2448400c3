// The forward pass of seeded networks. The PyTorch tests compare such networks with their eager forms.
#include <sparse_network/random_networks.hpp>

namespace kernels::support {

TEST_CASE("fusing layers and sharing buffers changes no result", "[sparse_network]") {
  for (int seed = 0; seed < 60; ++seed) {
    CAPTURE(seed);
    const network_builder apart = random_network(seed, 30, {.apart = true, .gates = seed >= 50});
    const example::random_weights weights(apart);
    const random_input input(seed, 25);
    test_network<cpu_reference, double> fused(random_network(seed, 30, {.gates = seed >= 50}), weights.tensors()),
        plain(apart, weights.tensors());
    REQUIRE(fused.net.steps().size() < plain.net.steps().size());
    const auto found = fused.run(input.coords, input.features), expected = plain.run(input.coords, input.features);
    for (int i = 0; i < 2; ++i) require_same_output(found[i], expected[i], 1e-13);
  }
}

TEMPLATE_TEST_CASE("random networks match the reference, with the same bits on any number of streams",
                   "[sparse_network]", float16, bfloat16, float, double) {
  require_gpu();
  for (int seed = 0; seed < 18; ++seed) {
    CAPTURE(seed);
    const network_builder layers = random_network(seed, 500, {.gates = seed >= 15});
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
