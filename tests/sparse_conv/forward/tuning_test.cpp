#include <numeric>

#include <kernels/sparse_conv/detail/forward/tuning.hpp>
#include <support/harness.hpp>
#include <support/known_devices.hpp>
#include <support/random.hpp>

namespace kernels::detail::sparse_conv {
namespace {

using path = sparse_conv_path;
using support::a100, support::h100, support::rtx3090, support::rtx4090, support::t4;
constexpr conv_shape wide = {.rows = 500'000, .in_channels = 256, .out_channels = 256, .taps = 27};

}  // namespace

TEST_CASE("the kernel follows the compiled architecture, the type and the alignment", "[sparse_conv]") {
  CHECK(choose_config(wide, h100).path == path::wgmma);
  device_traits without_the_a = h100;
  without_the_a.instructions.wgmma = false;
  CHECK(choose_config(wide, without_the_a).path == path::mma);
  CHECK(choose_config(wide, a100).path == path::mma);
  CHECK(choose_config(wide, t4).path == path::simt);
  conv_shape shape = wide;
  shape.alignment = 2;
  CHECK(choose_config(shape, h100).path == path::wgmma);
  CHECK(choose_config(shape, h100).input_pitch == 256);
  shape.may_copy = false;
  CHECK(choose_config(shape, h100).path == path::mma);
  CHECK_FALSE(choose_config(shape, h100).aligned);
  CHECK(choose_config(shape, h100, {.path = path::wgmma}).path == path::automatic);
  shape = wide;
  shape.format = element_format::f32;
  CHECK(choose_config(shape, h100).path == path::wgmma);
  CHECK(choose_config(shape, h100).split_weights);
  CHECK(choose_config(shape, a100).path == path::mma);
  CHECK(choose_config(shape, rtx4090).path == path::mma);
  CHECK(choose_config(shape, t4, {.path = path::mma}).path == path::automatic);
  shape.may_copy = false;
  CHECK(choose_config(shape, h100).path == path::mma);
  shape.alignment = 4;
  CHECK(choose_config(shape, h100).path == path::simt);
  shape.allow_tf32 = true;
  CHECK(choose_config(shape, h100).path == path::mma);
  shape.alignment = 16;
  CHECK(choose_config(shape, h100).path == path::wgmma);
  shape.format = element_format::f64;
  CHECK(choose_config(shape, h100).path == path::simt);
}

TEST_CASE("an input is copied only if the kernel cannot load its rows", "[sparse_conv]") {
  const auto copied_pitch = [](int channels) {
    return choose_config({.rows = 100'000,
                          .in_channels = channels,
                          .out_channels = channels,
                          .taps = 27,
                          .alignment = std::gcd(2 * channels, 16)},
                         h100)
        .input_pitch;
  };
  for (const int channels : {20, 24, 40, 72, 136}) CHECK(copied_pitch(channels) == 0);
  CHECK(copied_pitch(22) == 24);
  CHECK(copied_pitch(65) == 80);
  CHECK(copied_pitch(100) == 128);
}

TEST_CASE("a stem takes the narrow kernel if its weights fit", "[sparse_conv]") {
  conv_shape stem = {.rows = 100'000, .in_channels = 3, .out_channels = 32, .taps = 125, .alignment = 2};
  CHECK(choose_config(stem, h100).path == path::narrow);
  CHECK(choose_config(stem, h100).input_pitch == 4);
  CHECK(choose_config(stem, rtx3090).columns == 32);
  stem.taps = 343 + 49;
  CHECK(choose_config(stem, rtx3090).columns == 16);
  stem.taps = 3375;
  CHECK(choose_config(stem, h100).path == path::simt);
}

TEST_CASE("the split follows the expected rows, unless the capacity is far above them", "[sparse_conv]") {
  conv_shape shape = {.rows = 4000, .in_channels = 256, .out_channels = 256, .taps = 27};
  const int for_few = choose_config(shape, h100).splits;
  shape.rows = 12'000;
  CHECK(choose_config(shape, h100).splits < for_few);
  shape.expected_rows = 4000;
  CHECK(choose_config(shape, h100).splits == for_few);
  shape.rows = 1'000'000;
  CHECK(choose_config(shape, h100).splits == 1);
}

TEST_CASE("few rows are split until they fill the device", "[sparse_conv]") {
  const conv_shape shape = {.rows = 1000, .in_channels = 512, .out_channels = 512, .taps = 27};
  const conv_config config = choose_config(shape, h100);
  CHECK(config.whole_tiles == 0);
  CHECK(config.splits >= 4);
  CHECK(choose_config(shape, h100, {.split_k = 1}).splits == 1);
}

TEST_CASE("few tiles get narrower blocks, each alone on a multiprocessor", "[sparse_conv]") {
  conv_shape shape = {.rows = 4000, .in_channels = 256, .out_channels = 256, .taps = 1};
  const conv_config few = choose_config(shape, h100);
  CHECK(few.alone);
  CHECK(few.columns == 64);
  CHECK(few.splits == 1);
  shape.rows = 40'000;
  CHECK_FALSE(choose_config(shape, h100).alone);
  CHECK(choose_config(shape, h100).columns == 256);
}

TEST_CASE("a wave of mma blocks is what the device's shared memory holds", "[sparse_conv]") {
  CHECK(a100.resident_blocks(mma_block(64, false)) == 3);
  CHECK(rtx4090.resident_blocks(mma_block(64, false)) == 2);
  for (const int columns : mma_widths) CHECK(mma_block(columns, false).shared_bytes <= rtx4090.shared_bytes);
  // With a block on each of 128 multiprocessors, 136 tiles are one full wave, and 8 tiles to split.
  const conv_config config =
      choose_config({.rows = 136 * 128, .in_channels = 512, .out_channels = 128, .taps = 27}, rtx4090);
  CHECK(config.whole_tiles == 128);
  CHECK(config.splits > 1);
}

TEST_CASE("a device takes the last row of a table that is not newer than it", "[sparse_conv]") {
  for (const auto& [capability, row] :
       {std::pair{70, 75}, {75, 75}, {80, 80}, {89, 86}, {90, 90}, {100, 100}, {121, 120}}) {
    CHECK(row_for(forward_table, {.capability = capability}).from_capability == row);
  }
}

TEST_CASE("any shape has a kernel, and its partial sums do not grow with the rows", "[sparse_conv]") {
  support::random_source random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const conv_shape shape = {.rows = random.between(0, 1 << random.between(1, 30)),
                              .in_channels = random.between(0, 1 << random.between(1, 12)),
                              .out_channels = random.between(0, 1 << random.between(1, 12)),
                              .taps = random.one_of({1, 8, 27, 125, 1331}),
                              .format = random.one_of({element_format::f16, element_format::bf16, element_format::f32}),
                              .allow_tf32 = random.chance(0.8),
                              .alignment = random.one_of({4, 8, 16, 16}),
                              .may_copy = random.chance(0.8)};
    const device_traits& device = support::known_devices.at(trial % support::known_devices.size());
    const conv_config config = choose_config(shape, device);
    REQUIRE(config.path != path::automatic);
    REQUIRE((device.capability >= 80 || config.path == path::simt));
    REQUIRE((device.capability == 90 || config.path != path::wgmma));
    REQUIRE((config.splits == 1) == (config.whole_tiles == ceil_div(shape.rows, tile_rows)));
    REQUIRE(partial_sum_count(config, shape) <= std::int64_t{max_split_k} * device.multiprocessors * tile_rows * 320);
  }
}

}  // namespace kernels::detail::sparse_conv
