// channel_sweep/TYPE/PASS/SIDE: every channel count from 1 to 1024, against the next multiple of 32, on `office`.
//
// SIDE is what varies: `in` or `out`, with 64 channels on the other side; `both`; or `slices`, which is both, in
// columns of wider matrices that start one element past an aligned address. The label has the worst ratios, and their
// counts.
#include <iomanip>
#include <sstream>

#include <support/scene.hpp>

namespace kernels::support {
namespace {

constexpr int most_channels = 1024, round_channels = 32, other_side = 64, slice_margin = 8;

template <class T>
class swept_layer {
 public:
  swept_layer() {
    set_.build_map();
    set_.build_plan();
  }

  double seconds(const std::string& pass, int ins, int outs, bool sliced) {
    const int first = sliced ? 1 : 0;
    const int margin = sliced ? slice_margin : 0;
    if (pass == "forward") {
      return time(sparse_conv_forward_args<T>{.in_rows = set_.rows,
                                              .out_rows = set_.rows,
                                              .in_channels = ins,
                                              .out_channels = outs,
                                              .taps = set_.taps,
                                              .input = input_.data() + first,
                                              .weight = weight_,
                                              .bias = grads_,
                                              .output = result_.data() + first,
                                              .plan = &set_.plan,
                                              .input_stride = ins + margin,
                                              .output_stride = outs + margin});
    }
    return time(sparse_conv_backward_args<T>{.in_rows = set_.rows,
                                             .out_rows = set_.rows,
                                             .in_channels = ins,
                                             .out_channels = outs,
                                             .taps = set_.taps,
                                             .input = input_.data() + first,
                                             .weight = weight_,
                                             .d_output = grads_.data() + first,
                                             .d_input = pass == "input_grad" ? result_.data() + first : nullptr,
                                             .d_weight = pass == "weight_grad" ? result_.data() : nullptr,
                                             .plan = &set_.plan,
                                             .symmetric = true,
                                             .input_stride = ins + margin,
                                             .d_output_stride = outs + margin,
                                             .d_input_stride = ins + margin});
  }

 private:
  template <class Args>
  double time(const Args& args) {
    const std::size_t bytes = workspace_bytes(compiled_gpu{}, args);
    if (workspace_.size() < bytes) workspace_ = array<compiled_gpu, std::byte>(2 * bytes);
    return quick_seconds_per_call(
        [&] { throw_on_failure(kernels::run(make_executor<compiled_gpu>(workspace_), args)); });
  }

  scene<compiled_gpu> set_{"office"};
  std::int64_t features_ = set_.rows * (most_channels + slice_margin);
  array<compiled_gpu, T> input_ = random_array<compiled_gpu, T>(features_);
  array<compiled_gpu, T> grads_ = random_array<compiled_gpu, T>(features_ + 1);
  array<compiled_gpu, T> weight_ = random_array<compiled_gpu, T>(set_.taps * most_channels * most_channels, 0.01);
  array<compiled_gpu, T> result_{static_cast<std::size_t>(features_)};
  array<compiled_gpu, std::byte> workspace_;
};

template <class T>
measurement sweep(const std::string& pass, const std::string& side) {
  swept_layer<T> layer;
  const auto seconds = [&](int count, bool sliced) {
    return layer.seconds(pass, side == "out" ? other_side : count, side == "in" ? other_side : count, sliced);
  };
  std::vector<std::pair<double, int>> ratios;
  double total = 0;
  for (int round = round_channels; round <= most_channels; round += round_channels) {
    const double of_round = seconds(round, false);
    for (int count = round - round_channels + 1; count <= round; ++count) {
      const double own = seconds(count, side == "slices");
      ratios.emplace_back(own / of_round, count);
      total += own;
    }
  }
  std::ranges::sort(ratios, std::greater{});
  std::ostringstream worst;
  worst << std::fixed << std::setprecision(2);
  for (const auto& [ratio, count] : std::span(ratios).first(3)) worst << ratio << " at " << count << "; ";
  worst << std::ranges::count_if(ratios, [](const auto& found) { return found.first > 1.5; }) << " over 1.5";
  return {.seconds = total, .kernel = worst.str()};
}

}  // namespace

void register_benchmarks() {
  for (const std::string pass : {"forward", "input_grad", "weight_grad"}) {
    for (const std::string side : {"in", "out", "both", "slices"}) {
      const std::string name = std::string(pass).append("/").append(side);
      add<compiled_gpu>("channel_sweep/f16/" + name, [=] { return sweep<float16>(pass, side); });
      add<compiled_gpu>("channel_sweep/f32/" + name, [=] { return sweep<float>(pass, side); });
    }
  }
}

}  // namespace kernels::support
