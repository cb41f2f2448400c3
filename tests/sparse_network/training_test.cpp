// What a trainer relies on beside the gradients' values: statistics, graphs, overflow, waiting passes and frozen
// layers.
#include <sparse_network/random_networks.hpp>
#include <sparse_network/trainers.hpp>

namespace kernels::support {
namespace {

network_builder small_unet(std::int64_t capacity, integer coarse_capacity = {}) {
  network_builder b;
  const auto fine = b.conv(
      b.input({.channels = in_channels, .grid = {grid_size, grid_size, grid_size}, .capacity = capacity, .batches = 2}),
      example::unit("stem", 8));
  conv_layer down = example::unit("down", 16, halving);
  down.capacity = coarse_capacity;
  const auto coarse = b.conv(fine, down);
  const auto mixed = example::residual_block(b, "block", coarse, coarse, 16);
  b.output(b.linear(b.concat({b.inverse_conv(mixed, example::unit("up", 8)), fine}),
                    {.name = "head", .out_channels = 2, .bias = true}));
  return b;
}

}  // namespace

TEMPLATE_TEST_CASE("running statistics take the batch's mean and unbiased variance, once for each use",
                   "[sparse_network][training]", cpu_reference, compiled_gpu) {
  network_builder b;
  const auto x = b.input({.channels = 1, .grid = {8}, .capacity = 4});
  for (const char* name : {"twice", "twice", "slow", "fixed"}) b.output(b.batch_norm(x, name, 0));
  for (const bool exact : {false, true}) {
    test_trainer<TestType, double> model(b, {.exact = exact});
    for (const auto& values : model.parameters.values) values.write({4});
    const std::vector<norm_mode> norms = {{"slow", norm_statistics::batch, 0.25}, {"fixed", norm_statistics::running}};
    model.bind({.momentum = 0.5, .norms = norms});
    const auto require_statistics = [&](const std::vector<double>& expected) {
      std::vector<double> found;
      for (const std::string name : {"twice", "slow", "fixed"}) {
        for (const char* field : {".running_mean", ".running_var"})
          found.push_back(model.written().at(name + field)[0]);
      }
      require_close(found, expected, 1e-14, 0);
    };
    const auto outputs = model.results(model.forward({0, 0, 0, 0, 0, 1, 0, 0}, {6, 10}));
    require_close(outputs[0].values, {0, 8}, 0, 1e-14);
    require_close(outputs[3].values, {8, 16}, 0, 1e-14);
    require_statistics({7, 7, 5, 5, 4, 4});
    model.forward({}, {});
    require_statistics({7, 7, 5, 5, 4, 4});
    model.forward({0, 0, 0, 0}, {3});
    require_statistics({4, 7, 4.5, 5, 4, 4});
  }
}

TEMPLATE_TEST_CASE("one graph trains on changing rows, and a step that loses rows changes nothing",
                   "[sparse_network][training]", cpu_reference, compiled_gpu) {
  const network_builder layers = small_unet(200, 100);
  test_trainer<TestType, double> model(layers);
  test_trainer<cpu_reference, double> exact(layers, {.exact = true});
  const auto coords = model.on.template output<std::int32_t>(4 * 250),
             count = model.on.template output<std::int32_t>(1);
  const auto features = model.on.template output<double>(in_channels * 250);
  const auto adam_for = [](auto& trainer, const std::int32_t* skip) {
    std::vector<adam_args<double>> list;
    for (std::size_t i = 0; i < trainer.parameters.list.size(); ++i) {
      const std::vector<double> zeros(trainer.parameters.gradients[i].size());
      if (zeros.empty()) continue;
      list.push_back({.count = zeros.size(),
                      .param = trainer.parameters.values[i],
                      .grad = trainer.parameters.gradients[i],
                      .exp_avg = trainer.on.input(zeros),
                      .exp_avg_sq = trainer.on.input(zeros),
                      .options = {.lr = 0.01, .eps = 1e-3},
                      .scalars = {.skip = skip},
                      .step_count = trainer.on.input(std::vector<float>(1))});
    }
    return list;
  };
  const auto state_of = [](const auto& trainer) {
    values_by_name all;
    for (std::size_t i = 0; i < trainer.parameters.list.size(); ++i)
      all[trainer.parameters.list[i].name] = trainer.parameters.values[i].read();
    return all;
  };
  const auto updates = adam_for(model, model.net.overflow()), exact_updates = adam_for(exact, nullptr);
  const double* gradient = model.net.outputs()[0].data();
  const std::function<void()> launch = [&] {
    throw_on_failure(network_forward(
        model.executor, {.network = &model.net, .coords = coords, .features = features, .row_count = count}));
    throw_on_failure(network_backward(model.executor, {.network = &model.net, .d_outputs = {&gradient, 1}}));
    throw_on_failure(adam_step_list<double>(model.executor, {.count = updates.size(), .tensors = updates.data()}));
  };
  const std::function<void()> step = is_gpu<TestType> ? std::function<void()>(capture(launch)) : launch;

  struct batch {
    int rows, extent;
    bool is_lost;
  };
  for (const auto& [rows, extent, is_lost] : std::vector<batch>{{200, 6, false},
                                                                {250, 6, true},
                                                                {0, 6, false},
                                                                {190, grid_size, true},
                                                                {50, grid_size + 9, true},
                                                                {77, 6, false}}) {
    INFO(rows);
    const random_input input(rows, rows, extent);
    coords.write(input.coords);
    features.write(input.features);
    count.write({rows});
    const values_by_name before = state_of(model);
    step();
    REQUIRE(read_array<TestType>(model.net.overflow(), 1)[0] == (is_lost ? 1 : 0));
    if (is_lost) {
      REQUIRE((state_of(model) == before));
      continue;
    }
    auto ran = exact.forward(input.coords, input.features);
    exact.backward(ran, {exact.results(ran)[0].values});
    throw_on_failure(
        adam_step_list<double>(cpu_reference{}, {.count = exact_updates.size(), .tensors = exact_updates.data()}));
    require_same_tensors(state_of(model), state_of(exact), 1e-9);
  }
}

TEMPLATE_TEST_CASE("exact passes wait for their backward, which can accumulate and be repeated",
                   "[sparse_network][training]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  for (int seed = 0; seed < 6; ++seed) {
    CAPTURE(seed);
    const network_builder layers = random_network(seed, 1, {.wide = 12});
    const network_form form = {.exact = true, .layout = static_cast<weight_layout>(seed % 3)};
    test_trainer<TestType, double> model(layers, form), one_by_one(layers, form);
    for (auto* each : {&model, &one_by_one}) each->bind({.momentum = 0, .input_gradients = true});
    const random_input first(seed, 30, 5), second(seed + 1, 55, 7);
    const values_by_name of_first = one_by_one.step(first.coords, first.features, 0);
    values_by_name sums = one_by_one.step(second.coords, second.features, 0);

    auto early = model.forward(first.coords, first.features), late = model.forward(second.coords, second.features);
    for (std::size_t i = 0; i < model.parameters.list.size(); ++i) {
      const auto size = model.parameters.gradients[i].size();
      if (size > 0) model.parameters.values[i].write(poison<double>(size));
    }
    const auto d_early = model.random_gradients(model.results(early), 0);
    CHECK(model.backward(early, d_early, true, {.scratch = model.on.bytes(early.pass.bytes())})[0] ==
          of_first.at("input"));
    CHECK(model.backward(late, model.random_gradients(model.results(late), 0), true, {.accumulate = true})[0] ==
          sums.at("input"));
    CHECK(model.backward(early, d_early, true, {.accumulate = true})[0] == of_first.at("input"));
    values_by_name found = model.written();
    std::erase_if(sums, [&](const auto& each) { return !found.contains(each.first); });
    for (auto& [name, values] : sums) {
      for (std::size_t i = 0; i < values.size() && name.find(".running_") == std::string::npos; ++i)
        values[i] += 2 * of_first.at(name)[i];
    }
    require_same_tensors(found, sums, 1e-12);
  }
}

TEST_CASE("gradients can get their places after the forward pass", "[sparse_network][training]") {
  test_trainer<cpu_reference, double> model(small_unet(1), {.exact = true}), plain(small_unet(1), {.exact = true});
  const std::vector<network_parameter> placed = model.parameters.list;
  for (network_parameter& each : model.parameters.list)
    each.defers_gradient = std::exchange(each.gradient, nullptr) != nullptr;
  model.bind({});
  const random_input input(1, 30, 4);
  auto ran = model.forward(input.coords, input.features);
  require_failure(network_backward(model.executor, {.network = &model.net, .pass = &ran.pass}), "deferred");
  model.parameters.list = placed;
  model.bind({});
  model.backward(ran, model.random_gradients(model.results(ran), 0), false);
  plain.step(input.coords, input.features, 0);
  CHECK((model.written() == plain.written()));
}

TEST_CASE("tied tensors get the sum of their gradients", "[sparse_network][training]") {
  const auto layers_with = [](const char* second) {
    network_builder b;
    auto x =
        b.input({.channels = in_channels, .grid = {grid_size, grid_size, grid_size}, .capacity = 30, .batches = 2});
    for (const char* name : {"a", second}) x = b.conv(x, {.name = name, .out_channels = in_channels, .bias = true});
    b.output(x);
    return b;
  };
  test_trainer<cpu_reference, double> shared(layers_with("a")), tied(layers_with("b"));
  for (const int i : {0, 1}) {
    tied.parameters.list[i + 2].value = tied.parameters.list[i].value;
    tied.parameters.list[i + 2].gradient = tied.parameters.list[i].gradient;
  }
  tied.bind({.input_gradients = true});
  const random_input input(1, 30, 4);
  const values_by_name found = tied.step(input.coords, input.features, 0);
  for (const auto& each : shared.step(input.coords, input.features, 0)) CHECK(found.at(each.first) == each.second);
}

TEST_CASE("frozen layers keep no activations", "[sparse_network][training]") {
  const random_input input(1, 2000);
  test_trainer<cpu_reference, float> model(small_unet(1), {.exact = true}),
      inference(small_unet(1), {.exact = true, .training = false});
  const count_network_args<float> voxels = {.rows = 2000, .coords = input.coords.data()};
  const std::size_t whole = model.count(voxels).bytes();
  for (network_parameter& each : model.parameters.list) {
    if (!each.name.starts_with("head")) each.gradient = nullptr;
  }
  model.bind({});
  CHECK(model.count(voxels).bytes() < whole * 3 / 4);
  CHECK(model.count(voxels).bytes() < inference.count(voxels).bytes() * 5 / 4);
}

TEST_CASE("a step launches only what its gradients need", "[sparse_network][training]") {
  require_gpu();
  const random_input input(1, 2000);
  test_trainer<compiled_gpu, float16> model(small_unet(2000));
  const network_forward_args<float16> args = {.network = &model.net,
                                              .rows = 2000,
                                              .coords = model.on.input(input.coords),
                                              .features = model.on.input(elements<float16>(input.features))};
  const float16* gradient = model.net.outputs()[0].data();
  const auto launches = [&](const char* name) {
    return std::ranges::count_if(
        kernels_launched_by([&] {
          throw_on_failure(network_forward(model.executor, args));
          throw_on_failure(network_backward(model.executor, {.network = &model.net, .d_outputs = {&gradient, 1}}));
        }),
        [&](const std::string& kernel) { return kernel.find(name) != std::string::npos; });
  };
  CHECK(launches("reduce_weight_grad") == 6);
  CHECK(launches("take_gradient_sums") == 5);
  CHECK(launches("transpose_weights") == 0);
  if (this_gpu().has_wgmma) CHECK(launches("take_moments") == 0);
  for (network_parameter& each : model.parameters.list) {
    if (!each.name.starts_with("head")) each.gradient = nullptr;
  }
  model.bind({});
  CHECK(launches("reduce_weight_grad") == 1);
  CHECK(launches("take_gradient_sums") == 0);
}

TEMPLATE_TEST_CASE("training names a bad argument, and writes nothing", "[sparse_network][training]", cpu_reference,
                   compiled_gpu) {
  const random_input input(1, 20, 4);
  test_trainer<TestType, float16> model(small_unet(20));
  const auto refuses_binding = [&](const std::string& text, auto spoil) {
    std::vector<network_parameter> list = model.parameters.list;
    bind_parameters_args<float16> args = {.network = &model.net};
    spoil(list, args);
    args.parameters = list;
    require_failure(bind_parameters(model.executor, args), text);
  };
  const std::vector<norm_mode> unknown = {{"stem"}};
  refuses_binding("'head.bias' is missing", [](auto& list, auto&) { list.pop_back(); });
  refuses_binding("'stem.weight' must be [8, 3, 3, 3, 3], not [8]", [](auto& list, auto&) { list[0].shape = {8}; });
  refuses_binding("'stem.weight', which must be of the network's type",
                  [](auto& list, auto&) { list[0].type = tensor_type::bfloat16; });
  refuses_binding("gradient must not overlap parameters[0].value",
                  [](auto& list, auto&) { list[0].gradient = list[0].value; });
  refuses_binding("is a running statistic", [](auto& list, auto&) { list[3].gradient = list[2].gradient; });
  refuses_binding("no layer that runs reads it", [](auto& list, auto&) { list.emplace_back(list[0]).name = "other"; });
  refuses_binding("momentum must be at most 1", [](auto&, auto& args) { args.momentum = 2; });
  refuses_binding("norms has 'stem', which is not a BatchNorm", [&](auto&, auto& args) { args.norms = unknown; });
  require_failure(load_weights(model.executor, {.network = &model.net}), "was built for training");

  const float16* gradient = model.on.input(std::vector<float16>(40));
  float16* d_input = model.on.template output<float16>(60);
  const network_backward_args<float16> backward = {.network = &model.net, .d_outputs = {&gradient, 1}};
  model.on.refuses(backward, "network");
  model.bind({});
  model.forward(input.coords, input.features);
  const auto refuses = model.on.refusals_of(backward);
  refuses("d_outputs", [](auto& args) { args.d_outputs = {}; });
  const float16* misaligned = gradient + 1;
  refuses("d_outputs[0]", [&](auto& args) { args.d_outputs = {&misaligned, 1}; });
  refuses("d_inputs[0]", [&](auto& args) { args.d_inputs = {&d_input, 1}; });
  network_backward_args<float16> in_scratch = backward;
  in_scratch.scratch = model.on.bytes(100);
  model.on.refuses(in_scratch, "scratch", errc::workspace_too_small);
  model.on.finish(network_backward(model.executor, backward));
  require_failure(network_backward(model.executor, backward), "has no forward pass that waits");

  network_builder b;
  custom_layer one_way = leaky_step<TestType, float16>();
  one_way.out_channels = in_channels;
  one_way.backward = nullptr;
  b.output(b.custom({b.input({.channels = in_channels, .grid = {9, 9, 9}, .capacity = 20})}, one_way));
  test_trainer<TestType, float16> blocked(b);
  blocked.forward(input.coords, input.features);
  gradient = blocked.net.outputs()[0].data();
  require_failure(network_backward(blocked.executor,
                                   {.network = &blocked.net, .d_outputs = {&gradient, 1}, .d_inputs = {&d_input, 1}}),
                  "the custom step 'leaky' has no backward");
}

TEMPLATE_TEST_CASE("an exact pass names a bad argument, and writes nothing", "[sparse_network][training]",
                   cpu_reference, compiled_gpu) {
  test_trainer<TestType, float> model(small_unet(1), {.exact = true}), other(small_unet(1), {.exact = true});
  const random_input input(1, 20, 4);
  network_pass<float> pass;
  count_network_args<float> voxels = {
      .network = &model.net, .pass = &pass, .rows = 20, .coords = model.on.input(input.coords)};
  model.on.refuses(voxels, "scratch", errc::workspace_too_small);
  voxels.scratch = model.on.bytes(counting_bytes(model.executor, voxels));
  const auto refuses_count = model.on.refusals_of(voxels);
  refuses_count("rows", [](auto& args) { args.rows = {}; });
  refuses_count("coords", [](auto& args) { args.coords = nullptr; });
  refuses_count("grid", [](auto& args) { args.grid.y = 0; });
  count_network_args<float> cropped = voxels;
  cropped.grid = size3{2, 2, 2};
  require_failure(count_network_rows(model.executor, cropped), "voxels outside the grid");

  float* output = model.on.template output<float>(40);
  network_forward_args<float> forward = {.network = &model.net,
                                         .features = model.on.input(elements<float>(input.features)),
                                         .pass = &pass,
                                         .outputs = {&output, 1}};
  model.on.refuses(forward, "pass");
  model.on.finish(count_network_rows(model.executor, voxels));
  model.on.refuses(network_backward_args<float>{.network = &model.net, .pass = &pass}, "pass");
  forward.storage = model.on.bytes(pass.bytes() - 1);
  model.on.refuses(forward, "storage", errc::workspace_too_small);
  forward.storage = model.on.bytes(pass.bytes());
  const auto refuses = model.on.refusals_of(forward);
  auto* inside = const_cast<float*>(forward.features);
  refuses("pass", [](auto& args) { args.pass = nullptr; });
  refuses("pass", [&](auto& args) { args.network = &other.net; });
  refuses("pass", [](auto& args) { args.rows = 20; });
  refuses("features", [](auto& args) { args.features = nullptr; });
  refuses("outputs", [](auto& args) { args.outputs = {}; });
  refuses("outputs[0]", [&](auto& args) { args.outputs = {&inside, 1}; });
  model.bind({.statistics = norm_statistics::running, .input_gradients = true});
  model.on.refuses(forward, "pass");
}

}  // namespace kernels::support
