// A CenterPoint-style LiDAR backbone in fp16, from points to a bird's-eye tensor, as one CUDA graph that serves sweeps
// of any size up to its capacity. The weights are random.
//
//   lidar_backbone [--columns N] [SWEEP.bin [PICTURE.bmp]]
//
// A sweep is rows of N floats that start with x, y, z and intensity. By default N is 5 for nuScenes' NAME.pcd.bin, 6
// for ScanNet's scene0000_00.bin, and else KITTI's 4. Without a sweep, it generates a street.
#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <fstream>
#include <future>
#include <numbers>
#include <random>
#include <string>
#include <string_view>
#include <vector>

#include "data.hpp"
#include "files.hpp"
#include "sparse_maps.hpp"

namespace {

using kernels::float16;
constexpr std::size_t side = 180, planes = 2 * 128;  // of the bird's-eye tensor

template <class Machine>
class backbone {
 public:
  example::step_list<Machine> network;

  backbone(Machine& machine, std::int64_t most_points, std::int64_t most_voxels)
      : network(machine),
        machine_(machine),
        capacity_(most_voxels),
        points_(machine.template allocate<float>(most_points * 4)),
        point_count_(machine.template allocate<std::int32_t>(1)),
        dense_(machine.template allocate<float16>(planes * side * side)) {
    voxelize(most_points);
    const example::level_map* same = &network.submanifold_map(sites_);
    layer(*same, 16);
    for (const int channels : {32, 64, 128}) {
      residual_blocks(*same);
      shrink({.kernel = {3, 3, 3}, .stride = {2, 2, 2}, .padding = {channels == 128 ? 0 : 1, 1, 1}}, channels);
      same = &network.submanifold_map(sites_);
    }
    residual_blocks(*same);
    shrink({.kernel = {3, 1, 1}, .stride = {2, 1, 1}}, 128);
    network.add("to dense", kernels::sparse_to_dense_args<float16>{.rows = sites_.capacity,
                                                                   .channels = channels_,
                                                                   .batches = 1,
                                                                   .grid = sites_.grid,
                                                                   .coords = sites_.coords,
                                                                   .features = features_,
                                                                   .dense = dense_,
                                                                   .row_count = sites_.count});
  }

  void load(const std::vector<float>& sweep) {
    machine_.write(points_, sweep);
    machine_.write(point_count_, {static_cast<std::int32_t>(sweep.size() / 4)});
  }

  [[nodiscard]] std::vector<float16> birds_eye() const { return machine_.download(dense_, planes * side * side); }

  [[nodiscard]] std::vector<kernels::produced_rows> levels() const {
    std::vector<kernels::produced_rows> found;
    found.reserve(produced_.size());
    for (const kernels::produced_rows* rows : produced_) found.push_back(machine_.download(rows, 1)[0]);
    return found;
  }

 private:
  /// Points reach 3 m high, which is 40 cells. The network's grid has one more, so that its last level is 2 high.
  void voxelize(std::int64_t most_points) {
    const kernels::voxelize_args<float16> voxels = {
        .rows = most_points,
        .channels = channels_,
        .points = points_,
        .position = {2, 1, 0},
        .origin = {-5, -54, -54},
        .cell_size = {0.2F, 0.075F, 0.075F},
        .grid = {40, 1440, 1440},
        .out_capacity = capacity_,
        .out_coords = machine_.template allocate<std::int32_t>(capacity_ * 4),
        .features = machine_.template allocate<float16>(capacity_ * 4),
        .produced = machine_.template allocate<kernels::produced_rows>(1),
        .row_count = point_count_};
    network.add("voxelize", voxels);
    sites_ = example::level{capacity_, &voxels.produced->count, voxels.out_coords, {41, 1440, 1440}};
    features_ = voxels.features;
    produced_.push_back(voxels.produced);
  }

  /// Convolution, folded BatchNorm and ReLU. The first layer's inputs are metres, so its weights are smaller.
  void layer(const example::level_map& map, int out_channels, const float16* residual = nullptr) {
    const auto products = static_cast<std::size_t>(map.taps * channels_);
    const double deviation = (channels_ == 4 ? 0.2 : 1.5) / std::sqrt(products);
    features_ = network.template convolution<float16>(
        map, {.in_channels = channels_,
              .out_channels = out_channels,
              .input = features_,
              .weight = machine_.upload(example::normal_values<float16>(engine_, out_channels * products, deviation)),
              .scale = machine_.upload(example::normal_values<float>(engine_, out_channels, 0.1, 1)),
              .shift = machine_.upload(example::normal_values<float>(engine_, out_channels, 0.1)),
              .residual = residual,
              .activation = kernels::activation::relu});
    channels_ = out_channels;
  }

  void residual_blocks(const example::level_map& map) {
    for (int block = 0; block < 2; ++block) {
      const float16* skip = features_;
      layer(map, channels_);
      layer(map, channels_, skip);
    }
  }

  void shrink(const kernels::conv_window& window, int out_channels) {
    const example::level_map& map = network.strided_map(sites_, window, capacity_);
    layer(map, out_channels);
    sites_ = map.out;
    produced_.push_back(map.produced);
  }

  Machine& machine_;
  std::int64_t capacity_;
  float* points_;
  std::int32_t* point_count_;
  float16* dense_;
  std::mt19937_64 engine_{1};
  example::level sites_;
  int channels_ = 4;
  const float16* features_ = nullptr;
  std::vector<const kernels::produced_rows*> produced_;
};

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
  std::vector<kernels::produced_rows> levels;
  std::vector<float16> tensor;
};

outcome on_the_reference(const std::vector<float>& sweep, std::int64_t most_points, std::int64_t most_voxels) {
  example::host machine;
  backbone reference(machine, most_points, most_voxels);
  reference.load(sweep);
  reference.network.run();
  return {reference.levels(), reference.birds_eye()};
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
  if (actual.levels != expected.levels || !(error <= 4e-3 * largest))
    throw std::runtime_error("the backbone disagrees with the reference");
  return error / largest;
}

/// Returns false, having printed nothing, if a level has more than `most_voxels`.
template <class Machine>
bool run(const std::string& name, const std::vector<float>& whole, std::int64_t most_voxels,
         const std::string& picture) {
  const std::int64_t points = std::ssize(whole) / 4;
  std::vector<std::vector<float>> sweeps;
  for (const std::ptrdiff_t part : {8, 3, 1}) sweeps.emplace_back(whole.begin(), whole.begin() + points / part * 4);

  Machine machine;
  backbone model(machine, points, most_voxels);
  const auto all_steps = [&] { model.network.run(); };
  const auto replay = Machine::capture(all_steps);
  std::vector<outcome> found;
  for (const std::vector<float>& sweep : sweeps) {
    model.load(sweep);
    replay();
    found.push_back({model.levels(), model.birds_eye()});
    if (std::ranges::any_of(found.back().levels, &kernels::produced_rows::overflow)) return false;
  }
  if (found.back().levels[0].count == 0) {
    example::refuse(name,
                    "every point is outside the grid, or NaN. The grid reaches 54 m from the sensor in x and y, and "
                    "from -5 to 3 m in z, but the first point is at (" +
                        std::to_string(whole[0]) + ", " + std::to_string(whole[1]) + ", " + std::to_string(whole[2]) +
                        ")");
  }
  std::vector<std::future<outcome>> expected;
  for (const std::vector<float>& sweep : sweeps) {
    if (Machine::is_gpu) expected.push_back(std::async(on_the_reference, sweep, points, most_voxels));
  }

  std::printf("%-16s %12s\n", "step", "time, us");
  for (const auto& step : model.network.steps) {
    std::printf("%-16s %12.1f\n", step.name.c_str(), 1e6 * Machine::seconds(step.run));
  }
  std::printf("%-16s %12.1f\n\n", "whole graph", 1e6 * Machine::seconds(all_steps));
  for (std::size_t i = 0; i < sweeps.size(); ++i) {
    std::printf("%zu points, %d dropped; voxels", sweeps[i].size() / 4, found[i].levels[0].dropped);
    for (const kernels::produced_rows& rows : found[i].levels) std::printf(" %d", rows.count);
    if (Machine::is_gpu) std::printf("; error %.1e of the largest value", compare(found[i], expected[i].get()));
    std::puts("");
  }
  write_picture(picture, found.back().tensor);
  std::printf("%s The bird's-eye view is in %s\n",
              Machine::is_gpu ? "Every sweep matches the reference." : example::nothing_compared, picture.c_str());
  return true;
}

struct command_line {
  std::vector<std::string> files;
  std::size_t columns = 0;

  bool parse(int argc, char** argv) {
    for (int i = 1; i < argc; ++i) {
      std::string_view word = argv[i];
      if (word == "--columns" && i + 1 < argc) {
        word = argv[++i];
      } else if (word.starts_with("--columns=")) {
        word.remove_prefix(word.find('=') + 1);
      } else if (word.starts_with('-')) {
        return false;
      } else {
        files.emplace_back(word);
        continue;
      }
      if (std::from_chars(word.begin(), word.end(), columns).ptr != word.end() || columns < 3 || columns > 1000)
        return false;
    }
    return files.size() <= 2;
  }
};

}  // namespace

int main(int argc, char** argv) {
  command_line given;
  if (!given.parse(argc, argv)) {
    std::fputs("usage: lidar_backbone [--columns N] [SWEEP.bin [PICTURE.bmp]]   N floats per point, from 3 to 1000\n",
               stderr);
    return 2;
  }
  return example::run_example([&]<class Machine>(const Machine&) {
    const std::string name = given.files.empty() ? "the street" : given.files[0];
    const auto sweep = !given.files.empty() ? example::read_points(name, given.columns)
                       : Machine::is_gpu    ? street(32, 1024)
                                            : street(4, 24);
    // Scattered points make up to 8 voxels each in the strided layers, but a dense sweep makes fewer than one.
    std::int64_t most_voxels = std::max<std::int64_t>(std::ssize(sweep) / 4, 4096);
    while (!run<Machine>(name, sweep, most_voxels, given.files.size() > 1 ? given.files[1] : "birds_eye.bmp")) {
      most_voxels *= 2;
    }
  });
}
