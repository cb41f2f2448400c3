// The examples' readers, on files as users save them.
#include <catch2/catch_test_macros.hpp>
#include <catch2/matchers/catch_matchers_string.hpp>
#include <filesystem>
#include <fstream>
#include <random>

#include <support/random.hpp>

#include "../../examples/files.hpp"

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

/// 420 shuffled points, so that the file is whole rows of any width up to 7. Later columns are brightness or colour.
std::vector<float> scan(int columns) {
  kernels::support::random_source random(1);
  std::vector<float> values;
  for (int i = 0; i < 420 * columns; ++i) {
    const int column = i % columns;
    values.push_back(static_cast<float>(column < 2    ? random.between(-40, 40)
                                        : column == 2 ? random.between(-2, 0)
                                                      : random.between(0, 255)));
  }
  return values;
}

}  // namespace

TEST_CASE("a sweep's columns come from its name or from the caller", "[examples]") {
  struct sweep {
    const char* name;
    int columns, given;
  };
  for (const auto [name, columns, given] :
       {sweep{"000001.bin", 4, 0}, sweep{"n015__LIDAR_TOP.pcd.bin", 5, 0}, sweep{"scene0012_01.bin", 6, 0},
        sweep{"scenery.bin", 4, 0}, sweep{"a.pcd.bin", 6, 6}, sweep{"a.bin", 3, 3}}) {
    CAPTURE(name);
    const std::vector<float> values = scan(columns);
    std::vector<float> expected(std::size_t{420} * 4);
    for (int i = 0; i < 420 * 4; ++i) expected[i] = i % 4 < columns ? values[i / 4 * columns + i % 4] : 0;
    CHECK((example::read_points(saved_file(name, values).path, given) == expected));
  }
}

TEST_CASE("a sweep of another width is not taken for four columns", "[examples]") {
  for (const int columns : {3, 5, 6, 7}) {
    CHECK_THROWS_WITH(example::read_points(saved_file("a.bin", scan(columns)).path, 0), ContainsSubstring("--columns"));
  }
}

TEST_CASE("a file of another format is refused by its name or its first bytes", "[examples]") {
  const std::vector<float> values = scan(4);
  for (const auto& [name, format] : {std::pair{"a.npy", "NumPy"}, std::pair{"a.npz", "NumPy archive"},
                                     std::pair{"a.PLY", "PLY"}, std::pair{"a.pcd", "PCD"}, std::pair{"a.csv", "CSV"}}) {
    const saved_file file(name, values);
    CHECK_THROWS_WITH(example::read_points(file.path, 0),
                      ContainsSubstring(file.path) && ContainsSubstring(format) && ContainsSubstring("float32"));
    CHECK_THROWS_WITH(example::read_voxels(file.path),
                      ContainsSubstring(file.path) && ContainsSubstring(format) && ContainsSubstring("int32"));
  }
  CHECK_THROWS_WITH(example::read_points(saved_file("a.bin", std::string("\x93NUMPY\1\1________")).path, 0),
                    ContainsSubstring("NumPy"));
  CHECK_THROWS_WITH(example::read_voxels(saved_file("a.i32", std::string("0 1 2 3\n0 1 2 4\n")).path),
                    ContainsSubstring("text"));
  CHECK_THROWS_WITH(example::read_voxels(saved_file("a.bin", values).path), ContainsSubstring("floats"));
  CHECK_THROWS_WITH(example::read_voxels(saved_file("a.i32", std::vector<std::int64_t>(400, 7)).path),
                    ContainsSubstring("int64"));
}

TEST_CASE("intensities that fp16 cannot hold are scaled, or named", "[examples]") {
  std::vector<float> values = {1, 2, 0, 65535, 3, 4, 0, 257};
  CHECK(example::read_points(saved_file("a.bin", values).path, 0) == std::vector<float>{1, 2, 0, 255, 3, 4, 0, 1});
  values[7] = HUGE_VALF;
  CHECK_THROWS_WITH(example::read_points(saved_file("a.bin", values).path, 0),
                    ContainsSubstring("point 1 has the intensity inf"));
}
