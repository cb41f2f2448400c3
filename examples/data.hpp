// Inputs for the examples: read from a file, or generated.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

#include <kernels/core.hpp>

namespace example {

/// Rows of four little-endian values of 4 bytes.
template <class T>
std::vector<T> read_rows(const std::string& path) {
  const auto fail = [&](const std::string& cause) { throw std::runtime_error(path + ": " + cause); };
  std::error_code error;
  const std::uintmax_t bytes = std::filesystem::file_size(path, error);
  if (error) fail(error.message());
  if (bytes == 0) fail("the file is empty");
  if (bytes % 16 != 0) fail("the file is truncated: " + std::to_string(bytes) + " bytes are not whole rows of 16");
  std::vector<T> values(bytes / 4);
  std::ifstream file(path, std::ios::binary);
  if (!file.read(reinterpret_cast<char*>(values.data()), static_cast<std::streamsize>(bytes)))
    fail("the file cannot be read");
  return values;
}

/// The voxels of a sphere's surface, in a grid of 2 * radius + 1.
inline std::vector<std::int32_t> sphere(int radius) {
  std::vector<std::int32_t> coords;
  for (int x = -radius; x <= radius; ++x) {
    for (int y = -radius; y <= radius; ++y) {
      for (int z = -radius; z <= radius; ++z) {
        const int square = x * x + y * y + z * z;
        if (square > radius * radius || square <= radius * (radius - 3)) continue;
        coords.insert(coords.end(), {0, x + radius, y + radius, z + radius});
      }
    }
  }
  return coords;
}

template <class T>
std::vector<T> normal_values(std::mt19937_64& engine, std::size_t count, double deviation, double mean = 0) {
  std::normal_distribution<double> normal(mean, deviation);
  std::vector<T> values(count);
  for (T& value : values) value = kernels::round_to<T>(normal(engine));
  return values;
}

}  // namespace example
