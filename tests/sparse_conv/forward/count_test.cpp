// The convolution with a row count in the executor's memory.
#include <sparse_conv/forward/layer.hpp>

namespace kernels::support {

TEMPLATE_TEST_CASE("every path computes the counted rows and no others", "[sparse_conv][long]", cpu_reference,
                   compiled_gpu) {
  random_source random(1);
  constexpr int capacity = 600;
  constexpr int channels = 16;
  auto host = random_layer<float16>(random, random_voxels(random, capacity, 8), channels, channels);
  const auto all = output_of<cpu_reference>(host);
  host.plan = planning::none;
  for (const int split_k : {1, 3}) {
    host.force = sparse_conv_kernel{.split_k = split_k};
    for (const sparse_conv_path path : paths_for<TestType>(host)) {
      host.force.path = path;
      for (const int count : {-1, 0, 1, 128, 300, capacity + 1}) {
        CAPTURE(to_string(path), split_k, count);
        loaded_layer<TestType, float16> loaded(host);
        loaded.args.out_count = loaded.on.count(count);
        const int used = std::clamp(count, 0, capacity) * channels;
        require_matches<float16>(doubles(written_part(loaded.run(), used)), {all.begin(), all.begin() + used});
      }
    }
  }
}

TEST_CASE("any count is right, whatever rows were expected", "[sparse_conv][long]") {
  require_gpu();
  random_source random(3);
  constexpr int capacity = 3000, channels = 64;
  auto host = random_layer<float16>(random, random_voxels(random, capacity, 16), channels, channels);
  const auto all = output_of<cpu_reference>(host);
  host.plan = planning::none;
  for (const auto& [expected, count] : {std::pair{1, capacity}, {700, 130}, {700, 2000}, {2 * capacity, capacity}}) {
    loaded_layer<compiled_gpu, float16> loaded(host);
    loaded.args.out_count = loaded.on.count(count);
    loaded.args.expected_rows = expected;
    require_matches<float16>(doubles(written_part(loaded.run(), count * channels)),
                             {all.begin(), all.begin() + count * channels});
    CHECK(loaded.launched.split_k > 1);
  }
}

TEST_CASE("map, plan and convolution replay from one graph with other row counts", "[sparse_conv][long]") {
  require_gpu();
  random_source random(2);
  constexpr int capacity = 5000;
  const coordinates scene = random_voxels(random, capacity, 20);
  for (const auto& [channels, sort_rows] : {std::pair{16, true}, {64, true}, {64, false}}) {
    auto host = random_layer<float16>(random, scene, channels, channels);
    host.force.split_k = 1;  // the split follows the capacity, and changes the order of the sums
    loaded_layer<compiled_gpu, float16> loaded(host);
    harness<compiled_gpu>& on = loaded.on;
    const auto count = on.output<std::int32_t>(1);
    const auto neighbors = on.output<std::int32_t>(capacity * 27);
    const neighbor_map_args map = {
        .rows = capacity, .coords = on.input(scene), .neighbors = neighbors, .row_count = count};
    sparse_conv_plan plan;
    sparse_conv_plan_args planned = {.rows = capacity,
                                     .taps = 27,
                                     .neighbors = neighbors,
                                     .plan = &plan,
                                     .sort_rows = sort_rows,
                                     .row_count = count};
    planned.storage = on.storage(planned);
    loaded.args.neighbors = neighbors;
    loaded.args.plan = &plan;
    loaded.args.out_count = count;
    const compiled_gpu for_map = on.executor(map);
    const compiled_gpu for_plan = on.executor(planned);
    const auto replay = capture([&] {
      throw_on_failure(kernels::run(for_map, map));
      throw_on_failure(kernels::run(for_plan, planned));
      throw_on_failure(kernels::run(compiled_gpu{stream()}, loaded.args));
    });

    for (const int rows : {4100, 0, 130, capacity, 2049}) {
      count.write({rows});
      replay();
      host.neighbors = map_of<cpu_reference>(first_rows(scene, rows)).neighbors;
      auto replayed = doubles(loaded.output());
      replayed.resize(static_cast<std::size_t>(rows) * channels);
      CAPTURE(channels, rows);
      CHECK(same_bits(replayed, output_of<compiled_gpu>(host)));
    }
  }
}

}  // namespace kernels::support
