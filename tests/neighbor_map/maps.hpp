#pragma once

#include <cstdint>
#include <vector>

#include <support/calls/neighbor_map.hpp>
#include <support/harness.hpp>
#include <support/voxels.hpp>

namespace kernels::support {

struct built_map {
  std::vector<std::int32_t> neighbors;
  std::int32_t duplicates = 0;
};

template <class Executor>
built_map map_of(const coordinates& coords, size3 kernel = {3, 3, 3}, size3 dilation = {1, 1, 1}, int misalign = 0) {
  harness<Executor> on;
  const auto neighbors = on.template output<std::int32_t>(row_count(coords) * kernel.x * kernel.y * kernel.z, misalign);
  const auto duplicates = on.template output<std::int32_t>(1);
  on.run(neighbor_map_args{.rows = row_count(coords),
                           .coords = on.input(coords, misalign),
                           .kernel = kernel,
                           .dilation = dilation,
                           .neighbors = neighbors,
                           .duplicate_rows = duplicates});
  return {neighbors.read(), duplicates.read()[0]};
}

inline coordinates along_x(const std::vector<std::int32_t>& positions) {
  coordinates coords;
  for (const std::int32_t x : positions) coords.insert(coords.end(), {0, x, 0, 0});
  return coords;
}

inline coordinates required_voxel_set(const std::string& name) {
  auto coords = voxel_set(name);
  if (!coords) skip(missing_data);
  return *std::move(coords);
}

}  // namespace kernels::support
