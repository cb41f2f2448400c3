// Grouped and depthwise convolution. The reference is anchored by the ordinary layer with zeros between the groups.
#include <kernels/sparse_conv/detail/grouped/tuning.hpp>
#include <sparse_conv/backward/gradients.hpp>

namespace kernels::support {
namespace {

/// Both passes of one layer, with results of about 1.
template <class T, class W = T>
struct grouped_layer {
  layer<T> forward;
  backward_problem<T, W> backward;

  grouped_layer(random_source& random, const row_pairs& map, int groups, int group_ins, int group_outs)
      : backward(random_backward<T, W>(random, map, groups * group_ins, groups * group_outs)) {
    forward = random_layer<T>(random, map.neighbors, map.in_rows, map.taps, group_ins, backward.out_channels);
    forward.in_channels = backward.in_channels;
    forward.input = backward.input;
    backward.weight.resize(forward.weight.size());
    forward.groups = backward.groups = groups;
  }
};

/// Where each weight of a grouped layer is among those of the ordinary one.
std::vector<std::size_t> diagonal_of(const layer<double>& grouped) {
  const int ins = grouped.in_channels / grouped.groups, outs = grouped.out_channels / grouped.groups;
  std::vector<std::size_t> places;
  for (int row = 0; row < grouped.out_channels * grouped.taps; ++row) {
    for (int c = 0; c < ins; ++c) places.push_back(row * grouped.in_channels + row / grouped.taps / outs * ins + c);
  }
  return places;
}

template <class T, class W>
void require_gpu_matches(const grouped_layer<T, W>& host) {
  CAPTURE(host.forward.groups, host.forward.in_channels, host.forward.out_channels, host.forward.taps,
          host.forward.out_rows(), host.forward.padding, host.forward.misalign);
  require_matches<T>(output_of<compiled_gpu>(host.forward), output_of<cpu_reference>(host.forward));
  const gradients found = gradients_of<compiled_gpu>(host.backward);
  require_same_gradients<T, W>(found, gradients_of<cpu_reference>(host.backward));
  REQUIRE((gradients_of<compiled_gpu>(host.backward).d_weight == found.d_weight));
}

template <class T, class W>
void check_random_groups(random_source& random, bool depthwise) {
  const row_pairs map = random_pairs(random, random.one_of({1, 40, 300, 900}));
  const auto width = [&] { return depthwise ? 1 : random.one_of({1, 2, 8}); };
  const int groups = depthwise ? random.one_of({2, 7, 8, 16, 20, 32, 40, 64, 96, 136}) : random.one_of({1, 2, 3, 8});
  const int group_ins = width();
  grouped_layer<T, W> host(random, map, groups, group_ins, width());
  if (random.chance(0.6)) add_epilogue(random, host.forward, static_cast<activation>(random.between(0, 4)));
  host.forward.padding = host.backward.padding = random.one_of({0, 0, 8, 3});
  host.forward.misalign = host.backward.misalign = random.one_of({0, 0, 0, 1});
  host.forward.plan = host.backward.plan = random.one_of({planning::none, planning::sorted});
  if (map.taps <= 27 && random.chance(0.4)) host.forward.plan = host.backward.plan = planning::with_halos;
  if (random.chance(0.4)) {
    host.backward.d_input = random.normal<T>(std::ssize(host.backward.input));
    host.backward.d_weight = random.normal<W>(std::ssize(host.backward.weight));
    host.backward.d_bias = random.normal<W>(host.backward.out_channels);
  }
  if (!map.symmetric && random.chance(0.4)) host.backward.out_count = random.between(0, map.out_rows());
  require_gpu_matches(host);
}

}  // namespace

TEMPLATE_TEST_CASE("a depthwise layer filters each channel alone", "[sparse_conv][grouped]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  const row_pairs map = {2, 3, {-1, 0, 1, 0, 1, -1}, true};
  const std::vector<float> input = {1, 2, 3, 4}, weight = {1, 10, 100, 2, 20, 200};
  const layer<float> filters = {.in_rows = 2,
                                .in_channels = 2,
                                .out_channels = 2,
                                .taps = 3,
                                .neighbors = map.neighbors,
                                .input = input,
                                .weight = weight,
                                .bias = {5, 6},
                                .groups = 2};
  CHECK(output_of<TestType>(filters) == std::vector<double>{315, 846, 36, 90});
  const gradients found = gradients_of<TestType>(backward_problem<float>{.map = map,
                                                                         .in_channels = 2,
                                                                         .out_channels = 2,
                                                                         .input = input,
                                                                         .weight = weight,
                                                                         .d_output = {1, 2, 3, 5},
                                                                         .groups = 2});
  CHECK(found.d_input == std::vector<double>{13, 50, 130, 500});
  CHECK(found.d_weight == std::vector<double>{3, 10, 3, 10, 24, 8});
  CHECK(found.d_bias == std::vector<double>{4, 7});
}

TEST_CASE("groups are the ordinary layer with zeros between them", "[sparse_conv][grouped]") {
  random_source random(1);
  for (int trial = 0; trial < 12; ++trial) {
    const grouped_layer<double> host(random, random_pairs(random, 30), 2 + trial % 3, 1 + trial % 2, 1 + trial / 6);
    const std::vector<std::size_t> diagonal = diagonal_of(host.forward);
    const auto spread = [&](auto problem) {
      std::vector<double> weight(problem.weight.size() * problem.groups);
      for (std::size_t i = 0; i < diagonal.size(); ++i) weight[diagonal[i]] = problem.weight[i];
      problem.weight = weight;
      problem.groups = 0;
      return problem;
    };
    require_matches<double>(output_of<cpu_reference>(host.forward), output_of<cpu_reference>(spread(host.forward)));
    gradients expected = gradients_of<cpu_reference>(spread(host.backward));
    for (std::size_t i = 0; i < diagonal.size(); ++i) expected.d_weight[i] = expected.d_weight[diagonal[i]];
    expected.d_weight.resize(diagonal.size());
    require_same_gradients<double>(gradients_of<cpu_reference>(host.backward), expected);
  }
}

TEMPLATE_TEST_CASE("random grouped layers match the reference", "[sparse_conv][grouped]", float16, bfloat16, float,
                   double) {
  require_gpu();
  random_source random(2);
  for (int trial = 0; trial < 12; ++trial) {
    check_random_groups<TestType, TestType>(random, trial % 3 != 0);
    check_random_groups<TestType, compute_t<TestType>>(random, trial % 3 != 0);
  }
}

TEST_CASE("a depthwise layer runs its own kernels, over many steps", "[sparse_conv][grouped][long]") {
  require_gpu();
  random_source random(3);
  const grouped_layer<float16> host(random, submanifold_pairs(shell(160)), 64, 1, 1);
  require_gpu_matches(host);
  loaded_layer<compiled_gpu, float16> forward(host.forward);
  forward.on.check_launches(grouped_conv_forward_args<float16>{.layer = forward.args, .groups = 64}, "depthwise_conv");
  loaded_backward<compiled_gpu, float16> backward(host.backward);
  for (const char* kernel : {"depthwise_conv", "depthwise_weight_grad"})
    backward.on.check_launches(grouped_conv_backward_args<float16>{.layer = backward.args, .groups = 64}, kernel);
}

TEMPLATE_TEST_CASE("a depthwise layer reads halos", "[sparse_conv][grouped][halos][long]", float16, bfloat16) {
  require_gpu();
  if (!this_gpu().has_mma) skip("no halos: older than sm_80");
  random_source random(8);
  for (const auto& [side, channels] : {std::pair{6, 8}, {30, 16}, {24, 40}, {24, 56}, {12, 1056}, {130, 96}}) {
    const coordinates coords = shell(side);
    grouped_layer<TestType> host(random, submanifold_pairs(coords), channels, 1, 1);
    host.forward.plan = host.backward.plan = planning::with_halos;
    if (side != 30) host.forward.coords = coords;  // made-up ones give halos of several parts
    host.forward.padding = host.backward.padding = channels == 40 ? 8 : 0;
    if (channels != 16) add_epilogue(random, host.forward, static_cast<activation>(random.between(0, 4)));
    require_gpu_matches(host);
    loaded_layer<compiled_gpu, TestType> forward(host.forward);
    forward.on.check_launches(grouped_conv_forward_args<TestType>{.layer = forward.args, .groups = channels},
                              "depthwise_halo");
    loaded_backward<compiled_gpu, TestType> backward(host.backward);
    backward.on.check_launches(grouped_conv_backward_args<TestType>{.layer = backward.args, .groups = channels},
                               "depthwise_halo");
  }
}

TEMPLATE_TEST_CASE("depthwise layers take more taps than a warp has lanes", "[sparse_conv][grouped]", bfloat16, float) {
  require_gpu();
  random_source random(7);
  require_gpu_matches(grouped_layer<TestType>(random, submanifold_pairs(shell(8), 5), 72, 1, 1));
}

TEST_CASE("a depthwise d_input takes a map that names an input twice", "[sparse_conv][grouped]") {
  require_gpu();
  random_source random(4);
  row_pairs map = {20, 3, std::vector<std::int32_t>(3 * 50)};
  for (std::int32_t& entry : map.neighbors) entry = random.between(-1, 19);
  grouped_layer<float> host(random, map, 12, 1, 1);
  host.backward.plan = planning::none;
  const auto run = [&]<class Executor>(Executor) {
    loaded_backward<Executor, float> loaded(host.backward);
    loaded.args.repeated_inputs = true;
    return loaded.run();
  };
  require_same_gradients<float>(run(compiled_gpu{}), run(cpu_reference{}));
}

TEST_CASE("wide groups with enough work are split into bundles", "[sparse_conv][grouped][long]") {
  const auto bundles = [](int rows, int channels, int groups, bool has_plans) {
    const grouped_conv_forward_args<float> args = {
        .layer = {.out_rows = rows, .in_channels = channels, .out_channels = channels, .taps = 27}, .groups = groups};
    return detail::sparse_conv::best_bundling(args, has_plans).bundles;
  };
  CHECK(bundles(100'000, 512, 32, true) == 4);
  CHECK(bundles(100'000, 512, 2, true) == 2);
  CHECK(bundles(100'000, 512, 32, false) == 1);
  CHECK(bundles(100'000, 128, 4, true) == 1);
  CHECK(bundles(2000, 512, 32, true) == 2);

  require_gpu();
  random_source random(5);
  const row_pairs map = submanifold_pairs(shell(42));
  for (const int groups : {2, 16}) {
    REQUIRE(bundles(map.out_rows(), 256, groups, true) == 2);
    grouped_layer<bfloat16, float> host(random, map, groups, 256 / groups, 256 / groups);
    add_epilogue(random, host.forward, activation::relu);
    require_gpu_matches(host);
  }
}

TEMPLATE_TEST_CASE("grouped calls name a bad argument and write nothing", "[sparse_conv][grouped]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  random_source random(6);
  const grouped_layer<float> host(random, submanifold_pairs(shell(4)), 6, 1, 1);
  loaded_layer<TestType, float> forward(host.forward);
  loaded_backward<TestType, float> backward(host.backward);
  const auto check = [](const auto& refuses) {
    refuses("groups", [](auto& args) { args.groups = integer(); });
    refuses("groups", [](auto& args) { args.groups = 0; });
    refuses("groups", [](auto& args) { args.groups = 4; });
    refuses("neighbors", [](auto& args) { args.layer.neighbors = nullptr; });
    refuses("weight", [](auto& args) { args.layer.weight = nullptr; });
  };
  check(forward.on.refusals_of(grouped_conv_forward_args<float>{.layer = forward.args, .groups = 6}));
  check(backward.on.refusals_of(grouped_conv_backward_args<float>{.layer = backward.args, .groups = 6}));
}

}  // namespace kernels::support
