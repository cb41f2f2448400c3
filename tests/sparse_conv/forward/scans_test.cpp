// Layers of real size, checked on a sample of their rows.
#include <sparse_conv/forward/layer.hpp>

namespace kernels::support {
namespace {

template <class T>
void check_sampled_rows(const std::string& name, int channels, sparse_conv_path on_hopper) {
  CAPTURE(name, channels);
  require_gpu(4);
  random_source random(1);
  const coordinates coords = required_voxel_set(name);
  auto host = random_layer<T>(random, map_of<compiled_gpu>(coords).neighbors, static_cast<int>(row_count(coords)), 27,
                              channels, channels);
  host.allow_tf32 = true;
  loaded_layer<compiled_gpu, T> loaded(host);
  const std::vector<T> output = loaded.run();
  if (this_gpu().has_wgmma) CHECK(loaded.launched.path == on_hopper);
  CHECK(std::ranges::none_of(output, [](T value) { return std::isnan(to_compute(value)); }));
  CHECK(same_bits(output, loaded.run()));

  std::vector<std::int32_t> sampled_map;
  std::vector<T> sampled_output;
  for (int i = 0; i < 32768 / channels; ++i) {
    const std::int64_t row = random.between(0, host.in_rows - 1);
    sampled_map.insert(sampled_map.end(), host.neighbors.begin() + row * 27, host.neighbors.begin() + (row + 1) * 27);
    sampled_output.insert(sampled_output.end(), output.begin() + row * channels, output.begin() + (row + 1) * channels);
  }
  host.neighbors = sampled_map;
  require_matches<T>(doubles(sampled_output), output_of<cpu_reference>(host), true);
}

}  // namespace

TEST_CASE("layers on real scans match the reference", "[sparse_conv][scans]") {
  check_sampled_rows<float16>("spot_64", 512, sparse_conv_path::wgmma);
  check_sampled_rows<bfloat16>("spot_128", 256, sparse_conv_path::wgmma);
  check_sampled_rows<float>("spot_128_shuffled", 128, sparse_conv_path::wgmma);
  check_sampled_rows<float16>("spot_256", 128, sparse_conv_path::wgmma);
  check_sampled_rows<float16>("office", 96, sparse_conv_path::wgmma);
  check_sampled_rows<bfloat16>("office", 32, sparse_conv_path::narrow);
  check_sampled_rows<float16>("lidar_x6", 64, sparse_conv_path::wgmma);
  check_sampled_rows<float16>("lidar_x6", 16, sparse_conv_path::narrow);
}

TEST_CASE("a layer of few rows and many channels matches the reference", "[sparse_conv][large]") {
  check_sampled_rows<float16>("shell_16", 1024, sparse_conv_path::wgmma);
}

TEST_CASE("offsets past 2^31 elements reach the last row", "[sparse_conv][large]") {
  require_gpu(10);
  constexpr std::size_t rows = 2'100'000;
  constexpr std::size_t channels = 1024;
  harness<compiled_gpu> on;
  random_source random(2);
  std::vector<std::int32_t> neighbors(rows * 3, no_neighbor);
  for (std::size_t row = 0; row < rows; ++row) neighbors[row * 3 + 1] = static_cast<std::int32_t>(row);
  std::vector<float16> identity(channels * 3 * channels);
  for (std::size_t o = 0; o < channels; ++o) identity[(o * 3 + 1) * channels + o] = round_to<float16>(1.0);
  const array<compiled_gpu, float16> input(rows * channels);
  input.tile(random.normal<float16>(1'000'003));

  const auto output = on.output<float16>(rows * channels);
  sparse_conv_forward_args<float16> args = {.in_rows = rows,
                                            .out_rows = rows,
                                            .in_channels = channels,
                                            .out_channels = channels,
                                            .taps = 3,
                                            .input = input,
                                            .weight = on.input(identity),
                                            .neighbors = on.input(neighbors),
                                            .output = output};
  for (const sparse_conv_path path : paths_for<compiled_gpu>(layer<float16>{.in_channels = channels})) {
    output.tile(poison<float16>(1 << 20));
    args.force.path = path;
    on.run(args);
    for (const std::size_t row : {std::size_t{0}, (std::size_t{1} << 21) - 1, std::size_t{1} << 21, rows - 1}) {
      CHECK((doubles(output.read(row * channels, channels)) == doubles(input.read(row * channels, channels))));
    }
  }
}

}  // namespace kernels::support
