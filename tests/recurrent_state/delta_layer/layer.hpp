// Whole sequences for the gated delta rule on the host, and both passes on either executor.
#pragma once

#include <cmath>
#include <cstdint>
#include <map>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include <recurrent_state/gated_delta/step.hpp>

namespace kernels::support {

/// Every array that the passes write, by name.
using delta_results = std::map<std::string, std::vector<double>>;

struct run_as_usual {
  template <class Executor, class Args>
  void operator()(harness<Executor>& on, const Args& args) const {
    on.run(args);
  }
};

/// The inputs are those of a step without a convolution, which can therefore continue from them.
template <class T, class State = compute_t<T>>
struct delta_prompt {
  delta_layer<T, State> inputs = {};
  std::vector<float> log_decays = {};  ///< in place of `a`
  delta_beta beta = delta_beta::sigmoid;
  bool normalise = true;
  std::optional<double> scale = {};
  std::vector<T> d_out = {};
  std::vector<State> d_state = {};

  [[nodiscard]] std::int64_t tokens() const { return std::ssize(inputs.tokens) / inputs.row(); }

  void randomise(random_source& random, std::int64_t pool) {
    inputs.randomise(random, pool);
    inputs.drop_convolution();
    // Slow decays, so that a chunk's state matters to the next.
    for (float& value : inputs.a_log) value = 2 * value - 4;
    d_out = random.normal<T>(tokens() * inputs.values());
    d_state = random.normal<State>(std::ssize(inputs.state));
  }

  /// Replaces `count` columns of every token by change(token, column, value).
  template <class Change>
  void edit(std::int64_t first, std::int64_t count, Change change) {
    for (std::int64_t i = 0; i < tokens() * count; ++i) {
      T& value = inputs.tokens[i / count * inputs.row() + first + i % count];
      value = round_to<T>(static_cast<double>(change(i / count, i % count, to_compute(value))));
    }
  }

  template <class Executor>
  gated_delta_layer<T, State> describe(harness<Executor>& on) const {
    const gated_delta_args<T, State> step = inputs.describe(on);
    const bool given = !log_decays.empty();
    return {.shape = step.shape,
            .q = step.q,
            .k = step.k,
            .v = step.v,
            .strides = step.strides,
            .a = given ? float_or<T>(on.input(log_decays).data()) : step.a,
            .b = step.b,
            .a_stride = given ? integer(0) : step.a_stride,
            .b_stride = step.b_stride,
            .a_log = given ? float_or<T>() : step.a_log,
            .dt_bias = given ? float_or<T>() : step.dt_bias,
            .a_is_log_decay = given,
            .beta = beta,
            .normalise = normalise,
            .scale = scale,
            .norm = step.norm,
            .state_format = step.state_format,
            .offsets = step.offsets,
            .has_initial_state = step.has_initial_state,
            .zero_other_tokens = true};
  }

  /// The state is updated in place.
  template <class Executor, class Run = run_as_usual>
  delta_results forward(const Run& run = {}) const {
    constexpr int padding = 8;
    harness<Executor> on;
    const auto state = on.input(inputs.state, inputs.misalign);
    const auto out = on.template output<T>(tokens() * (inputs.values() + padding));
    gated_delta_forward_args<T, State> args = {.layer = describe(on),
                                               .out = out,
                                               .out_stride = inputs.values() + padding,
                                               .state_out = state,
                                               .slots = on.input(inputs.slots),
                                               .mark_slot_conflicts = true};
    args.layer.state_in = state;
    run(on, args);
    return {{"out", doubles(unpadded(out.read(), inputs.values(), padding))}, {"state", doubles(state.read())}};
  }

  /// The tokens' gradients are columns of one array too.
  template <class Executor, class Run = run_as_usual>
  delta_results backward(const Run& run = {}) const {
    harness<Executor> on;
    const std::int64_t row = inputs.row(), heads = inputs.shape.value_heads;
    const auto d_tokens = on.template output<T>(tokens() * row);
    const auto d_a = on.template output<float>(tokens() * heads);
    const auto d_a_log = on.template output<float>(log_decays.empty() ? heads : 0);
    const auto d_dt_bias = on.template output<T>(log_decays.empty() ? std::ssize(inputs.dt_bias) : 0);
    const auto d_weight = on.template output<T>(inputs.has_norm && tokens() > 0 ? std::ssize(inputs.norm_weight) : 0);
    const auto d_state_in = on.input(inputs.state);
    const auto column = [&](std::int64_t first) { return tokens() > 0 ? d_tokens.data() + first : nullptr; };
    const std::int64_t b_column = inputs.channels() + inputs.values() + heads;
    gated_delta_backward_args<T, State> args = {.layer = describe(on),
                                                .d_out = on.input(d_out),
                                                .d_state_out = on.input(d_state),
                                                .d_q = column(0),
                                                .d_k = column(inputs.keys()),
                                                .d_v = column(2 * inputs.keys()),
                                                .d_strides = {row, row, row},
                                                .d_a = d_a.data(),
                                                .d_b = column(b_column),
                                                .d_b_stride = row,
                                                .d_a_log = d_a_log.data(),
                                                .d_dt_bias = d_dt_bias.data(),
                                                .d_z = inputs.has_norm ? column(inputs.channels()) : nullptr,
                                                .d_z_stride = row,
                                                .d_norm_weight = d_weight.data(),
                                                .d_state_in = d_state_in};
    args.layer.state_in = on.input(inputs.state);
    run(on, args);
    const std::vector<double> all = doubles(d_tokens.read());
    const auto columns = [&](std::int64_t first, std::int64_t count) {
      std::vector<double> part(tokens() * count);
      for (std::int64_t i = 0; i < std::ssize(part); ++i) part[i] = all[i / count * row + first + i % count];
      return part;
    };
    return {{"d_q", columns(0, inputs.keys())},
            {"d_k", columns(inputs.keys(), inputs.keys())},
            {"d_v", columns(2 * inputs.keys(), inputs.values())},
            {"d_z", columns(inputs.channels(), inputs.has_norm ? inputs.values() : 0)},
            {"d_a", doubles(d_a.read())},
            {"d_b", columns(b_column, heads)},
            {"d_a_log", doubles(d_a_log.read())},
            {"d_dt_bias", doubles(d_dt_bias.read())},
            {"d_norm_weight", doubles(d_weight.read())},
            {"d_state", doubles(d_state_in.read())}};
  }

  /// The backward pass has no slots.
  template <class Executor, class Run = run_as_usual>
  delta_results both(const Run& run = {}) const {
    delta_results all = forward<Executor>(run);
    all.merge(backward<Executor>(run));
    return all;
  }
};

inline double length_of(const std::vector<double>& x) {
  return std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0));
}

/// Each array's error must be at most this share of its length. A parameter's gradient is a sum of terms of both signs,
/// so its error is also allowed that share of `a`'s gradient, a few times over.
inline void check_results(const delta_results& actual, const delta_results& expected, double share) {
  for (const auto& [name, wanted] : expected) {
    std::vector<double> errors = actual.at(name);
    REQUIRE(errors.size() == wanted.size());
    for (std::size_t i = 0; i < errors.size(); ++i) errors[i] -= wanted[i];
    const double terms = name == "d_a_log" || name == "d_dt_bias" ? 8 * length_of(expected.at("d_a")) : 0;
    CAPTURE(name, length_of(wanted));
    CHECK(length_of(errors) <= share * (length_of(wanted) + terms));
  }
}

/// The products' factors are rounded to T several times over. Some results are floats whatever T is.
template <class T>
inline constexpr double delta_error = sizeof(T) == 2   ? 2 * epsilon<T>
                                      : sizeof(T) == 4 ? 3e-5
                                                       : 2e-7;

template <class T, class State = compute_t<T>>
delta_prompt<T, State> usual_prompt(random_source& random, int sequences, int tokens, int key_heads, int size) {
  delta_prompt<T, State> host = {.inputs = {.shape = {.sequences = sequences,
                                                      .tokens = tokens,
                                                      .key_heads = key_heads,
                                                      .value_heads = 2 * key_heads,
                                                      .key_size = size,
                                                      .value_size = size},
                                            .has_norm = false}};
  host.randomise(random, sequences);
  return host;
}

template <class T, class State = compute_t<T>>
delta_prompt<T, State> random_prompt(random_source& random) {
  const auto size = [&] {
    return random.one_of({16, 64, 128, 128, 256, 8 * random.between(1, 32), random.between(8, 256)});
  };
  const auto length = [&] {
    return random.one_of({random.between(0, 4), 64, random.between(5, 140), random.between(5, 400)});
  };
  const int key_heads = random.between(1, 2), sequences = random.between(1, 3);
  delta_prompt<T, State> host = {.inputs = {.shape = {.sequences = sequences,
                                                      .tokens = length(),
                                                      .key_heads = key_heads,
                                                      .value_heads = key_heads * random.one_of({1, 2, 2, 3}),
                                                      .key_size = size(),
                                                      .value_size = size()},
                                            .has_norm = random.chance(0.4),
                                            .gate = static_cast<delta_gate>(random.between(0, 1)),
                                            .misalign = random.one_of({0, 0, 0, 0, 1})},
                                 .beta = static_cast<delta_beta>(random.between(0, 2)),
                                 .normalise = random.chance(0.7)};
  delta_layer<T, State>& in = host.inputs;
  in.format.layout = static_cast<delta_state_layout>(random.between(0, 1));
  if (random.chance(0.3)) in.format.pitch = in.values() * in.shape.key_size + 8;
  if (random.chance(0.5)) {
    in.offsets = {random.between(0, 1)};
    for (int s = 0; s < sequences; ++s) in.offsets.push_back(in.offsets.back() + length());
    in.shape.tokens = in.offsets.back() + random.between(0, 1);
  }
  host.randomise(random, sequences + 1);
  if (random.chance(0.3)) host.scale = 0.3;
  if (random.chance(0.2)) in.dt_bias = in.norm_weight = {};
  if (random.chance(0.4)) host.log_decays = random.normal<float>(host.tokens() * in.shape.value_heads, 0.02);
  for (float& value : host.log_decays) value = -std::abs(value);
  const double shrink = host.normalise ? 1 : 0.6 / std::sqrt(static_cast<double>(in.shape.key_size));
  host.edit(in.keys(), in.keys(), [&](auto, auto, double k) { return k * shrink; });
  if (host.beta == delta_beta::given) {
    host.edit(in.channels() + in.values() + in.decays(), in.shape.value_heads,
              [](auto, auto, double b) { return std::clamp(0.5 + b / 2, 0.0, 1.0); });
  }
  for (int s = random.chance(0.4) ? 0 : sequences; s < sequences; ++s)
    in.slots.push_back(random.chance(0.8) ? sequences - s : random.one_of({-1, sequences + 1}));
  for (int s = random.chance(0.4) ? 0 : sequences; s < sequences; ++s)
    in.has_state.push_back(random.chance(0.5) ? 1 : 0);
  return host;
}

template <class T, class State = compute_t<T>, class Run = run_as_usual>
void check_random_prompts(int trials, Run run = {}) {
  random_source random(3 * sizeof(T) + sizeof(State));
  for (int trial = 0; trial < trials; ++trial) {
    const auto host = random_prompt<T, State>(random);
    const gated_delta_shape& shape = host.inputs.shape;
    CAPTURE(trial, sizeof(T), sizeof(State), shape.sequences, shape.tokens, shape.value_heads, shape.key_size,
            shape.value_size, host.inputs.has_norm, host.normalise, host.inputs.offsets);
    check_results(host.template both<compiled_gpu>(run), host.template both<cpu_reference>(), delta_error<T>);
  }
}

}  // namespace kernels::support
