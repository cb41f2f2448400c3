// The library's access to the private parts of a coordinate_table.
#pragma once

#include <cstdint>

#include <kernels/neighbor_map/args.hpp>

namespace kernels::detail::neighbor_map {

struct table_access {
  static coordinate_table make(std::int64_t rows, built_storage storage, brick_table bricks = {}) {
    coordinate_table table;
    table.rows_ = rows;
    table.storage_ = storage;
    table.bricks_ = bricks;
    return table;
  }
  static const built_storage& storage(const coordinate_table& table) { return table.storage_; }
  KERNELS_HOST_DEVICE static const brick_table& bricks(const coordinate_table& table) { return table.bricks_; }
};

}  // namespace kernels::detail::neighbor_map
