// The input gradient of maps under repeat_rule::shared.
#include <neighbor_map/repeats/repeats.hpp>
#include <sparse_conv/backward/gradients.hpp>

namespace kernels::support {
namespace {

template <class Executor, class T>
void give_repeats(loaded_backward<Executor, T>& loaded, const std::vector<std::int32_t>& firsts) {
  std::vector<std::int32_t> repeats = repeats_of<cpu_reference>(firsts);
  loaded.args.repeat_count = loaded.on.count(static_cast<std::int32_t>(repeats.size()));
  repeats.resize(firsts.size(), INT32_MAX);
  loaded.args.repeats = loaded.on.input(repeats);
  loaded.args.first_rows = loaded.on.input(firsts);
}

template <class Executor, class T>
gradients gradients_with_shared_repeats(const backward_problem<T>& host, const std::vector<std::int32_t>& firsts) {
  loaded_backward<Executor, T> loaded(host);
  give_repeats(loaded, firsts);
  return loaded.run();
}

}  // namespace

TEMPLATE_TEST_CASE("a first row's neighbours get its repeats' gradients", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  const shared_map map = shared_map_of<cpu_reference>(along_x({5, 6, 5}), {.kernel = {3, 1, 1}});
  const backward_problem<float> host = {
      .map = row_pairs{3, 3, map.neighbors, true}, .input = {1, 1, 1}, .weight = {1, 10, 100}, .d_output = {1, 2, 4}};
  CHECK(gradients_with_shared_repeats<TestType>(host, map.first_rows).d_input == std::vector<double>{12, 520, 40});
}

TEST_CASE("the reference refuses first rows that are not the map's", "[sparse_conv]") {
  random_source random(1);
  const row_pairs isolated = submanifold_pairs(along_x({5, 6, 5}));
  loaded_backward<cpu_reference, float> loaded(random_backward<float>(random, isolated, 1, 1));
  give_repeats(loaded, {0, 1, 0});
  loaded.on.refuses(loaded.args, "first_rows");
  loaded.args.repeat_count = loaded.on.count(0);
  loaded.on.refuses(loaded.args, "repeats");
}

TEMPLATE_TEST_CASE("shared repeats have the reference's gradients", "[sparse_conv]", float16, float) {
  require_gpu();
  random_source random(6);
  for (int trial = 0; trial < 45; ++trial) {
    const int rows = random.one_of({1, 50, 700, 2000});
    const coordinates coords = random_voxels(random, rows, random.one_of({5, 12, 400}));
    const conv_window window = random_window(random);
    const bool symmetric = random.chance(0.6);
    const shared_map map = symmetric ? shared_map_of<cpu_reference>(coords)
                                     : shared_map_onto<cpu_reference>(random_voxels(random, 300, 8), coords, window);
    const row_pairs pairs = {symmetric ? rows : 300, symmetric ? 27 : taps_of(window), map.neighbors, symmetric};
    auto host = random_backward<TestType>(random, pairs, random.one_of({3, 16, 136}), random.one_of({5, 32, 64}));
    if (trial >= 30) {
      host = random_backward<TestType>(random, pairs, host.in_channels, host.in_channels);
      host.groups = host.in_channels;
      host.weight.resize(host.groups * pairs.taps);
    }
    // Each merged gradient is rounded once more, so the sums are kept near 1.
    host.weight = random.normal<TestType>(std::ssize(host.weight), 1 / std::sqrt(pairs.taps * host.out_channels));
    host.padding = random.one_of({0, 3});
    host.plan = symmetric ? random.one_of({planning::sorted, planning::none}) : planning::none;
    if (sizeof(TestType) == 4 && random.chance(0.5)) host.d_input = random.normal<TestType>(std::ssize(host.input));
    CAPTURE(trial);
    require_same_gradients<TestType>(gradients_with_shared_repeats<compiled_gpu>(host, map.first_rows),
                                     gradients_with_shared_repeats<cpu_reference>(host, map.first_rows));
  }
}

TEST_CASE("a gradient over halos gives way to tiles if there are repeats", "[sparse_conv][halos]") {
  require_gpu();
  if (!this_gpu().has_mma) skip("no mma: older than sm_80");
  random_source random(7);
  for (const coordinates& coords : {shell(20), random_voxels(random, 700, 8)}) {
    const shared_map map = shared_map_of<cpu_reference>(coords);
    for (const int padding : {0, 3}) {
      auto host = random_backward<float16>(
          random, {static_cast<int>(row_count(coords)), 27, map.neighbors, true, coords}, 24, 40);
      host.weight = random.normal<float16>(std::ssize(host.weight), 1 / std::sqrt(27 * 40));
      host.padding = padding;
      host.plan = planning::with_halos;
      loaded_backward<compiled_gpu, float16> loaded(host);
      give_repeats(loaded, map.first_rows);
      loaded.args.force.path =
          this_gpu().has_wgmma && padding == 0 ? sparse_conv_path::halo_wgmma : sparse_conv_path::halo_mma;
      require_same_gradients<float16>(loaded.run(), gradients_with_shared_repeats<cpu_reference>(host, map.first_rows));
      CHECK(loaded.launched.path == loaded.args.force.path);
    }
  }
}

}  // namespace kernels::support
