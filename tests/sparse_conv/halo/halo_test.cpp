// The kernels over halos, against the reference.
#include <sparse_conv/backward/gradients.hpp>

namespace kernels::support {
namespace {

constexpr int small_card = 99 * 1024;

void require_halos() {
  require_gpu();
  if (!this_gpu().has_mma) skip("no mma: older than sm_80");
}

/// With all the shared memory, in which small weights stay, and with the least.
template <class T>
void require_over_halos(layer<T> host, const std::vector<double>& expected) {
  host.plan = planning::with_halos;
  for (const sparse_conv_path path : halo_paths_for(host)) {
    for (const int shared_bytes : {0, small_card}) {
      CAPTURE(to_string(path), shared_bytes, host.out_rows(), host.in_channels, host.out_channels, host.taps);
      host.force = sparse_conv_kernel{.path = path, .shared_bytes = shared_bytes};
      require_matches<T>(output_of<compiled_gpu>(host), expected);
    }
  }
}

template <class T, class W>
void require_over_halos(backward_problem<T, W> host, const gradients& expected) {
  host.plan = planning::with_halos;
  if (std::max(host.in_channels, host.out_channels) <= 32) host.weight_path = sparse_conv_path::halo_mma;
  const layer<T> input_grad = {.in_channels = host.out_channels, .out_channels = host.in_channels, .plan = host.plan};
  for (const sparse_conv_path path : halo_paths_for(input_grad)) {
    CAPTURE(to_string(path), host.map.in_rows, host.map.taps, host.in_channels, host.out_channels);
    loaded_backward<compiled_gpu, T, W> loaded(host);
    loaded.args.force =
        sparse_conv_kernel{.path = path, .shared_bytes = path == sparse_conv_path::halo_mma ? small_card : 0};
    require_same_gradients<T, W>(loaded.run(), expected);
    REQUIRE(loaded.launched.path == path);
  }
}

/// A solid block, whose halos outgrow a stage.
coordinates solid(int side) {
  coordinates coords;
  for (int i = 0; i < side * side * side; ++i)
    coords.insert(coords.end(), {0, i / side / side - 3, i / side % side, i % side + 1});
  return coords;
}

}  // namespace

TEMPLATE_TEST_CASE("every width matches the reference over halos", "[sparse_conv][halos][long]", float16, bfloat16) {
  require_halos();
  random_source random(1);
  const coordinates coords = random_voxels(random, 600, 9);
  int trial = 0;
  for (const auto& [ins, outs] : {std::pair{1, 1},
                                  {8, 16},
                                  {16, 32},
                                  {17, 17},
                                  {32, 32},
                                  {40, 40},
                                  {48, 24},
                                  {56, 64},
                                  {64, 8},
                                  {80, 72},
                                  {96, 96},
                                  {131, 91},
                                  {256, 32}}) {
    auto host = random_layer<TestType>(random, coords, ins, outs);
    add_epilogue(random, host, static_cast<activation>(trial++ % 5));
    require_over_halos(host, output_of<cpu_reference>(host));
  }
}

TEMPLATE_TEST_CASE("any map matches the reference over halos", "[sparse_conv][halos][long]", float16, bfloat16) {
  require_halos();
  random_source random(2);
  for (int trial = 0; trial < 24; ++trial) {
    const int granule = trial % 2 == 0 ? 8 : 1;
    const int in_rows = random.one_of({1, 700, 9000}), taps = random.one_of({1, 2, 3, 8, 9, 26, 27, 27});
    const auto channels = [&] { return granule * random.between(1, random.one_of({32, 96}) / granule); };
    const int ins = channels(), outs = channels();
    auto host = random_layer<TestType>(random, random_map(random, random.between(1, 600), in_rows, taps), in_rows, taps,
                                       ins, outs);
    if (trial % 3 != 0) add_epilogue(random, host, static_cast<activation>(trial % 5));
    host.padding = granule * random.between(0, 2);
    host.misalign = granule * random.between(0, 2);
    CAPTURE(trial);
    require_over_halos(host, output_of<cpu_reference>(host));
  }
}

TEMPLATE_TEST_CASE("random gradients match the reference over halos", "[sparse_conv][halos][long]", float16, bfloat16) {
  require_halos();
  random_source random(3);
  for (int trial = 0; trial < 30; ++trial) {
    const row_pairs map = trial % 5 == 0 ? submanifold_pairs(solid(11)) : random_pairs(random, random.between(1, 900));
    if (map.taps > 27 || map.out_rows() == 0) continue;
    const int most = trial % 4 == 3 ? 96 : 32, granule = trial % 3 == 0 ? 1 : 8;
    const int ins = granule * random.between(1, most / granule), outs = granule * random.between(1, most / granule);
    auto host = random_backward<TestType, float>(random, map, ins, outs);
    host.padding = granule * random.between(0, 2);
    if (random.chance(0.5)) host.d_input = random.normal<TestType>(std::ssize(host.input));
    CAPTURE(trial);
    require_over_halos(host, gradients_of<cpu_reference>(host));
  }
}

TEST_CASE("halos serve the counted rows and no others", "[sparse_conv][halos]") {
  require_halos();
  random_source random(4);
  const coordinates coords = shell(16);
  for (const int count : {0, 1, 256, 300}) {
    row_pairs map = submanifold_pairs(coordinates(coords.begin(), coords.begin() + 4 * count));
    map.in_rows = static_cast<int>(row_count(coords));
    map.neighbors.resize(std::size_t{27} * map.in_rows, INT32_MAX);
    auto host = random_backward<float16, float>(random, map, 16, 24);
    host.in_count = count;
    require_over_halos(host, gradients_of<cpu_reference>(host));
  }
}

// The reference would take a minute, so the SIMT kernels stand in for it.
TEST_CASE("blocks that take many patches each match SIMT, with the same bits from each plan",
          "[sparse_conv][halos][long]") {
  require_halos();
  random_source random(5);
  for (const coordinates& coords : {shuffled(shell(256)), solid(56)}) {
    const row_pairs map = {static_cast<int>(row_count(coords)), 27, map_of<compiled_gpu>(coords).neighbors, true,
                           coords};
    for (const auto& [ins, outs] : {std::pair{32, 16}, {72, 40}}) {
      auto host = random_backward<float16, float>(random, map, ins, outs);
      host.weight_path = sparse_conv_path::simt;
      loaded_backward<compiled_gpu, float16, float> plain(host);
      plain.args.force.path = sparse_conv_path::simt;
      host.weight_path = sparse_conv_path::automatic;
      require_over_halos(host, plain.run());
      if (ins > 32) continue;
      const auto over_new_plan = [&] {
        host.plan = planning::with_halos;
        host.weight_path = sparse_conv_path::halo_mma;
        loaded_backward<compiled_gpu, float16, float> loaded(host);
        loaded.args.force.path = halo_paths_for(layer<float16>{.plan = host.plan}).front();
        return loaded.run();
      };
      const gradients first = over_new_plan(), second = over_new_plan();
      CHECK(same_bits(first.d_input, second.d_input));
      CHECK(same_bits(first.d_weight, second.d_weight));
    }
  }
}

TEST_CASE("every kernel over halos matches the reference at a size that racecheck can afford", "[sparse_conv][halos]") {
  require_halos();
  random_source random(6);
  const row_pairs map = submanifold_pairs(solid(8));
  for (const auto& [ins, outs] : {std::pair{16, 32}, {32, 8}, {40, 168}, {96, 48}}) {
    const auto host = random_backward<float16, float>(random, map, ins, outs);
    require_over_halos(host, gradients_of<cpu_reference>(host));
  }
}

TEMPLATE_TEST_CASE("a plan with halos names a bad argument", "[sparse_conv][halos]", cpu_reference, compiled_gpu) {
  harness<TestType> on;
  const coordinates coords = shell(8);
  sparse_conv_plan plan;
  sparse_conv_plan_args args = {.rows = row_count(coords),
                                .taps = 27,
                                .neighbors = on.input(map_of<cpu_reference>(coords).neighbors),
                                .plan = &plan,
                                .coords = on.input(coords),
                                .halos = true};
  args.storage = on.storage(args);
  const auto refuses = on.refusals_of(args);
  refuses("coords", [](auto& own) { own.coords = nullptr; });
  refuses("halos", [](auto& own) { own.sort_rows = false; });
  CHECK_FALSE(plan.has_halos());
  on.run(args);
  CHECK(plan.has_halos());
  args.taps = 28;
  on.refuses(args, "taps", errc::unsupported);
}

TEST_CASE("a kernel over halos is refused without them", "[sparse_conv][halos]") {
  require_halos();
  random_source random(7);
  auto host = random_layer<float16>(random, shell(8), 16, 16);
  host.force.path = sparse_conv_path::halo_mma;
  loaded_layer<compiled_gpu, float16> loaded(host);
  loaded.on.refuses(loaded.args, "force", errc::unsupported);
  loaded.args.force = sparse_conv_kernel{.shared_bytes = 48 * 1024};
  loaded.on.refuses(loaded.args, "force.shared_bytes");
}

}  // namespace kernels::support
