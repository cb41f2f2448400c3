// Networks whose levels are large enough for halos.
#include <sparse_network/random_networks.hpp>
#include <sparse_network/trainers.hpp>

namespace kernels::support {
namespace {

/// Without activations, at which rounding would flip some gradients.
network_builder narrow_layers(std::int64_t capacity) {
  network_builder b;
  auto x = b.input({.channels = 16, .grid = {32, 32, 32}, .capacity = capacity, .batches = 2});
  int number = 0;
  for (const int channels : {16, 32, 32, 40, 24}) {
    const std::string name = std::to_string(number++);
    x = b.batch_norm(b.conv(x, {.name = "conv" + name, .out_channels = channels}), "norm" + name);
  }
  b.output(x);
  return b;
}

}  // namespace

TEST_CASE("a network builds halos where its layers repay them, and matches the reference",
          "[sparse_network][halos][long]") {
  require_gpu();
  if (!this_gpu().has_wgmma) skip("no wgmma: not sm_90a");
  test_trainer<cpu_reference, double> reference(narrow_layers(2000));
  for (const int capacity : {2000, 600'000}) {
    test_trainer<compiled_gpu, float16> model(narrow_layers(capacity));
    for (const bool repeats : {false, true}) {
      CAPTURE(capacity, repeats);
      coordinates coords = shuffled(shell(20));
      if (repeats) coords.insert(coords.end(), {coords[0], coords[1], coords[2], coords[3]});
      const std::vector<double> features = doubles(random_source(1).normal<float16>(16 * row_count(coords)));
      const auto without_statistics = [](values_by_name all) {
        std::erase_if(all, [](const auto& each) { return each.first.find("running") != std::string::npos; });
        return all;
      };
      require_same_tensors(without_statistics(model.step(coords, features, 2)),
                           without_statistics(reference.step(coords, features, 2)), 1e-2);
    }
    const auto voxels = model.on.input(shell(4));
    const auto input = model.on.input(std::vector<float16>(4 * voxels.size()));
    const auto launched = kernels_launched_by([&] {
      throw_on_failure(network_forward(
          model.executor,
          {.network = &model.net, .rows = std::ssize(voxels) / 4, .coords = voxels, .features = input}));
    });
    const auto over_halos =
        std::ranges::count_if(launched, [](const std::string& name) { return name.starts_with("conv_halo<"); });
    CHECK(over_halos == (capacity > 2000 ? 5 : 0));
  }
}

TEST_CASE("depthwise layers get halos where they repay a whole plan", "[sparse_network][halos][long]") {
  require_gpu();
  if (!this_gpu().has_mma) skip("no halos: older than sm_80");
  const coordinates coords = shuffled(shell(12));
  const std::vector<double> features = doubles(random_source(1).normal<float16>(256 * row_count(coords)));
  for (const int capacity : {2000, 400'000}) {
    network_builder b;
    auto x = b.input({.channels = 256, .grid = {32, 32, 32}, .capacity = capacity});
    for (const char* name : {"a", "b", "c"}) x = b.conv(x, {.name = name, .out_channels = 256, .groups = 256});
    b.output(x);
    test_trainer<compiled_gpu, float16> model(b);
    b.resize({.capacity = 2000});
    require_same_tensors(model.step(coords, features, 2),
                         test_trainer<cpu_reference, double>(b).step(coords, features, 2), 1e-2);
    const auto voxels = model.on.input(coords);
    const auto input = model.on.input(elements<float16>(features));
    const auto launched = kernels_launched_by([&] {
      throw_on_failure(network_forward(
          model.executor, {.network = &model.net, .rows = row_count(coords), .coords = voxels, .features = input}));
    });
    CHECK(std::ranges::count_if(launched, [](const std::string& name) {
            return name.starts_with("depthwise_halo<");
          }) == (capacity > 2000 ? 3 : 0));
  }
}

}  // namespace kernels::support
