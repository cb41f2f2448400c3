// What a coordinate_table holds of a table on the GPU. search.cuh explains the parts.
#pragma once

#include <cstdint>

namespace kernels::detail::neighbor_map {

struct brick;
struct table_access;

struct brick_table {
  std::uint32_t bucket_count = 0;
  std::uint32_t* buckets = nullptr;
  brick* bricks = nullptr;
  std::uint32_t* cell_rows = nullptr;
  std::uint32_t* buckets_in_use = nullptr;  ///< if the rows were counted on the device, this replaces bucket_count
};

}  // namespace kernels::detail::neighbor_map
