// Results of the causal convolution that were worked out apart from the library.
#include <cmath>

#include <recurrent_state/causal_conv/conv.hpp>

namespace kernels::support {
namespace {

using values = std::vector<double>;

/// Each value four times: four equal channels, which the fast kernels take, with states as [history, channels].
template <class T>
std::vector<T> fourfold(const values& one) {
  values four;
  for (const double value : one) four.insert(four.end(), 4, value);
  return elements<T>(four);
}

template <class T>
conv<T> four_channels(int sequences, const values& tokens, const values& weight, const values& state) {
  conv<T> host = {.shape = {sequences, std::ssize(tokens) / sequences, 3, 4},
                  .x = fourfold<T>(tokens),
                  .state = fourfold<T>(state),
                  .format = {.layout = conv_state_layout::history_first}};
  for (int i = 0; i < 16; ++i) host.weight.push_back(round_to<T>(weight[i % 4]));
  return host;
}

}  // namespace

TEMPLATE_TEST_CASE("padding slots give zeros and change no state", "[recurrent_state]", cpu_reference, compiled_gpu) {
  for (const bool ragged : {false, true}) {
    auto host = four_channels<float>(4, {10, NAN, 20, NAN}, {1, 1, 1, 1}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
    host.format.slots = 3;
    host.slots = {2, -1, 0, ragged ? 3 : -1};
    if (ragged) host.offsets = {0, 1, 2, 3, 4};
    if (ragged) host.shape.tokens = 4;
    const values out = forward<TestType>(host);
    CHECK(out == fourfold<double>({34, 0, 26, 0}));
    CHECK(host.state == fourfold<float>({2, 3, 20, 4, 5, 6, 8, 9, 10}));
  }
}

TEMPLATE_TEST_CASE("sequences that would race for a slot get NaN, and the others their results", "[recurrent_state]",
                   cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  using slots = std::vector<std::int32_t>;
  const auto check = [](const slots& read, const slots& written, const values& outputs, const values& states) {
    auto host = four_channels<float>(4, {10, 20, 30, 40}, {1, 1, 1, 1}, {1, 2, 3, 4, 5, 6, 7, 8, 9});
    host.format.slots = 3;
    host.slots = read;
    host.write_slots = written;
    host.mark_slot_conflicts = true;
    const auto marked = [](values found) {
      std::ranges::replace_if(found, [](double value) { return std::isnan(value); }, -1);
      return found;
    };
    CHECK(marked(forward<TestType>(host)) == fourfold<double>(outputs));
    CHECK(marked(doubles(host.state)) == fourfold<double>(states));
  };
  check({0, 2, 0, -1}, {}, {-1, 44, -1, 0}, {-1, -1, -1, 4, 5, 6, 8, 9, 20});
  check({0, 0, -1, -1}, {1, 2, 1, 2}, {16, 26, 0, 0}, {1, 2, 3, 2, 3, 10, 2, 3, 20});
  check({0, 1, 1, 9}, {1, 2, -1, 0}, {16, -1, -1, 0}, {1, 2, 3, 2, 3, 10, -1, -1, -1});
}

TEMPLATE_TEST_CASE("a reused slot's contents are ignored without an initial state", "[recurrent_state]", cpu_reference,
                   compiled_gpu) {
  auto host = four_channels<float>(1, {5}, {1, 1, 1, 1}, {NAN, NAN, NAN});
  host.has_state = {0};
  const values out = forward<TestType>(host);
  CHECK(out == values(4, 5));
  CHECK(host.state == fourfold<float>({0, 0, 5}));
}

TEMPLATE_TEST_CASE("bf16 products are not rounded", "[recurrent_state]", cpu_reference, compiled_gpu) {
  auto host = four_channels<bfloat16>(1, {1.0078125}, {0, 0, -1.015625, 1.0078125}, {0, 0, 1});
  const values out = forward<TestType>(host);
  CHECK(out == values(4, 0x1p-14));
}

TEMPLATE_TEST_CASE("decoding continues from any accepted count", "[recurrent_state]", cpu_reference, compiled_gpu) {
  for (const auto& [accepted, history] : {std::pair{0, 123}, {1, 234}, {2, 345}, {4, 567}, {99, 567}}) {
    auto host = four_channels<float>(1, {4, 5, 6, 7}, {1000, 100, 10, 1}, {1, 2, 3, NAN, NAN, NAN, NAN});
    host.format.length = 7;
    host.drafts = {4};
    const values drafted = forward<TestType>(host);
    CHECK(drafted == fourfold<double>({1234, 2345, 3456, 4567}));
    host.shape.tokens = 1;
    host.x = fourfold<float>({9});
    host.drafts = {0};
    host.accepted = {accepted};
    CHECK(forward<TestType>(host) == values(4, history * 10 + 9));
  }
}

TEMPLATE_TEST_CASE("a longer state has its newest entry last, or before its position", "[recurrent_state]",
                   cpu_reference, compiled_gpu) {
  auto host = four_channels<float>(1, {5}, {1000, 100, 10, 1}, {1, 2, 3, 4});
  host.format.length = 4;
  host.format.order = conv_state_order::newest_last;
  const values shifted = forward<TestType>(host);
  CHECK(shifted == values(4, 2345));
  CHECK(host.state == fourfold<float>({2, 3, 4, 5}));

  host = four_channels<float>(1, {6, 7}, {1000, 100, 10, 1}, {2, 3, 4, 5, 1});
  host.format.length = 5;
  host.format.order = conv_state_order::circular;
  host.positions = {9};
  CHECK(forward<TestType>(host) == fourfold<double>({3456, 4567}));
  CHECK(host.state == fourfold<float>({7, 3, 4, 5, 6}));
}

TEMPLATE_TEST_CASE("documents and padding do not reach each other, even with a NaN", "[recurrent_state]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  for (const token_layout layout : {token_layout::channels_last, token_layout::tokens_last}) {
    auto host = four_channels<float>(1, {1, 2, NAN, 3, 4, 5}, {1000, 100, 10, 1}, {});
    host.bias = fourfold<float>({0.5});
    host.d_out = fourfold<float>({1, 1, NAN, 1, 1, 1});
    host.documents = {0, 0, -1, 1, 1, 1};
    host.layout = layout;
    CHECK(forward<TestType>(host) == fourfold<double>({1.5, 12.5, 0, 3.5, 34.5, 345.5}));
    const auto [dx, d_weight, d_bias, d_state] = backward<TestType>(host);
    CHECK(dx == fourfold<double>({11, 1, 0, 111, 11, 1}));
    CHECK(values(d_weight.begin(), d_weight.begin() + 4) == values{0, 3, 8, 15});
    CHECK(d_bias == values(4, 5));
  }
}

TEMPLATE_TEST_CASE("a narrow filter does not see the token before it", "[recurrent_state]", cpu_reference,
                   compiled_gpu) {
  conv<float> host = {.shape = {1, 12, 1, 1}, .x = std::vector<float>(12, 1), .weight = {10, 1}};
  host.x[5] = INFINITY;
  const values out = forward<TestType>(host);
  CHECK(out == values{1, 11, 11, 11, 11, INFINITY, INFINITY, 11, 11, 11, 11, 11});
}

TEMPLATE_TEST_CASE("float weights are not rounded to the tokens' type", "[recurrent_state]", cpu_reference,
                   compiled_gpu) {
  conv<bfloat16> host = {.shape = {1, 2, 1, 1}, .x = elements<bfloat16>({1, 1}), .float_weight = {1 + 0x1p-12F, -1}};
  const values out = forward<TestType>(host);
  CHECK(out == values{-1, 0x1p-12});
}

// From conv1d, silu and autograd in PyTorch 2.10, in float64, on the window of one channel; the loss takes in its last
// three.
TEMPLATE_TEST_CASE("values and gradients are those of PyTorch's conv1d", "[recurrent_state]", cpu_reference,
                   compiled_gpu) {
  auto host = four_channels<float>(1, {0.5, -1, 2, 0.25, -0.75}, {0.5, -0.25, 1, 0.75}, {1.5, -0.5, 1});
  host.bias = fourfold<float>({-0.25});
  host.silu = true;
  host.d_out = fourfold<float>({1, -2, 0.5, 3, -1});
  host.d_state = fourfold<float>({0.25, 2, -1});
  const auto [dx, d_weight, d_bias, d_state] = backward<TestType>(host);
  require_close(forward<TestType>(host),
                fourfold<double>({1.76159416, -0.268941421, 0.40709679, 2.24162867, -0.270762822}), 0, 2e-6);
  require_close(dx, fourfold<double>({2.22392952, -0.511403939, 3.83416645, 4.52504642, -0.962084041}), 0, 2e-6);
  require_close({d_weight.end() - 4, d_weight.end()}, {3.70425604, -3.68994249, 7.23309465, 2.27025292}, 0, 2e-6);
  require_close(d_bias, fourfold<double>({4.69264589}), 0, 2e-6);
  require_close(d_state, fourfold<double>({0.545392124, -0.34502555, 1.32527079}), 0, 2e-6);
}

TEMPLATE_TEST_CASE("the convolution names a bad argument and writes nothing", "[recurrent_state]", cpu_reference,
                   compiled_gpu) {
  harness<TestType> on;
  const auto fresh = [&] { return on.template output<float>(24).data(); };
  const auto indices = on.input(std::vector{0, 1, 2});
  const causal_conv_forward_args<float> ahead = {
      .shape = {2, 1, 3, 4}, .q = fresh(), .weight = fresh(), .out_q = fresh(), .state_out = fresh()};
  const causal_conv_backward_args<float> back = {
      .shape = ahead.shape, .q = fresh(), .weight = fresh(), .d_out_q = fresh(), .d_q = fresh(), .d_bias = fresh()};
  const auto refuses = [&](auto args, const char* argument, auto spoil) {
    spoil(args);
    on.refuses(TestType{}, args, argument, errc::invalid_argument);
  };
  refuses(ahead, "shape.sequences", [](auto& args) { args.shape.sequences = INT64_MAX; });
  refuses(back, "q", [](auto& args) { args.shape = recurrent_state_shape{1 << 30, 1 << 30, 0, 1 << 20}; });
  refuses(ahead, "weight", [](auto& args) { args.weight = nullptr; });
  refuses(ahead, "out_q", [](auto& args) { args.q = args.out_q; });
  refuses(ahead, "state.slots", [&](auto& args) { args.slots = indices; });
  refuses(ahead, "state.slots", [](auto& args) { args.state.slots = 1; });
  refuses(ahead, "state.length", [](auto& args) { args.state.length = 2; });
  refuses(ahead, "state.length", [&](auto& args) { args.draft_tokens = indices; });
  refuses(ahead, "state.pitch", [](auto& args) { args.state.pitch = 11; });
  refuses(ahead, "state_out", [](auto& args) { args.state_in = args.state_out + 4; });
  refuses(ahead, "float_weight", [](auto& args) { args.float_weight = args.weight; });
  refuses(ahead, "positions", [&](auto& args) { args.positions = indices; });
  refuses(ahead, "positions", [](auto& args) { args.state.order = conv_state_order::circular; });
  refuses(ahead, "state.order", [&](auto& args) {
    args.state = conv_state_format{.length = 3, .order = conv_state_order::newest_last};
    args.draft_tokens = indices;
  });
  refuses(ahead, "document_ids", [&](auto& args) { args.document_ids = indices; });
  refuses(ahead, "sequence_strides", [](auto& args) { args.sequence_strides.q = 4; });
  refuses(ahead, "out_sequence_strides",
          [](auto& args) { args.layout = token_layout::tokens_last, args.out_sequence_strides.q = 3; });
  refuses(back, "d_out_q", [](auto& args) { args.d_out_q = nullptr; });
  refuses(back, "d_bias", [](auto& args) { args.d_bias = args.d_q; });
  if constexpr (is_gpu<TestType>) on.refuses(compiled_gpu{stream()}, back, "workspace", errc::workspace_too_small);
}

TEMPLATE_TEST_CASE("tokens outside the offsets get zeros on request", "[recurrent_state]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  conv<float> host = {.shape = {2, 6, 1, 1},
                      .x = {1, 2, 3, 4, 5, 6},
                      .weight = {10, 1},
                      .d_out = {1, 1, 1, 1, 1, 1},
                      .offsets = {1, 3, 4},
                      .zero_other_tokens = true};
  CHECK(forward<TestType>(host) == std::vector<double>{0, 2, 23, 4, 0, 0});
  CHECK(backward<TestType>(host)[0] == std::vector<double>{0, 11, 1, 1, 0, 0});
}

}  // namespace kernels::support
