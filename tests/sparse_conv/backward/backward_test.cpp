#include <numeric>
#include <tuple>

#include <sparse_conv/backward/gradients.hpp>

namespace kernels::support {
namespace {

double dot(const std::vector<double>& a, const std::vector<double>& b) {
  REQUIRE(a.size() == b.size());
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

/// Alone, so that the map need not have a transpose.
template <class T, class W>
void require_weight_gradient_matches(backward_problem<T, W> host) {
  host.plan = planning::none;
  const auto weight_gradient = [&]<class Executor>(Executor) {
    loaded_backward<Executor, T, W> loaded(host);
    loaded.args.d_input = nullptr;
    return loaded.run().d_weight;
  };
  require_matches<W>(weight_gradient(compiled_gpu{}), weight_gradient(cpu_reference{}));
}

using type_pairs = std::tuple<std::pair<float16, float16>, std::pair<float16, float>, std::pair<bfloat16, bfloat16>,
                              std::pair<bfloat16, float>, std::pair<float, float>, std::pair<double, double>>;

}  // namespace

TEMPLATE_TEST_CASE("the gradients of three voxels in a row, two of them at one place", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  backward_problem<float16> host = {
      .map = row_pairs{3, 3, map_of<cpu_reference>(along_x({1, 1, 2}), {3, 1, 1}).neighbors},
      .input = elements<float16>({1, 2, 3}),
      .weight = elements<float16>({1, 10, 100}),
      .d_output = elements<float16>({4, 5, 6})};
  for (const bool symmetric : {false, true}) {
    host.map.symmetric = symmetric;
    require_gradients_on_every_path<TestType>(host, {{46, 50, 460}, {6, 32, 12}, {15}});
  }
}

TEMPLATE_TEST_CASE("without rows or pairs, the gradients are zero", "[sparse_conv]", cpu_reference, compiled_gpu) {
  random_source random(1);
  const std::vector<double> weights(std::size_t{8} * 27 * 8);
  const std::vector<double> row(8);
  const auto problem = [&](const row_pairs& map) { return random_backward<float16>(random, map, 8, 8); };
  require_gradients_on_every_path<TestType>(problem({0, 27}), {{}, weights, row});
  require_gradients_on_every_path<TestType>(problem({1, 27}), {row, weights, row});
  auto alone = problem({0, 27, std::vector<std::int32_t>(27, no_neighbor)});
  require_gradients_on_every_path<TestType>(alone, {{}, weights, doubles(alone.d_output)});
  auto unused = problem(submanifold_pairs(shell(8)));
  unused.in_count = 0;
  require_gradients_on_every_path<TestType>(unused, {{}, weights, row});
  const auto no_outputs = random_backward<float16>(random, submanifold_pairs(along_x({0})), 8, 0);
  require_gradients_on_every_path<TestType>(no_outputs, {row, {}, {}});
}

// The convolution is linear in its input, and in its weights.
TEMPLATE_TEST_CASE("the gradients are the adjoints of the convolution, on every kind of map", "[sparse_conv][long]",
                   cpu_reference, compiled_gpu) {
  random_source random(2);
  for (int trial = 0; trial < 20; ++trial) {
    const row_pairs map = random_pairs(random, random.between(1, 200));
    const int in_channels = random.between(1, 6);
    const auto host = random_backward<double>(random, map, in_channels, random.between(1, 6));
    const gradients found = gradients_of<TestType>(host);
    const double paired = dot(host.d_output, output_of<TestType>(layer<double>{.in_rows = map.in_rows,
                                                                               .in_channels = host.in_channels,
                                                                               .out_channels = host.out_channels,
                                                                               .taps = map.taps,
                                                                               .neighbors = map.neighbors,
                                                                               .input = host.input,
                                                                               .weight = host.weight}));
    require_close({dot(host.input, found.d_input), dot(host.weight, found.d_weight)}, {paired, paired}, 0, 1e-11);
  }
}

TEMPLATE_TEST_CASE("every gradient kernel matches the reference at a size that racecheck can afford", "[sparse_conv]",
                   float16, float) {
  require_gpu();
  random_source random(3);
  for (const int out_channels : {8, 64, 128}) {
    auto host = random_backward<TestType>(random, submanifold_pairs(random_voxels(random, 40, 4), 1), 24, out_channels);
    host.allow_tf32 = true;
    require_gpu_gradients_match(host);
    host.allow_tf32 = false;
    if (std::is_same_v<TestType, float>) require_gpu_gradients_match(host);
  }
}

TEST_CASE("every width of the narrow weight gradient matches the reference, aligned or not", "[sparse_conv]") {
  require_gpu();
  if (!this_gpu().has_mma) skip("no mma: older than sm_80");
  random_source random(9);
  const row_pairs map = submanifold_pairs(random_voxels(random, 150, 5), 1);
  for (const auto& [ins, outs] :
       {std::pair{16, 16}, {8, 32}, {32, 16}, {24, 24}, {3, 16}, {5, 17}, {31, 1}, {18, 30}}) {
    CAPTURE(ins, outs);
    auto host = random_backward<bfloat16, float>(random, map, ins, outs);
    host.weight_path = sparse_conv_path::narrow;
    host.padding = ins == 18 ? 6 : 0;
    require_weight_gradient_matches(host);
    host.room_for_copies = false;
    require_weight_gradient_matches(host);
  }
}

TEMPLATE_TEST_CASE("the weight gradient runs on wgmma for any number of channels", "[sparse_conv]", float16, float) {
  require_gpu();
  if (!this_gpu().has_wgmma) skip("no wgmma: not sm_90a");
  random_source random(11);
  const coordinates coords = random_voxels(random, 60, 4);
  for (const auto& [ins, outs, kernel] : {std::tuple{6, 32, 5}, {96, 13, 1}, {65, 33, 1}, {40, 40, 1}}) {
    CAPTURE(ins, outs);
    auto host = random_backward<TestType, float>(random, submanifold_pairs(coords, kernel), ins, outs);
    host.padding = ins == 40 ? 8 : 0;
    host.misalign = ins == 96 ? 0 : 1;
    loaded_backward<compiled_gpu, TestType, float> loaded(host);
    require_same_gradients<TestType, float>(loaded.run(), gradients_of<cpu_reference>(host));
    CHECK(loaded.weight_path == sparse_conv_path::wgmma);
  }
}

// So many taps leave each a single block, which then takes its tiles in several turns.
TEST_CASE("a block of the narrow weight gradient takes more than 32 tiles", "[sparse_conv][long]") {
  require_gpu();
  if (!this_gpu().has_mma) skip("no mma: older than sm_80");
  random_source random(10);
  row_pairs map = {50, 10 * this_gpu().multiprocessors};
  map.neighbors.resize(std::size_t{33} * 128 * map.taps);
  for (std::int32_t& row : map.neighbors) row = random.chance(0.01) ? random.between(0, 49) : no_neighbor;
  auto host = random_backward<float16, float>(random, map, 8, 8);
  host.weight_path = sparse_conv_path::narrow;
  require_weight_gradient_matches(host);
}

// With 32 taps of 8 channels, a batch of the wgmma kernel is one step. Each block has rows for more steps than stages.
TEMPLATE_TEST_CASE("the weight gradient's pipeline wraps around", "[sparse_conv][long]", float16, float) {
  require_gpu();
  if (!this_gpu().has_wgmma) skip("no wgmma: not sm_90a");
  random_source random(4);
  for (const int out_channels : {8, 72}) {
    const auto rows = static_cast<std::size_t>(this_gpu().multiprocessors) * 7 * 64;
    auto host = random_backward<TestType>(random, {1, 32, std::vector<std::int32_t>(rows * 32)}, 8, out_channels);
    host.weight_path = sparse_conv_path::wgmma;
    require_weight_gradient_matches(host);
  }
}

TEMPLATE_LIST_TEST_CASE("random backward passes match the reference", "[sparse_conv][long]", type_pairs) {
  using T = typename TestType::first_type;   // NOLINT(readability-identifier-naming)
  using W = typename TestType::second_type;  // NOLINT(readability-identifier-naming)
  require_gpu();
  random_source random(sizeof(T) + 10 * sizeof(W));
  for (int trial = 0; trial < 16; ++trial) {
    const int granule = trial % 2 == 0 ? 8 : 1;
    const auto channels = [&] { return granule * random.between(1, random.one_of({24, 150}) / granule); };
    const row_pairs map = random_pairs(random, random.between(1, 400));
    const int in_channels = channels();
    auto host = random_backward<T, W>(random, map, in_channels, channels());
    if (trial % 3 == 0) {
      host.d_input = random.normal<T>(std::ssize(host.input));
      host.d_weight = random.normal<W>(std::ssize(host.weight));
      host.d_bias = random.normal<W>(host.out_channels);
    } else if (trial % 3 == 1) {
      host.in_count = random.between(0, map.in_rows);
      host.out_count = random.between(0, map.out_rows());
      const auto past_the_count = [&](std::int32_t row) { return map.symmetric && row >= host.in_count; };
      std::ranges::replace_if(host.map.neighbors, past_the_count, no_neighbor);
    }
    host.allow_tf32 = random.chance(0.7);
    host.padding = granule * random.between(0, 2);
    host.misalign = granule * random.between(0, 2);
    host.plan = random.one_of({planning::none, planning::sorted, planning::unsorted});
    host.room_for_copies = trial % 4 != 3;
    CAPTURE(trial);
    require_gpu_gradients_match(host);
  }
}

TEMPLATE_TEST_CASE("gradients of many rows, many columns and many taps match the reference", "[sparse_conv][long]",
                   float16, float) {
  require_gpu();
  random_source random(5);
  const auto check = [&](const row_pairs& map, int in_channels, int out_channels) {
    require_gpu_gradients_match(random_backward<TestType, float>(random, map, in_channels, out_channels));
  };
  const row_pairs sphere = submanifold_pairs(shuffled(shell(64)));
  check(sphere, 8, 8);
  check(sphere, 24, 72);
  check(submanifold_pairs(shell(20)), 320, 264);
  check(submanifold_pairs(shell(8), 9), 200, 8);
  check(submanifold_pairs(shell(8), 1), 8, 4104);
}

// They are sorted if the capacity's rows would fill most of the L2 cache. A count keeps the work small.
TEST_CASE("a weight gradient whose groups are sorted by row matches the reference", "[sparse_conv][long]") {
  require_gpu();
  constexpr int channels = 256;
  const auto capacity = static_cast<int>(this_gpu().l2_bytes * 2 / 3 / (channels * sizeof(float16)));
  random_source random(8);
  row_pairs map = {capacity, 2};
  for (int i = 0; i < 2 * capacity; ++i) map.neighbors.push_back(random.chance(0.3) ? i / 2 : no_neighbor);
  auto host = random_backward<float16, float>(random, map, channels, 8);
  for (const int count : {0, 5, 1001, capacity - 1}) {
    host.out_count = count;
    require_gpu_gradients_match(host);
  }
}

TEMPLATE_TEST_CASE("the gradients have the same bits twice", "[sparse_conv][long]", float16, float) {
  require_gpu();
  random_source random(6);
  auto host = random_backward<TestType, float>(random, submanifold_pairs(shuffled(shell(48))), 32, 64);
  host.allow_tf32 = true;
  for (const sparse_conv_path path : weight_paths_for<compiled_gpu>(host)) {
    host.weight_path = path;
    host.map.symmetric = path != sparse_conv_path::mma;
    const gradients first = gradients_of<compiled_gpu>(host);
    const gradients second = gradients_of<compiled_gpu>(host);
    CHECK(same_bits(first.d_input, second.d_input));
    CHECK(same_bits(first.d_weight, second.d_weight));
    CHECK(same_bits(first.d_bias, second.d_bias));
  }
}

TEMPLATE_TEST_CASE("each gradient is optional, and the shapes alone give enough workspace", "[sparse_conv]",
                   cpu_reference, compiled_gpu) {
  random_source random(7);
  auto host = random_backward<float>(random, submanifold_pairs(along_x({0, 1, 3})), 3, 2);
  host.plan = planning::none;
  const gradients all = gradients_of<TestType>(host);
  for (int wanted = 0; wanted < 3; ++wanted) {
    loaded_backward<TestType, float> loaded(host);
    auto shapes = loaded.args;
    shapes.d_input = shapes.d_weight = shapes.d_bias = nullptr;
    auto args = shapes;
    args.d_input = wanted == 0 ? loaded.args.d_input : nullptr;
    args.d_weight = wanted == 1 ? loaded.args.d_weight : nullptr;
    args.d_bias = wanted == 2 ? loaded.args.d_bias : nullptr;
    if (wanted != 0) args.weight = nullptr;
    if (wanted != 1) args.input = nullptr;
    loaded.on.finish(kernels::run(loaded.on.executor(shapes), args));
    const gradients found = loaded.result();
    CHECK((wanted == 0 ? found.d_input == all.d_input : std::isnan(found.d_input[0])));
    CHECK((wanted == 1 ? found.d_weight == all.d_weight : std::isnan(found.d_weight[0])));
    CHECK((wanted == 2 ? found.d_bias == all.d_bias : std::isnan(found.d_bias[0])));
  }
}

TEST_CASE("the gradients reach rows past 2^31 elements", "[sparse_conv][large]") {
  require_gpu(20);
  constexpr std::int64_t rows = 2'100'000;
  constexpr std::int64_t channels = 1024;
  harness<compiled_gpu> on;
  std::vector<std::int32_t> identity(rows);
  std::iota(identity.begin(), identity.end(), 0);
  std::vector<double> diagonal(channels * channels);
  for (std::int64_t c = 0; c < channels; ++c) diagonal[c * channels + c] = 1;
  const auto last_row_only = on.output<float16>(rows * channels);
  const auto d_input = on.output<float16>(rows * channels);
  const auto d_weight = on.output<float>(channels * channels);
  const auto d_bias = on.output<float>(channels);
  last_row_only.tile(elements<float16>(std::vector<double>(channels)));
  last_row_only.write(elements<float16>(std::vector<double>(channels, 3)), (rows - 1) * channels);
  sparse_conv_backward_args<float16, float> args = {.in_rows = rows,
                                                    .out_rows = rows,
                                                    .in_channels = channels,
                                                    .out_channels = channels,
                                                    .taps = 1,
                                                    .input = last_row_only,
                                                    .weight = on.input(elements<float16>(diagonal)),
                                                    .d_output = last_row_only,
                                                    .neighbors = on.input(identity),
                                                    .d_input = d_input,
                                                    .d_weight = d_weight,
                                                    .d_bias = d_bias};
  for (const auto path : {sparse_conv_path::automatic, sparse_conv_path::mma}) {
    args.force_weight_path = path;
    on.run(args);
    CHECK((doubles(d_input.read((rows - 1) * channels, channels)) == std::vector<double>(channels, 3)));
    CHECK((d_weight.read() == std::vector<float>(channels * channels, 9)));
    CHECK((d_bias.read() == std::vector<float>(channels, 3)));
  }
}

}  // namespace kernels::support
