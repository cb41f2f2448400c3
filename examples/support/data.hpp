// Generated inputs for the examples.
#pragma once

#include <cstdint>
#include <random>
#include <vector>

#include <kernels/core.hpp>

namespace example {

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
