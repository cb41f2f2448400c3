// recurrent_state_*/TYPE/SEQUENCESxTOKENS and causal_conv_*/...: q, k and v of 2048, 2048 and 4096, history 3.
// cpu/... are the cpu executor's, on that many threads, beside a memcpy of the same bytes.
#include <atomic>
#include <cstring>
#include <sstream>
#include <thread>

#include <support/measure.hpp>

namespace kernels::support {
namespace {

constexpr std::int64_t history = 3;
constexpr std::int64_t channels = 8192;

template <class Executor, class T>
struct token_arrays {
  array<Executor, T> all;
  T *q, *k, *v;

  explicit token_arrays(std::int64_t tokens)
      : all(random_array<Executor, T>(tokens * channels)), q(all), k(q + tokens * 2048), v(k + tokens * 2048) {}
};

std::string name_of(const std::string& call, const char* type, const recurrent_state_shape& shape,
                    const std::string& variant = "") {
  std::ostringstream text;
  text << call << '/' << type << '/' << shape.sequences << 'x' << shape.tokens << variant;
  return text.str();
}

recurrent_state_shape shape_of(int sequences, int tokens) { return {sequences, tokens, history, 2048, 2048, 4096}; }

template <class T, class Executor>
measurement measure_update(const Executor& executor, const recurrent_state_shape& shape, bool forward) {
  const token_arrays<Executor, T> x(shape.sequences * shape.tokens);
  const auto state = random_array<Executor, T>(shape.sequences * channels * history);
  const array<Executor, T> other_state(state.size());
  const auto windows = random_array<Executor, T>(shape.sequences * channels * (history + shape.tokens));
  const double seconds = seconds_per_call(is_gpu<Executor>, [&] {
    throw_on_failure(forward ? kernels::run(executor, recurrent_state_forward_args<T>{.shape = shape,
                                                                                      .state_in = state,
                                                                                      .q = x.q,
                                                                                      .k = x.k,
                                                                                      .v = x.v,
                                                                                      .conv_x = windows,
                                                                                      .state_out = other_state})
                             : kernels::run(executor, recurrent_state_backward_args<T>{.shape = shape,
                                                                                       .d_conv_x = windows,
                                                                                       .d_state_out = state,
                                                                                       .d_state_in = other_state,
                                                                                       .d_q = x.q,
                                                                                       .d_k = x.k,
                                                                                       .d_v = x.v}));
  });
  measurement result = {.seconds = seconds,
                        .bytes = static_cast<double>(sizeof(T) * (x.all.size() + 2 * state.size() + windows.size()))};
  if constexpr (std::is_same_v<Executor, cpu>) {
    const double copy = seconds_per_call(false, [&] { std::memcpy(windows, x.all, x.all.size() * sizeof(T)); });
    result.kernel = std::to_string(seconds / copy) + " x memcpy";
  }
  return result;
}

template <class T, class Executor = compiled_gpu>
void add_updates(const char* type, const recurrent_state_shape& shape) {
  for (const bool forward : {true, false}) {
    add<Executor>(name_of(forward ? "recurrent_state_forward" : "recurrent_state_backward", type, shape),
                  [=] { return measure_update<T>(make_executor<Executor>({}), shape, forward); });
  }
}

/// `context` points to the number of threads.
void on_threads(void* context, std::int64_t count, cpu::task run, const void* work) {
  std::atomic<std::int64_t> next = 0;
  const auto take = [&] {
    for (std::int64_t i = next++; i < count; i = next++) run(work, i);
  };
  std::vector<std::jthread> helpers(*static_cast<int*>(context) - 1);
  for (std::jthread& helper : helpers) helper = std::jthread(take);
  take();
}

void add_cpu_updates(int threads) {
  for (const bool forward : {true, false}) {
    const std::string name = name_of(forward ? "cpu/recurrent_state_forward" : "cpu/recurrent_state_backward", "f32",
                                     shape_of(1, 2048), "/threads_");
    add_benchmark(name + std::to_string(threads), false, [=] {
      int count = threads;
      if (static_cast<int>(std::thread::hardware_concurrency()) < count) throw skipped{"too few cores"};
      return measure_update<float>(cpu{on_threads, &count}, shape_of(1, 2048), forward);
    });
  }
}

enum class pass { forward, forward_ragged, forward_channels_first, backward };

/// What both passes of the convolution read.
template <class Executor>
struct conv_layer {
  using values = array<Executor, bfloat16>;
  recurrent_state_shape shape;
  conv_state_format format;
  token_arrays<Executor, bfloat16> x{shape.sequences * shape.tokens};
  values weight = random_array<Executor, bfloat16>(channels * (history + 1), 0.5);
  values bias = random_array<Executor, bfloat16>(channels);
  values state = random_array<Executor, bfloat16>(shape.sequences * channels * history);

  template <class Args>
  [[nodiscard]] Args inputs() const {
    return {.shape = shape,
            .q = x.q,
            .k = x.k,
            .v = x.v,
            .weight = weight,
            .bias = bias,
            .silu = true,
            .state_in = state,
            .state = format};
  }

  /// The call moves `passes` arrays of tokens, and the state twice.
  [[nodiscard]] measurement timed(const auto& args, std::size_t passes) const {
    return {.seconds = seconds_per_call(is_gpu<Executor>, prepare<Executor>(args)),
            .bytes = static_cast<double>(sizeof(bfloat16) * (passes * x.all.size() + 2 * state.size()))};
  }
};

template <class Executor>
measurement measure_conv_forward(const conv_layer<Executor>& layer, bool ragged) {
  const recurrent_state_shape& shape = layer.shape;
  const token_arrays<Executor, bfloat16> out(shape.sequences * shape.tokens);
  std::vector<std::int32_t> starts(ragged ? shape.sequences + 1 : 0);
  for (std::size_t s = 1; s < starts.size(); ++s) starts[s] = starts[s - 1] + static_cast<std::int32_t>(shape.tokens);
  const array<Executor, std::int32_t> offsets(starts);
  auto args = layer.template inputs<causal_conv_forward_args<bfloat16>>();
  if (ragged) args.shape.tokens = starts.back();
  args.out_q = out.q;
  args.out_k = out.k;
  args.out_v = out.v;
  args.offsets = offsets;
  args.state_out = layer.state;
  return layer.timed(args, 2);
}

template <class Executor>
measurement measure_conv_backward(const conv_layer<Executor>& layer) {
  const token_arrays<Executor, bfloat16> d_out(layer.shape.sequences * layer.shape.tokens);
  const token_arrays<Executor, bfloat16> dx(layer.shape.sequences * layer.shape.tokens);
  const array<Executor, bfloat16> d_weight(layer.weight.size());
  const array<Executor, bfloat16> d_bias(layer.bias.size());
  const array<Executor, bfloat16> d_state(layer.state.size());
  auto args = layer.template inputs<causal_conv_backward_args<bfloat16>>();
  args.d_out_q = d_out.q;
  args.d_out_k = d_out.k;
  args.d_out_v = d_out.v;
  args.d_q = dx.q;
  args.d_k = dx.k;
  args.d_v = dx.v;
  args.d_weight = d_weight;
  args.d_bias = d_bias;
  args.d_state_in = d_state;
  return layer.timed(args, 3);
}

template <class Executor = compiled_gpu>
void add_conv(int sequences, int tokens, pass kind = pass::forward) {
  const bool backward = kind == pass::backward;
  const bool ragged = kind == pass::forward_ragged;
  const bool channels_first = kind == pass::forward_channels_first;
  const recurrent_state_shape shape = shape_of(sequences, tokens);
  const conv_state_format format = {.layout = channels_first ? conv_state_layout::channels_first
                                                             : conv_state_layout::history_first};
  const char* variant = ragged ? "/ragged" : channels_first ? "/channels_first" : "";
  add<Executor>(name_of(backward ? "causal_conv_backward" : "causal_conv_forward", "bf16", shape, variant), [=] {
    const conv_layer<Executor> layer = {shape, format};
    return backward ? measure_conv_backward(layer) : measure_conv_forward(layer, ragged);
  });
}

}  // namespace

void register_benchmarks() {
  add_updates<float>("f32", shape_of(4, 2048));
  add_updates<bfloat16>("bf16", shape_of(4, 2048));
  add_updates<bfloat16>("bf16", shape_of(256, 1));
  for (const auto& [sequences, tokens] : {std::pair{4, 2048}, {1, 512}, {1, 1}, {64, 1}, {256, 1}, {64, 4}})
    add_conv(sequences, tokens);
  add_conv(256, 1, pass::forward_channels_first);
  add_conv(256, 1, pass::forward_ragged);
  add_conv(32, 256, pass::forward_ragged);
  add_conv(4, 2048, pass::backward);
  for (const int threads : {1, 2, 16}) add_cpu_updates(threads);
  add_updates<float, cpu_reference>("f32", shape_of(1, 64));
  add_conv<cpu_reference>(1, 16);
}

}  // namespace kernels::support
