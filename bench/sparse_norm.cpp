// The rest of a sparse block.
//
//   batch_norm_{forward,backward}/TYPE/ROWSxCHANNELS    in training, with a residual and ReLU; all four gradients
//   layer_norm_{forward,backward}/TYPE/ROWSxCHANNELS    with gamma, beta and SiLU; all three gradients
//   depthwise_{forward,input_grad,weight_grad}/TYPE/VOXELS/CHANNELS
//   grouped_{...}/TYPE/VOXELS/CHANNELS/gGROUPS          3x3x3, forward with a bias; the map and plan are built
//   beforehand
//
// The bytes are each matrix once.
#include <sstream>

#include <support/scene.hpp>

namespace kernels::support {
namespace {

template <class Executor, class T>
struct norm_arrays {
  using W = compute_t<T>;
  std::int64_t rows, channels;
  array<Executor, T> input, residual, d_output, result, d_residual;
  array<Executor, W> gamma, beta, sums;

  norm_arrays(std::int64_t height, std::int64_t width)
      : rows(height),
        channels(width),
        input(random_array<Executor, T>(rows * channels)),
        residual(random_array<Executor, T>(rows * channels + 1)),
        d_output(random_array<Executor, T>(rows * channels + 2)),
        result(input.size()),
        d_residual(input.size()),
        gamma(random_array<Executor, W>(channels)),
        beta(random_array<Executor, W>(channels + 1)),
        sums(std::vector<W>(6 * channels)) {}

  template <class Args>
  [[nodiscard]] Args with(Args args, activation kind) const {
    args.rows = rows;
    args.channels = channels;
    args.input = input;
    args.gamma = gamma;
    args.beta = beta;
    args.activation = kind;
    if constexpr (requires { args.output; }) {
      args.output = result;
    } else {
      args.d_output = d_output;
      args.d_input = result;
      args.d_gamma = per_channel(4);
      args.d_beta = per_channel(5);
    }
    return args;
  }

  [[nodiscard]] W* per_channel(int index) const { return sums.data() + index * channels; }

  [[nodiscard]] measurement timed(const std::function<void()>& pass, int matrices) const {
    return {.seconds = seconds_per_call(is_gpu<Executor>, pass),
            .bytes = static_cast<double>(matrices * input.size() * sizeof(T))};
  }

  [[nodiscard]] measurement batch_norm(bool backward, bool adds) const {
    const T* added = adds ? residual.data() : nullptr;
    const auto forward = prepare<Executor>(with(
        batch_norm_forward_args<T, W>{
            .residual = added, .saved = sums, .running_mean = per_channel(2), .running_variance = per_channel(3)},
        activation::relu));
    if (!backward) return timed(forward, adds ? 3 : 2);
    forward();
    const batch_norm_backward_args<T, W> args = {
        .residual = added, .saved = sums, .d_residual = adds ? d_residual.data() : nullptr};
    return timed(prepare<Executor>(with(args, activation::relu)), adds ? 5 : 3);
  }

  [[nodiscard]] measurement layer_norm(bool backward) const {
    return backward ? timed(prepare<Executor>(with(layer_norm_backward_args<T, W>{}, activation::silu)), 3)
                    : timed(prepare<Executor>(with(layer_norm_forward_args<T, W>{}, activation::silu)), 2);
  }
};

template <class T, class Executor = compiled_gpu>
void add_norm(bool over_rows, const std::string& type, std::int64_t rows, std::int64_t channels, bool adds = true) {
  for (const bool backward : {false, true}) {
    std::ostringstream name;
    name << (over_rows ? "batch_norm_" : "layer_norm_") << (backward ? "backward/" : "forward/") << type << '/' << rows
         << 'x' << channels << (adds ? "" : "/no_residual");
    add<Executor>(name.str(), [=] {
      const norm_arrays<Executor, T> arrays(rows, channels);
      return over_rows ? arrays.batch_norm(backward, adds) : arrays.layer_norm(backward);
    });
  }
}

enum class pass { forward, input_grad, weight_grad };

template <class T>
measurement measure_groups(pass which, const std::string& voxels, int channels, int groups, planning plan) {
  const scene<compiled_gpu> set(voxels, 3, 1, plan);
  set.build_map();
  set.build_plan();
  const auto input = random_array<compiled_gpu, T>(set.rows * channels);
  const auto d_output = random_array<compiled_gpu, T>(set.rows * channels + 1);
  const auto weight = random_array<compiled_gpu, T>(set.taps * channels * channels / groups, 0.1);
  const array<compiled_gpu, T> result(std::max(input.size(), weight.size()));
  const auto described = [&](auto args) {
    args.layer.in_rows = args.layer.out_rows = set.rows;
    args.layer.in_channels = args.layer.out_channels = channels;
    args.layer.taps = set.taps;
    args.layer.input = input;
    args.layer.weight = weight;
    args.layer.neighbors = set.neighbors;
    args.layer.plan = &set.plan;
    args.groups = groups;
    return prepare<compiled_gpu>(args);
  };
  const auto call = which == pass::forward
                        ? described(grouped_conv_forward_args<T>{.layer = {.bias = d_output, .output = result}})
                        : described(grouped_conv_backward_args<T>{
                              .layer = {.d_output = d_output,
                                        .d_input = which == pass::input_grad ? result.data() : nullptr,
                                        .d_weight = which == pass::weight_grad ? result.data() : nullptr,
                                        .symmetric = true}});
  return {.seconds = seconds_per_call(true, call), .bytes = static_cast<double>(2 * input.size() * sizeof(T))};
}

template <class T>
void add_groups(const std::string& type, const std::string& voxels, int channels, int groups) {
  constexpr std::array names = {"forward/", "input_grad/", "weight_grad/"};
  for (const pass which : {pass::forward, pass::input_grad, pass::weight_grad}) {
    std::ostringstream name;
    name << (groups == channels ? "depthwise_" : "grouped_") << names[static_cast<std::size_t>(which)] << type << '/'
         << layer_name(voxels, channels, channels, 3);
    if (groups != channels) name << "/g" << groups;
    const auto add_with = [&](planning plan, const std::string& variant) {
      add<compiled_gpu>(name.str() + variant, [=] { return measure_groups<T>(which, voxels, channels, groups, plan); });
    };
    const bool reads_halos = groups == channels && sizeof(T) == 2 && which != pass::weight_grad;
    add_with(reads_halos ? planning::with_halos : planning::sorted, "");
    if (reads_halos) add_with(planning::sorted, "/no_halos");
  }
}

}  // namespace

void register_benchmarks() {
  using shapes = std::vector<std::pair<int, int>>;
  for (const auto& [rows, channels] :
       shapes{{1'073'632, 32}, {1'073'632, 96}, {100'798, 16}, {16'000, 256}, {1'073'632, 20}})
    add_norm<float16>(true, "f16", rows, channels);
  add_norm<float16>(true, "f16", 1'073'632, 96, false);
  add_norm<float>(true, "f32", 1'073'632, 32);
  for (const auto& [rows, channels] : shapes{{606'294, 128}, {1'073'632, 32}, {606'294, 96}, {65'536, 1024}})
    add_norm<float16>(false, "f16", rows, channels);
  add_norm<float>(false, "f32", 606'294, 128);
  for (const bool over_rows : {true, false}) add_norm<float, cpu_reference>(over_rows, "f32", 1000, 32);

  add_groups<float16>("f16", "spot_256", 256, 256);
  add_groups<float16>("f16", "spot_256_shuffled", 256, 256);
  add_groups<float16>("f16", "lidar_x6", 64, 64);
  add_groups<float16>("f16", "office", 96, 96);
  for (const char* voxels : {"office_x16", "lidar_x6", "spot_64"}) add_groups<float16>("f16", voxels, 32, 32);
  add_groups<float16>("f16", "spot_64", 512, 512);
  add_groups<float16>("f16", "spot_256", 16, 16);
  add_groups<bfloat16>("bf16", "spot_256", 256, 256);
  add_groups<float>("f32", "lidar_x6", 64, 64);
  for (const int groups : {1, 8}) {
    add_groups<float16>("f16", "spot_256", 256, groups);
    add_groups<float16>("f16", "lidar_x6", 64, groups);
  }
}

}  // namespace kernels::support
