#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>
#include <tuple>
#include <utility>

#include <recurrent_state/causal_conv/conv.hpp>

namespace kernels::support {
namespace {

/// Turns some of the options that the layer has no say in: the layout, float parameters, and documents or no state.
template <class T, class State>
void vary_storage(random_source& random, conv<T, State>& host) {
  if (random.chance(0.3)) host.layout = token_layout::tokens_last;
  host.channels_outermost = random.chance(0.3);
  if (random.chance(0.25)) host.float_weight = random.normal<float>(std::ssize(std::exchange(host.weight, {})), 0.5);
  if (random.chance(0.25)) host.float_bias = random.normal<float>(std::ssize(std::exchange(host.bias, {})));
  if (random.chance(0.6)) return;
  host.state.clear();
  host.d_state.clear();
  if (random.chance(0.6)) return;
  host.documents.resize(host.x.size() / detail::recurrent_state::channel_count(host.shape));
  int document = 0;
  for (std::int32_t& id : host.documents) id = document = random.chance(0.3) ? random.between(-1, 2) : document;
}

/// Uniform or ragged, with any layout of states. With `serving`, a pool with slots, padding and drafts too.
template <class T, class State>
conv<T, State> random_conv(random_source& random, bool serving) {
  const int granule = random.one_of({1, 2, 4, 4, 4});
  const int history = random.one_of({3, 3, 3, random.between(0, 2), random.between(4, 7), random.between(0, 20)});
  const int most_channels = random.one_of({8, 8, 250});
  const auto dim = [&](int least) { return granule * random.between(least, most_channels / granule); };
  const auto length = [&] { return random.one_of({1, 1, random.between(0, 9), random.between(0, 70), 32}); };
  recurrent_state_shape shape = {random.between(1, 9), length(), history, dim(1), dim(0), dim(0)};
  std::vector<std::int32_t> offsets(random.chance(0.4) ? shape.sequences + 1 : 0);
  for (std::size_t s = 1; s < offsets.size(); ++s) shape.tokens = offsets[s] = offsets[s - 1] + length();
  conv_state_format format = {.layout = static_cast<conv_state_layout>(random.between(0, 1)),
                              .slots = shape.sequences * (serving ? 2 : 1),
                              .length = shape.history + (serving ? random.one_of({0, 0, 1, 1, 3}) : 0),
                              .order = static_cast<conv_state_order>(serving ? random.one_of({0, 0, 1, 1, 2}) : 0)};
  format.pitch =
      format.length * detail::recurrent_state::channel_count(shape) + (serving ? random.one_of({0, 0, 4, 1}) : 0);

  auto host = conv<T, State>::random(
      random, shape, shape.tokens * (offsets.empty() ? std::int64_t{shape.sequences} : 1), format.slots * format.pitch);
  host.offsets = offsets;
  host.format = format;
  host.silu = random.chance(0.7);
  host.padding = granule * random.between(0, 1);
  host.misalign = random.one_of({0, 0, 0, 0, 1});
  if (random.chance(0.2)) host.bias.clear();
  if (random.chance(0.2)) host.d_state.clear();
  vary_storage(random, host);
  const auto per_sequence = [&](auto& array, bool present, auto value_of) {
    for (int s = 0; present && s < shape.sequences; ++s) array.push_back(value_of(s));
  };
  const auto slot = [&](int valid) {
    return random.chance(0.8) ? valid : random.one_of({-1, static_cast<int>(format.slots), INT32_MIN});
  };
  const bool has_drafts = serving && format.order == conv_state_order::history_then_drafts;
  per_sequence(host.has_state, random.chance(0.5), [&](int) { return random.chance(0.6); });
  per_sequence(host.slots, serving && random.chance(0.7),
               [&](int s) { return slot(static_cast<int>(shape.sequences) - 1 - s); });
  per_sequence(host.write_slots, serving && random.chance(0.4),
               [&](int s) { return slot(static_cast<int>(shape.sequences) + s); });
  per_sequence(host.drafts, has_drafts && random.chance(0.4), [&](int) { return random.between(-1, 4); });
  per_sequence(host.accepted, has_drafts && random.chance(0.4), [&](int) { return random.between(-1, 4); });
  per_sequence(host.positions, format.order == conv_state_order::circular,
               [&](int) { return random.one_of({random.between(-9, 40), INT32_MAX}); });
  return host;
}

template <class T>
constexpr double sum_error = sizeof(T) == 8 ? 1e-13 : 1e-5;

template <class T, class State>
void require_forward_matches(conv<T, State> host) {
  auto expected = host;
  require_close(forward<compiled_gpu>(host), forward<cpu_reference>(expected), epsilon<T>, sum_error<T>);
  REQUIRE(same_bits(host.state, expected.state));
}

template <class T, class State>
void require_backward_matches(const conv<T, State>& host) {
  const auto actual = backward<compiled_gpu>(host);
  const auto expected = backward<cpu_reference>(host);
  const double tokens = static_cast<double>(host.x.size()) / static_cast<double>(actual[2].size());
  for (std::size_t i = 0; i < 4; ++i) {
    CAPTURE(i);
    require_close(actual.at(i), expected.at(i), epsilon<T>,
                  sum_error<T> * (i == 1 || i == 2 ? std::sqrt(tokens + 1) : 1));
  }
  REQUIRE((backward<compiled_gpu>(host) == actual));
}

template <class T, class State = T>
void check_random_convolutions(int trials) {
  random_source random(sizeof(T) + sizeof(State));
  for (int trial = 0; trial < trials; ++trial) {
    CAPTURE(trial, sizeof(T), sizeof(State));
    require_forward_matches(random_conv<T, State>(random, true));
    if (trial % 2 == 0) require_backward_matches(random_conv<T, State>(random, false));
  }
}

}  // namespace

TEST_CASE("random convolutions match the reference, and their gradients repeat", "[recurrent_state]") {
  require_gpu();
  check_random_convolutions<float>(200);
  check_random_convolutions<double>(40);
  check_random_convolutions<float16, float>(60);
  check_random_convolutions<bfloat16>(200);
}

TEST_CASE("every width decodes as the reference does, in either order and layout", "[recurrent_state]") {
  require_gpu();
  random_source random(5);
  for (int form = 0; form < 9 * 4; ++form) {
    const int history = form / 4, spare = form % 2;
    auto host = conv<bfloat16>::random(random, {5, 1, history, 8, 4}, 5, 5 * 12 * (history + spare));
    host.format = conv_state_format{.layout = static_cast<conv_state_layout>(form / 2 % 2),
                                    .length = history + spare,
                                    .order = conv_state_order::newest_last};
    CAPTURE(form);
    require_forward_matches(host);
  }
}

TEST_CASE("a large ragged batch of mostly single tokens matches the reference", "[recurrent_state][long]") {
  require_gpu();
  random_source random(6);
  std::vector<std::int32_t> offsets = {0};
  for (int s = 0; s < 600; ++s)
    offsets.push_back(offsets.back() + (s % 200 == 7 ? 21 : s % 50 == 3 ? 2 : s % 5 == 0 ? 0 : 1));
  auto host = conv<bfloat16>::random(random, {600, offsets.back(), 3, 4096}, offsets.back(), 600 * 3 * 4096);
  host.offsets = offsets;
  for (int s = 0; s < 600; ++s) host.slots.push_back(s % 11 == 0 ? -1 : 599 - s);
  host.format.slots = 600;
  require_forward_matches(host);
}

TEST_CASE("filters wider than a tile, and long lines of tokens, match the reference", "[recurrent_state][long]") {
  require_gpu();
  random_source random(7);
  for (const auto& [tokens, history] : {std::pair{3000, 1500}, {100, 2500}, {5000, 70}, {4099, 3}, {4096, 6}}) {
    auto host = conv<float>::random(random, {2, tokens, history, 3}, 2 * tokens, 6 * history);
    host.weight = random.normal<float>(std::ssize(host.weight), 1 / std::sqrt(history + 1.0));
    CAPTURE(tokens, history);
    require_forward_matches(host);
    require_backward_matches(host);
    host.layout = token_layout::tokens_last;
    require_forward_matches(host);
    host.state.clear();
    host.d_state.clear();
    require_backward_matches(host);
  }
}

TEST_CASE("many sequences and long ones match the reference", "[recurrent_state][long]") {
  require_gpu();
  random_source random(1);
  for (const auto& [sequences, tokens] : {std::pair{65'537, 1}, {65'537, 5}, {2, 40'001}}) {
    auto host = conv<float>::random(random, {sequences, tokens, 3, 4}, std::int64_t{sequences} * tokens,
                                    std::int64_t{sequences} * 12);
    require_backward_matches(host);
    require_forward_matches(host);
    host.format.layout = conv_state_layout::history_first;
    require_forward_matches(host);
  }
}

TEMPLATE_TEST_CASE("one prefill, chunks and single tokens give the same bits", "[recurrent_state]", cpu_reference,
                   compiled_gpu) {
  random_source random(2);
  const auto check = [](const auto& whole) {
    auto at_once = whole;
    const std::vector<double> expected = forward<TestType>(at_once);
    for (const int chunk : {1, 2, 20}) {
      auto host = whole;
      host.shape.tokens = chunk;
      std::vector<double> joined;
      for (auto next = whole.x.begin(); next != whole.x.end(); next += chunk * 64) {
        host.x.assign(next, next + chunk * 64);
        host.misalign = static_cast<int>(joined.size() / 64 % 3 / 2);  // some calls take single channels
        host.layout = static_cast<token_layout>(joined.size() / 64 % 5 / 4);
        for (const double value : forward<TestType>(host)) joined.push_back(value);
      }
      CHECK((joined == expected && same_bits(host.state, at_once.state)));
    }
  };
  check(conv<float>::random(random, {1, 40, 3, 64}, 40, 192));
  check(conv<bfloat16>::random(random, {1, 40, 3, 16, 16, 32}, 40, 192));
}

TEMPLATE_TEST_CASE("the fused call is the state update followed by a plain convolution", "[recurrent_state]",
                   cpu_reference, compiled_gpu) {
  harness<TestType> on;
  random_source random(3);
  auto host = conv<float>::random(random, {2, 30, 3, 8}, 60, 48);
  host.silu = false;
  const auto state = on.input(host.state);
  const auto conv_x = on.template output<float>(16 * 33);
  on.run(recurrent_state_forward_args<float>{
      .shape = host.shape, .state_in = state, .q = on.input(host.x), .conv_x = conv_x, .state_out = state});
  const auto windows = doubles(conv_x.read());
  std::vector<double> expected(480);
  for (int i = 0; i < 480; ++i) {
    const auto window = windows.begin() + (i / 240 * 8 + i % 8) * 33 + i / 8 % 30;
    expected[i] = std::inner_product(window, window + 4, host.weight.begin() + i % 8 * 4, double{host.bias[i % 8]});
  }
  require_close(forward<TestType>(host), expected, 0, 2e-6);
  CHECK(host.state == state.read());
}

TEST_CASE("token offsets past 2^31 give the packed run's results", "[recurrent_state][large]") {
  require_gpu(10);
  constexpr std::int64_t tokens = 58'300;
  constexpr std::int64_t pitch = 36'864;
  harness<compiled_gpu> on;
  random_source random(4);
  auto host = conv<bfloat16>::random(random, {1, tokens, 3, 8}, tokens, 24);
  const auto wide = on.output<bfloat16>(tokens * pitch);
  const auto windows = on.output<bfloat16>(8 * (tokens + 3));
  const auto again = on.output<bfloat16>(8 * (tokens + 3));
  const auto state = on.input(host.state);
  const auto spare = on.output<bfloat16>(24);
  // The update and its backward pass move tokens between packed and wide rows.
  const auto gather = [&](const bfloat16* from, std::int64_t stride, bfloat16* to) {
    on.run(recurrent_state_forward_args<bfloat16>{
        .shape = host.shape, .state_in = state, .q = from, .conv_x = to, .state_out = spare, .strides = {stride}});
  };
  gather(on.input(host.x), 8, windows);
  on.run(recurrent_state_backward_args<bfloat16>{
      .shape = host.shape, .d_conv_x = windows, .d_state_in = spare, .d_q = wide, .strides = {pitch}});
  CHECK(same_bits(wide.read((tokens - 1) * pitch, 8), {host.x.end() - 8, host.x.end()}));
  gather(wide, pitch, again);
  CHECK(same_bits(again.read(), windows.read()));

  on.run(causal_conv_forward_args<bfloat16>{.shape = host.shape,
                                            .q = wide,
                                            .weight = on.input(host.weight),
                                            .bias = on.input(host.bias),
                                            .silu = true,
                                            .out_q = wide.data() + 8,
                                            .strides = {pitch},
                                            .out_strides = {pitch},
                                            .state_in = state});
  gather(wide.data() + 8, pitch, again);
  gather(on.input(elements<bfloat16>(forward<compiled_gpu>(host))), 8, windows);
  CHECK(same_bits(again.read(), windows.read()));
}

TEST_CASE("each width, alignment and layout takes its own kernel", "[recurrent_state]") {
  harness<compiled_gpu> on;
  const auto fresh = [&](std::int64_t size) { return on.output<float>(size + 1).data(); };
  const auto layer = [&](int sequences, int tokens, int history, int channels) {
    float* state = fresh(sequences * channels * (history + 1));
    return causal_conv_forward_args<float>{.shape = {sequences, tokens, history, channels},
                                           .q = fresh(sequences * tokens * channels),
                                           .weight = fresh(channels * (history + 1)),
                                           .out_q = fresh(sequences * tokens * channels),
                                           .state_in = state,
                                           .state_out = state};
  };
  constexpr auto last = token_layout::tokens_last, usual = token_layout::channels_last;
  for (const auto& [history, channels, layout, ahead, back] :
       {std::tuple{3, 512, usual, "causal_forward_kernel<4, 4, false", "causal_backward_kernel<4, 4, false"},
        {0, 512, usual, "causal_forward_kernel<4, 4, false", "causal_backward_kernel<4, 4, false"},
        {3, 8, usual, "causal_forward_kernel<4, 4, true", "causal_backward_kernel<4, 4, true"},
        {3, 6, usual, "causal_forward_kernel<4, 2,", "causal_backward_kernel<4, 2,"},
        {3, 7, usual, "causal_forward_kernel<4, 1,", "causal_backward_kernel<4, 1,"},
        {4, 8, usual, "causal_forward_kernel<8, 4,", "causal_backward_kernel<8, 2,"},
        {7, 7, usual, "causal_forward_kernel<8, 1,", "causal_backward_kernel<8, 1,"},
        {3, 7, last, "tokens_last_forward_kernel<4,", "tokens_last_backward_kernel<4,"},
        {7, 7, last, "tokens_last_forward_kernel<8,", "tokens_last_backward_kernel<8,"},
        {8, 8, usual, "any_width_forward_kernel<", "any_width_backward_kernel<"}}) {
    auto prefill = layer(2, 9, history, channels);
    prefill.layout = layout;
    on.check_launches(prefill, ahead);
    on.check_launches(causal_conv_backward_args<float>{.shape = prefill.shape,
                                                       .q = prefill.q,
                                                       .weight = prefill.weight,
                                                       .d_out_q = prefill.q,
                                                       .d_q = prefill.out_q,
                                                       .layout = layout},
                      back);
  }
  for (int history = 1; history < 8; ++history)
    on.check_launches(layer(2, 1, history, 8), "causal_decode_kernel<" + std::to_string(history));

  // The decode kernel's arguments are the state's entries, the sequences per thread, and whether states are
  // history-first.
  const auto check_decode = [&](const char* expected, auto change) {
    auto args = layer(2, 1, 3, 8);
    change(args);
    on.check_launches(args, expected);
  };
  const auto indices = on.input(std::vector<std::int32_t>{0, 1, 1});
  check_decode("causal_decode_kernel<3, 1, false,", [](auto&) {});
  check_decode("causal_decode_kernel<3, 1, true,",
               [](auto& args) { args.state.layout = conv_state_layout::history_first; });
  check_decode("causal_decode_kernel<3, 1, false,", [&](auto& args) { args.state.slots = 2, args.slots = indices; });
  check_decode("causal_decode_kernel<3, 4, false,", [&](auto& args) { args = layer(8192, 1, 3, 512); });
  check_decode("causal_decode_kernel<3, 4, false, true,", [&](auto& args) { args.offsets = indices; });
  check_decode("causal_decode_kernel<4, 1, false,",
               [](auto& args) { args.state.length = 4, args.state.order = conv_state_order::newest_last; });
  check_decode("causal_forward_kernel<4,",
               [&](auto& args) { args.offsets = indices, args.shape.sequences = 1, args.shape.tokens = 2; });
  check_decode("causal_forward_kernel<4,", [](auto& args) { args.state.length = 4; });
  check_decode("causal_forward_kernel<4, 1,", [](auto& args) { ++args.q; });
}

}  // namespace kernels::support
