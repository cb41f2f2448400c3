#include <kernels/sparse_conv/detail/weight_grad/tuning.hpp>
#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::detail::sparse_conv {
namespace {

using path = sparse_conv_path;
constexpr device_traits h100 = {instruction_set::sm90a, 132, 227 * 1024};
constexpr conv_shape wide = {.rows = 500'000, .in_channels = 256, .out_channels = 256, .taps = 27};

}  // namespace

TEST_CASE("the kernel follows the compiled architecture, the type and the alignment", "[sparse_conv]") {
  CHECK(choose_config(wide, h100).path == path::wgmma);
  CHECK(choose_config(wide, {instruction_set::sm90, 132, 227 * 1024}).path == path::mma);
  CHECK(choose_config(wide, {instruction_set::sm80, 108, 163 * 1024}).path == path::mma);
  CHECK(choose_config(wide, {instruction_set::sm75, 40, 64 * 1024}).path == path::simt);
  conv_shape shape = wide;
  shape.aligned = false;
  CHECK(choose_config(shape, h100).path == path::mma);
  CHECK(choose_config(shape, h100, {.path = path::wgmma}).path == path::automatic);
  shape.tensor_cores = false;
  CHECK(choose_config(shape, h100).path == path::simt);
}

TEST_CASE("a stem takes the narrow kernel if its weights fit", "[sparse_conv]") {
  conv_shape stem = {.rows = 100'000, .in_channels = 3, .out_channels = 32, .taps = 125, .aligned = false};
  CHECK(choose_config(stem, h100).path == path::narrow);
  CHECK(choose_config(stem, {instruction_set::sm80, 84, 99 * 1024}).columns == 16);
  stem.taps = 729;
  CHECK(choose_config(stem, h100).path == path::simt);
}

TEST_CASE("few rows are split until they fill the device", "[sparse_conv]") {
  const conv_shape shape = {.rows = 1000, .in_channels = 512, .out_channels = 512, .taps = 27};
  const conv_config config = choose_config(shape, h100);
  CHECK(config.whole_tiles == 0);
  CHECK(config.splits >= 4);
  CHECK(choose_config(shape, h100, {.split_k = 1}).splits == 1);
}

TEST_CASE("any shape has a kernel, and its partial sums do not grow with the rows", "[sparse_conv]") {
  support::random_source random(1);
  for (int trial = 0; trial < 2000; ++trial) {
    const conv_shape shape = {.rows = random.between(0, 1 << random.between(1, 30)),
                              .in_channels = random.between(0, 1 << random.between(1, 12)),
                              .out_channels = random.between(0, 1 << random.between(1, 12)),
                              .taps = random.one_of({1, 8, 27, 125, 1331}),
                              .element_bytes = random.one_of({2, 4}),
                              .tensor_cores = random.chance(0.8),
                              .aligned = random.chance(0.8)};
    const conv_config config = choose_config(shape, h100);
    REQUIRE((config.path != path::automatic && can_run(config.path, shape, h100)));
    REQUIRE((config.splits == 1) == (config.whole_tiles == ceil_div(shape.rows, tile_rows)));
    REQUIRE(partial_sum_count(config, shape) <= std::int64_t{max_split_k} * 132 * tile_rows * 320);
  }
}

TEST_CASE("the weight gradient's kernel follows the architecture, the type and the alignment", "[sparse_conv]") {
  CHECK(choose_weight_grad(wide, h100).path == path::wgmma);
  CHECK(choose_weight_grad(wide, {instruction_set::sm80, 108, 163 * 1024}).path == path::mma);
  CHECK(choose_weight_grad(wide, {instruction_set::sm75, 40, 64 * 1024}).path == path::simt);
  CHECK(choose_weight_grad({.rows = 100, .in_channels = 3, .out_channels = 32, .taps = 27}, h100).path == path::narrow);
  CHECK(choose_weight_grad({.rows = 100, .in_channels = 32, .out_channels = 32, .taps = 27}, h100).path == path::wgmma);
  conv_shape tf32 = wide;
  tf32.element_bytes = 4;
  CHECK(choose_weight_grad(tf32, h100).path == path::mma);
  CHECK(choose_weight_grad(tf32, h100, path::wgmma).path == path::automatic);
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
                              .element_bytes = random.one_of({2, 4, 8}),
                              .tensor_cores = random.chance(0.8)};
    const weight_grad_config config = choose_weight_grad(shape, h100);
    REQUIRE(config.pieces >= config.strips);
    const int spare_blocks = config.path == path::narrow ? 10 * 132 : 2 * 264;
    REQUIRE(config.blocks() <= std::int64_t{config.strips} * config.row_tiles + spare_blocks);
  }
}

}  // namespace kernels::detail::sparse_conv
