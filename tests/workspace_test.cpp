// The workspace that suffices for a shape suffices for fewer rows.
#include <kernels/dyt/detail/tuning.hpp>
#include <kernels/sparse_conv/detail/forward/tuning.hpp>
#include <support/harness.hpp>
#include <support/known_devices.hpp>
#include <support/random.hpp>

namespace kernels::support {
namespace {

int any_size(random_source& random, int bits) { return random.between(1, 1 << random.between(1, bits)); }

}  // namespace

TEST_CASE("the bounds on partial sums hold for fewer rows, on every known device", "[workspace]") {
  using namespace detail::sparse_conv;
  using namespace detail::dyt;
  random_source random(1);
  for (int trial = 0; trial < 10'000; ++trial) {
    const detail::device_traits& device = known_devices[trial % known_devices.size()];
    const int rows = any_size(random, 20);
    const int fewer = random.between(0, std::min(rows, any_size(random, 20)));
    CAPTURE(trial, rows, fewer);

    conv_shape shape = {.rows = rows,
                        .in_channels = 8 * any_size(random, 7),
                        .out_channels = any_size(random, 11),
                        .taps = random.one_of({1, 2, 27, 125}),
                        .format = random.one_of({detail::element_format::f16, detail::element_format::f32,
                                                 detail::element_format::e4m3_pair})};
    if (is_pair_format(shape.format) && !device.instructions.e4m3) continue;
    if (random.chance(0.5)) shape.expected_rows = any_size(random, 20);
    const std::int64_t bound =
        most_partial_sums(choose_config(shape, device), shape, device, {}, sized_for::fewer_rows_too);
    shape.rows = fewer;
    REQUIRE(partial_sum_count(choose_config(shape, device), shape) <= bound);
    REQUIRE(most_partial_sums(choose_config(shape, device), shape, device, {}, sized_for::fewer_rows_too) <= bound);

    const int cols = any_size(random, 14);
    const int inner = random.chance(0.5) ? 1 : any_size(random, 7) << random.between(0, 8);
    const int vector = random.one_of({2, 4, 8});
    const dyt_lines lines(fewer, cols, inner, vector);
    const dyt_sum_counts needed = sum_counts(lines, plan_backward(fewer, lines, vector, device));
    const dyt_sum_counts most = most_sum_counts(rows, cols, inner, vector, device);
    REQUIRE(needed.of_channels <= most.of_channels);
    REQUIRE(needed.of_scalars <= most.of_scalars);
  }
}

TEST_CASE("workspace_bytes never grows as the rows get fewer", "[workspace]") {
  require_gpu();
  random_source random(2);
  for (int trial = 0; trial < 2000; ++trial) {
    const int ins = any_size(random, 10), outs = any_size(random, 10), inner = random.one_of({1, 49, 4096});
    const auto sizes = [&](int rows) {
      const auto of = [](const auto& args) { return workspace_bytes(compiled_gpu{}, args); };
      return std::array{
          of(sparse_conv_forward_args<float16>{
              .in_rows = rows, .out_rows = rows, .in_channels = ins, .out_channels = outs, .taps = 27}),
          of(sparse_conv_backward_args<float16>{
              .in_rows = rows, .out_rows = rows, .in_channels = ins, .out_channels = outs, .taps = 27}),
          of(grouped_conv_backward_args<float16>{
              .layer =
                  {.in_rows = rows, .out_rows = rows, .in_channels = 4 * ins, .out_channels = 4 * outs, .taps = 27},
              .groups = 4}),
          of(batch_norm_backward_args<float16>{.rows = rows, .channels = ins}),
          of(layer_norm_backward_args<float16>{.rows = rows, .channels = 8 * ins}),
          of(dyt_backward_args<float16>{.rows = rows, .cols = ins, .inner = inner}),
          of(causal_conv_backward_args<float16>{.shape = {1, rows, 3, 8 * ins}}),
          of(neighbor_map_args{.rows = rows}),
          of(sparse_conv_plan_args{.rows = rows, .taps = 27}),
          of(strided_map_args{.in_rows = rows,
                              .batches = 1,
                              .grid = {99, 99, 99},
                              .window = {.kernel = {3, 3, 3}, .stride = {2, 2, 2}},
                              .out_capacity = rows})};
    };
    const int rows = any_size(random, 21);
    const int fewer = rows - random.between(0, std::min(rows, any_size(random, 21)));
    const auto for_rows = sizes(rows), for_fewer = sizes(fewer);
    for (std::size_t call = 0; call < for_rows.size(); ++call) {
      CAPTURE(call, rows, fewer, ins, outs, inner);
      REQUIRE(for_rows[call] > 0);
      REQUIRE(for_fewer[call] <= for_rows[call]);
    }
  }
}

}  // namespace kernels::support
