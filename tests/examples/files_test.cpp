// The examples' readers, on files as users save them.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>
#include <random>

#include <support/random.hpp>

#include "../../examples/support/sweeps.hpp"

namespace {

using Catch::Matchers::ContainsSubstring;

struct saved_file {
  std::filesystem::path folder = std::filesystem::temp_directory_path() / std::to_string(std::random_device()());
  std::string path;

  template <class Values>
  saved_file(const std::string& name, const Values& values) : path(folder / name) {
    std::filesystem::create_directory(folder);
    std::ofstream(path, std::ios::binary)
        .write(reinterpret_cast<const char*>(values.data()), std::ssize(values) * sizeof(values[0]));
  }
  saved_file(const saved_file&) = delete;
  ~saved_file() {
    std::error_code ignored;
    std::filesystem::remove_all(folder, ignored);
  }
};

/// By default 420 shuffled points, so that the file is whole rows of any width up to 7. Later columns are brightness or
/// colour.
std::vector<float> scan(int columns, int points = 420) {
  kernels::support::random_source random(1);
  std::vector<float> values;
  for (int i = 0; i < points * columns; ++i) {
    const int column = i % columns;
    values.push_back(static_cast<float>(column < 2    ? random.between(-40, 40)
                                        : column == 2 ? random.between(-2, 0)
                                                      : random.between(0, 255)));
  }
  return values;
}

/// Points within `reach` of the sensor, on a lattice of `step` unless that is 0, with intensities up to 1.
std::vector<double> cloud(kernels::support::random_source& random, int points, int columns, double reach, double step) {
  std::vector<double> values;
  for (int i = 0; i < points * columns; ++i) {
    const double share = random.between(0, 1 << 30) * 0x1p-30;
    const double value = i % columns < 3 ? (2 * share - 1) * reach : share;
    values.push_back(step > 0 ? std::round(value / step) * step : value);
  }
  return values;
}

template <class T>
std::vector<T> rounded(const std::vector<double>& values) {
  std::vector<T> narrow(values.size());
  std::ranges::transform(values, narrow.begin(), kernels::round_to<T, double>);
  return narrow;
}

template <class T>
std::vector<double> widened(const std::vector<T>& values) {
  std::vector<double> wide(values.size());
  std::ranges::transform(values, wide.begin(), [](T value) { return kernels::to_compute(value); });
  return wide;
}

}  // namespace

TEST_CASE("a sweep's columns come from its name or from the caller", "[examples]") {
  struct sweep {
    const char* name;
    int columns;
    std::size_t given;
  };
  for (const auto [name, columns, given] :
       {sweep{"000001.bin", 4, 0}, sweep{"n015__LIDAR_TOP.pcd.bin", 5, 0}, sweep{"scene0012_01.bin", 6, 0},
        sweep{"scenery.bin", 4, 0}, sweep{"a.pcd.bin", 6, 6}, sweep{"a.bin", 3, 3}}) {
    CAPTURE(name);
    const std::vector<float> values = scan(columns);
    std::vector<float> expected(std::size_t{420} * 4);
    for (int i = 0; i < 420 * 4; ++i) expected[i] = i % 4 < columns ? values[i / 4 * columns + i % 4] : 0;
    CHECK((example::read_points(saved_file(name, values).path, {given}) == expected));
  }
}

TEST_CASE("a sweep of another width is not taken for four columns", "[examples]") {
  for (const int columns : {3, 5, 6, 7}) {
    CHECK_THROWS_WITH(example::read_points(saved_file("a.bin", scan(columns)).path, {}),
                      ContainsSubstring("--columns"));
  }
}

TEST_CASE("columns that are in doubt are asked for, however short the sweep", "[examples]") {
  for (const int points : {5, 50, 5000}) {
    CAPTURE(points);
    CHECK_THROWS_WITH(example::read_sweep(saved_file("a.bin", scan(4, points)).path, {}, 5),
                      ContainsSubstring("--columns"));
    CHECK_THROWS_WITH(example::read_sweep(saved_file("a.bin", scan(5, 4 * points)).path, {}, 4),
                      ContainsSubstring("--columns"));
    CHECK(example::read_sweep(saved_file("a.bin", scan(4, points)).path, {.columns = 4}, 5).columns == 4);
    for (const std::size_t columns : {4, 5})
      CHECK(example::read_sweep(saved_file("a.bin", scan(static_cast<int>(columns), 10 * points)).path, {}, columns)
                .columns == columns);
  }
}

TEST_CASE("a sweep of another type is refused unless that is named, and one of float32 never", "[examples]") {
  kernels::support::random_source random(1);
  for (int trial = 0; trial < 300; ++trial) {
    const int points = random.one_of({40, 200, 3000}), columns = random.between(3, 5);
    const double reach = random.one_of({1.0, 8.0, 80.0}), step = random.one_of({0.0, 0.0, 0.001, 0.01});
    CAPTURE(trial, points, columns, reach, step);
    const std::vector<double> exact = cloud(random, points, columns, reach, step);
    const auto read = [&](const auto& values, const std::string& type) {
      return example::read_sweep(saved_file("a.bin", values).path, {static_cast<std::size_t>(columns), type}).values;
    };
    const auto halves = rounded<kernels::float16>(exact);
    const auto floats = rounded<float>(exact), of_halves = rounded<float>(widened(halves));
    CHECK_THROWS_WITH(read(halves, ""), ContainsSubstring("--type"));
    CHECK_THROWS_WITH(read(exact, ""), ContainsSubstring("--type"));
    CHECK_THROWS_WITH(read(widened(floats), ""), ContainsSubstring("--type"));
    CHECK((read(halves, "float16") == of_halves));
    CHECK((read(exact, "float64") == floats));
    for (const auto& values : {floats, of_halves, rounded<float>(cloud(random, points, columns, reach, 0.05))})
      CHECK((read(values, "") == values));
  }
  CHECK_THROWS_WITH(example::read_sweep(saved_file("a.bin", std::vector<std::int32_t>(400, 7)).path, {}),
                    ContainsSubstring("--type"));
}

TEST_CASE("ring numbers are told from time lags", "[examples]") {
  CHECK(example::has_ring_numbers({{1, 2, 3, 9, 0, 1, 2, 3, 9, 31}, 5}));
  CHECK(!example::has_ring_numbers({{1, 2, 3, 9, 0, 1, 2, 3, 9, 0}, 5}));
  CHECK(!example::has_ring_numbers({{1, 2, 3, 9, 1, 1, 2, 3, 9, 0.45F}, 5}));
  CHECK(!example::has_ring_numbers({{1, 2, 3, 9, 31, 7}, 6}));
}

TEST_CASE("a file of another format is refused by its name or its first bytes", "[examples]") {
  const std::vector<float> values = scan(4);
  for (const auto& [name, format] : {std::pair{"a.npy", "NumPy"}, std::pair{"a.npz", "NumPy archive"},
                                     std::pair{"a.PLY", "PLY"}, std::pair{"a.pcd", "PCD"}, std::pair{"a.csv", "CSV"}}) {
    const saved_file file(name, values);
    CHECK_THROWS_WITH(example::read_points(file.path, {}),
                      ContainsSubstring(file.path) && ContainsSubstring(format) && ContainsSubstring("float32"));
    CHECK_THROWS_WITH(example::read_voxels(file.path),
                      ContainsSubstring(file.path) && ContainsSubstring(format) && ContainsSubstring("int32"));
  }
  CHECK_THROWS_WITH(example::read_points(saved_file("a.bin", std::string("\x93NUMPY\1\1________")).path, {}),
                    ContainsSubstring("NumPy"));
  CHECK_THROWS_WITH(example::read_voxels(saved_file("a.i32", std::string("0 1 2 3\n0 1 2 4\n")).path),
                    ContainsSubstring("text"));
  CHECK_THROWS_WITH(example::read_voxels(saved_file("a.bin", values).path), ContainsSubstring("floats"));
  CHECK_THROWS_WITH(example::read_voxels(saved_file("a.i32", std::vector<std::int64_t>(400, 7)).path),
                    ContainsSubstring("int64"));
}

TEST_CASE("intensities that fp16 cannot hold are scaled, or named", "[examples]") {
  std::vector<float> values = {1, 2, 0, 65535, 3, 4, 0, 257};
  CHECK(example::read_points(saved_file("a.bin", values).path, {}) == std::vector<float>{1, 2, 0, 255, 3, 4, 0, 1});
  values[7] = HUGE_VALF;
  CHECK_THROWS_WITH(example::read_points(saved_file("a.bin", values).path, {}),
                    ContainsSubstring("point 1 has the intensity inf"));
}
