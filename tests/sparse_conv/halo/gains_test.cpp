// Where halos are built and used.
#include <kernels/sparse_conv/detail/forward/tuning.hpp>
#include <kernels/sparse_conv/detail/weight_grad/tuning.hpp>
#include <sparse_conv/backward/gradients.hpp>
#include <support/known_devices.hpp>

namespace kernels::support {
namespace {

using detail::sparse_conv::conv_shape;

conv_shape with_halos(std::int64_t rows, int ins, int outs) {
  return {.rows = rows, .in_channels = ins, .out_channels = outs, .taps = 27, .halos = true};
}

/// Each row reads itself, and one row under some other tap. Tiles then have two taps each, and quarters many.
std::vector<std::int32_t> sparse_map(random_source& random, int rows) {
  std::vector<std::int32_t> neighbors(std::size_t{27} * rows, no_neighbor);
  for (int row = 0; row < rows; ++row) {
    neighbors[27 * row + random.between(0, 26)] = random.between(0, rows - 1);
    neighbors[27 * row + 13] = row;
  }
  return neighbors;
}

}  // namespace

TEST_CASE("narrow layers of many rows run over halos, and no others", "[sparse_conv][halos]") {
  using enum sparse_conv_path;
  const auto path = [](const conv_shape& shape, const detail::device_traits& device = h100) {
    return detail::sparse_conv::choose_config(shape, device).path;
  };
  for (const int channels : {16, 20, 32, 40, 64, 72, 96})
    CHECK(path(with_halos(1'000'000, channels, channels)) == halo_wgmma);
  CHECK(path(with_halos(200'000, 40, 40)) == halo_wgmma);
  CHECK(path(with_halos(1'000'000, 128, 128)) == wgmma);
  CHECK(path(with_halos(1'000'000, 4, 16)) == narrow);
  CHECK(path(with_halos(100'000, 64, 64)) == wgmma);
  CHECK(path(with_halos(20'000, 32, 32)) == narrow);
  CHECK(path(with_halos(1'000'000, 32, 32), a100) == halo_mma);
  CHECK(path(with_halos(1'000'000, 32, 32), t4) == simt);
  conv_shape shape = with_halos(1'000'000, 32, 32);
  shape.expected_rows = 20'000;
  CHECK(path(shape) == narrow);
  shape = with_halos(1'000'000, 63, 63);
  shape.alignment = 2;
  CHECK(path(shape) == wgmma);

  for (const detail::device_traits& device : {a100, rtx4090, h100, rtx5090}) {
    CHECK(detail::sparse_conv::choose_weight_grad(with_halos(1'000'000, 16, 32), device).path == halo_mma);
    CHECK(detail::sparse_conv::choose_weight_grad(with_halos(1'000'000, 32, 64), device).path != halo_mma);
  }
}

TEST_CASE("halos repay several narrow layers of many rows", "[sparse_conv][halos]") {
  const auto repay = [](std::int64_t rows, int channels, int count, bool trains,
                        const detail::device_traits& device = h100) {
    const std::vector layers(
        count,
        planned_layer{
            .in_channels = channels, .out_channels = channels, .input_gradient = trains, .weight_gradient = trains});
    return detail::sparse_conv::halos_repay_on(device, {.rows = rows, .layers = layers});
  };
  CHECK(repay(1'000'000, 32, 4, false));
  CHECK(repay(300'000, 96, 4, true));
  CHECK(repay(1'000'000, 16, 4, true, rtx4090));
  CHECK_FALSE(repay(1'000'000, 32, 1, false));
  CHECK_FALSE(repay(60'000, 32, 4, true));
  CHECK_FALSE(repay(1'000'000, 128, 20, true));
  CHECK_FALSE(repay(1'000'000, 32, 20, true, t4));
  CHECK_FALSE(repay(-1, 32, 20, true));
  CHECK_FALSE(repay(1'000'000, 0, 20, true));
}

TEST_CASE("every GPU has room for the largest halo and some weights", "[sparse_conv][halos]") {
  using namespace detail::sparse_conv;
  for (const detail::device_traits& device : {a100, rtx4090, h100}) {
    for (const int outs : halo_widths) {
      for (int ins = 1; ins <= 512; ++ins) {
        const int room = device.shared_bytes - summing_bytes(outs, patch_groups);
        const halo_memory memory = halo_memory_for(with_halos(1, ins, outs), room);
        CAPTURE(device.capability, ins, outs);
        REQUIRE(memory.bytes() <= room);
        REQUIRE(memory.region_bytes >= most_stage_bytes);
        REQUIRE((memory.weight_stages == 0 || (memory.weight_stages >= 2 && memory.stage_taps >= 1)));
      }
    }
  }
}

// A capacity makes the layers large enough, and a count keeps the work small.
TEST_CASE("a layer launches the kernels over halos that the docs give for it, on dense and on sparse rows",
          "[sparse_conv][halos][long]") {
  require_gpu();
  if (!this_gpu().has_wgmma) skip("no wgmma: not sm_90a");
  constexpr int capacity = 500'000;
  random_source random(2);
  for (const bool sparse : {false, true}) {
    const coordinates coords = shell(90);
    const auto rows = static_cast<int>(row_count(coords));
    row_pairs map = {capacity, 27, sparse ? sparse_map(random, rows) : map_of<compiled_gpu>(coords).neighbors, true,
                     coords};
    map.neighbors.resize(std::size_t{capacity} * 27, no_neighbor);
    for (const int channels : {16, 64}) {
      CAPTURE(sparse, channels);
      backward_problem<float16, float> host =
          random_backward<float16, float>(random, {rows, 27, {}, true}, channels, channels);
      host.map = map;
      host.d_output = random.normal<float16>(std::int64_t{rows} * channels, 1 / std::sqrt(rows));
      host.weight = random.normal<float16>(std::ssize(host.weight), std::sqrt(rows / 27.0 / channels));
      host.input.resize(std::size_t{capacity} * channels);
      host.d_output.resize(host.input.size());
      host.in_count = rows;
      host.plan = planning::with_halos;
      loaded_backward<compiled_gpu, float16, float> loaded(host);
      const gradients found = loaded.run();
      CHECK(loaded.launched.path == sparse_conv_path::halo_wgmma);
      loaded.on.check_launches(loaded.args, "conv_halo<");
      loaded.on.check_launches(loaded.args, channels == 16 ? "weight_grad_halo<" : "conv_wgmma<");

      // With several slices, the two kernels round differently, which tells who has done the work.
      loaded.args.force = sparse_conv_kernel{.path = sparse_conv_path::wgmma};
      const gradients over_tiles = loaded.run();
      require_same_gradients<float16, float>(found, over_tiles);
      if (channels == 64) CHECK(same_bits(found.d_input, over_tiles.d_input) == sparse);

      const sparse_conv_backward_args<float16, float>& back = loaded.args;
      sparse_conv_forward_args<float16> forward = {.in_rows = capacity,
                                                   .out_rows = capacity,
                                                   .in_channels = channels,
                                                   .out_channels = channels,
                                                   .taps = 27,
                                                   .input = back.d_output,
                                                   .weight = back.weight,
                                                   .output = back.d_input,
                                                   .plan = back.plan,
                                                   .out_count = back.out_count};
      const auto output_by = [&](sparse_conv_path path) {
        forward.force.path = path;
        loaded.on.run(forward);
        return loaded.result().d_input;
      };
      const std::vector<double> chosen = output_by(sparse_conv_path::automatic);
      CHECK(same_bits(chosen,
                      output_by(sparse && channels == 64 ? sparse_conv_path::wgmma : sparse_conv_path::halo_wgmma)));
      require_matches<float16>(chosen, output_by(sparse_conv_path::simt));
    }
  }
}

}  // namespace kernels::support
