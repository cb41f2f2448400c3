// Every family, forward and backward, against the reference. A program may hold this file twice, compiled differently;
// CONSUMER_SECOND marks the second copy.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <algorithm>
#include <cmath>
#include <data.hpp>
#include <deque>
#include <functional>
#include <future>
#include <latch>
#include <machine.hpp>
#include <models.hpp>

#include <kernels/kernels.cuh>

#include "program.hpp"

namespace consumer {
namespace {

using example::check;
using example::device;
using values = std::vector<std::vector<float>>;

void require(bool holds, const std::string& rule) {
  if (!holds) throw std::runtime_error(rule);
}

/// Making it calls nothing in the library, so that the first call can be a captured one.
template <class Machine>
class workload {
 public:
  explicit workload(int channels) : channels_(channels) {
    add_adam();
    add_dyt();
    add_norms();
    add_recurrent_state();
    add_sparse();
  }

  void run() {
    for (const auto& call : calls_) check(call());
  }

  [[nodiscard]] values results() const {
    values all;
    for (const auto& read : readers_) all.push_back(read());
    return all;
  }

  kernels::sparse_conv_kernel launched;

 private:
  template <class T>
  T* input(std::size_t count, double deviation = 1) {
    return machine_.upload(example::normal_values<T>(engine_, count, deviation));
  }

  template <class T>
  T* output(std::size_t count) {
    T* data = machine_.upload(std::vector<T>(count));
    readers_.push_back([this, data, count] {
      std::vector<float> floats;
      for (const T value : machine_.download(data, count)) {
        if constexpr (std::is_integral_v<T>) {
          floats.push_back(static_cast<float>(value));
        } else {
          floats.push_back(kernels::to_compute(value));
        }
      }
      return floats;
    });
    return data;
  }

  template <class Args>
  void add(const Args& args) {
    calls_.push_back([this, args] { return kernels::run(Machine::executor(workspace_), args); });
  }

  void add_adam() {
    using args = kernels::adam_args<__nv_bfloat16>;
    add(args{.count = size(),
             .param = output<__nv_bfloat16>(size()),
             .grad = input<__nv_bfloat16>(size()),
             .exp_avg = output<float>(size()),
             .exp_avg_sq = output<float>(size()),
             .step = 3});
  }

  void add_dyt() {
    const auto *x = input<__half>(size()), *alpha = input<__half>(1), *gamma = input<__half>(channels_);
    add(kernels::dyt_forward_args<__half>{
        .rows = rows_, .cols = channels_, .x = x, .alpha = alpha, .gamma = gamma, .y = output<__half>(size())});
    add(kernels::dyt_backward_args<__half>{.rows = rows_,
                                           .cols = channels_,
                                           .x = x,
                                           .dy = input<__half>(size()),
                                           .alpha = alpha,
                                           .gamma = gamma,
                                           .dx = output<__half>(size()),
                                           .dgamma = output<__half>(channels_)});
  }

  void add_norms() {
    const auto *x = input<__half>(size()), *dy = input<__half>(size());
    auto* saved = output<float>(2 * channels_);
    add(kernels::batch_norm_forward_args<__half>{
        .rows = rows_, .channels = channels_, .input = x, .output = output<__half>(size()), .saved = saved});
    add(kernels::batch_norm_backward_args<__half>{.rows = rows_,
                                                  .channels = channels_,
                                                  .input = x,
                                                  .saved = saved,
                                                  .d_output = dy,
                                                  .d_input = output<__half>(size())});
    add(kernels::layer_norm_forward_args<__half>{
        .rows = rows_, .channels = channels_, .input = x, .output = output<__half>(size())});
    add(kernels::layer_norm_backward_args<__half>{
        .rows = rows_, .channels = channels_, .input = x, .d_output = dy, .d_input = output<__half>(size())});
  }

  void add_recurrent_state() {
    using bf16 = __nv_bfloat16;
    const kernels::recurrent_state_shape shape = {1, rows_, 3, channels_};
    const auto *q = input<bf16>(size()), *state = input<bf16>(3 * channels_), *weight = input<bf16>(4 * channels_);
    add(kernels::recurrent_state_forward_args<bf16>{.shape = shape,
                                                    .state_in = state,
                                                    .q = q,
                                                    .conv_x = output<bf16>(size() + 3 * channels_),
                                                    .state_out = output<bf16>(3 * channels_)});
    add(kernels::causal_conv_forward_args<bf16>{
        .shape = shape, .q = q, .weight = weight, .silu = true, .out_q = output<bf16>(size()), .state_in = state});
    add(kernels::causal_conv_backward_args<bf16>{.shape = shape,
                                                 .q = q,
                                                 .weight = weight,
                                                 .silu = true,
                                                 .d_out_q = input<bf16>(size()),
                                                 .d_q = output<bf16>(size()),
                                                 .d_weight = output<bf16>(4 * channels_)});
    // The state is updated in place, so each run starts it from zeros.
    add(kernels::gated_delta_args<bf16>{
        .shape = {.sequences = 1, .tokens = 2, .key_heads = 1, .value_heads = 1, .key_size = 8, .value_size = 8},
        .q = q,
        .k = input<bf16>(16),
        .v = input<bf16>(16),
        .a = input<bf16>(2),
        .b = input<bf16>(2),
        .a_log = input<bf16>(1),
        .state = output<float>(64),
        .out = output<bf16>(16),
        .has_initial_state = machine_.upload(std::vector<std::uint8_t>{0})});
  }

  void add_sparse() {
    auto* neighbors = output<std::int32_t>(rows_ * 27);
    add(kernels::neighbor_map_args{.rows = rows_, .coords = machine_.upload(coords_), .neighbors = neighbors});
    const std::size_t weights = 27 * channels_ * channels_;
    const auto *x = input<__half>(size()), *weight = input<__half>(weights, 0.03);
    add(kernels::sparse_conv_forward_args<__half>{.in_rows = rows_,
                                                  .out_rows = rows_,
                                                  .in_channels = channels_,
                                                  .out_channels = channels_,
                                                  .taps = 27,
                                                  .input = x,
                                                  .weight = weight,
                                                  .neighbors = neighbors,
                                                  .output = output<__half>(size()),
                                                  .activation = kernels::activation::gelu,
                                                  .launched = &launched});
    add(kernels::sparse_conv_backward_args<__half>{.in_rows = rows_,
                                                   .out_rows = rows_,
                                                   .in_channels = channels_,
                                                   .out_channels = channels_,
                                                   .taps = 27,
                                                   .input = x,
                                                   .weight = weight,
                                                   .d_output = input<__half>(size()),
                                                   .neighbors = neighbors,
                                                   .d_input = output<__half>(size()),
                                                   .d_weight = output<__half>(weights),
                                                   .d_bias = output<__half>(channels_),
                                                   .symmetric = true});
  }

  [[nodiscard]] std::size_t size() const { return rows_ * channels_; }

  Machine machine_;
  std::mt19937_64 engine_;
  std::vector<std::int32_t> coords_ = example::sphere(5);
  std::size_t rows_ = coords_.size() / 4, channels_;
  kernels::buffer workspace_ = machine_.buffer(Machine::is_gpu ? 64 << 20 : 0);
  std::vector<std::function<kernels::status()>> calls_;
  std::vector<std::function<std::vector<float>()>> readers_;
};

/// The kernel that this copy's architecture should get.
struct name_path {
  kernels::sparse_conv_path* path;
  __device__ void operator()(int /*index*/) const {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
    *path = kernels::sparse_conv_path::wgmma;
#elif __CUDA_ARCH__ >= 800
    *path = kernels::sparse_conv_path::mma;
#else
    *path = kernels::sparse_conv_path::simt;
#endif
  }
};

/// Runs the workload alone, and requires the reference's results, from the right kernel. Returns those of the last run.
values checked_results(device& machine, int channels, int runs = 1) {
  workload<device> work(channels);
  workload<example::host> reference(channels);
  work.run();
  reference.run();
  const values actual = work.results();
  const values expected = reference.results();
  for (std::size_t i = 0; i < actual.size(); ++i) {
    const float largest = std::abs(std::ranges::max(expected[i], {}, [](float x) { return std::abs(x); }));
    const auto near = [&](float a, float b) { return std::abs(a - b) <= std::abs(b) / 128 + largest / 2048; };
    require(largest > 0 && std::ranges::equal(actual[i], expected[i], near),
            "result " + std::to_string(i) + " is wrong");
  }
  auto* path = machine.allocate<kernels::sparse_conv_path>(1);
  device::for_each_index(1, name_path{path});
  require(work.launched.path == machine.download(path, 1)[0], "the kernel is another architecture's");
  std::printf("%d channels match the reference, on the %s kernel\n", channels, to_string(work.launched.path));
  for (int run = 1; run < runs; ++run) work.run();
  return work.results();
}

void capture_first(device& machine) {
  workload<device> work(64);
  device::capture([&] { work.run(); })();
  require(work.results() == checked_results(machine, 64), "the graph's bits differ from direct calls'");
}

template <class Machine>
std::vector<__half> network_output() {
  const std::vector<std::int32_t> coords = example::sphere(4);
  const std::size_t rows = coords.size() / 4;
  kernels::network_builder layers;
  const auto x = layers.input({.channels = 1, .grid = {9, 9, 9}, .capacity = rows});
  const auto coarse = layers.conv(x, example::unit("down", 8, {.kernel = {2, 2, 2}, .stride = {2, 2, 2}}));
  layers.output(layers.inverse_conv(coarse, {.name = "up", .out_channels = 1, .residual = x}));

  Machine memory;
  kernels::network<__half> net;
  const auto on = Machine::executor();
  const kernels::buffer storage = memory.buffer(kernels::network_bytes<__half>(on, {.builder = &layers}));
  check(kernels::build_network(on, {.builder = &layers, .storage = storage, .network = &net}));
  check(kernels::load_weights(on, {.network = &net, .tensors = example::random_weights(layers).tensors()}));
  const __half* ones = memory.upload(std::vector(rows, kernels::round_to<__half>(1.0F)));
  check(
      kernels::network_forward(on, {.network = &net, .rows = rows, .coords = memory.upload(coords), .features = ones}));
  return memory.download(net.outputs()[0].rows.features, rows);
}

void check_network() {
  const auto close = [](__half a, __half b) {
    return std::abs(kernels::to_compute(a) - kernels::to_compute(b)) < 5e-3;
  };
  require(std::ranges::equal(network_output<device>(), network_output<example::host>(), close),
          "the network differs from the reference");
}

constexpr int rounds = 50;

/// Each thread has a stream of its own, and two threads share each width.
void run_threads(device& machine) {
  constexpr int threads = 8;
  const auto width = [](int thread) { return 40 + 32 * (thread / 2); };
  std::deque<workload<device>> works;
  for (int thread = 0; thread < threads; ++thread) works.emplace_back(width(thread));
  std::latch start(threads);
  std::vector<std::future<values>> futures;
  futures.reserve(threads);
  for (auto& work : works) {
    futures.push_back(std::async(std::launch::async, [&] {
      start.arrive_and_wait();
      for (int round = 0; round < rounds; ++round) work.run();
      return work.results();
    }));
  }
  for (const auto& future : futures) future.wait();
  for (int thread = 0; thread < threads; thread += 2) {
    const values alone = checked_results(machine, width(thread), rounds);
    require(futures[thread].get() == alone && futures[thread + 1].get() == alone,
            "a thread's bits differ from those of calls made alone");
  }
}

}  // namespace

#ifdef CONSUMER_SECOND
bool run_second_copy(mode how) {
#else
bool run_first_copy(mode how) {
#endif
  if (!example::find_gpu()) return false;
  device machine;
  how == mode::capture ? capture_first(machine) : run_threads(machine);
  check_network();
  return true;
}

}  // namespace consumer
