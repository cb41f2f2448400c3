#include <thread>

#include <support/compare.hpp>
#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::support {
namespace {

template <class T>
struct update {
  recurrent_state_shape shape;
  std::vector<T> state, tokens, d_windows, d_state;  ///< tokens are q, k and v side by side
  int padding = 0, misalign = 0;
  bool in_place = false;

  static update random(random_source& source, const recurrent_state_shape& shape) {
    const std::int64_t lines = shape.sequences * detail::recurrent_state::channel_count(shape);
    return {shape, source.normal<T>(lines * shape.history), source.normal<T>(lines * shape.tokens),
            source.normal<T>(lines * (shape.history + shape.tokens)), source.normal<T>(lines * shape.history)};
  }
};

/// conv_x, state_out, the tokens' gradients and d_state_in.
template <class Executor, class T>
std::vector<std::vector<double>> results_of(const update<T>& host) {
  harness<Executor> on;
  const recurrent_state_shape& shape = host.shape;
  const std::int64_t channels = detail::recurrent_state::channel_count(shape);
  const qkv_strides strides = {channels + host.padding, channels + host.padding, channels + host.padding};
  const auto part = [](T* matrix, std::int64_t first, std::int64_t dim) {
    return dim == 0 || matrix == nullptr ? nullptr : matrix + first;
  };
  const auto state = on.input(host.state, host.misalign);
  const auto state_out = host.in_place ? state : on.template output<T>(std::ssize(host.state));
  const auto x = on.input(padded(host.tokens, channels, host.padding), host.misalign);
  const auto windows = on.template output<T>(std::ssize(host.d_windows), host.misalign);
  on.run(recurrent_state_forward_args<T>{.shape = shape,
                                         .state_in = state,
                                         .q = part(x, 0, shape.q_dim),
                                         .k = part(x, shape.q_dim, shape.k_dim),
                                         .v = part(x, channels - shape.v_dim, shape.v_dim),
                                         .conv_x = windows,
                                         .state_out = state_out,
                                         .strides = strides});

  const auto d_state = on.input(host.d_state);
  const auto d_state_in =
      host.in_place && !host.d_state.empty() ? d_state : on.template output<T>(std::ssize(host.state));
  const auto dx = on.template output<T>(static_cast<std::int64_t>(x.size()), host.misalign);
  on.run(recurrent_state_backward_args<T>{.shape = shape,
                                          .d_conv_x = on.input(host.d_windows, host.misalign),
                                          .d_state_out = d_state,
                                          .d_state_in = d_state_in,
                                          .d_q = part(dx, 0, shape.q_dim),
                                          .d_k = part(dx, shape.q_dim, shape.k_dim),
                                          .d_v = part(dx, channels - shape.v_dim, shape.v_dim),
                                          .strides = strides});
  return {doubles(windows.read()), doubles(state_out.read()), doubles(unpadded(dx.read(), channels, host.padding)),
          doubles(d_state_in.read())};
}

template <class Executor, class T>
void check_random_updates() {
  random_source random(sizeof(T));
  for (int trial = 0; trial < 30; ++trial) {
    const int granule = random.one_of({1, 8, 8});
    const auto dim = [&] {
      return granule * random.between(0, random.one_of({0, 20, trial % 10 == 0 ? 600 : 100}) / granule);
    };
    auto host = update<T>::random(random, {random.between(0, 3), random.between(0, random.one_of({4, 20, 140, 600})),
                                           random.one_of({0, 1, 3, 3, 9, 130}), dim(), dim(), dim()});
    if (random.chance(0.2)) host.d_state.clear();
    host.padding = granule * random.between(0, 1);
    host.misalign = random.one_of({0, 0, 1});
    const auto expected = results_of<cpu_reference>(host);
    host.in_place = random.chance(0.5);
    CAPTURE(trial, sizeof(T));
    REQUIRE((results_of<Executor>(host) == expected));
  }
}

}  // namespace

TEMPLATE_TEST_CASE("one token moves the state along", "[recurrent_state]", cpu_reference, cpu, compiled_gpu) {
  const auto results = results_of<TestType>(update<float>{{1, 1, 3, 1}, {1, 2, 3}, {4}, {1, 2, 3, 4}, {10, 20, 30}});
  CHECK(results == std::vector<std::vector<double>>{{1, 2, 3, 4}, {2, 3, 4}, {34}, {1, 12, 23}});
  const auto no_history = results_of<TestType>(update<float>{{1, 2, 0, 2}, {}, {1, 2, 3, 4}, {5, 6, 7, 8}, {}});
  CHECK(no_history == std::vector<std::vector<double>>{{1, 3, 2, 4}, {}, {5, 7, 6, 8}, {}});
}

TEMPLATE_TEST_CASE("random updates have the reference's bits", "[recurrent_state]", cpu, compiled_gpu) {
  require_executor<TestType>();
  check_random_updates<TestType, float>();
  check_random_updates<TestType, double>();
  check_random_updates<TestType, float16>();
  check_random_updates<TestType, bfloat16>();
}

TEMPLATE_TEST_CASE("steps of decoding have the reference's bits", "[recurrent_state]", float16, bfloat16, float,
                   double) {
  require_gpu();
  random_source random(3);
  for (int trial = 0; trial < 24; ++trial) {
    const auto dim = [&](int least) { return 8 * random.between(least, 50); };
    auto host = update<TestType>::random(random, {random.between(1, 5), 1, 1 + trial % 3, dim(1), dim(0), dim(0)});
    if (trial % 4 == 0) host.d_state.clear();
    host.padding = 8 * random.between(0, 1);
    host.misalign = trial >= 21 ? 1 : 0;
    const auto expected = results_of<cpu_reference>(host);
    host.in_place = trial % 2 == 0 || trial > 12;
    CAPTURE(trial);
    REQUIRE((results_of<compiled_gpu>(host) == expected));
  }
}

TEST_CASE("one aligned token takes the kernel for decoding", "[recurrent_state]") {
  harness<compiled_gpu> on;
  const auto fresh = [&](int misalign = 0) { return on.output<float>(400, misalign).data(); };
  const auto check = [&](recurrent_state_shape shape, const char* expected, int misalign = 0) {
    on.check_launches(recurrent_state_forward_args<float>{.shape = shape,
                                                          .state_in = fresh(misalign),
                                                          .q = fresh(),
                                                          .k = fresh(),
                                                          .v = fresh(),
                                                          .conv_x = fresh(),
                                                          .state_out = fresh()},
                      expected);
  };
  check({5, 1, 1, 8}, "one_token_kernel<float, true, 1>");
  check({5, 1, 3, 8, 4, 4}, "one_token_kernel<float, true, 3>");
  for (const recurrent_state_shape shape :
       {recurrent_state_shape{5, 2, 3, 8}, {5, 1, 4, 8}, {5, 1, 0, 8}, {5, 1, 3, 6}}) {
    check(shape, "short_kernel<");
  }
  check({5, 1, 3, 8}, "short_kernel<", 1);
  check({1, 77, 3, 1}, "short_kernel<");
  check({1, 78, 3, 1}, "window_kernel<");
}

TEMPLATE_TEST_CASE("many sequences, in place, have the bits of out of place", "[recurrent_state][long]", cpu_reference,
                   cpu, compiled_gpu) {
  require_executor<TestType>();
  random_source random(1);
  for (const auto& [sequences, tokens] : {std::pair{256, 1}, {256, 2}, {256, 3}, {256, 257}, {65'537, 11}}) {
    auto host = update<bfloat16>::random(random, {sequences, tokens, 3, sequences > 256 ? 1 : 8, 1});
    const auto expected = results_of<cpu_reference>(host);
    host.in_place = true;
    CHECK((results_of<TestType>(host) == expected));
  }
}

TEST_CASE("the cpu executor gives large inputs, and only those, to the user's parallel-for", "[recurrent_state]") {
  int calls = 0;
  const auto on_two_threads = [](void* context, std::int64_t count, cpu::task run, const void* work) {
    ++*static_cast<int*>(context);
    const auto take = [=](std::int64_t first) {
      for (std::int64_t i = first; i < count; i += 2) run(work, i);
    };
    const std::jthread helper(take, 1);
    take(0);
  };
  random_source random(2);
  for (const int tokens : {10, 1000}) {
    auto host = update<float>::random(random, {1, tokens, 3, 600});
    const auto expected = results_of<cpu_reference>(host);
    REQUIRE(recurrent_state_forward<float>(cpu{on_two_threads, &calls}, {.shape = host.shape,
                                                                         .state_in = host.state.data(),
                                                                         .q = host.tokens.data(),
                                                                         .conv_x = host.d_windows.data(),
                                                                         .state_out = host.state.data()})
                .ok());
    CHECK((doubles(host.d_windows) == expected[0] && doubles(host.state) == expected[1]));
    CHECK(calls == (tokens == 10 ? 0 : 1));
  }
}

TEMPLATE_TEST_CASE("the state update names a bad argument and writes nothing", "[recurrent_state]", cpu_reference, cpu,
                   compiled_gpu) {
  harness<TestType> on;
  const auto fresh = [&] { return on.template output<float>(20).data(); };
  const recurrent_state_forward_args<float> forward = {.shape = {1, 2, 3, 2, 2},
                                                       .state_in = fresh(),
                                                       .q = fresh(),
                                                       .k = fresh(),
                                                       .conv_x = fresh(),
                                                       .state_out = fresh()};
  const recurrent_state_backward_args<float> backward = {
      .shape = forward.shape, .d_conv_x = fresh(), .d_state_in = fresh(), .d_q = fresh(), .d_k = fresh()};
  const auto forward_refuses = on.refusals_of(forward);
  const auto backward_refuses = on.refusals_of(backward);
  forward_refuses("shape.history", [](auto& args) { args.shape.history = integer(); });
  backward_refuses("shape.tokens", [](auto& args) { args.shape.tokens = -1; });
  forward_refuses("q", [](auto& args) { args.shape = recurrent_state_shape{1 << 30, 1 << 30, 0, 1 << 20}; });
  forward_refuses("v", [](auto& args) { args.shape.v_dim = 1; });
  forward_refuses("strides", [](auto& args) { args.strides.k = 1; });
  forward_refuses("conv_x", [](auto& args) { args.q = args.conv_x + 19; });
  forward_refuses("state_out", [](auto& args) { args.state_in = args.state_out + 1; });
  backward_refuses("d_k", [](auto& args) { args.d_k = args.d_q + 1; });
  backward_refuses("d_state_in", [](auto& args) { args.d_state_in = nullptr; });
}

}  // namespace kernels::support
