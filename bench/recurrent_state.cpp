// recurrent_state_*/TYPE/SEQUENCESxTOKENS and causal_conv_*/...: q, k and v of 2048, 2048 and 4096, history 3.
// SEQUENCESxTOKENSxCHANNELS has one part, and /wN another width.
// cpu/... are the cpu executor's, on that many threads, beside a memcpy of the same bytes.
#include <array>
#include <atomic>
#include <cstring>
#include <sstream>
#include <thread>

#include <support/measure.hpp>

#include "gated_delta.hpp"

namespace kernels::support {
namespace {

using detail::recurrent_state::channel_count;

template <class Executor, class T>
struct token_arrays {
  array<Executor, T> all;
  T *q, *k, *v;

  explicit token_arrays(const recurrent_state_shape& shape)
      : all(random_array<Executor, T>(shape.sequences * shape.tokens * channel_count(shape))),
        q(all),
        k(q + shape.sequences * shape.tokens * shape.q_dim),
        v(k + shape.sequences * shape.tokens * shape.k_dim) {}
};

std::string name_of(const std::string& call, const char* type, const recurrent_state_shape& shape,
                    const std::string& variant = "") {
  std::ostringstream text;
  text << call << '/' << type << '/' << shape.sequences << 'x' << shape.tokens;
  if (shape.k_dim == 0) text << 'x' << shape.q_dim;
  if (shape.history != 3) text << "/w" << shape.history + 1;
  text << variant;
  return text.str();
}

recurrent_state_shape shape_of(int sequences, int tokens) { return {sequences, tokens, 3, 2048, 2048, 4096}; }

template <class T, class Executor>
measurement measure_update(const Executor& executor, const recurrent_state_shape& shape, bool forward) {
  const token_arrays<Executor, T> x(shape);
  const auto state = random_array<Executor, T>(shape.sequences * channel_count(shape) * shape.history);
  const array<Executor, T> other_state(state.size());
  const auto windows =
      random_array<Executor, T>(shape.sequences * channel_count(shape) * (shape.history + shape.tokens));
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

/// By default, tokens have their channels last, and a state is [history, channels].
enum class form { usual, ragged, channels_first, newest_last, tokens_last, documents };
constexpr std::array form_names = {"", "/ragged", "/channels_first", "/newest_last", "/tokens_last", "/documents"};

/// What both passes of the convolution read.
template <class Executor>
struct conv_layer {
  using values = array<Executor, bfloat16>;
  recurrent_state_shape shape;
  form kind;
  token_arrays<Executor, bfloat16> x{shape};
  values weight = random_array<Executor, bfloat16>(channel_count(shape) * (shape.history + 1), 0.5);
  values bias = random_array<Executor, bfloat16>(channel_count(shape));
  /// The package causal-conv1d takes no state with tokens last, or with documents, and so neither do these.
  std::int64_t length = kind >= form::tokens_last ? 0 : shape.history + (kind == form::newest_last ? 1 : 0);
  values state = length > 0 ? random_array<Executor, bfloat16>(shape.sequences* channel_count(shape) * length)
                            : values();
  array<Executor, std::int32_t> documents{every(kind == form::documents ? shape.sequences * shape.tokens : 0, 1, 300)};

  /// i * step / divisor, for each i below `count`.
  static std::vector<std::int32_t> every(std::int64_t count, std::int64_t step, std::int64_t divisor = 1) {
    std::vector<std::int32_t> numbers(count);
    for (std::int64_t i = 0; i < count; ++i) numbers[i] = static_cast<std::int32_t>(i * step / divisor);
    return numbers;
  }

  template <class Args>
  [[nodiscard]] Args inputs() const {
    conv_state_format format;
    if (kind < form::channels_first) format.layout = conv_state_layout::history_first;
    if (kind == form::newest_last) format = conv_state_format{.length = length, .order = conv_state_order::newest_last};
    return {.shape = shape,
            .q = x.q,
            .k = x.k,
            .v = x.v,
            .weight = weight,
            .bias = bias,
            .silu = true,
            .state_in = state,
            .state = format,
            .document_ids = documents,
            .layout = kind == form::tokens_last ? token_layout::tokens_last : token_layout::channels_last};
  }

  /// The call moves `passes` arrays of tokens, and the state twice.
  [[nodiscard]] measurement timed(const auto& args, std::size_t passes) const {
    return {.seconds = seconds_per_call(is_gpu<Executor>, prepare<Executor>(args)),
            .bytes = static_cast<double>(sizeof(bfloat16) * (passes * x.all.size() + 2 * state.size()))};
  }
};

template <class Executor>
measurement measure_conv_forward(const conv_layer<Executor>& layer) {
  const recurrent_state_shape& shape = layer.shape;
  const bool ragged = layer.kind == form::ragged;
  const token_arrays<Executor, bfloat16> out(shape);
  const array<Executor, std::int32_t> offsets(layer.every(ragged ? shape.sequences + 1 : 0, shape.tokens));
  auto args = layer.template inputs<causal_conv_forward_args<bfloat16>>();
  if (ragged) args.shape.tokens = shape.sequences * shape.tokens;
  args.out_q = out.q;
  args.out_k = out.k;
  args.out_v = out.v;
  args.offsets = offsets;
  args.state_out = layer.state;
  return layer.timed(args, 2);
}

template <class Executor>
measurement measure_conv_backward(const conv_layer<Executor>& layer) {
  const token_arrays<Executor, bfloat16> d_out(layer.shape);
  const token_arrays<Executor, bfloat16> dx(layer.shape);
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
void add_conv(const recurrent_state_shape& shape, form kind = form::usual) {
  add<Executor>(name_of("causal_conv_forward", "bf16", shape, form_names.at(static_cast<std::size_t>(kind))),
                [=] { return measure_conv_forward(conv_layer<Executor>{shape, kind}); });
}

void add_both_passes(const recurrent_state_shape& shape, form kind = form::usual) {
  add_conv(shape, kind);
  add<compiled_gpu>(name_of("causal_conv_backward", "bf16", shape, form_names.at(static_cast<std::size_t>(kind))),
                    [=] { return measure_conv_backward(conv_layer<compiled_gpu>{shape, kind}); });
}

}  // namespace

void register_benchmarks() {
  add_updates<float>("f32", shape_of(4, 2048));
  add_updates<bfloat16>("bf16", shape_of(4, 2048));
  add_updates<bfloat16>("bf16", shape_of(256, 1));
  add_updates<bfloat16>("bf16", {1024, 16, 3, 4096});
  add_updates<bfloat16>("bf16", {256, 100, 3, 4096});
  for (const form kind : {form::usual, form::tokens_last, form::documents}) add_both_passes(shape_of(4, 2048), kind);
  add_both_passes(shape_of(4, 2051), form::tokens_last);
  for (const int width : {1, 2, 3, 7, 8, 16, 64}) add_both_passes({4, 2048, width - 1, 4096});
  for (const recurrent_state_shape shape :
       {recurrent_state_shape{4, 2048, 3, 4098}, {4, 2048, 6, 4097}, {64, 32768, 3, 16}, {512, 16, 3, 4096}})
    add_both_passes(shape);
  for (const auto& [sequences, tokens] : {std::pair{1, 512}, {1, 1}, {64, 1}, {256, 1}, {64, 4}})
    add_conv(shape_of(sequences, tokens));
  for (const form kind : {form::ragged, form::channels_first, form::newest_last}) add_conv(shape_of(256, 1), kind);
  for (const int width : {3, 7}) add_conv({256, 1, width - 1, 8192});
  add_conv(shape_of(32, 256), form::ragged);
  add_gated_delta_steps();
  add_gated_delta_layers();
  for (const int threads : {1, 2, 16}) add_cpu_updates(threads);
  add_updates<float, cpu_reference>("f32", shape_of(1, 64));
  add_conv<cpu_reference>(shape_of(1, 16));
}

}  // namespace kernels::support
