// What a sparse network needs beside the forward convolution.
//
//   sparse_conv_{input,weight,bias}_grad/TYPE/VOXELS/CHANNELS[/VARIANT]    with a plan and a schedule built beforehand
//   sparse_pool_forward/KIND                                               spot_512 by 2x2x2, 128 channels of fp16
//   trellis_decoder/f16                                                    35 convolutions with their maps and plans
#include <cmath>
#include <sstream>

#include <support/scene.hpp>

#include "trellis_decoder.hpp"
#include "whole_networks.hpp"

namespace kernels::support {
namespace {

enum class gradient { input, weight, bias };

struct workload {
  std::string voxels;
  int in_channels;
  int out_channels = in_channels;
  int kernel = 3;
  sparse_conv_path path = sparse_conv_path::automatic;  ///< of the weight gradient
  bool shares_schedule = true;
  planning plan = usual_planning(std::min(in_channels, out_channels));
};

template <class Executor, class T>
measurement measure_gradient(gradient which, const workload& work, bool allow_tf32) {
  const scene<Executor> set(work.voxels, work.kernel, 1, work.plan);
  set.build_map();
  set.build_plan();
  const std::int64_t features = set.rows * std::max(work.in_channels, work.out_channels);
  const std::int64_t weights = set.taps * work.in_channels * work.out_channels;
  const auto input = random_array<Executor, T>(features);
  const auto weight = random_array<Executor, T>(weights, 1 / std::sqrt(set.taps * work.out_channels));
  const auto d_output = random_array<Executor, T>(features + 1);
  const array<Executor, T> result(std::max(features, weights));
  const auto if_wanted = [&](gradient kind) { return which == kind ? result.data() : nullptr; };
  const array<Executor, std::byte> lists(weight_grad_schedule::bytes(set.rows, set.taps, work.in_channels));
  weight_grad_schedule schedule(lists);
  sparse_conv_kernel launched;
  sparse_conv_path weight_path = {};
  const auto backward =
      prepare<Executor>(sparse_conv_backward_args<T>{.in_rows = set.rows,
                                                     .out_rows = set.rows,
                                                     .in_channels = work.in_channels,
                                                     .out_channels = work.out_channels,
                                                     .taps = set.taps,
                                                     .input = input,
                                                     .weight = weight,
                                                     .d_output = d_output,
                                                     .neighbors = set.neighbors,
                                                     .d_input = if_wanted(gradient::input),
                                                     .d_weight = if_wanted(gradient::weight),
                                                     .d_bias = if_wanted(gradient::bias),
                                                     .plan = &set.plan,
                                                     .symmetric = true,
                                                     .allow_tf32 = allow_tf32,
                                                     .force = {.shared_bytes = forced(work.path).shared_bytes},
                                                     .launched = &launched,
                                                     .force_weight_path = work.path,
                                                     .launched_weight_path = &weight_path,
                                                     .schedule = work.shares_schedule ? &schedule : nullptr});
  backward();
  const double seconds = seconds_per_call(is_gpu<Executor>, work.path, backward);
  if (which == gradient::bias) return {.seconds = seconds, .bytes = static_cast<double>(features * sizeof(T))};
  return {.seconds = seconds,
          .flops = 2 * set.pairs() * work.in_channels * work.out_channels,
          .kernel = is_gpu<Executor> ? to_string(which == gradient::input ? launched.path : weight_path) : "reference"};
}

template <class T, class Executor = compiled_gpu>
void add_gradient(gradient which, const std::string& type, const workload& work) {
  constexpr std::array names = {"input", "weight", "bias"};
  std::ostringstream name;
  name << "sparse_conv_" << names[static_cast<std::size_t>(which)] << "_grad/" << type << '/'
       << layer_name(work.voxels, work.in_channels, work.out_channels, work.kernel);
  name << path_name(work.path)
       << (work.plan != usual_planning(std::min(work.in_channels, work.out_channels)) ? "/no_halos" : "");
  if (!work.shares_schedule) name << "/own_schedule";
  add<Executor>(name.str(), [=] { return measure_gradient<Executor, T>(which, work, type == "tf32"); });
}

measurement measure_pooling(pooling kind) {
  constexpr int channels = 128;
  const strided_scene<compiled_gpu> set("spot_512", 1, {512, 512, 512}, 2, 0);
  set.build_map();
  const auto input = random_array<compiled_gpu, float16>(set.rows * channels);
  const array<compiled_gpu, float16> output(input.size());
  const auto pool = prepare<compiled_gpu>(sparse_pool_forward_args<float16>{.in_rows = set.rows,
                                                                            .out_rows = set.rows,
                                                                            .channels = channels,
                                                                            .taps = set.taps,
                                                                            .kind = kind,
                                                                            .input = input,
                                                                            .neighbors = set.neighbors,
                                                                            .output = output,
                                                                            .out_count = set.count});
  return {.seconds = seconds_per_call(true, pool),
          .bytes = (static_cast<double>(set.rows) + set.outputs()) * channels * sizeof(float16)};
}

/// The weights keep each output at about the size of its input.
measurement measure_16_bit_decoder() {
  std::vector<array<compiled_gpu, float16>> arrays;
  return measure_decoder([&](const decoder_stage& stage, std::vector<std::function<void()>>& calls) {
    const scene<compiled_gpu>& set = stage.set;
    const int channels = stage.channels;
    const double deviation = 1 / std::sqrt(stage.taps_per_row * channels);
    const auto keep = [&](const array<compiled_gpu, float16>& values) { return arrays.emplace_back(values).data(); };
    const auto features = [&, size = set.rows * channels] { return keep(random_array<compiled_gpu, float16>(size)); };
    const float16* input = features();
    const std::array outputs = {features(), features()};
    for (int layer = 0; layer < stage.layers; ++layer) {
      calls.push_back(prepare<compiled_gpu>(sparse_conv_forward_args<float16>{
          .in_rows = set.rows,
          .out_rows = set.rows,
          .in_channels = channels,
          .out_channels = channels,
          .taps = set.taps,
          .input = input,
          .weight = keep(random_array<compiled_gpu, float16>(set.taps * channels * channels + layer, deviation)),
          .bias = keep(random_array<compiled_gpu, float16>(channels, 0.1)),
          .neighbors = set.neighbors,
          .output = outputs[layer % 2],
          .plan = &set.plan}));
      input = outputs[layer % 2];
    }
  });
}

}  // namespace

void register_benchmarks() {
  for (const gradient which : {gradient::input, gradient::weight}) {
    for (const workload& work : std::vector<workload>{{"spot_64", 1024},
                                                      {"spot_128", 512},
                                                      {"spot_256", 256},
                                                      {"spot_512", 128},
                                                      {"shell_512", 64},
                                                      {"office", 96},
                                                      {"office", 32},
                                                      {"lidar_x6", 64},
                                                      {"lidar_x6", 16}}) {
      add_gradient<float16>(which, "f16", work);
    }
    add_gradient<bfloat16>(which, "bf16", {"spot_256", 256});
    add_gradient<float>(which, "tf32", {"spot_256", 256});
    add_gradient<float>(which, "f32", {"spot_256", 256});
    add_gradient<float>(which, "f32", {"lidar_x6", 64});
    add_gradient<float16>(which, "f16", {"shell_512_shuffled", 64});
    add_gradient<float, cpu_reference>(which, "f32", {"shell_16", 32});
  }
  add_gradient<float16>(gradient::weight, "f16",
                        {.voxels = "spot_256", .in_channels = 256, .path = sparse_conv_path::mma});
  add_gradient<float16>(gradient::weight, "f16",
                        {.voxels = "office", .in_channels = 32, .path = sparse_conv_path::narrow});
  for (workload work : std::vector<workload>{{"spot_256", 256}, {"office", 96}, {"office", 32}, {"lidar_x6", 64}}) {
    work.shares_schedule = false;
    add_gradient<float16>(gradient::weight, "f16", work);
  }
  add_gradient<float16>(gradient::weight, "f16", {"spot_256", 100});
  add_gradient<float16>(gradient::weight, "f16", {"spot_256", 96, 13});
  for (workload work : std::vector<workload>{{"spot_256", 20}, {"office", 6, 32, 5}, {"shell_512", 6, 32, 5}}) {
    add_gradient<float16>(gradient::weight, "f16", work);
    work.path = sparse_conv_path::narrow;
    add_gradient<float16>(gradient::weight, "f16", work);
  }
  for (const int channels : {16, 32, 96}) {
    const workload work = {"office_x16", channels};
    for (const gradient which : {gradient::input, gradient::weight}) add_gradient<float16>(which, "f16", work);
    if (channels > 32) continue;
    add_gradient<float16>(gradient::weight, "f16",
                          {.voxels = work.voxels, .in_channels = channels, .plan = planning::sorted});
    for (const auto path : {sparse_conv_path::halo_mma, sparse_conv_path::narrow})
      add_gradient<float16>(gradient::weight, "f16", {.voxels = work.voxels, .in_channels = channels, .path = path});
  }
  add_gradient<float16>(gradient::bias, "f16", {"spot_512", 128});
  add<compiled_gpu>("sparse_pool_forward/max", [] { return measure_pooling(pooling::max); });
  add<compiled_gpu>("sparse_pool_forward/average", [] { return measure_pooling(pooling::average); });
  add<compiled_gpu>("trellis_decoder/f16", measure_16_bit_decoder);
  register_whole_networks();
  register_network_training();
}

}  // namespace kernels::support
