#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <numeric>
#include <stdexcept>
#include <string_view>

#include <support/voxels.hpp>

namespace kernels::support {
namespace {

template <class Generator>
coordinates generate(int rows, Generator coordinate_of) {
  coordinates coords;
  for (int row = 0; row < rows; ++row) {
    coords.insert(coords.end(), {0, coordinate_of(row, 0), coordinate_of(row, 1), coordinate_of(row, 2)});
  }
  return coords;
}

/// Rows of four values.
template <class T>
std::optional<std::vector<T>> read_data(const std::string& name) {
  const char* directory = std::getenv("KERNELS_DATA_DIR");
  const auto path = std::filesystem::path(directory != nullptr ? directory : KERNELS_DEFAULT_DATA_DIR) / name;
  std::ifstream file(path, std::ios::binary);
  if (!file) return std::nullopt;
  const auto bytes = std::filesystem::file_size(path);
  std::vector<T> values(bytes / 16 * 4);
  if (bytes % 16 != 0 || !file.read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(bytes))) {
    throw std::runtime_error(path.string() + " is truncated");
  }
  return values;
}

/// Each of the three steps, in bricks, leaves the weighted sum as it is.
coordinates colliding(int side) {
  constexpr int steps[3][4] = {{-209, 31, 1090, -748}, {-359, -1485, 1023, 763}, {-1946, 415, 439, 1494}};
  coordinates coords;
  for (int row = 0; row < side * side * side; ++row) {
    for (int axis = 0; axis < 4; ++axis) {
      const int brick =
          row % side * steps[0][axis] + row / side % side * steps[1][axis] + row / side / side * steps[2][axis];
      coords.push_back((axis == 0 ? 1 : 4) * ((1 << 24) + brick));
    }
  }
  return coords;
}

coordinates turned_copies(const coordinates& first, int count) {
  coordinates copies;
  for (int batch = 0; batch < count; ++batch) {
    for (auto at = first.begin(); at != first.end(); at += 4) {
      copies.push_back(batch);
      for (int axis = 0; axis < 3; ++axis) copies.push_back(at[1 + (axis + 2 * batch) % 3] + batch);
    }
  }
  return copies;
}

}  // namespace

coordinates shell(int resolution) {
  const auto square = [](std::int64_t value) { return value * value; };
  const auto offset = [&](int cell) { return square(2 * cell + 1 - resolution); };
  coordinates coords;
  std::vector<int> upper;
  for (int x = 0; x < resolution; ++x) {
    for (int y = 0; y < resolution; ++y) {
      // Walk inwards from the outer radius, and mirror.
      const std::int64_t across = offset(x) + offset(y);
      if (across > square(resolution)) continue;
      upper.clear();
      const auto reach = static_cast<int>(std::sqrt(static_cast<double>(square(resolution) - across)));
      for (int z = (reach + resolution - 1) / 2; z >= resolution / 2; --z) {
        if (4 * (across + offset(z)) < square(2 * resolution - 5)) break;
        upper.push_back(z);
      }
      for (const int z : upper) {
        if (resolution - 1 - z != z) coords.insert(coords.end(), {0, x, y, resolution - 1 - z});
      }
      std::reverse(upper.begin(), upper.end());
      for (const int z : upper) coords.insert(coords.end(), {0, x, y, z});
    }
  }
  return coords;
}

coordinates random_voxels(random_source& random, int rows, int size) {
  coordinates coords = generate(rows, [&](int, int) { return random.between(0, size - 1) - size / 2; });
  for (std::size_t i = 0; i < coords.size(); i += 4) coords[i] = random.between(0, 1);
  return coords;
}

coordinates shuffled(const coordinates& coords) {
  std::vector<std::int64_t> order(coords.size() / 4);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), random_source(1).engine());
  coordinates result;
  for (const std::int64_t row : order)
    result.insert(result.end(), coords.begin() + 4 * row, coords.begin() + 4 * row + 4);
  return result;
}

std::optional<coordinates> voxel_set(const std::string& name) {
  constexpr std::string_view suffix = "_shuffled";
  if (name.ends_with(suffix)) {
    const auto coords = voxel_set(name.substr(0, name.size() - suffix.size()));
    return coords ? std::optional(shuffled(*coords)) : std::nullopt;
  }
  const auto number = [&] { return std::stoi(name.substr(name.find('_') + 1)); };
  if (name.starts_with("shell_")) return shell(number());
  if (name.starts_with("copies_")) return generate(number(), [](int, int axis) { return axis; });
  if (name.starts_with("lattice_")) {
    const int n = number();
    const int shift = name.find('_') == name.rfind('_') ? 20 : std::stoi(name.substr(name.rfind('_') + 1));
    return generate(n * n * n, [=](int row, int axis) {
      return (axis == 0 ? row / n / n : axis == 1 ? row / n : row) % n << shift;
    });
  }
  if (name.starts_with("office_x")) {
    const auto first = voxel_set("office_shuffled");
    return first ? std::optional(turned_copies(*first, std::stoi(name.substr(name.find('x') + 1)))) : std::nullopt;
  }
  if (name.starts_with("colliding_")) return colliding(number());
  if (name.starts_with("scattered_")) {
    random_source random(2);
    return generate(number(), [&](int, int) { return random.between(INT32_MIN, INT32_MAX); });
  }
  return read_data<std::int32_t>("voxels/" + name + ".i32");
}

std::optional<std::vector<float>> point_set(const std::string& name) {
  if (name != "lidar_merged") return read_data<float>("points/" + name + ".bin");
  const auto sweep = point_set("lidar_sweep");
  if (!sweep) return std::nullopt;
  std::vector<float> merged;
  for (int turn = 0; turn < 6; ++turn) {
    const auto cosine = static_cast<float>(std::cos(turn)), sine = static_cast<float>(std::sin(turn));
    for (auto point = sweep->begin(); point != sweep->end(); point += 4) {
      merged.insert(merged.end(),
                    {cosine * point[0] - sine * point[1], sine * point[0] + cosine * point[1], point[2], point[3]});
    }
  }
  return merged;
}

}  // namespace kernels::support
