// sparse_conv_forward/i8|f8/VOXELS/CHANNELS[/mma]: from codes to codes, with a bias and ReLU.
// quantize_rows/i8|f8/ROWSxCHANNELS: from fp16.
// trellis_decoder/i8|f8: as in fp16, with every layer in 8 bits. Each stage first rounds its fp16 input.
#include <deque>

#include <support/codes.hpp>

#include "trellis_decoder.hpp"

namespace kernels::support {
namespace {

measurement measure_layer(tensor_type type, const std::string& voxels, int channels, sparse_conv_path path) {
  const scene<compiled_gpu> set(voxels, 3, 1, usual_planning(channels));
  set.build_map();
  set.build_plan();
  const double pairs = set.pairs();
  coded_layer layer(type, set, pairs / static_cast<double>(set.rows), channels);
  const auto input = random_codes(type, set.rows * channels);
  const array<compiled_gpu, std::byte> result(input.size());
  sparse_conv_kernel launched;
  layer.args.force = forced(path);
  layer.args.launched = &launched;
  const double seconds = seconds_per_call(true, path, layer.between(input, result));
  return {.seconds = seconds, .flops = 2 * pairs * channels * channels, .kernel = kernel_name(launched)};
}

std::function<void()> rounding(tensor_type type, std::int64_t rows, int channels, std::byte* codes) {
  const auto input = random_array<compiled_gpu, float16>(rows * channels);
  const array<compiled_gpu, float> factors(std::vector<float>(channels, code_deviation));
  const auto call = prepare<compiled_gpu>(quantize_rows_args{
      .rows = rows, .channels = channels, .input = input.data(), .code_factor = factors, .codes = {codes, type}});
  return [input, factors, call] { call(); };
}

measurement measure_rounding(tensor_type type, std::int64_t rows, int channels) {
  const array<compiled_gpu, std::byte> codes(rows * channels);
  return {.seconds = seconds_per_call(true, rounding(type, rows, channels, codes)),
          .bytes = 3 * static_cast<double>(codes.size())};
}

measurement measure_coded_decoder(tensor_type type) {
  std::deque<coded_layer> layers;
  std::deque<array<compiled_gpu, std::byte>> features;
  return measure_decoder([&](const decoder_stage& stage, std::vector<std::function<void()>>& calls) {
    const std::int64_t size = stage.set.rows * stage.channels;
    const std::array turns = {features.emplace_back(size).data(), features.emplace_back(size).data()};
    calls.push_back(rounding(type, stage.set.rows, stage.channels, turns[0]));
    for (int i = 0; i < stage.layers; ++i) {
      coded_layer& layer = layers.emplace_back(type, stage.set, stage.taps_per_row, stage.channels, i);
      calls.push_back(layer.between(turns[i % 2], turns[1 - i % 2]));
    }
  });
}

}  // namespace

void register_benchmarks() {
  for (const tensor_type type : {tensor_type::int8, tensor_type::float8_e4m3}) {
    const auto add_layer = [&](const std::string& voxels, int channels, sparse_conv_path path) {
      add<compiled_gpu>(
          "sparse_conv_forward/" + type_name(type) + "/" + layer_name(voxels, channels, channels, 3) + path_name(path),
          [=] { return measure_layer(type, voxels, channels, path); });
    };
    for (const auto& [voxels, channels] : {std::pair{"spot_64", 1024},
                                           {"spot_128", 512},
                                           {"spot_256", 256},
                                           {"spot_256", 192},
                                           {"spot_256", 100},
                                           {"spot_512", 128},
                                           {"spot_512", 64},
                                           {"shell_16", 1024},
                                           {"lidar_x6", 128},
                                           {"lidar_x6", 64},
                                           {"office", 96},
                                           {"office_x16", 96}}) {
      add_layer(voxels, channels, sparse_conv_path::automatic);
    }
    add_layer("spot_256", 256, sparse_conv_path::mma);
    add<compiled_gpu>("quantize_rows/" + type_name(type) + "/606294x128",
                      [=] { return measure_rounding(type, 606'294, 128); });
    add<compiled_gpu>("trellis_decoder/" + type_name(type), [=] { return measure_coded_decoder(type); });
  }
}

}  // namespace kernels::support
