// sparse_conv_forward/TYPE/VOXELS/CHANNELS[/VARIANT]: with a bias, and a plan that was built beforehand.
// The operations are 2 x pairs x input channels x output channels.
#include <cmath>

#include <support/scene.hpp>

namespace kernels::support {
namespace {

struct workload {
  std::string voxels;
  int in_channels;
  int out_channels = in_channels;
  int kernel = 3;
  bool allow_tf32 = false;
  planning plan = usual_planning(out_channels);
  bool fused = false;  ///< scale, shift, residual and SiLU
  sparse_conv_path path = sparse_conv_path::automatic;

  [[nodiscard]] std::string name() const {
    std::string text = layer_name(voxels, in_channels, out_channels, kernel);
    if (plan == planning::unsorted) text += "/unsorted";
    if (fused) text += "/fused";
    text += path_name(path);
    if (plan == planning::sorted && plan != usual_planning(out_channels)) text += "/no_halos";
    return text;
  }
};

template <class Executor, class T>
measurement measure(const workload& work) {
  const scene<Executor> set(work.voxels, work.kernel, 1, work.plan);
  set.build_map();
  set.build_plan();
  const std::int64_t products = set.taps * work.in_channels;
  const auto input = random_array<Executor, T>(set.rows * work.in_channels);
  const auto weight = random_array<Executor, T>(work.out_channels * products, 1 / std::sqrt(products));
  const auto bias = random_array<Executor, T>(work.out_channels);
  const auto scale = random_array<Executor, compute_t<T>>(work.fused ? work.out_channels : 0);
  const auto residual = random_array<Executor, T>(work.fused ? set.rows * work.out_channels : 0);
  const array<Executor, T> output(set.rows * work.out_channels);
  sparse_conv_kernel launched;
  const auto forward =
      prepare<Executor>(sparse_conv_forward_args<T>{.in_rows = set.rows,
                                                    .out_rows = set.rows,
                                                    .in_channels = work.in_channels,
                                                    .out_channels = work.out_channels,
                                                    .taps = set.taps,
                                                    .input = input,
                                                    .weight = weight,
                                                    .bias = bias,
                                                    .neighbors = set.neighbors,
                                                    .output = output,
                                                    .plan = &set.plan,
                                                    .allow_tf32 = work.allow_tf32,
                                                    .scale = scale,
                                                    .shift = scale,
                                                    .residual = residual,
                                                    .activation = work.fused ? activation::silu : activation::none,
                                                    .force = forced(work.path),
                                                    .launched = &launched});
  const double seconds = seconds_per_call(is_gpu<Executor>, work.path, forward);
  return {.seconds = seconds,
          .flops = 2 * set.pairs() * work.in_channels * work.out_channels,
          .kernel = is_gpu<Executor> ? kernel_name(launched) : "reference"};
}

template <class T, class Executor = compiled_gpu>
void add_forward(const std::string& type, const workload& work) {
  add<Executor>("sparse_conv_forward/" + type + "/" + work.name(), [=] { return measure<Executor, T>(work); });
}

}  // namespace

void register_benchmarks() {
  for (workload work : std::vector<workload>{{"spot_64", 1024},
                                             {"spot_128", 512},
                                             {"spot_256", 256},
                                             {"spot_512", 128},
                                             {"shell_512", 64},
                                             {"shell_256", 256},
                                             {"shell_16", 1024},
                                             {"office", 32},
                                             {"office", 96},
                                             {"lidar_x6", 16},
                                             {"lidar_x6", 64}}) {
    add_forward<float16>("f16", work);
    add_forward<bfloat16>("bf16", work);
    work.voxels += "_shuffled";
    add_forward<float16>("f16", work);
  }
  add_forward<float>("tf32", {.voxels = "spot_256", .in_channels = 256, .allow_tf32 = true});
  add_forward<float>("f32", {"spot_256", 256});
  add_forward<float>("f32", {"spot_256", 32});
  add_forward<float>("f32", {"lidar_x6", 64});
  add_forward<float>("f32", {.voxels = "lidar_x6", .in_channels = 64, .path = sparse_conv_path::simt});
  add_forward<float>("f32", {"lidar_x6", 4, 16});
  add_forward<double>("f64", {"lidar_x6", 64});

  for (const workload& work : std::vector<workload>{{"lidar_x6", 4, 16},
                                                    {"lidar_x6", 5, 16},
                                                    {"office", 3, 32, 5},
                                                    {"lidar_x6", 32, 64},
                                                    {"spot_256", 20},
                                                    {"spot_256", 32},
                                                    {"spot_256", 40},
                                                    {"spot_256", 48},
                                                    {"spot_256", 72},
                                                    {"spot_256", 100},
                                                    {"spot_256", 131, 128},
                                                    {"spot_256", 136},
                                                    {"spot_256", 192},
                                                    {"spot_128", 384},
                                                    {"shell_1600", 64}}) {
    add_forward<float16>("f16", work);
  }
  for (workload work : std::vector<workload>{{"spot_256", 256}, {"lidar_x6", 64}, {"lidar_x6", 16}}) {
    add_forward<float16>("f16", {.voxels = work.voxels, .in_channels = work.in_channels, .fused = true});
    add_forward<float16>("f16", {.voxels = work.voxels, .in_channels = work.in_channels, .plan = planning::unsorted});
    for (const auto path : {sparse_conv_path::mma, sparse_conv_path::simt}) {
      work.path = path;
      add_forward<float16>("f16", work);
    }
  }
  for (workload work : std::vector<workload>{{"office_x16", 16},
                                             {"office_x16", 32},
                                             {"office_x16", 64},
                                             {"office_x16", 96},
                                             {"spot_512", 32},
                                             {"spot_512", 96}}) {
    add_forward<float16>("f16", work);
    add_forward<bfloat16>("bf16", work);
    workload without = work;
    without.plan = planning::sorted;
    add_forward<float16>("f16", without);
    work.path = sparse_conv_path::halo_mma;
    if (work.in_channels <= 32) add_forward<float16>("f16", work);
  }
  add_forward<float16, cpu_reference>("f16", {"shell_16", 32});
  add_forward<float, cpu_reference>("f32", {"shell_16", 32});
}

}  // namespace kernels::support
