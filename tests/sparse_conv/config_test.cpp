#include <kernels/sparse_conv/config.hpp>
#include <support/harness.hpp>
#include <support/random.hpp>

namespace kernels::detail {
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

}  // namespace kernels::detail
