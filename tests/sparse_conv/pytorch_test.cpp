// Each kind of convolution, with its gradients, against PyTorch's dense one.
#include <sparse_conv/backward/gradients.hpp>
#include <sparse_conv/pytorch_values.hpp>

namespace kernels::support {
namespace {

constexpr size3 grid = {4, 3, 5};
constexpr int channels = 2;

std::vector<double> wave(std::int64_t count, double pace) {
  std::vector<double> values(count);
  for (std::int64_t i = 0; i < count; ++i) values[i] = std::sin(pace * (static_cast<double>(i) + 0.5));
  return values;
}

coordinates voxels() {
  coordinates coords;
  for (int x = 0; x < grid.x; ++x) {
    for (int y = 0; y < grid.y; ++y) {
      for (int z = 0; z < grid.z; ++z) {
        if ((2 * x + 3 * y + 4 * z) % 7 < 2) coords.insert(coords.end(), {0, x, y, z});
      }
    }
  }
  return coords;
}

template <class Executor>
void require_layer(const row_pairs& map, const coordinates& sites, const pytorch::pytorch_values& expected) {
  std::vector<int> cells;
  for (std::size_t i = 0; i < sites.size(); i += 4)
    cells.push_back(100 * sites[i + 1] + 10 * sites[i + 2] + sites[i + 3]);
  REQUIRE(cells == expected.cells);
  const layer<double> forward = {.in_rows = map.in_rows,
                                 .in_channels = channels,
                                 .out_channels = channels,
                                 .taps = map.taps,
                                 .neighbors = map.neighbors,
                                 .input = wave(map.in_rows * channels, 1),
                                 .weight = wave(channels * map.taps * channels, 0.7),
                                 .bias = wave(channels, 2)};
  require_close(output_of<Executor>(forward), expected.output, 1e-9, 1e-12);
  const gradients found =
      gradients_of<Executor>(backward_problem<double>{.map = map,
                                                      .in_channels = channels,
                                                      .out_channels = channels,
                                                      .input = forward.input,
                                                      .weight = forward.weight,
                                                      .d_output = wave(map.out_rows() * channels, 1.3)});
  require_close(found.d_input, expected.d_input, 1e-9, 1e-12);
  require_close(found.d_weight, expected.d_weight, 1e-9, 1e-12);
  require_close(found.d_bias, expected.d_bias, 1e-9, 1e-12);
}

template <class Executor>
strided_sites require_strided(const conv_window& window, const pytorch::pytorch_values& expected) {
  const size3 out = output_grid(grid, window);
  CHECK((out.x == expected.grid[0] && out.y == expected.grid[1] && out.z == expected.grid[2]));
  auto sites = strided_map_of<Executor>(voxels(), {.batches = 1, .grid = grid, .window = window});
  require_layer<Executor>({static_cast<int>(row_count(voxels())), taps_of(window), sites.neighbors}, sites.coords,
                          expected);
  return sites;
}

}  // namespace

TEMPLATE_TEST_CASE("strided and inverse convolution give PyTorch's values", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  const auto sites = require_strided<TestType>(
      {.kernel = {3, 2, 2}, .stride = {2, 1, 2}, .padding = {1, 1, 0}, .dilation = {1, 2, 1}}, pytorch::strided);
  require_layer<TestType>(
      {sites.produced.count, 12, transposed_map<TestType>(sites.neighbors, row_count(voxels()), 12)}, voxels(),
      pytorch::inverse);
}

TEMPLATE_TEST_CASE("generative transposed convolution gives PyTorch's values", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  require_executor<TestType>();
  require_strided<TestType>(
      {.kernel = {2, 1, 2}, .stride = {2, 1, 1}, .padding = {1, 0, 0}, .dilation = {1, 1, 2}, .transposed = true},
      pytorch::generative);
}

TEMPLATE_TEST_CASE("submanifold convolution and its gradients give PyTorch's values", "[sparse_conv]", cpu_reference,
                   compiled_gpu) {
  const auto neighbors = map_of<TestType>(voxels(), {3, 1, 3}, {1, 1, 2}).neighbors;
  require_layer<TestType>({static_cast<int>(row_count(voxels())), 9, neighbors, true}, voxels(), pytorch::submanifold);
}

}  // namespace kernels::support
