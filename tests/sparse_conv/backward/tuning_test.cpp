#include <kernels/sparse_conv/detail/weight_grad/lists.hpp>
#include <support/harness.hpp>
#include <support/known_devices.hpp>
#include <support/random.hpp>

namespace kernels::detail::sparse_conv {
namespace {

using path = sparse_conv_path;
using support::a100, support::h100, support::rtx3090, support::t4;
constexpr conv_shape large = {.rows = 500'000, .in_channels = 256, .out_channels = 256, .taps = 27};

}  // namespace

TEST_CASE("the weight gradient's kernel follows the architecture, the type and the alignment", "[sparse_conv]") {
  CHECK(choose_weight_grad(large, h100).path == path::wgmma);
  CHECK(choose_weight_grad(large, a100).path == path::mma);
  CHECK(choose_weight_grad(large, t4).path == path::simt);
  CHECK(choose_weight_grad({.rows = 100, .in_channels = 16, .out_channels = 16, .taps = 27}, h100).path ==
        path::narrow);
  CHECK(choose_weight_grad({.rows = 200'000, .in_channels = 16, .out_channels = 16, .taps = 27}, h100).path ==
        path::wgmma);
  CHECK(choose_weight_grad({.rows = 100, .in_channels = 3, .out_channels = 32, .taps = 27}, h100).path == path::narrow);
  CHECK(choose_weight_grad({.rows = 100, .in_channels = 32, .out_channels = 32, .taps = 27}, h100).path == path::wgmma);
  const conv_shape wide_stem = {.rows = 100, .in_channels = 6, .out_channels = 32, .taps = 125};
  CHECK(choose_weight_grad(wide_stem, h100).path == path::wgmma);
  CHECK(choose_weight_grad(wide_stem, a100).path == path::narrow);
  conv_shape floats = large;
  floats.format = element_format::f32;
  for (const bool allow_tf32 : {false, true}) {
    floats.allow_tf32 = allow_tf32;
    floats.may_copy = true;
    CHECK(choose_weight_grad(floats, h100).path == path::wgmma);
    CHECK(choose_weight_grad(floats, rtx3090).path == path::mma);
    CHECK(choose_weight_grad(floats, rtx3090).two_parts == !allow_tf32);
    floats.may_copy = false;
    CHECK(choose_weight_grad(floats, h100).path == path::mma);
    CHECK(choose_weight_grad(floats, h100, path::wgmma).path == path::automatic);
  }
}

TEST_CASE("a band that nearly fills a strip takes all of it", "[sparse_conv]") {
  for (const auto& [channels, pitch] : {std::pair{96, 96}, {192, 192}, {193, 256}, {256, 256}, {257, 272}}) {
    CHECK(choose_weight_grad({.rows = 100, .in_channels = channels, .out_channels = 64, .taps = 27}, h100)
              .columns.pitch == pitch);
  }
}

TEST_CASE("a weight gradient copies wide rows that straddle sectors, if many taps read them", "[sparse_conv]") {
  CHECK(is_worth_whole_sectors({.in_channels = 40, .taps = 27}, h100));
  CHECK_FALSE(is_worth_whole_sectors({.in_channels = 40, .taps = 8}, h100));
  CHECK_FALSE(is_worth_whole_sectors({.in_channels = 48, .taps = 27}, h100));
  CHECK_FALSE(is_worth_whole_sectors({.in_channels = 24, .taps = 27}, h100));
}

TEST_CASE("the bands of a 3x3x3 kernel visit every tap, each beside the last", "[sparse_conv]") {
  const grad_columns columns = {27, 8};
  unsigned visited = 1U << columns.tap_in(0);
  for (int band = 1; band < 27; ++band) {
    const offset3 from = tap_offset(columns.tap_in(band - 1), {3, 3, 3});
    const offset3 to = tap_offset(columns.tap_in(band), {3, 3, 3});
    CHECK(std::abs(to.x - from.x) + std::abs(to.y - from.y) + std::abs(to.z - from.z) == 1);
    visited |= 1U << columns.tap_in(band);
  }
  CHECK(visited == (1U << 27) - 1);
}

TEST_CASE("every strip of a weight gradient has a piece, and the pieces do not grow with the rows", "[sparse_conv]") {
  support::random_source random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const conv_shape shape = {.rows = random.between(1, 1 << random.between(1, 30)),
                              .in_channels = random.between(1, 1 << random.between(1, 14)),
                              .out_channels = random.between(1, 1 << random.between(1, 20)),
                              .taps = random.one_of({1, 8, 27, 125}),
                              .format = random.one_of({element_format::f16, element_format::f32, element_format::f64}),
                              .allow_tf32 = random.chance(0.8)};
    const weight_grad_config config = choose_weight_grad(shape, h100);
    REQUIRE(config.pieces >= config.strips);
    REQUIRE(carved_bytes<grad_lists>(config, shape.rows) <=
            weight_grad_schedule::bytes(shape.rows, shape.taps, shape.in_channels));
    const int spare_blocks = config.path == path::narrow ? 10 * 132 : 2 * 264;
    REQUIRE(config.blocks() <= std::int64_t{config.strips} * config.row_tiles + spare_blocks);
  }
}

TEST_CASE("groups are sorted by row once the factors outgrow the device's own L2 cache", "[sparse_conv]") {
  const conv_shape shape = {.rows = 50'000, .in_channels = 64, .out_channels = 64, .taps = 27};  // 12.8 MB
  CHECK(choose_weight_grad(shape, rtx3090).sort_groups);
  CHECK_FALSE(choose_weight_grad(shape, a100).sort_groups);
  CHECK(choose_weight_grad(large, h100).sort_groups);
}

}  // namespace kernels::detail::sparse_conv
