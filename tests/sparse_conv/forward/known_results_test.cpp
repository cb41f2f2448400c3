// Results that were worked out apart from the library.
#include <sparse_conv/forward/layer.hpp>

namespace kernels::support {
namespace {

template <class Executor>
std::vector<double> convolve_along_x(const std::vector<std::int32_t>& positions, int dilation) {
  return output_of<Executor>(
      layer<float>{.in_rows = 3,
                   .taps = 3,
                   .neighbors = map_of<Executor>(along_x(positions), {3, 1, 1}, {dilation, 1, 1}).neighbors,
                   .input = {1, 2, 3},
                   .weight = {1, 10, 100}});
}

std::vector<double> sawtooth(int count, int step, int period) {
  std::vector<double> values(count);
  for (int i = 0; i < count; ++i) values[i] = (i * step % period) / 8.0 - 0.75;
  return values;
}

}  // namespace

TEMPLATE_TEST_CASE("dilation, negative coordinates and duplicates", "[sparse_conv]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  CHECK(convolve_along_x<TestType>({0, 1, 2}, 2) == std::vector<double>{310, 20, 31});
  CHECK(convolve_along_x<TestType>({-1, 0, 1}, 1) == std::vector<double>{210, 321, 32});
  CHECK(convolve_along_x<TestType>({1, 1, 2}, 1) == std::vector<double>{310, 20, 31});
}

TEMPLATE_TEST_CASE("a 1x1x1 kernel's weight is [out, in]", "[sparse_conv]", cpu_reference, compiled_gpu) {
  require_on_every_path<TestType>(layer<float16>{.in_rows = 1,
                                                 .in_channels = 2,
                                                 .out_channels = 2,
                                                 .neighbors = map_of<TestType>(along_x({0}), {1, 1, 1}).neighbors,
                                                 .input = elements<float16>({1, 0}),
                                                 .weight = elements<float16>({1, 2, 3, 4})},
                                  {1, 3});
}

TEMPLATE_TEST_CASE("the sum is rounded once, after the bias", "[sparse_conv]", cpu_reference, compiled_gpu) {
  for (const int split_k : {1, 2}) {
    require_on_every_path<TestType>(layer<float16>{.in_rows = 1,
                                                   .in_channels = 8,
                                                   .neighbors = {0},
                                                   .input = elements<float16>({2048, 1, 0, 0, 0, 0, 0, 0}),
                                                   .weight = elements<float16>(std::vector<double>(8, 1)),
                                                   .bias = elements<float16>({-2048}),
                                                   .force = {.split_k = split_k}},
                                    {1});
  }
}

TEMPLATE_TEST_CASE("float keeps all its bits unless TF32 is allowed", "[sparse_conv]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  const layer<float> host = {.in_rows = 1,
                             .in_channels = 64,
                             .neighbors = {0},
                             .input = std::vector<float>(64, 1 + 0x1p-15F),
                             .weight = std::vector<float>(64, 1)};
  CHECK(output_of<TestType>(host) == std::vector<double>{64 + 0x1p-9});
}

TEMPLATE_TEST_CASE("empty sizes succeed", "[sparse_conv]", cpu_reference, compiled_gpu) {
  require_executor<TestType>();
  for (const planning plan : {planning::none, planning::sorted, planning::unsorted}) {
    CHECK(output_of<TestType>(layer<float>{.weight = {1}, .plan = plan}).empty());
    CHECK(
        output_of<TestType>(layer<float>{.in_rows = 1, .out_channels = 0, .neighbors = {0}, .input = {1}, .plan = plan})
            .empty());
  }
  const auto bias = elements<float16>({5});
  require_on_every_path<TestType>(layer<float16>{.in_rows = 1, .in_channels = 0, .neighbors = {0, 0}, .bias = bias},
                                  {5, 5});
  require_on_every_path<TestType>(
      layer<float16>{.in_channels = 8, .neighbors = {-1, 0}, .weight = std::vector(8, bias[0]), .bias = bias}, {5, 5});
}

TEMPLATE_TEST_CASE("a NaN reaches the rows that read it, and no others", "[sparse_conv]", cpu_reference, compiled_gpu) {
  layer<float16> host = {.in_rows = 2,
                         .in_channels = 8,
                         .taps = 2,
                         .neighbors = {1, -1, -1, 0, 1, 1},
                         .input = std::vector(16, round_to<float16>(1.0)),
                         .weight = std::vector(16, round_to<float16>(1.0)),
                         .activation = activation::relu};
  host.input[0] = poison<float16>(1)[0];
  for (const sparse_conv_path path : paths_for<TestType>(host)) {
    host.force.path = path;
    const auto output = output_of<TestType>(host);
    CHECK((output[0] == 8 && std::isnan(output[1]) && output[2] == 16));
  }
}

// torch.nn.functional.conv3d in float64, with padding = dilation = (1, 2, 1), on a filled 2x3x2 grid. The features are
// sawtooth(24, 5, 13) as [x, y, z, 2] and the weights sawtooth(54, 7, 11) as [1, 3, 3, 3, 2].
TEMPLATE_TEST_CASE("a filled grid gives PyTorch's dense convolution", "[sparse_conv]", cpu_reference, compiled_gpu) {
  coordinates coords;
  for (int i = 0; i < 12; ++i) coords.insert(coords.end(), {0, i / 6, i / 2 % 3, i % 2});
  require_on_every_path<TestType>(layer<float>{.in_rows = 12,
                                               .in_channels = 2,
                                               .taps = 27,
                                               .neighbors = map_of<TestType>(coords, {3, 3, 3}, {1, 2, 1}).neighbors,
                                               .input = elements<float>(sawtooth(24, 5, 13)),
                                               .weight = elements<float>(sawtooth(54, 7, 11))},
                                  {1.078125, 1.625, -0.53125, -0.609375, -1.0625, 1.546875, 0.328125, -2.046875,
                                   0.140625, 0.578125, 1.625, -1.09375});
}

// The inputs -2 and 3 become (x + 1) * 2 - 0.5 + 1 = -1.5 and (x + 1) * 2 - 0.5 - 7 = 0.5. Values from PyTorch.
TEMPLATE_TEST_CASE("the epilogue's steps come in their order", "[sparse_conv]", cpu_reference, compiled_gpu) {
  const auto expect = [](activation kind, const std::vector<double>& expected) {
    require_on_every_path<TestType>(layer<double>{.in_rows = 2,
                                                  .neighbors = {0, 1},
                                                  .input = {-2, 3},
                                                  .weight = {1},
                                                  .bias = {1},
                                                  .residual = {1, -7},
                                                  .scale = {2},
                                                  .shift = {-0.5},
                                                  .activation = kind},
                                    expected);
  };
  expect(activation::none, {-1.5, 0.5});
  expect(activation::relu, {0, 0.5});
  expect(activation::leaky_relu, {-0.375, 0.5});
  expect(activation::silu, {-0.2736382857095345, 0.3112296656009273});
  expect(activation::gelu, {-0.10021080190328704, 0.34573123063700656});
}

}  // namespace kernels::support
