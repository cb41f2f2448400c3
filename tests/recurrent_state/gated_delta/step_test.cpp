#include <cmath>
#include <string>
#include <tuple>

#include <kernels/recurrent_state/detail/gated_delta/tuning.hpp>
#include <recurrent_state/gated_delta/step.hpp>
#include <support/known_devices.hpp>

namespace kernels::support {
namespace {

template <class T, class State>
delta_layer<T, State> random_delta(random_source& random) {
  const auto size = [&] {
    return random.one_of({64, 128, 128, 256, 8 * random.between(1, 32), random.between(1, 256)});
  };
  const auto length = [&] { return random.one_of({1, 1, 1, random.between(0, 10)}); };
  const int key_heads = random.between(1, 2);
  delta_layer<T, State> host = {.shape = {.sequences = random.between(1, 3),
                                          .tokens = length(),
                                          .key_heads = key_heads,
                                          .value_heads = key_heads * random.one_of({1, 2, 2, 3, 4}),
                                          .key_size = size(),
                                          .value_size = size()},
                                .decay = static_cast<delta_decay>(random.between(0, 1)),
                                .history = random.one_of({3, 3, 0, 1, 6}),
                                .has_norm = random.chance(0.7),
                                .gate = static_cast<delta_gate>(random.between(0, 1)),
                                .misalign = random.one_of({0, 0, 0, 0, 0, 1})};
  const auto sequences = static_cast<int>(host.shape.sequences);
  host.conv_format = conv_state_format{.layout = static_cast<conv_state_layout>(random.between(0, 1)),
                                       .length = host.history + random.between(0, 1),
                                       .order = static_cast<conv_state_order>(random.between(0, 1))};
  host.format.layout = static_cast<delta_state_layout>(random.between(0, 1));
  if (random.chance(0.3)) host.format.pitch = host.values() * host.shape.key_size + 8;
  if (random.chance(0.4)) {
    host.offsets = {random.between(0, 1)};
    for (int s = 0; s < sequences; ++s) host.offsets.push_back(host.offsets.back() + length());
    host.shape.tokens = host.offsets.back() + random.between(0, 1);
  }
  host.randomise(random, sequences + 1);
  if (random.chance(0.3)) host.conv_bias.clear();
  if (random.chance(0.2)) host.drop_convolution();
  if (random.chance(0.2)) host.dt_bias = host.norm_weight = {};
  for (int s = random.chance(0.5) ? 0 : sequences; s < sequences; ++s)
    host.slots.push_back(random.chance(0.8) ? sequences - s : random.one_of({-1, sequences + 1}));
  for (int s = random.chance(0.4) ? 0 : sequences; s < sequences; ++s)
    host.has_state.push_back(random.chance(0.5) ? 1 : 0);
  return host;
}

/// A 16-bit state is rounded every few tokens on the GPU, and once by the reference.
template <class T, class State>
void require_step_matches(delta_layer<T, State> host) {
  const double error = sizeof(State) == 2 && host.shape.tokens > 4 ? 8 * epsilon<State>
                       : sizeof(State) == 8                        ? 1e-10
                                                                   : 1e-4;
  CAPTURE(host.shape.tokens, host.shape.value_heads, host.shape.key_size, host.shape.value_size, host.history);
  auto expected = host;
  require_close(step<compiled_gpu>(host), step<cpu_reference>(expected), epsilon<T> + error, error);
  require_close(doubles(host.state), doubles(expected.state), epsilon<State>, error / 4);
  REQUIRE(same_bits(host.conv_state, expected.conv_state));
}

template <class T, class State = compute_t<T>>
void check_random_steps(int trials) {
  random_source random(3 * sizeof(T) + sizeof(State));
  for (int trial = 0; trial < trials; ++trial) {
    CAPTURE(trial, sizeof(T), sizeof(State));
    require_step_matches(random_delta<T, State>(random));
  }
}

template <class T>
delta_layer<T> usual_delta(random_source& random, int sequences, int tokens, int key_heads, int group, int size) {
  delta_layer<T> host = {.shape = {.sequences = sequences,
                                   .tokens = tokens,
                                   .key_heads = key_heads,
                                   .value_heads = key_heads * group,
                                   .key_size = size,
                                   .value_size = size}};
  host.randomise(random, sequences);
  return host;
}

}  // namespace

TEST_CASE("random delta steps match the reference", "[recurrent_state][delta]") {
  require_gpu();
  check_random_steps<float>(30);
  check_random_steps<bfloat16>(15);
  check_random_steps<float16, float16>(25);
  check_random_steps<double>(10);
}

TEST_CASE("the usual step matches the reference, with each form of its states", "[recurrent_state][delta]") {
  require_gpu();
  random_source random(5);
  const auto check = [&]<class T, class State>(int form, int tokens) {
    delta_layer<T, State> host = {.shape = {.sequences = 3,
                                            .tokens = tokens,
                                            .key_heads = 1,
                                            .value_heads = random.one_of({1, 2, 9}),
                                            .key_size = 128,
                                            .value_size = 128},
                                  .decay = static_cast<delta_decay>(random.between(0, 1)),
                                  .has_norm = random.chance(0.7),
                                  .slots = {2, -1, 0},
                                  .has_state = {1, 1, 0}};
    host.conv_format = conv_state_format{.layout = static_cast<conv_state_layout>(form % 2),
                                         .length = 3 + form / 2 % 2,
                                         .order = static_cast<conv_state_order>(form / 4)};
    host.format.layout = static_cast<delta_state_layout>(random.between(0, 1));
    host.randomise(random, 3);
    CAPTURE(form);
    require_step_matches(host);
  };
  for (int form = 0; form < 8; ++form) {
    check.operator()<float, float>(form, 1);
    check.operator()<bfloat16, bfloat16>(form, 1);
    check.operator()<bfloat16, float>(form, random.one_of({0, 2, 3, 6}));
  }
}

TEST_CASE("many sequences, and many value heads to a key head, match the reference", "[recurrent_state][delta][long]") {
  require_gpu();
  random_source random(1);
  for (const auto& [sequences, tokens, group] : {std::tuple{200, 1, 2}, {70, 6, 1}, {2, 5, 11}, {1, 9, 16}})
    require_step_matches(usual_delta<float>(random, sequences, tokens, 2, group, 64));
  require_step_matches(usual_delta<bfloat16>(random, 70, 1, 2, 2, 128));
}

// With q = (3, 4), k = (0, 2), a decay of exp(-softplus(0)) = 1/2 and beta = sigmoid(0) = 1/2, the rows (2, 4) and
// (6, -8) decay to (1, 2) and (3, -4). They recall 2 and -4, so v = (4, 2) adds 1 and 3 to their second keys.
TEMPLATE_TEST_CASE("one token gives the values worked out by hand", "[recurrent_state][delta]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  const delta_layer<float> start = {
      .shape = {.sequences = 1, .key_heads = 1, .value_heads = 1, .key_size = 2, .value_size = 2},
      .tokens = {3, 4, 0, 2, 4, 2, 0, 0, 0, 0},
      .a_log = {0},
      .state = {2, 4, 6, -8},
      .has_norm = false};
  auto host = start;
  require_close(step<TestType>(host), {3 / std::sqrt(2), 1 / std::sqrt(2)}, 0, 2e-6);
  require_close(doubles(host.state), {1, 3, 3, -1}, 0, 2e-6);

  // The outputs' mean square is 5/2, and the gate is sigmoid(0).
  host = start;
  host.state = {2, 6, 4, -8};
  host.format.layout = delta_state_layout::keys_first;
  host.has_norm = true;
  host.gate = delta_gate::sigmoid;
  host.norm_weight = {2, 4};
  require_close(step<TestType>(host), {3 / std::sqrt(5), 2 / std::sqrt(5)}, 0, 2e-6);
  require_close(doubles(host.state), {1, 3, 3, -1}, 0, 2e-6);

  // A second key channel that forgets everything.
  host = start;
  host.decay = delta_decay::per_channel;
  host.tokens = {3, 4, 0, 2, 4, 2, 0, 0, 0, 1000, 0};
  step<TestType>(host);
  require_close(doubles(host.state), {1, 2, 3, 1}, 0, 2e-6);
}

TEMPLATE_TEST_CASE("several tokens, in any batch, have the bits of single steps", "[recurrent_state][delta]",
                   cpu_reference, compiled_gpu) {
  random_source random(2);
  for (const auto layout : {delta_state_layout::values_first, delta_state_layout::keys_first}) {
    auto alone = usual_delta<bfloat16>(random, 1, 11, 2, 2, 128);
    alone.format.layout = layout;
    // Beside padding that fills the device, the head is not cut into parts.
    auto batched = alone;
    batched.shape.sequences = 2000;
    batched.offsets.assign(2001, 11);
    batched.slots.assign(2000, -1);
    batched.offsets[0] = batched.slots[0] = 0;
    const std::vector<double> expected = step<TestType>(batched);
    std::vector<double> joined;
    alone.shape.tokens = 1;
    for (auto next = batched.tokens.begin(); next != batched.tokens.end(); next += alone.row()) {
      alone.tokens.assign(next, next + alone.row());
      for (const double value : step<TestType>(alone)) joined.push_back(value);
    }
    CHECK((joined == expected && same_bits(alone.state, batched.state) &&
           same_bits(alone.conv_state, batched.conv_state)));
  }
}

TEMPLATE_TEST_CASE("drafts leave the bits of having run only the accepted ones", "[recurrent_state][delta]",
                   cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  random_source random(6);
  for (int trial = 0; trial < (is_gpu<TestType> ? 24 : 6); ++trial) {
    auto drafting = random_delta<float, float>(random);
    if (trial % 3 == 0) drafting = usual_delta<float>(random, 1, 1, 1, 2, 128);
    drafting.conv_format.layout = static_cast<conv_state_layout>(trial % 2);
    const bool convolves = !drafting.conv_weight.empty();
    const int most = random.one_of({1, 3, 3, 9});
    drafting.shape.sequences = 1;
    drafting.offsets = {};
    drafting.slots = {1};
    drafting.has_state = {};
    drafting.allow_drafts(most, 2);
    drafting.randomise(random, 2);
    if (!convolves) drafting.drop_convolution();
    auto plain = drafting;
    drafting.accepted = {0};
    for (int call = 0; call < 4; ++call) {
      const int certain = random.one_of({1, 1, random.between(0, 6)}), drafts = call == 3 ? 0 : random.between(0, most);
      const int accepted = random.between(0, drafts);
      CAPTURE(trial, call, certain, drafts, accepted, drafting.accepted);
      drafting.shape.tokens = certain + drafts;
      drafting.tokens = plain.tokens = random.normal<float>((certain + drafts) * plain.row());
      drafting.drafts = {drafts};
      auto all = plain;
      all.shape.tokens = certain + drafts;
      require_close(step<TestType>(drafting), step<TestType>(all), 0, 0);
      plain.shape.tokens = certain + accepted;
      plain.tokens.resize((certain + accepted) * plain.row());
      step<TestType>(plain);
      drafting.accepted = {accepted};
    }
    require_close(doubles(drafting.state), doubles(plain.state), 0, 0);
  }
}

TEST_CASE("a batch with drafts matches the reference", "[recurrent_state][delta]") {
  require_gpu();
  random_source random(7);
  auto host = usual_delta<bfloat16>(random, 5, 4, 2, 2, 128);
  host.allow_drafts(3, 5);
  host.randomise(random, 5);
  host.drafts = {3, 3, 1, 0, 99};
  step<cpu_reference>(host);
  host.accepted = {3, 1, -1, 0, 99};
  host.has_state = {1, 0, 1, 1, 1};
  require_step_matches(host);
}

TEMPLATE_TEST_CASE("two delta sequences with one slot get NaN", "[recurrent_state][delta]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  random_source random(1);
  auto host = usual_delta<float>(random, 3, 2, 1, 2, 8);
  host.slots = {0, 2, 0};
  const auto thirds_with_nan = [](const std::vector<double>& all) {
    std::vector<int> shares(3);
    for (std::size_t i = 0; i < all.size(); ++i) shares[3 * i / all.size()] += std::isnan(all[i]) ? 3 : 0;
    for (int& share : shares) share = share == 0 ? 0 : share == std::ssize(all) ? 1 : -1;
    return shares;
  };
  CHECK(thirds_with_nan(step<TestType>(host)) == std::vector{1, 0, 1});
  CHECK(thirds_with_nan(doubles(host.state)) == std::vector{1, 0, 0});
  CHECK(thirds_with_nan(doubles(host.conv_state)) == std::vector{1, 0, 0});
}

TEST_CASE("a delta step's cluster is no larger than the device can place", "[recurrent_state][delta]") {
  const auto blocks = [](int group, int fitting) {
    const gated_delta_shape shape = {
        .sequences = 1, .key_heads = 1, .value_heads = group, .key_size = 128, .value_size = 128};
    return detail::recurrent_state::delta_partition(shape, 8, h100, fitting).blocks();
  };
  CHECK(blocks(2, 16) == 8);
  CHECK(blocks(2, 7) == 4);
  CHECK(blocks(8, 3) == 2);
  for (int fitting = 1; fitting <= 8; ++fitting) {
    for (int group = 1; group <= 16; ++group) CHECK(blocks(group, fitting) <= fitting);
  }
}

TEMPLATE_TEST_CASE("the delta step names a bad argument and writes nothing", "[recurrent_state][delta]", cpu_reference,
                   compiled_gpu) {
  harness<TestType> on;
  random_source random(3);
  const auto host = usual_delta<float>(random, 2, 1, 2, 2, 8);
  auto good = host.describe(on);
  good.state = on.input(host.state);
  good.conv.state = on.input(host.conv_state);
  good.out = on.template output<float>(2 * host.values());
  const auto refuses = on.refusals_of(good);
  refuses("shape.value_heads", [](auto& args) { args.shape.value_heads = 3; });
  refuses("shape.key_size", [](auto& args) { args.shape.key_size = 257; });
  refuses("shape.value_size", [](auto& args) { args.shape.value_size = 0; });
  refuses("state_format.slots", [](auto& args) { args.state_format.slots = 1; });
  refuses("state_format.pitch", [](auto& args) { args.state_format.pitch = 255; });
  refuses("a_log", [](auto& args) { args.a_log = {}; });
  refuses("a_stride", [](auto& args) { args.a_stride = 3; });
  refuses("conv.weight", [](auto& args) { args.conv.weight = {}; });
  refuses("conv.history", [](auto& args) { args.conv.history = {}; });
  refuses("conv.state", [](auto& args) { args.conv.state = nullptr; });
  refuses("conv.format.length", [](auto& args) { args.conv.format.length = 2; });
  refuses("conv.format.slots", [](auto& args) { args.conv.format.slots = 3; });
  refuses("norm.z", [](auto& args) { args.norm.z = nullptr; });
  refuses("norm.eps", [](auto& args) { args.norm.eps = -1; });
  refuses("out", [](auto& args) { args.out = args.state; });
  auto drafting = good;
  drafting.draft_tokens = on.input(std::vector{1, 1});
  on.refuses(drafting, "drafts.most");
  drafting.drafts.most = 1;
  on.refuses(drafting, "drafts.records");
  drafting.drafts.records = on.template output<float>(2 * delta_draft_elements(good.shape));
  on.refuses(drafting, "conv.format.length");
  good.conv.format.order = conv_state_order::circular;
  on.refuses(good, "conv.format.order", errc::unsupported);
}

TEST_CASE("a delta step's kernel follows its head size, layout and alignment", "[recurrent_state][delta]") {
  harness<compiled_gpu> on;
  random_source random(4);
  for (const auto& [size, layout, unit] : {std::tuple{128, 0, "128, false, true>, (step_form)2"},
                                           {64, 1, "128, true, true>, (step_form)0"},
                                           {132, 0, "256, false, true"},
                                           {65, 1, "256, true, false"}}) {
    auto host = usual_delta<float>(random, 1, 1, 1, 1, size);
    host.format.layout = static_cast<delta_state_layout>(layout);
    auto args = host.describe(on);
    args.state = on.input(host.state);
    args.conv.state = on.input(host.conv_state);
    args.out = on.output<float>(size);
    on.check_launches(args, std::string("gated_delta_kernel<float, float, state_unit<float, float, ") + unit);
  }
}

}  // namespace kernels::support
