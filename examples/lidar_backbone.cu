// A CenterPoint-style LiDAR backbone in fp16, from points to a bird's-eye tensor, as one CUDA graph that serves sweeps
// of any size up to its capacity. The weights are random.
//
//   lidar_backbone [--columns N] [--type float16|float32|float64] [SWEEP.bin [PICTURE.bmp]]
//
// A sweep is rows of N floats that start with x, y, z and intensity. By default N is 5 for nuScenes' NAME.pcd.bin, 6
// for ScanNet's scene0000_00.bin, and else KITTI's 4. Without a sweep, it generates a street.
#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <future>
#include <numbers>
#include <span>
#include <string>
#include <vector>

#include "support/built_network.hpp"
#include "support/command_line.hpp"
#include "support/models.hpp"
#include "support/sweeps.hpp"

namespace {

using kernels::float16;
constexpr std::size_t side = 180;  // of the bird's-eye tensor

/// What a spinning sensor 1.8 m above a street sees: the road, and house fronts at several distances.
std::vector<float> street(int beams, int turns) {
  std::vector<float> points;
  for (int turn = 0; turn < turns; ++turn) {
    const double bearing = 2 * std::numbers::pi * (turn + 0.5) / turns;
    const double to_house = (7 + turn * 24 / turns % 3 * 2) / std::abs(std::sin(bearing));
    for (int beam = 0; beam < beams; ++beam) {
      const double slope = 0.1 - 0.5 * (beam + 0.5) / beams;
      const double range = slope < 0 ? std::min(-1.8 / slope, to_house) : to_house;
      for (const double value : {range * std::cos(bearing), range * std::sin(bearing), range * slope, 0.5}) {
        points.push_back(static_cast<float>(value));
      }
    }
  }
  return points;
}

/// The length of each cell's feature vector, as a grey BMP with 4 pixels to a cell.
void write_picture(const std::string& path, const std::vector<float16>& tensor) {
  std::vector<float> lengths(side * side);
  for (std::size_t i = 0; i < tensor.size(); ++i) {
    lengths[i % lengths.size()] = std::hypot(lengths[i % lengths.size()], kernels::to_compute(tensor[i]));
  }
  const float longest = std::max(std::ranges::max(lengths), 1e-9F);
  constexpr std::uint32_t pixels = 4 * side;
  constexpr std::uint32_t header[] = {
      54 + 3 * pixels * pixels, 0, 54, 40, pixels, pixels, 1 | 24 << 16, 0, 0, 0, 0, 0, 0};
  std::ofstream file(path, std::ios::binary);
  file.write("BM", 2).write(reinterpret_cast<const char*>(header), sizeof(header));
  for (std::size_t i = 0; i < std::size_t{pixels} * pixels; ++i) {
    const auto grey = static_cast<int>(255 * std::sqrt(lengths[i / pixels / 4 * side + i % pixels / 4] / longest));
    file << std::string(3, static_cast<char>(grey));
  }
  if (!file.flush()) throw std::runtime_error(path + ": the picture cannot be written");
}

struct outcome {
  kernels::network_report report;
  std::vector<float16> tensor;
};

outcome on_the_reference(const kernels::network_builder& layers, const example::random_weights& weights,
                         const std::vector<float>& sweep) {
  example::built_network<example::host, float16> reference(layers, {.tensors = weights.tensors()});
  reference.forward({.rows = sweep.size() / 4, .points = sweep.data()});
  return {reference.report(), reference.download(reference.network.outputs()[0])};
}

/// Returns the largest difference as a share of the largest value. Each of the 21 layers rounds to fp16.
double compare(const outcome& actual, const outcome& expected) {
  double error = 0;
  double largest = 1e-9;
  for (std::size_t i = 0; i < expected.tensor.size(); ++i) {
    const double right = kernels::to_compute(expected.tensor[i]);
    const double difference = std::abs(kernels::to_compute(actual.tensor[i]) - right);
    error = std::isfinite(difference) ? std::max(error, difference) : HUGE_VAL;
    largest = std::max(largest, right);
  }
  constexpr auto rows = &kernels::level_report::rows;
  if (!std::ranges::equal(actual.report.levels, expected.report.levels, {}, rows, rows) || !(error <= 4e-3 * largest))
    throw std::runtime_error("the backbone disagrees with the reference");
  return error / largest;
}

/// Returns false, having printed nothing and made more room in `layers`, if a level has too many voxels.
template <class Machine>
bool run(const std::string& name, const std::vector<float>& whole, kernels::network_builder& layers,
         const std::string& picture) {
  const std::int64_t points = std::ssize(whole) / 4;
  std::vector<std::vector<float>> sweeps;
  for (const std::ptrdiff_t part : {8, 3, 1}) sweeps.emplace_back(whole.begin(), whole.begin() + points / part * 4);

  const example::random_weights weights(layers, 0.2);  // the first layer's inputs are metres
  example::built_network<Machine, float16> model(layers, {.tensors = weights.tensors()});
  float* loaded = model.memory.upload(whole);
  auto* count = model.memory.template allocate<std::int32_t>(1);
  const kernels::network_forward_args<float16> input = {.points = loaded, .row_count = count};
  const auto replay = Machine::capture([&] { model.forward(input); });
  std::vector<outcome> found;
  for (const std::vector<float>& sweep : sweeps) {
    model.memory.write(loaded, sweep);
    model.memory.write(count, {static_cast<std::int32_t>(sweep.size() / 4)});
    replay();
    found.push_back({model.report(), model.download(model.network.outputs()[0])});
    if (layers.make_room(found.back().report)) return false;
  }
  if (found.back().report.levels[1].rows.count == 0) {
    example::refuse(name,
                    "every point is outside the grid, or NaN. The grid reaches 54 m from the sensor in x and y, and "
                    "from -5 to 3 m in z, but the first point is at (" +
                        std::to_string(whole[0]) + ", " + std::to_string(whole[1]) + ", " + std::to_string(whole[2]) +
                        ")");
  }
  std::vector<std::future<outcome>> expected;
  for (const std::vector<float>& sweep : sweeps) {
    if (Machine::is_gpu) expected.push_back(std::async([&] { return on_the_reference(layers, weights, sweep); }));
  }

  model.print_times(input);
  for (std::size_t i = 0; i < sweeps.size(); ++i) {
    const auto levels = std::span(found[i].report.levels).subspan(1);  // the first is the points
    std::printf("%zu points, %d dropped; voxels", sweeps[i].size() / 4, levels[0].rows.dropped);
    for (const kernels::level_report& level : levels) std::printf(" %d", level.rows.count);
    if (Machine::is_gpu) std::printf("; error %.1e of the largest value", compare(found[i], expected[i].get()));
    std::puts("");
  }
  write_picture(picture, found.back().tensor);
  std::printf("%s The bird's-eye view is in %s\n",
              Machine::is_gpu ? "Every sweep matches the reference." : example::nothing_compared, picture.c_str());
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  example::command_line given(argc, argv, {"--columns", "--type"});
  const example::sweep_format format = example::sweep_options(given);
  if (!given.valid || given.files.size() > 2) {
    std::fputs(
        "usage: lidar_backbone [--columns N] [--type float16|float32|float64] [SWEEP.bin [PICTURE.bmp]]\n"
        "A point has N values, from 3 to 1000.\n",
        stderr);
    return 2;
  }
  return example::run_example([&]<class Machine>(const Machine&) {
    const std::string name = given.files.empty() ? "the street" : given.files[0];
    const auto sweep = !given.files.empty() ? example::read_points(name, format)
                       : Machine::is_gpu    ? street(32, 1024)
                                            : street(4, 24);
    kernels::network_builder layers = example::lidar_backbone(std::ssize(sweep) / 4);
    while (!run<Machine>(name, sweep, layers, given.files.size() > 1 ? given.files[1] : "birds_eye.bmp")) {
    }
  });
}
